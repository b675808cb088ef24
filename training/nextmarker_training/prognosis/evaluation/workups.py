"""Simulated work-ups of a cohort, by accounting, cost setting and strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.decision.rules import choose_forced_class
from nextmarker_training.cohort.cohort import Cohort
from nextmarker_training.prognosis.evaluation.design import (
    DEFAULT_COSTS,
    EvaluationDesign,
    Mask,
)
from nextmarker_training.prognosis.evaluation.horizon_cohort import (
    HorizonCohort,
)


class Accounting(IntEnum):
    CLINIC = 0
    """Nobody is tested after onset or death, and an onset before the decision is a false negative."""
    PUBLISHED = 1
    """Results and decisions after onset count like any others."""


def list_accountings(cohort: Cohort) -> list[Accounting]:
    """The published accounting is defined for two-class cohorts only."""
    return [Accounting.CLINIC] if isinstance(cohort, HorizonCohort) else list(Accounting)


class Workups(NamedTuple):
    """One strategy's work-ups of a cohort."""

    taken: Mask
    """By measurement. The other fields are by subject."""
    log_odds: Floats
    converter: Mask
    """The decision. False where onset or death preceded it."""
    end_times: Floats
    is_interrupted: Mask

    @property
    def probabilities(self) -> Floats:
        return expit(self.log_odds)


@dataclass(frozen=True)
class StrategySimulation:
    """One variant's work-ups of a cohort.

    The first four arrays are `SubjectWorkup`'s: (accounting, cost setting, strategy, measurement or subject).
    """

    design: EvaluationDesign
    taken: Mask
    log_odds: Floats
    end_times: Floats
    is_interrupted: Mask
    residuals: Floats
    """By measurement: standardised, given the subject's true class and earlier results."""
    second_stage: Floats
    """By subject: the discriminability of the two-stage classifier's second test. NaN without both tests."""

    @staticmethod
    def create_empty(design: EvaluationDesign, cohort: Cohort) -> StrategySimulation:
        shape = len(list_accountings(cohort)), len(design.settings), len(design.strategies)
        return StrategySimulation(
            design,
            taken=np.zeros((*shape, len(cohort.values)), bool),
            log_odds=np.zeros((*shape, len(cohort.subjects))),
            end_times=np.zeros((*shape, len(cohort.subjects))),
            is_interrupted=np.zeros((*shape, len(cohort.subjects)), bool),
            residuals=np.zeros(len(cohort.values)),
            second_stage=np.full(len(cohort.subjects), np.nan),
        )

    def get_workups(
        self, strategy: str, cost_setting: str = DEFAULT_COSTS, accounting: Accounting = Accounting.PUBLISHED
    ) -> Workups:
        index = (
            accounting,
            list(self.design.settings).index(cost_setting),
            self.design.strategies.index(strategy),
        )
        decision_costs, log_odds = self.design.settings[cost_setting], self.log_odds[index]
        is_interrupted = self.is_interrupted[index]
        converter = np.array(
            [choose_forced_class(value, decision_costs) == "converter" for value in log_odds.tolist()]
        )
        return Workups(
            self.taken[index], log_odds, converter & ~is_interrupted, self.end_times[index], is_interrupted
        )

    def take(self, cohort: Cohort, keep: Mask) -> StrategySimulation:
        """The counterpart of `cohort.take(keep)`."""
        return self._select_rows(keep, keep[cohort.subject_indices])

    def _select_rows(self, subjects: Mask | Integers, rows: Mask | Integers) -> StrategySimulation:
        return StrategySimulation(
            self.design,
            self.taken[..., rows],
            self.log_odds[..., subjects],
            self.end_times[..., subjects],
            self.is_interrupted[..., subjects],
            self.residuals[rows],
            self.second_stage[subjects],
        )

    @staticmethod
    def join_folds(
        parts: Sequence[StrategySimulation], cohort: Cohort, folds: Integers
    ) -> StrategySimulation:
        """Concatenates the non-empty folds' `parts`, and restores the cohort's subject order."""
        arrays = [field.name for field in fields(StrategySimulation) if field.name != "design"]
        joined = StrategySimulation(
            parts[0].design,
            **{name: np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in arrays},
        )
        subjects, rows = (
            np.argsort(np.argsort(fold_indices, kind="stable"))
            for fold_indices in (folds, folds[cohort.subject_indices])
        )
        return joined._select_rows(subjects, rows)


def mask_after_onset(cohort: Cohort) -> Mask:
    return cohort.tests.times >= cohort.onsets[cohort.subject_indices]
