"""Derivation of a two-class cohort from a time-to-event cohort and a horizon."""

from collections.abc import Iterable
from dataclasses import fields, replace

import numpy as np
from numpy.typing import NDArray

from nextmarker.errors import InputError
from nextmarker.stats.arrays import MarkerTimes
from nextmarker_training.cohort.cohort import (
    COMPETING,
    TIME_TOLERANCE,
    BaseCohort,
    Cohort,
    SurvivalCohort,
)

type SelectionRule = tuple[str, NDArray[np.bool_]]
"""A description, and the mask of the subjects that pass."""


def derive_two_classes(cohort: Cohort | SurvivalCohort, horizon: float | None) -> Cohort:
    """Label subjects by the event within `horizon`, and exclude those censored before it.

    A subject with the competing event never converts, and so is stable. A `Cohort` is returned unchanged.
    """
    if isinstance(cohort, Cohort):
        return cohort
    if horizon is None:
        raise InputError(f"{cohort.title} has event times, so the study file needs a `horizon`.", "horizon")
    if not cohort.has_age:
        raise InputError(
            f"{cohort.title} has no age, which the two-class variants require. Use the variant joint.", "age"
        )
    onsets = cohort.onsets
    is_converter = onsets <= horizon + TIME_TOLERANCE
    follow_up = np.where(np.isnan(onsets), cohort.event_free_times, onsets)
    is_competing = cohort.statuses == COMPETING
    is_known = is_converter | is_competing | (follow_up >= horizon - TIME_TOLERANCE)
    rules = [
        (f"With the event by {format_years(horizon)}, or followed that long", is_known),
        ("With a measurement", np.bincount(cohort.subject_indices, minlength=len(onsets)) > 0),
    ]
    if np.isnan(cohort.ages).any():
        rules.insert(0, ("With a known age", ~np.isnan(cohort.ages)))
    is_kept, flow = apply_selection_rules(cohort.title, cohort.flow, rules, np.ones(len(onsets), bool))
    two_classes = Cohort(
        **{field.name: getattr(cohort, field.name) for field in fields(BaseCohort)},
        outcomes=is_converter.astype(np.intp),
        onsets=np.where(is_converter, onsets, np.nan),
        last_seen=np.minimum(np.where(is_competing, cohort.event_times, follow_up), horizon),
    )
    notes = (*cohort.notes, *_build_notes(cohort, ~is_known, is_kept & is_competing, horizon))
    return drop_unmeasured_markers(replace(two_classes.take(is_kept), flow=flow, notes=notes))


def apply_selection_rules(
    source: str, flow: Iterable[tuple[str, int]], rules: Iterable[SelectionRule], is_kept: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], tuple[tuple[str, int], ...]]:
    """Return the mask of the subjects that pass all `rules`, and `flow` extended by one step per rule."""
    flow = list(flow)
    for description, is_passing in rules:
        is_kept = is_kept & is_passing
        flow.append((description, int(is_kept.sum())))
        if not is_kept.any():
            steps = "; ".join(f"{step}: {subject_count:,}" for step, subject_count in flow)
            raise InputError(f"{source}: no subject is left. Check [export] in the study file. {steps}.")
    return is_kept, tuple(flow)


def drop_unmeasured_markers[T: BaseCohort](cohort: T) -> T:
    is_measured = np.bincount(cohort.tests.markers, minlength=len(cohort.markers)) > 0
    pairs = list(zip(cohort.markers, is_measured, strict=True))
    notes = [
        f"{marker.title} has no result in this cohort, and was left out."
        for marker, has_results in pairs
        if not has_results
    ]
    return replace(
        cohort,
        markers=tuple(marker for marker, has_results in pairs if has_results),
        tests=MarkerTimes((np.cumsum(is_measured) - 1)[cohort.tests.markers], cohort.tests.times),
        notes=(*cohort.notes, *notes),
    )


def format_years(duration: float) -> str:
    return f"{duration:.3g} year{'s' * (duration != 1)}"


def _build_notes(
    cohort: SurvivalCohort, is_censored: NDArray[np.bool_], is_competing: NDArray[np.bool_], horizon: float
) -> Iterable[str]:
    if censored_count := is_censored.sum():
        yield (
            "Subjects censored before the horizon were left out, which inflates the risk: "
            f"{censored_count:,}. The variant joint keeps them."
        )
    if competing_count := (is_competing & (cohort.event_times < horizon)).sum():
        yield f"Subjects with the competing event before the horizon count as stable: {competing_count:,}."
    if cohort.covariates:
        names = ", ".join(covariate.name for covariate in cohort.covariates)
        yield f"A two-class model uses no covariate but age, so these were left out: {names}."
