"""Model card notes on the selection and the limitations of a joint fit."""

from collections.abc import Iterator

import numpy as np

from nextmarker.stats.joint.serial import Results
from nextmarker_training.cohort.cohort import COMPETING, EVENT, SurvivalCohort
from nextmarker_training.prognosis.estimation.joint.data import EventCohort
from nextmarker_training.prognosis.estimation.joint.fit import JointFit

# Under this many events, for the cohort, or among the subjects with a marker, estimates are imprecise.
SMALL_EVENT_COUNT, SMALL_MARKER_EVENT_COUNT = 50, 10


def iter_joint_notes(cohort: SurvivalCohort, arrays: EventCohort, fit: JointFit) -> Iterator[str]:
    model, results = fit.model, arrays.select_training_results()
    yield (
        f"Follow-up supports risks up to {model.follow_up:.3g} years after baseline. Dropout is assumed "
        "to be unrelated to the risk, given the covariates."
    )
    if (event_count := int((cohort.statuses == EVENT).sum())) < SMALL_EVENT_COUNT:
        yield f"Only {event_count} subjects had the event, so the risks are imprecise."
    if not (cohort.statuses == COMPETING).any():
        yield "The cohort records no competing event, so risks are those of a patient who does not die first."
    if unused_count := len(cohort.values) - len(results.values):
        yield f"Results from the event onward, or after the follow-up, were not used: {unused_count:,}."
    yield from _iter_covariate_notes(cohort, arrays)
    yield from _iter_marker_notes(cohort, results, model.unrepeated_markers)
    for marker, offset in zip(cohort.markers, model.entry_offsets, strict=True):
        if offset:
            yield (
                f"{marker.title} is {abs(offset):.2f} SD {'higher' if offset > 0 else 'lower'} at baseline "
                "than its later course implies. The model expects the same of new patients."
            )
    family = "normal scores" if fit.form.transform_family == "normal-scores" else "transforms by likelihood"
    yield (
        f"Cross-validation chose {family}, a time scale of {model.score_time_scale:.2g} years, and to "
        f"multiply the evidence by {model.tempering:.2f}. Values beyond the cohort's usual range are damped."
    )


def _iter_covariate_notes(cohort: SurvivalCohort, arrays: EventCohort) -> Iterator[str]:
    titles = ["Age"] * cohort.has_age + [covariate.title for covariate in cohort.covariates]
    for title, values in zip(titles, arrays.covariates.T, strict=True):
        is_missing = np.isnan(values)
        if len(np.unique(values[~is_missing])) < 2:
            yield f"{title} does not vary in the cohort, so it has no effect."
        elif is_missing.any():
            yield f"{title} was imputed from the other covariates where missing: {is_missing.sum():,}."


def _iter_marker_notes(
    cohort: SurvivalCohort, results: Results, unrepeated_indices: tuple[int, ...]
) -> Iterator[str]:
    for index, marker in enumerate(cohort.markers):
        subject_indices, _, _, values = results.select_rows(results.markers == index)
        if len(np.unique(values)) < 2:
            yield f"{marker.title} has no varying results from before the event, so it gives no evidence."
            continue
        if index in unrepeated_indices:
            yield f"Too few subjects had {marker.title} twice, so a repeat is never offered."
        event_count = (cohort.statuses[np.unique(subject_indices)] == EVENT).sum()
        if event_count < SMALL_MARKER_EVENT_COUNT:
            yield f"The estimates for {marker.title} rest on only {event_count} subjects with the event."
