"""The schedule of tests that a fitted model offers."""

import numpy as np

from nextmarker.clinical.prognosis.model import Schedule
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.study.prognosis import Study


def build_schedule(cohort: Cohort | SurvivalCohort, study: Study) -> tuple[Schedule, list[str]]:
    """Returns the schedule and its notes for the model card."""
    onsets = cohort.onsets[np.isfinite(cohort.onsets)]
    if study.schedule.decide_by is not None:
        decide_by, reason = study.schedule.decide_by, "as the study file says"
    elif study.horizon is not None:
        decide_by, reason = study.horizon * 2 / 3, "two thirds of the horizon"
    elif len(onsets):
        decide_by, reason = float(np.median(onsets)), "the converters' median onset"
    else:
        last_times = np.zeros(len(cohort.subjects))
        np.maximum.at(last_times, cohort.subject_indices, cohort.tests.times)
        decide_by, reason = float(np.median(last_times)), "the cohort's median follow-up"
    note = f"No horizon is declared. No test is offered after {decide_by:.3g} years, {reason}."
    schedule = Schedule(step=study.schedule.step, decide_by=decide_by, max_wait=study.schedule.max_wait)
    return schedule, [note] if study.horizon is None else []
