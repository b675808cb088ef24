"""A time-to-event cohort labelled by the decision's question, with weights that correct for censoring."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextmarker.clinical.prognosis.model import Covariates
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.survival.censoring import Outcomes, compute_censoring_weights
from nextmarker_training.cohort.cohort import CENSORED, BaseCohort, Cohort, SurvivalCohort


@dataclass(frozen=True, kw_only=True)
class HorizonCohort(Cohort):
    """Keeps every subject of `source`. One censored before `horizon` has outcome 0 and weight 0."""

    source: SurvivalCohort
    horizon: float
    event_outcomes: Outcomes

    def take(self, keep: NDArray[np.bool_]) -> Self:
        return replace(
            super().take(keep),
            source=self.source.take(keep),
            event_outcomes=self.event_outcomes.select_subjects(keep),
        )


def build_horizon_cohort(source: SurvivalCohort, outcomes: Outcomes, horizon: float) -> HorizonCohort:
    """`outcomes` is the right-censored form of `source`'s event times."""
    is_converter = outcomes.find_cases(horizon)
    cohort = HorizonCohort(
        **{field.name: getattr(source, field.name) for field in fields(BaseCohort)},
        outcomes=is_converter.astype(np.intp),
        onsets=np.where(is_converter, outcomes.times, np.nan),
        last_seen=np.minimum(outcomes.times, horizon),
        source=source,
        horizon=horizon,
        event_outcomes=outcomes,
    )
    if not compute_subject_weights(cohort).any():
        raise InputError(f"{source.title}: no subject is followed up to the `horizon`, {horizon:g} years.")
    return cohort


def compute_subject_weights(cohort: Cohort, sample: Integers | None = None) -> Floats:
    """Each subject's multiplicity in `sample` (by default 1), times its inverse probability of censoring.

    The censoring distribution is estimated within `sample`.
    """
    subject_count = len(cohort.subjects)
    sample = np.arange(subject_count) if sample is None else sample
    if not isinstance(cohort, HorizonCohort):
        return np.bincount(sample, minlength=subject_count).astype(float)
    weights = compute_supported_weights(cohort.event_outcomes.select_subjects(sample), cohort.horizon)
    return np.bincount(sample, weights, subject_count)


def compute_supported_weights(outcomes: Outcomes, end_time: float) -> Floats:
    """Censoring weights, all 0 if follow-up ends in censoring before `end_time`: none can represent those."""
    weights = compute_censoring_weights(outcomes, end_time)
    return weights * (abs(weights.mean() - 1) < 1e-6)


def get_exit_times(cohort: Cohort) -> Floats:
    """The time of the onset or competing event that ends each subject's work-up; infinite if none."""
    if isinstance(cohort, HorizonCohort):
        times, statuses = cohort.event_outcomes
        return np.where(statuses == CENSORED, np.inf, times)
    return np.where(np.isnan(cohort.onsets), np.inf, cohort.onsets)


def get_covariates(cohort: Cohort, subject_index: int) -> Covariates:
    """The subject's age and covariates as a request gives them, without the missing ones."""
    age = float(cohort.ages[subject_index])
    covariates: dict[str, float | str] = {} if np.isnan(age) else {"age": age}
    if isinstance(cohort, HorizonCohort):
        values = cohort.source.covariate_values[subject_index].tolist()
        for covariate, value in zip(cohort.source.covariates, values, strict=True):
            if not np.isnan(value):
                covariates[covariate.name] = covariate.levels[int(value)] if covariate.levels else value
    return covariates
