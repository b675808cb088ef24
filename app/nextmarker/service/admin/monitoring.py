"""Whether a model still fits the patients of one source."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nextmarker.artifacts import Artifact
from nextmarker.clinical.prognosis.case import build_case
from nextmarker.clinical.prognosis.marker_drift import MarkerDrift, compute_marker_drift
from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.site_performance import (
    FollowedPatient,
    SubgroupPerformance,
    compute_site_performance,
    list_subgroups,
)
from nextmarker.clinical.prognosis.timeline import build_timeline
from nextmarker.db.repositories.monitoring import count_responses
from nextmarker.errors import InputError
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import AUDIT_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.cohort import (
    OnsetDetection,
    TimeToEvent,
    derive_time_to_event,
    infer_detection,
    iterate_records,
)
from nextmarker.service.records.covariates import select_covariates
from nextmarker.service.records.lookup import resolve_prognosis_model
from nextmarker.service.records.output_schemas import Patient, Visit, list_dated_results
from nextmarker.service.records.result_units import has_unknown_unit
from nextmarker.stats.survival.censoring import Outcomes


@dataclass(frozen=True)
class AdviceResponses:
    """`marker` is null for advice that named no test."""

    marker: str | None
    accepted: int
    declined: int


@dataclass(frozen=True)
class Monitoring:
    """Aggregates over the caller's source, for the patients on any version of the model."""

    model: str
    version: str
    silent: bool
    computed_at: dt.datetime
    patients: int
    left_out: dict[str, int]
    """By reason, the `patients` who are in neither `markers` nor `performance`."""
    flagged: bool
    """Whether a marker has drifted or a subgroup is miscalibrated."""
    markers: list[MarkerDrift]
    advice: list[AdviceResponses]
    performance: list[SubgroupPerformance]


def read_monitoring(
    context: AppContext, principal: Principal, reference: str, since: dt.date | None = None
) -> Monitoring:
    """`since` is the earliest baseline date to include."""
    with open_unit_of_work(context, principal, "read-monitoring", AUDIT_ROLES, writes=False) as unit_of_work:
        artifact = resolve_prognosis_model(unit_of_work, reference)
        unit_of_work.details = {"model": artifact.reference}
        return compute_monitoring(unit_of_work, artifact, since)


def compute_monitoring(
    unit_of_work: UnitOfWork, artifact: Artifact[PrognosisModel], since: dt.date | None = None
) -> Monitoring:
    context, source, model = unit_of_work.context, unit_of_work.principal.source, artifact.model

    def iterate_included_records() -> Iterator[tuple[Patient, list[Visit]]]:
        for patient, visits in iterate_records(unit_of_work, artifact.name):
            if since is None or (patient.baseline_date or dt.date.max) >= since:
                yield patient, visits

    policy = context.model_registry.get_policy(artifact.name)
    detection = infer_detection(iterate_included_records())
    patients, left_out = prepare_patients(
        model, policy, iterate_included_records(), context.get_today(), detection
    )
    markers = compute_marker_drift(model, [patient.data for patient in patients])
    performance = compute_site_performance(model, patients)
    counts = count_responses(unit_of_work.connection, source, artifact.name)
    return Monitoring(
        artifact.name,
        artifact.version,
        context.settings.silent.covers(source, artifact.name),
        context.get_current_time(),
        len(patients) + left_out.total(),
        dict(left_out),
        any(marker.drifted for marker in markers) or any(group.miscalibrated for group in performance),
        markers,
        [
            AdviceResponses(marker, counts.get((marker, "accepted"), 0), counts.get((marker, "declined"), 0))
            for marker in sorted({marker for marker, _ in counts}, key=str)
        ],
        performance,
    )


def prepare_patients(
    model: PrognosisModel,
    policy: SitePolicy,
    records: Iterable[tuple[Patient, list[Visit]]],
    today: dt.date,
    detection: OnsetDetection,
) -> tuple[list[FollowedPatient], Counter[str]]:
    """The usable patients in ascending order of baseline date, and the count of the others by reason."""
    dated_patients, left_out = [], Counter[str]()
    for patient, visits in records:
        outcome = derive_time_to_event(patient, visits, today, detection)
        # A patient whose baseline is today has results to compare, though no follow-up.
        if isinstance(outcome, str) and outcome != "no-follow-up":
            left_out[outcome] += 1
            continue
        baseline = patient.baseline_date or today
        try:
            age, data = _build_patient_data(model, policy, patient, baseline, visits)
        except InputError:
            left_out["outside-model"] += 1
            continue
        event_time, status = (
            (0.0, 0) if isinstance(outcome, str) else (_get_scored_time(outcome), outcome.status)
        )
        subgroups = list_subgroups(model, age, patient.covariates)
        dated_patients.append((baseline, FollowedPatient(data, event_time, status, subgroups)))
    return [patient for _, patient in sorted(dated_patients, key=lambda pair: pair[0])], left_out


def _get_scored_time(outcome: TimeToEvent) -> float:
    if outcome.last_confirmed is None:
        return outcome.event_time
    start, end = np.array(outcome.last_confirmed), np.array(outcome.event_time)
    return float(Outcomes.from_intervals(start, end, np.array(outcome.status)).times)


def _build_patient_data(
    model: PrognosisModel, policy: SitePolicy, patient: Patient, baseline: dt.date, visits: list[Visit]
) -> tuple[float, PatientData]:
    """The baseline age, and the results from before any outcome and within the horizon."""
    end_date = patient.outcome.date if patient.outcome else dt.date.max
    results = [
        (day, result)
        for day, result in list_dated_results(visits)
        if day < end_date and not has_unknown_unit(result, model)
    ]
    timeline = build_timeline(model, patient.birth_date, baseline, results, horizon=model.horizon)
    request = AssessmentRequest(
        model=patient.model,
        age=timeline.age,
        measurements=timeline.measurements,
        excluded=[],
        covariates=select_covariates(model, patient.covariates)[0],
    )
    return timeline.age, build_case(model, request, policy).patient
