"""Compares each marker at a site with the training cohort, as the model represents it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.stats.arrays import Floats
from nextmarker.stats.decision.costs import compute_probability
from nextmarker.stats.drift import compute_normal_score, estimate_shift

MIN_RESULTS = 20
# Older results would dilute a recent change of assay or rater.
MAX_RESULTS = 500
# In SDs. A model only approximates its cohort, so without a tolerance every large site would be flagged.
SHIFT_TOLERANCE = 0.25
FAMILY_ALPHA = 0.025
BIN_EDGES = ndtri(np.arange(1, 10) / 10)


@dataclass(frozen=True)
class MarkerShift:
    """In SDs of a result, with an interval that is simultaneous over the markers."""

    mean: float
    lower: float
    upper: float
    compared: int
    median: float
    expected_median: float
    """Of the cohort's results at the same ages and times, in the marker's unit."""
    deciles: list[int]
    """The results in each tenth of the cohort's distribution, lowest first."""


@dataclass(frozen=True)
class MarkerDrift:
    """`results` counts each patient's first result. `shift` is null where they are `too_few`."""

    marker: str
    label: str
    unit: str | None
    results: int
    missing: int
    """Patients with no usable result."""
    drifted: bool
    too_few: bool
    shift: MarkerShift | None


def compute_marker_drift(model: PrognosisModel, patients: Sequence[PatientData]) -> list[MarkerDrift]:
    """`patients` are in ascending order of baseline date."""
    reports = []
    for index, marker in enumerate(model.markers):
        measured = [patient for patient in patients if index in patient.tests.markers]
        shift, is_drifted = None, False
        if len(measured) >= MIN_RESULTS:
            rows = [_score_first_result(model, patient, index) for patient in measured[-MAX_RESULTS:]]
            scores, values, expected_values = np.array(rows).T
            estimate = estimate_shift(scores, model.card.subjects, FAMILY_ALPHA / len(model.markers))
            is_drifted = estimate.exceeds_tolerance(SHIFT_TOLERANCE)
            shift = MarkerShift(
                *estimate,
                compared=len(scores),
                median=model.invert_transform(index, float(np.median(values))),
                expected_median=model.invert_transform(index, float(np.median(expected_values))),
                deciles=np.bincount(np.searchsorted(BIN_EDGES, scores), minlength=10).tolist(),
            )
        missing_count = len(patients) - len(measured)
        reports.append(
            MarkerDrift(
                marker.name,
                marker.title,
                marker.unit,
                len(measured),
                missing_count,
                is_drifted,
                not shift,
                shift,
            )
        )
    return reports


def select_results(patient: PatientData, indices: np.ndarray, time: float) -> PatientData:
    """`patient` with only the results at `indices`, alive and without dementia at `time`."""
    return replace(
        patient,
        tests=patient.tests.take(indices),
        values=patient.values[indices],
        confirmed_at=time,
        now=time,
    )


def _score_first_result(
    model: PrognosisModel, patient: PatientData, marker_index: int
) -> tuple[float, float, float]:
    """The normal score, and the observed and expected values on the modelled scale.

    The score is conditional on the results of earlier dates, since those decide who gets a further test.
    """
    markers, times = patient.tests
    index = int(np.where(markers == marker_index, times, np.inf).argmin())
    time = float(times[index])
    earlier_indices = np.flatnonzero(times < time)
    weights = _get_class_weights(model.predict_risk(select_results(patient, earlier_indices, time)))
    class_scores = model.standardize_results(select_results(patient, np.append(earlier_indices, index), time))
    means = model.predict_trajectory(patient, marker_index, np.array([time])).means[:, 0]
    return compute_normal_score(class_scores[:, -1], weights), patient.values[index], float(weights @ means)


def _get_class_weights(log_odds: float) -> Floats:
    probability = compute_probability(log_odds)
    return np.array([1 - probability, probability])
