"""Time to conversion among the cases that a first test settles ("easy") and those it leaves uncertain.

After Supplementary Methods 5 of Wyss et al. 2023. The stable are censored when they were last seen.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import norm
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from nextmarker.stats.arrays import Floats
from nextmarker_training.prognosis.evaluation.design import Mask
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun


class TriageGroup(NamedTuple):
    uncertain: bool
    called_converter: bool

    @property
    def label(self) -> str:
        called_class = "converter" if self.called_converter else "stable"
        return f"{'Uncertain' if self.uncertain else 'Easy'}, called {called_class}"


class KaplanMeierCurve(NamedTuple):
    """Kaplan-Meier: the share not yet converted just after each time, from 0 to the end of follow-up."""

    subjects: int
    events: int
    times: Floats
    shares: Floats


class LogRank(NamedTuple):
    chi_square: float
    p: float


class HazardRatio(NamedTuple):
    """A hazard ratio with its 95% Wald interval."""

    value: float
    lower: float
    upper: float
    p: float


@dataclass(frozen=True)
class SurvivalAnalysis:
    """Each mapping omits the entries that are not estimable."""

    curves: dict[TriageGroup, KaplanMeierCurve]
    log_ranks: dict[str, LogRank]
    hazard_ratios: dict[str, HazardRatio]


GROUPS = [
    TriageGroup(uncertain, called_class) for uncertain in (False, True) for called_class in (False, True)
]
# The two groups of each comparison, the reference second.
COMPARISONS = {
    "Easy cases: called converter against called stable": (
        TriageGroup(False, True),
        TriageGroup(False, False),
    ),
    "Uncertain cases: called converter against called stable": (
        TriageGroup(True, True),
        TriageGroup(True, False),
    ),
    "Called stable: uncertain against easy cases": (TriageGroup(True, False), TriageGroup(False, False)),
    "Called converter: uncertain against easy cases": (TriageGroup(True, True), TriageGroup(False, True)),
}
INTERACTION = "Interaction: the uncertain cases’ hazard ratio over the easy cases’"


def compute_two_stage_survival(run: EvaluationRun) -> dict[str, SurvivalAnalysis]:
    """Among subjects with both tests and a known time. Empty where none of them converted."""
    cohort, design = run.cohort, run.design
    is_converter = cohort.outcomes == 1
    times = np.where(is_converter, cohort.onsets, cohort.last_seen)
    is_usable = np.isfinite(times) & np.isfinite(run.simulation.second_stage)
    if design.pair is None or not is_converter[is_usable].any():
        return {}
    first = run.simulation.get_workups(design.find_baseline_strategy(cohort.markers[design.pair[0]].name))
    two_stage = run.simulation.get_workups("two-stage")
    uncertain = np.bincount(cohort.subject_indices[two_stage.taken], minlength=len(times)) == 2
    stages = {"After the first test": first, "After the second stage": two_stage}
    return {
        name: compute_survival(
            times[is_usable], is_converter[is_usable], uncertain[is_usable], workups.converter[is_usable]
        )
        for name, workups in list(stages.items())[: 2 if uncertain[is_usable].any() else 1]
    }


def compute_survival(
    times: Floats, events: Mask, uncertain: Mask, called_converter: Mask
) -> SurvivalAnalysis:
    # As R does, so that times which differ only by rounding are tied.
    times = times.round(8)
    members = {
        group: (uncertain == group.uncertain) & (called_converter == group.called_converter)
        for group in GROUPS
    }
    curves = {
        group: _fit_kaplan_meier(times[rows], events[rows]) for group, rows in members.items() if rows.any()
    }
    log_ranks = {}
    for name, (first, second) in COMPARISONS.items():
        is_compared = members[first] | members[second]
        if (
            first in curves
            and second in curves
            and (
                test := _run_log_rank_test(
                    times[is_compared], events[is_compared], members[first][is_compared]
                )
            )
        ):
            log_ranks[name] = test
    is_estimable = _has_finite_estimates([(times[rows], events[rows]) for rows in members.values()])
    return SurvivalAnalysis(
        curves, log_ranks, _fit_cox_model(times, events, uncertain, called_converter) if is_estimable else {}
    )


def _has_finite_estimates(groups: list[tuple[Floats, Mask]]) -> bool:
    """The Cox likelihood has a maximum unless some groups' events all come after the others have left."""
    first_events = np.array([times[events].min(initial=np.inf) for times, events in groups])
    last_times = np.array([times.max(initial=-np.inf) for times, _ in groups])
    overlaps = first_events[:, None] <= last_times
    return bool(connected_components(overlaps, connection="strong")[0] == 1)


def _fit_kaplan_meier(times: Floats, events: Mask) -> KaplanMeierCurve:
    with np.errstate(
        divide="ignore", invalid="ignore"
    ):  # The unused standard error, where a curve reaches 0.
        fitted = SurvfuncRight(times, events)
    shares = np.r_[1.0, fitted.surv_prob]
    return KaplanMeierCurve(
        len(times), int(events.sum()), np.r_[0.0, fitted.surv_times, times.max()], np.r_[shares, shares[-1]]
    )


def _run_log_rank_test(times: Floats, events: Mask, group: Mask) -> LogRank | None:
    try:
        chi_square, p = survdiff(times, events.astype(int), group.astype(int))
    except np.linalg.LinAlgError:  # No event while both groups were at risk.
        return None
    return LogRank(float(chi_square), float(p))


def _encode_group(group: TriageGroup) -> Floats:
    return np.array(
        [group.uncertain, group.called_converter, group.uncertain and group.called_converter], float
    )


def _fit_cox_model(
    times: Floats, events: Mask, uncertain: Mask, called_converter: Mask
) -> dict[str, HazardRatio]:
    design = np.column_stack([uncertain, called_converter, uncertain & called_converter]).astype(float)
    model = PHReg(times, design, status=events.astype(int), ties="efron")
    # statsmodels' Newton method has no line search and can diverge from zero, so BFGS initializes it.
    fitted = model.fit(start_params=model.fit(method="bfgs").params)
    contrasts = {
        name: _encode_group(first) - _encode_group(second) for name, (first, second) in COMPARISONS.items()
    }
    ratios = {}
    for name, contrast in (contrasts | {INTERACTION: np.array([0.0, 0.0, 1.0])}).items():
        log_ratio, standard_error = (
            contrast @ fitted.params,
            np.sqrt(contrast @ fitted.cov_params() @ contrast),
        )
        value, lower, upper = np.exp(log_ratio + norm.ppf([0.5, 0.025, 0.975]) * standard_error).tolist()
        ratios[name] = HazardRatio(value, lower, upper, float(2 * norm.sf(abs(log_ratio) / standard_error)))
    return ratios
