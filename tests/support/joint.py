"""Cohorts as arrays for the joint model: from a table, from the synthetic clinic, and from two generators."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextmarker.stats.joint.serial import Results
from nextmarker_training.demo.synthetic_clinic import MARKERS, simulate_cohort, simulate_patients
from nextmarker_training.prognosis.estimation.joint.data import EventCohort

CLINIC_COVARIATES = ("age", "sex", "education", "apoe4")


def build_cohort(frame, covariates=(), markers=None):
    """From a plain cohort: one row per result, with `value` empty for a subject without any."""
    subject_indices, _ = pd.factorize(frame["subject"])
    subjects = frame.drop_duplicates("subject")
    columns, level_counts = [np.empty((len(subjects), 0))], []
    for name in covariates:
        is_numeric = pd.api.types.is_numeric_dtype(subjects[name])
        codes, levels = pd.factorize(subjects[name], sort=True)
        columns.append(subjects[name].to_numpy(float) if is_numeric else np.where(codes < 0, np.nan, codes))
        level_counts.append(0 if is_numeric else len(levels))
    markers = pd.Index(markers or sorted(frame["marker"].dropna().unique()))
    results = Results(
        subject_indices,
        markers.get_indexer(frame["marker"]),
        frame["time"].to_numpy(float),
        frame["value"].to_numpy(float),
    )
    return EventCohort(
        event_times=subjects["event_time"].to_numpy(float),
        statuses=subjects["status"].to_numpy(np.intp),
        last_confirmed=subjects.reindex(columns=["last_confirmed"]).to_numpy(float)[:, 0],
        covariates=np.column_stack(columns),
        level_counts=tuple(level_counts),
        results=results.select_rows(~np.isnan(results.values)),
        marker_count=len(markers),
    )


def simulate_clinic(subject_count, seed, markers=("mmse", "ravlt", "spare_ad", "abeta42"), *, censored=True):
    """With deaths and exact onsets; if `censored`, with staggered entry and dropout too."""
    options = {"study_years": 9, "entry_years": 4, "dropout_rate": 0.08} if censored else {"study_years": 20}
    patients = simulate_patients(subject_count, seed, mortality=True)
    frame = simulate_cohort(patients, seed, markers=markers, **options).drop(columns="last_confirmed")
    is_log = frame["marker"].isin([name for name in markers if MARKERS[name].log_scale])
    frame.loc[is_log, "value"] = np.log(frame.loc[is_log, "value"])
    return build_cohort(frame, CLINIC_COVARIATES, markers)


def _assemble_cohort(end_times, covariates, visit_times, values):
    """`end_times` is (subjects, status) and `values` is (subjects, markers, visits)."""
    event_times = end_times.min(axis=1)
    subjects, markers, visits = np.nonzero(
        np.broadcast_to(visit_times < event_times[:, None, None], values.shape)
    )
    return EventCohort(
        event_times=event_times,
        statuses=end_times.argmin(axis=1),
        last_confirmed=np.full(len(event_times), np.nan),
        covariates=covariates,
        level_counts=(0, 2),
        results=Results(subjects, markers, visit_times[visits], values[subjects, markers, visits]),
        marker_count=values.shape[1],
    )


def _simulate_covariates(rng, subject_count):
    return np.column_stack([rng.normal(size=subject_count), rng.integers(2, size=subject_count)])


def _simulate_serial_process(rng, shape, step, span):
    """Unit-variance Ornstein-Uhlenbeck paths along the last axis."""
    paths, correlation = rng.normal(size=shape), np.exp(-step / span)
    for index in range(1, shape[-1]):
        paths[..., index] = (
            correlation * paths[..., index - 1] + np.sqrt(1 - correlation**2) * paths[..., index]
        )
    return paths


# The truth of `simulate_backward_cohort`. Its first covariate also adds 0.3 to each marker.
EVENT_HAZARD, COMPETING_HAZARD, LOG_HAZARD_RATIO, SCORE_TIME_SCALE = 0.12, 0.05, 0.5, 4.0
SHIFTS, NOISE_SD = np.array([[2.0, 0.8], [-1.5, -0.4]]), 0.5
RANDOM_FACTOR = np.array([[1, 0, 0, 0], [0.03, 0.1, 0, 0], [0.4, 0, 0.8, 0], [0, 0.04, 0, 0.1]])


def simulate_backward_cohort(subject_count, seed, *, serial_sd=0.0):
    """From the joint model itself, with constant hazards and T95 = 8. The serial range is 2.4 years."""
    rng = np.random.default_rng(seed)
    covariates, times = _simulate_covariates(rng, subject_count), np.arange(0, 8, 0.5)
    onsets = rng.exponential(np.exp(-LOG_HAZARD_RATIO * covariates[:, 0]) / EVENT_HAZARD)
    deaths = rng.exponential(1 / COMPETING_HAZARD, subject_count)
    scores = np.where(onsets < deaths, 1, 0.3) * np.exp(-np.minimum(onsets, deaths) / SCORE_TIME_SCALE)
    lines = scores[:, None, None] * SHIFTS + (rng.normal(size=(subject_count, 4)) @ RANDOM_FACTOR.T).reshape(
        -1, 2, 2
    )
    values = lines @ [np.ones(len(times)), times] + 0.3 * covariates[:, :1, None]
    values += NOISE_SD * rng.normal(size=values.shape)
    values += serial_sd * _simulate_serial_process(rng, values.shape, 0.5, 2.4)
    censoring_times = np.minimum(rng.uniform(2, 14, subject_count), 8)
    return _assemble_cohort(np.column_stack([censoring_times, onsets, deaths]), covariates, times, values)


def simulate_forward_cohort(
    subject_count, seed, *, marker_count=3, slope_sd=0.15, serial_sd=0.3, strength=1.0
):
    """From a shared-parameter model: the event's hazard follows the markers' current values.

    The first marker is skewed. Visits are yearly.
    """
    rng, step = np.random.default_rng(seed), 0.125
    covariates, times = _simulate_covariates(rng, subject_count), np.arange(0, 12, step)
    effects = (
        rng.normal(size=(2, subject_count, marker_count, 1)) * 0.8
        + rng.normal(size=(2, subject_count, 1, 1)) * 0.6
    )
    latent = (
        0.8 * effects[0]
        + slope_sd * (0.5 + effects[1] + 0.3 * effects[0]) * times
        + 0.2 * covariates[:, :1, None]
    )
    latent += serial_sd * _simulate_serial_process(rng, latent.shape, step, 2.5)
    predictors = strength * 0.5 ** np.arange(marker_count) @ latent + 0.3 * covariates[:, :1]
    cumulative = np.cumsum(0.045 * step * np.exp(predictors), axis=1)
    onsets = step * (
        (cumulative < rng.exponential(size=(subject_count, 1))).sum(axis=1) + rng.random(subject_count)
    )
    end_times = np.column_stack(
        [rng.uniform(3, 12, subject_count), onsets, rng.exponential(60, subject_count)]
    )
    values = latent[..., ::8] + 0.4 * rng.normal(size=latent[..., ::8].shape)
    values[:, 0] = np.exp(0.7 * values[:, 0])
    return _assemble_cohort(end_times, covariates, times[::8], values)


def remove_covariates(cohort, fraction, seed):
    is_missing = np.random.default_rng(seed).random(cohort.covariates.shape) < fraction
    return replace(cohort, covariates=np.where(is_missing, np.nan, cohort.covariates))
