"""An evaluation plan applied to one cohort: strategies, cost settings and scored subjects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.rules import DecisionCosts, Rule
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.study.evaluation_plan import EvaluationPlan, FixedStrategy
from nextmarker_training.study.prognosis import Study

Mask = NDArray[np.bool_]
Pair = tuple[int, int]

MAX_SUBGROUP_LEVELS = 50
DEFAULT_COSTS = "default"
SEQUENTIAL_RULES: tuple[Rule, ...] = ("greedy", "exhaustive", "lookahead")
TWO_STAGE_RULES: dict[str, Rule] = {"two-stage": "prospective", "neutral-zone": "neutral-zone"}
# Multipliers of the test prices, `delay_per_year` and `false_negative`.
COST_SWEEP: dict[str, tuple[float, float, float]] = {
    "tests x 0.25": (0.25, 1, 1),
    "tests x 4": (4, 1, 1),
    "delay x 0": (1, 0, 1),
    "delay x 3": (1, 3, 1),
    "false negative x 3": (1, 1, 3),
}


@dataclass(frozen=True)
class EvaluationDesign:
    """`pair` and `first_test` are indices into `cohort.markers`."""

    plan: EvaluationPlan
    fixed: dict[str, FixedStrategy]
    pair: Pair | None
    """The two-stage classifier's tests. None in a cohort of one marker."""
    first_test: int | None
    settings: dict[str, DecisionCosts]

    @property
    def decision_costs(self) -> DecisionCosts:
        return self.settings[DEFAULT_COSTS]

    @property
    def strategies(self) -> list[str]:
        return [*self.fixed, *(TWO_STAGE_RULES if self.pair else ()), *SEQUENTIAL_RULES]

    def mask_baseline(self, cohort: Cohort) -> Mask:
        return _mask_baseline(cohort, self.plan)

    def build_fixed_panels(self, cohort: Cohort) -> dict[str, Mask]:
        """For each fixed strategy, a mask of the measurements that it takes."""
        names = np.array([marker.name for marker in cohort.markers])
        markers, at_baseline = cohort.tests.markers, self.mask_baseline(cohort)
        return {
            name: (at_baseline & np.isin(names, fixed.baseline)[markers])
            | np.isin(names, fixed.repeated)[markers]
            for name, fixed in self.fixed.items()
        }

    def mask_scored_subjects(self, cohort: Cohort) -> Mask:
        """A mask of the subjects on whom the strategies are compared."""
        if not self.plan.complete_baseline:
            return np.ones(len(cohort.subjects), bool)
        counts = np.bincount(
            cohort.subject_indices[self.mask_baseline(cohort)], minlength=len(cohort.subjects)
        )
        return counts == len(cohort.markers)

    def find_baseline_strategy(self, *markers: str) -> str:
        """The name of the fixed strategy that takes exactly `markers`, at baseline only."""
        return next(name for name, fixed in self.fixed.items() if _matches_baseline_panel(fixed, markers))


def build_design(
    cohort: Cohort, study: Study, decision_costs: DecisionCosts, *, sweep: bool
) -> EvaluationDesign:
    plan, names = study.evaluation, tuple(marker.name for marker in cohort.markers)
    for key, marker_names in plan.named_markers.items():
        if unknown := [name for name in marker_names if name not in names]:
            raise InputError(
                f"The study file's evaluation.{key} names the marker {unknown[0]}, which has no results to "
                f"use here. Choose from: {', '.join(names)}."
            )
    _check_subgroups(cohort)
    pair = _select_two_stage_pair(cohort, plan, decision_costs.prices)
    design = EvaluationDesign(
        plan=plan,
        fixed=_build_fixed_strategies(names, plan, pair),
        pair=pair,
        first_test=names.index(plan.first_test) if plan.first_test else None,
        settings=_build_cost_settings(decision_costs, plan, pair, sweep),
    )
    if len(set(cohort.outcomes[design.mask_scored_subjects(cohort)])) < 2:
        condition = " with every marker at baseline (evaluation.complete_baseline)" * plan.complete_baseline
        raise InputError(f"{cohort.title} needs both stable subjects and converters{condition}.")
    return design


def _mask_baseline(cohort: Cohort, plan: EvaluationPlan) -> Mask:
    """Each marker's first measurement, if within `baseline_window` of the subject's first measurement."""
    times = cohort.tests.times
    first_of_marker = np.zeros(len(times), bool)
    series = cohort.subject_indices * len(cohort.markers) + cohort.tests.markers
    first_of_marker[np.unique(series, return_index=True)[1]] = True
    entry_times = times[np.searchsorted(cohort.subject_indices, cohort.subject_indices)]
    return first_of_marker & (times - entry_times <= plan.baseline_window + 1e-9)


def _build_fixed_strategies(
    names: tuple[str, ...], plan: EvaluationPlan, pair: Pair | None
) -> dict[str, FixedStrategy]:
    panels: list[tuple[str, ...]] = [] if plan.strategies else [(name,) for name in names]
    if pair:  # Comparators of the two-stage classifier.
        panels += [(names[pair[0]],), (names[pair[0]], names[pair[1]])]
    strategies, baseline = dict(plan.strategies), FixedStrategy(baseline=names)
    for panel in panels:
        if not any(_matches_baseline_panel(fixed, panel) for fixed in (baseline, *strategies.values())):
            strategies[f"baseline:{'+'.join(panel)}"] = FixedStrategy(baseline=panel)
    no_test = FixedStrategy.model_construct()
    return {"prior": no_test, **strategies, "baseline": baseline, "all": FixedStrategy(repeated=names)}


def _build_cost_settings(
    decision_costs: DecisionCosts, plan: EvaluationPlan, pair: Pair | None, sweep: bool
) -> dict[str, DecisionCosts]:
    settings = {}
    for name, (price_factor, delay_factor, error_factor) in {
        DEFAULT_COSTS: (1, 1, 1),
        **(COST_SWEEP if sweep else {}),
    }.items():
        prices = decision_costs.prices * price_factor
        neutral_costs = (plan.neutral_cost, decision_costs.neutral, float(prices[pair[1]]) if pair else None)
        settings[name] = DecisionCosts(
            false_positive=decision_costs.false_positive,
            false_negative=decision_costs.false_negative * error_factor,
            delay_per_year=decision_costs.delay_per_year * delay_factor,
            prices=prices,
            neutral=next((cost for cost in neutral_costs if cost is not None), None),
            missed_onset=decision_costs.missed_onset * error_factor,
        )
    return settings


def _check_subgroups(cohort: Cohort) -> None:
    for name, labels in cohort.groups.items():
        if (level_count := len(set(labels))) > MAX_SUBGROUP_LEVELS:
            raise InputError(
                f"The subgroup {name} has {level_count} different values, and at most {MAX_SUBGROUP_LEVELS} "
                "can be reported. Group them into bands."
            )


def _select_two_stage_pair(cohort: Cohort, plan: EvaluationPlan, prices: Floats) -> Pair | None:
    names = [marker.name for marker in cohort.markers]
    if plan.two_stage:
        return names.index(plan.two_stage[0]), names.index(plan.two_stage[1])
    # Markers with few baseline results are skipped: they would leave few subjects with both stages.
    counts = np.bincount(cohort.tests.markers[_mask_baseline(cohort, plan)], minlength=len(names))
    is_common = counts >= np.sort(counts)[-2:][0] / 2
    by_price = [marker for marker in np.argsort(prices, kind="stable").tolist() if is_common[marker]]
    return (by_price[0], by_price[-1]) if len(names) > 1 else None


def _matches_baseline_panel(fixed: FixedStrategy, markers: tuple[str, ...]) -> bool:
    return not fixed.repeated and set(fixed.baseline) == set(markers)
