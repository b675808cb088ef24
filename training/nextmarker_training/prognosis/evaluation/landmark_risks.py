"""Held-out risk predictions at each landmark, from the model and from the landmark regression."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.survival.censoring import Outcomes
from nextmarker_training.model_selection.folds import assign_folds
from nextmarker_training.prognosis.estimation.joint.data import EventCohort
from nextmarker_training.prognosis.estimation.joint.stored_model import to_event_cohort
from nextmarker_training.prognosis.estimation.prediction import predict_landmark_risks
from nextmarker_training.prognosis.evaluation.horizon_cohort import HorizonCohort
from nextmarker_training.study.evaluation_plan import EvaluationPlan
lazy from nextmarker_training.prognosis.evaluation.landmarking import LandmarkRegression

FITTED, LANDMARKING, NULL = "fitted model", "landmarking", "null model"
LANDMARK_STEPS = (0.25, 0.5, 1, 2, 3, 5, 10, 25)
MAX_DEFAULT_LANDMARKS = 5
MIN_LANDMARK_CASES = 5
COMPARATOR_FOLD_COUNT = 5


@dataclass(frozen=True)
class LandmarkDesign:
    """At each of `landmarks`, the event within `window` years is predicted for the subjects still at risk."""

    landmarks: tuple[float, ...]
    window: float


@dataclass(frozen=True)
class HeldOutRisks:
    """Arrays have shape (landmark, subject), with NaN where the subject is no longer at risk."""

    design: LandmarkDesign
    outcomes: Outcomes
    event: dict[str, Floats]
    """Keyed by `FITTED`, and by `LANDMARKING` if that regression could be fitted in every fold."""
    competing: Floats

    def select_subjects(self, subjects: np.ndarray) -> HeldOutRisks:
        event = {name: risks[:, subjects] for name, risks in self.event.items()}
        outcomes = self.outcomes.select_subjects(subjects)
        return HeldOutRisks(self.design, outcomes, event, self.competing[:, subjects])

    def select_risk_set(self, landmark_index: int) -> tuple[Outcomes, dict[str, Floats], float]:
        """The outcomes and each model's risks of the subjects at risk, and the end of the window."""
        landmark = self.design.landmarks[landmark_index]
        is_at_risk = self.outcomes.times > landmark
        risks = {name: values[landmark_index, is_at_risk] for name, values in self.event.items()}
        return self.outcomes.select_subjects(is_at_risk), risks, landmark + self.design.window

    def build_table(self, subjects: np.ndarray, folds: Integers | None) -> pd.DataFrame:
        """One row per landmark and subject at risk."""
        landmark_indices, indices = np.isfinite(self.event[FITTED]).nonzero()
        columns = {"event": self.event[FITTED], "competing": self.competing}
        if LANDMARKING in self.event:
            columns["event_by_landmarking"] = self.event[LANDMARKING]
        return pd.DataFrame(
            {
                "subject": subjects[indices],
                **({} if folds is None else {"fold": folds[indices] + 1}),
                "landmark": np.array(self.design.landmarks)[landmark_indices],
                "years": self.design.window,
                **{name: values[landmark_indices, indices] for name, values in columns.items()},
                "event_time": self.outcomes.times[indices],
                "status": self.outcomes.statuses[indices],
            }
        )


def build_landmark_design(cohort: HorizonCohort, plan: EvaluationPlan, follow_up: float) -> LandmarkDesign:
    """By default, round landmarks from 0 whose windows end by `follow_up` and contain enough events."""
    window, outcomes = plan.window or cohort.horizon, cohort.event_outcomes
    last_landmark = follow_up - window + 1e-9
    if max(plan.landmarks, default=0) > last_landmark:
        raise InputError(
            f"{cohort.title}: the landmark at {max(plan.landmarks, default=0):g} years plus the window of "
            f"{window:g} ends after the follow-up, {follow_up:.3g} years (the 95% quantile of `event_time`). "
            "Lower evaluation.landmarks or evaluation.window."
        )
    if plan.landmarks:
        return LandmarkDesign(tuple(sorted(set(plan.landmarks))), window)
    step = min(step for step in (*LANDMARK_STEPS, follow_up) if last_landmark < step * MAX_DEFAULT_LANDMARKS)
    landmarks = [
        time
        for time in np.arange(step, last_landmark, step, dtype=float).tolist()
        if (outcomes.find_cases(time + window) & (outcomes.times > time)).sum() >= MIN_LANDMARK_CASES
    ]
    return LandmarkDesign((0.0, *landmarks), window)


def predict_held_out_risks(
    cohort: HorizonCohort,
    design: LandmarkDesign,
    models: Sequence[PrognosisModel],
    folds: Integers | None,
    seed: int,
) -> HeldOutRisks:
    """`models[k]` scores fold k. Without `folds`, the one model scores all, and the comparator gets folds."""
    outcomes = cohort.event_outcomes
    event, competing = np.full((2, len(design.landmarks), len(cohort.subjects)), np.nan)
    for fold, model in enumerate(models):
        is_held_out = np.ones(len(cohort.subjects), bool) if folds is None else folds == fold
        held_out, subject_indices = cohort.source.take(is_held_out), np.flatnonzero(is_held_out)
        for index, landmark in enumerate(design.landmarks):
            if (outcomes.times[is_held_out] > landmark).any():
                at_risk, *risks = predict_landmark_risks(
                    model, held_out, landmark, [landmark + design.window]
                )
                columns = subject_indices[at_risk]
                event[index, columns], competing[index, columns] = (values[:, 0] for values in risks)
    risks_by_model = {FITTED: event}
    folds = assign_folds(outcomes.statuses, COMPARATOR_FOLD_COUNT, seed) if folds is None else folds
    # A fold without cases leaves the comparator out, which the summary states.
    with suppress(InputError):
        risks_by_model[LANDMARKING] = _cross_validate_landmarking(
            to_event_cohort(cohort.source), design, folds
        )
    return HeldOutRisks(design, outcomes, risks_by_model, competing)


def _cross_validate_landmarking(cohort: EventCohort, design: LandmarkDesign, folds: Integers) -> Floats:
    risks = np.full((len(design.landmarks), len(folds)), np.nan)
    for fold in np.unique(folds):
        training, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        regression = LandmarkRegression(cohort.select_subjects(training), design.landmarks, design.window)
        held_out_cohort = cohort.select_subjects(held_out)
        for index, landmark in enumerate(design.landmarks):
            subject_indices, at_risk = held_out_cohort.select_landmark(landmark)
            if len(subject_indices):
                risks[index, held_out[subject_indices]] = regression.predict_risks(at_risk, landmark)
    return risks
