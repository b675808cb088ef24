"""A run's metrics, as the tables of the output files and the report."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.evaluation.bootstrap import Bootstrap, Estimate
from nextmarker_training.prognosis.evaluation.calibration import estimate_proportion
from nextmarker_training.prognosis.evaluation.design import DEFAULT_COSTS, SEQUENTIAL_RULES
from nextmarker_training.prognosis.evaluation.horizon_cohort import (
    HorizonCohort,
    compute_subject_weights,
)
from nextmarker_training.prognosis.evaluation.landmark_metrics import LandmarkResults
from nextmarker_training.prognosis.evaluation.metrics import SubjectScores, compute_all_metrics
from nextmarker_training.prognosis.evaluation.runs import EvaluationRun
from nextmarker_training.prognosis.evaluation.subgroups import iter_subgroups
from nextmarker_training.prognosis.evaluation.workups import (
    Accounting,
    StrategySimulation,
    Workups,
    list_accountings,
)

REFERENCE_STRATEGIES = ("prior", "baseline", "all")
COMPARED_METRICS = (
    "total_cost",
    "measurement_cost",
    "accuracy",
    "sensitivity",
    "specificity",
    "log_loss",
    "brier",
    "auc",
)

Row = dict[str, Any]


def get_column_name(metric: str, accounting: Accounting) -> str:
    """The clinic's metrics have the suffix `_before_onset`, which precedes any `:marker`."""
    name, separator, marker = metric.partition(":")
    if accounting is Accounting.PUBLISHED or name.endswith("_onset"):
        return metric
    return f"{name}_before_onset{separator}{marker}"


class AccountingResults:
    """The metrics under one accounting. Methods without a variant parameter use the run's first."""

    def __init__(self, run: EvaluationRun, accounting: Accounting) -> None:
        self.run, self.accounting = run, accounting
        self.metrics = {
            (variant, cost_setting, strategy): compute_all_metrics(
                run.cohort, simulation, strategy, accounting, cost_setting
            )
            for variant, simulation in run.simulations.items()
            for cost_setting in simulation.design.settings
            for strategy in run.design.strategies
        }
        self.bootstrap = _build_bootstrap(
            run.cohort, run.simulations, run.design.strategies, accounting, run.seed
        )

    def get_metrics(self, strategy: str, cost_setting: str = DEFAULT_COSTS) -> dict[str, float]:
        return self.metrics[self.run.variant, cost_setting, strategy]

    def get_workups(self, strategy: str) -> Workups:
        return self.run.simulation.get_workups(strategy, accounting=self.accounting)

    def find_cheapest_strategy(self, cost_setting: str = DEFAULT_COSTS) -> str:
        return min(
            self.run.design.strategies,
            key=lambda strategy: self.get_metrics(strategy, cost_setting)["total_cost"],
        )

    def estimate_metric(self, strategy: str, metric: str) -> Estimate:
        return self.bootstrap.estimate_metric((self.run.variant, strategy), metric)

    def estimate_difference(self, strategy: str, reference: str, metric: str) -> Estimate:
        return self.bootstrap.estimate_difference(
            (self.run.variant, strategy), (self.run.variant, reference), metric
        )


class EvaluationResults:
    """Each of the cohort's accountings, the clinic's first. `landmarks` is None for a two-class cohort."""

    def __init__(self, run: EvaluationRun, landmarks: LandmarkResults | None = None) -> None:
        self.run, self.landmarks = run, landmarks
        self.accountings = [AccountingResults(run, accounting) for accounting in list_accountings(run.cohort)]
        self.subgroups = list(_iter_subgroup_rows(run))

    @property
    def clinic(self) -> AccountingResults:
        return self.accountings[Accounting.CLINIC]

    @property
    def published(self) -> AccountingResults:
        return self.accountings[Accounting.PUBLISHED]

    def get_metrics(self, variant: str, cost_setting: str, strategy: str) -> dict[str, float]:
        """Each accounting's metrics, keyed by output column name."""
        return {
            get_column_name(metric, results.accounting): value
            for results in self.accountings
            for metric, value in results.metrics[variant, cost_setting, strategy].items()
        }

    def build_metrics_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"variant": variant, "costs": cost_setting, "strategy": strategy}
            | self.get_metrics(variant, cost_setting, strategy)
            | self.get_cost_columns(cost_setting)
            for variant, cost_setting, strategy in self.clinic.metrics
        )

    def build_predictions_table(self) -> pd.DataFrame:
        run, tables = self.run, []
        outcome_columns: Row = {"outcome": run.cohort.outcomes}
        if isinstance(run.cohort, HorizonCohort):
            weights = compute_subject_weights(run.cohort)
            outcomes = pd.Series(run.cohort.outcomes, dtype="Int64").where(weights > 0)
            outcome_columns = {"outcome": outcomes, "weight": weights}
        for (variant, simulation), strategy in product(run.simulations.items(), run.design.strategies):
            columns = {
                "variant": variant,
                "strategy": strategy,
                "subject": run.cohort.subjects,
                **({} if run.folds is None else {"fold": run.folds + 1}),
                **outcome_columns,
            }
            for accounting in list_accountings(run.cohort):
                workups = simulation.get_workups(strategy, accounting=accounting)
                predictions = {
                    "probability": workups.probabilities,
                    "decision": np.select(
                        [workups.is_interrupted, workups.converter], ["undecided", "converter"], "stable"
                    ),
                    "measurements": np.bincount(
                        run.cohort.subject_indices[workups.taken], minlength=len(run.cohort.subjects)
                    ),
                    "follow_up": workups.end_times,
                }
                columns |= {get_column_name(name, accounting): values for name, values in predictions.items()}
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def build_differences_table(self) -> pd.DataFrame:
        """At the default costs: each strategy against the references, and each variant against the first."""
        run, rows = self.run, []
        for results, variant, strategy in product(self.accountings, run.simulations, run.design.strategies):
            comparators = [*REFERENCE_STRATEGIES, *(SEQUENTIAL_RULES if strategy == "lookahead" else ())]
            references = [*((variant, comparator) for comparator in comparators), (run.variant, strategy)]
            rows += [
                (
                    variant,
                    strategy,
                    *reference,
                    get_column_name(metric, results.accounting),
                    *results.bootstrap.estimate_difference((variant, strategy), reference, metric),
                )
                for reference in references
                if reference != (variant, strategy)
                for metric in COMPARED_METRICS
            ]
        key_columns = ["variant", "strategy", "reference_variant", "reference_strategy", "metric"]
        return pd.DataFrame(rows, columns=[*key_columns, "difference", "lower", "upper"])

    def get_cost_columns(self, cost_setting: str = DEFAULT_COSTS) -> Row:
        decision_costs, markers = self.run.design.settings[cost_setting], self.run.cohort.markers
        return {
            "cost_of_false_positive": decision_costs.false_positive,
            "cost_of_false_negative": decision_costs.false_negative,
            "cost_of_delay_per_year": decision_costs.delay_per_year,
            **{
                f"cost_of_test:{marker.name}": price
                for marker, price in zip(markers, decision_costs.prices, strict=True)
            },
        }


def _iter_subgroup_rows(run: EvaluationRun) -> Iterator[Row]:
    strategies = [*REFERENCE_STRATEGIES, *SEQUENTIAL_RULES]
    accountings = list_accountings(run.cohort)
    for group, level, mask in iter_subgroups(run.cohort):
        cohort = run.cohort.take(mask)
        simulations = {
            name: simulation.take(run.cohort, mask) for name, simulation in run.simulations.items()
        }
        bootstraps = [
            _build_bootstrap(cohort, simulations, strategies, accounting, run.seed)
            for accounting in accountings
        ]
        weights, is_converter = compute_subject_weights(cohort), cohort.outcomes == 1
        # These get Wilson intervals: the bootstrap's has zero width at a proportion of 0 or 1.
        proportion_weights = {
            "accuracy": weights,
            "sensitivity": weights * is_converter,
            "specificity": weights * ~is_converter,
        }
        for (variant, simulation), strategy in product(simulations.items(), strategies):
            row: Row = {"variant": variant, "strategy": strategy, "group": group, "level": level}
            row |= {"subjects": len(cohort.subjects), "converters": int(is_converter.sum())}
            if Accounting.PUBLISHED in accountings:
                row["expected_converters"] = float(simulation.get_workups(strategy).probabilities.sum())
            for accounting in accountings:
                is_correct = simulation.get_workups(strategy, accounting=accounting).converter == is_converter
                for metric in (*COMPARED_METRICS, "measurements"):
                    if metric in proportion_weights:
                        estimate = estimate_proportion(is_correct, proportion_weights[metric])
                    else:
                        estimate = bootstraps[accounting].estimate_metric((variant, strategy), metric)
                    row |= estimate.to_columns(get_column_name(metric, accounting))
            yield row


def _build_bootstrap(
    cohort: Cohort,
    simulations: dict[str, StrategySimulation],
    strategies: list[str],
    accounting: Accounting,
    seed: int,
) -> Bootstrap[tuple[str, str]]:
    scores = {
        (variant, strategy): SubjectScores(
            cohort, simulation.get_workups(strategy, accounting=accounting), simulation.design.decision_costs
        )
        for variant, simulation in simulations.items()
        for strategy in strategies
    }
    return Bootstrap(scores, cohort, seed)
