"""The printed summary of a fit."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from nextmarker.clinical.prognosis.discriminant import DiscriminantModel
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request_reading import DEFAULT_HORIZONS
from nextmarker.stats.survival.censoring import estimate_cumulative_incidence
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.cohort.two_classes import derive_two_classes
from nextmarker_training.prognosis.estimation.coefficients import (
    HAZARD_COMPONENTS,
    SHIFT_COMPONENT,
    build_coefficient_table,
)
from nextmarker_training.prognosis.estimation.prediction import get_outcomes, predict_risks, select_results

CLASSES = ("stable", "converter")
TRANSFORMED = "*"


def render_fit_summary(model: PrognosisModel, cohort: Cohort | SurvivalCohort) -> Iterator[RenderableType]:
    details = model.card.details
    if isinstance(model, DiscriminantModel):
        cohort, outcomes = derive_two_classes(cohort, model.horizon), f"{details['converters']:,} converters"
    else:
        outcomes = f"{details['events']:,} events, {details['competing_events']:,} competing events"
    yield Text(f"{model.card.cohort}: variant {model.variant}", style="bold")
    yield Text(f"{model.card.subjects:,} subjects, {outcomes}, {details['measurements']:,} measurements")
    if cohort.flow:
        steps = [(step, f"{remaining_count:,}") for step, remaining_count in cohort.flow]
        yield _build_table("Selection", ("step",), ("subjects",), steps)
    if isinstance(model, DiscriminantModel):
        yield from _render_two_class_estimates(model)
    else:
        assert isinstance(cohort, SurvivalCohort)
        yield from _render_joint_estimates(model, cohort)


def _render_joint_estimates(model: PrognosisModel, cohort: SurvivalCohort) -> Iterator[RenderableType]:
    table = build_coefficient_table(model)
    table["cell"] = list(
        map(
            "{:.3g} ({:.3g} to {:.3g})".format, table["estimate"], table["lower"], table["upper"], strict=True
        )
    )
    for title, selected, index, column in (
        (
            "Hazard ratios (95% intervals)",
            table[table["component"].isin(HAZARD_COMPONENTS)],
            "term",
            "component",
        ),
        (
            "Marker shifts toward the event, in SDs",
            table[table["component"] == SHIFT_COMPONENT],
            "marker",
            "term",
        ),
    ):
        if len(selected):
            cells = selected.pivot_table("cell", index, column, "first", fill_value="-", sort=False)
            yield _build_table(title, (index,), tuple(cells.columns), list(cells.itertuples(name=None)))
    years = sorted({model.horizon or 0, *filter(model.supports_time, DEFAULT_HORIZONS)})
    risks = predict_risks(model, select_results(model, cohort, 0), 0, years)[0].mean(axis=0)
    outcomes = get_outcomes(cohort)
    rows: list[tuple[str, ...]] = [
        (f"{end_time:.3g}", f"{estimate_cumulative_incidence(outcomes, end_time):.3f}", f"{risk:.3f}")
        for end_time, risk in zip(years, risks, strict=True)
    ]
    yield _build_table(
        "Risk from baseline, in the fitted cohort", ("years",), ("Aalen-Johansen", "mean predicted"), rows
    )


def _render_two_class_estimates(model: DiscriminantModel) -> Iterator[RenderableType]:
    details = model.card.details
    yield _build_effects_table(model)
    yield _build_variances_table(model)
    if any(name.endswith(TRANSFORMED) for name in _iter_scale_labels(model)):
        yield Text(f"{TRANSFORMED} On a transformed scale, not in the marker's own unit.")
    prior, standard_errors = model.parameters.prior, np.sqrt(np.diag(model.uncertainty.prior))
    age_term = f" + {_format_estimate(prior[1], standard_errors[1])} × age" if standard_errors[1] else ""
    yield Text(f"\nPrior log-odds: {_format_estimate(prior[0], standard_errors[0])}{age_term}")
    yield Text(
        f"Converged in {details['newton_steps']} Newton steps. "
        f"Another would add {details['remaining_gain']:.0e} to the log-likelihood."
    )
    if "reml_log_likelihood" in details:
        yield Text(f"REML log-likelihood: {details['reml_log_likelihood']:.3f}")


def _build_effects_table(model: DiscriminantModel) -> Table:
    effects = np.array(model.parameters.effects)
    standard_errors = np.sqrt(np.diag(model.uncertainty.effects)).reshape(effects.shape)
    rows = [
        (
            "" if outcome else name,
            label,
            *map(_format_estimate, effects[outcome, marker], standard_errors[outcome, marker], strict=True),
        )
        for marker, name in enumerate(_iter_scale_labels(model))
        for outcome, label in enumerate(CLASSES)
    ]
    value_headings = ("intercept", "per year of age", "slope a year")
    return _build_table("Effects (standard errors)", ("marker", "class"), value_headings, rows)


def _build_variances_table(model: DiscriminantModel) -> Table:
    factor, noise = np.array(model.parameters.random_factor), np.array(model.parameters.noise_sd)
    by_class = model.variant == "quadratic"
    rows = []
    for marker, name in enumerate(_iter_scale_labels(model)):
        level, slope = factor[2 * marker : 2 * marker + 2]
        level_sd, slope_sd = np.linalg.norm(level), np.linalg.norm(slope)
        has_variance = min(level_sd, slope_sd) > 1e-4 * noise[:, marker].max()
        correlation = f"{level @ slope / (level_sd * slope_sd):.2f}" if has_variance else "-"
        noise_cells = (f"{sd:.4g}" for sd in noise[: 1 + by_class, marker])
        rows.append(
            (name, f"{level_sd:.4g}", f"{slope_sd:.4g}" if slope_sd else "-", correlation, *noise_cells)
        )
    noise_columns = [f"noise, {label}" for label in CLASSES] if by_class else ["noise"]
    value_headings = ("level", "slope", "their correlation", *noise_columns)
    return _build_table("Variances, as standard deviations", ("marker",), value_headings, rows)


def _iter_scale_labels(model: DiscriminantModel) -> Iterator[str]:
    for marker in model.markers:
        name = f"log {marker.name}" if marker.log else marker.name
        curve = model.transforms.get(marker.name)
        # A curve that only compresses the tails is the identity at its middle knot, and keeps the unit.
        is_transformed = curve is not None and curve.x[len(curve.x) // 2] != curve.y[len(curve.x) // 2]
        yield name + TRANSFORMED * is_transformed


def _format_estimate(value: float, standard_error: float) -> str:
    return f"{value:.4g} ({standard_error:.2g})" if standard_error else "-"


def _build_table(
    title: str,
    label_headings: tuple[str, ...],
    value_headings: tuple[str, ...],
    rows: Sequence[tuple[str, ...]],
) -> Table:
    table = Table(
        title=f"\n{title}",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for heading in (*label_headings, *value_headings):
        table.add_column(heading, justify="left" if heading in label_headings else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table
