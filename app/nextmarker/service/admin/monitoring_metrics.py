"""Monitoring as Prometheus samples. They are stored, since computing them takes too long for a scrape."""

from collections.abc import Iterator
from datetime import UTC, datetime

from nextmarker.artifacts import parse_reference
from nextmarker.db.repositories import monitoring as monitoring_repository
from nextmarker.db.repositories import reassessments as job_repository
from nextmarker.db.repositories.monitoring import Sample
from nextmarker.errors import NextmarkerError
from nextmarker.service.admin.monitoring import Monitoring, compute_monitoring
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import AUDIT_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.records.lookup import resolve_prognosis_model

METRIC_DESCRIPTIONS = frozendict(
    monitoring_timestamp_seconds="When the model's monitoring was computed.",
    monitoring_patients="Patients on any version of the model.",
    monitoring_flagged="1 if a marker has drifted or a subgroup is miscalibrated.",
    marker_results="Patients with a usable result.",
    marker_missing="Patients with no usable result.",
    marker_shift="Mean distance from the training cohort, in SDs. Absent if there are too few results.",
    marker_drifted="1 if the marker has drifted. Absent if there are too few results.",
    advice_responses="Answers, by the last response to them.",
    predicted_risk="Mean predicted risk. Absent if there are too few outcomes.",
    observed_risk="Observed cumulative incidence. Absent if there are too few outcomes.",
    auc="Time-dependent AUC. Absent if there are too few outcomes.",
    miscalibrated="1 if the subgroup is miscalibrated. Absent if there are too few outcomes.",
    reassessment_pending_patients="Patients whom a running reassessment has not reached.",
)


def read_samples(context: AppContext, principal: Principal) -> list[Sample]:
    """The samples of the principal's source."""
    principal.require_role(AUDIT_ROLES)
    source = principal.source
    with context.database.open_read_transaction() as connection:
        samples_by_model = monitoring_repository.read_samples(connection, source)
        pending_count = job_repository.count_pending_patients(connection, source)
    return [
        Sample("reassessment_pending_patients", {"source": source}, pending_count),
        *(
            sample._replace(labels={"source": source, "model": name} | sample.labels)
            for name, samples in samples_by_model.items()
            for sample in samples
        ),
    ]


def refresh_next_snapshot(context: AppContext) -> bool:
    """Recompute one snapshot that is due. Return False if there is none."""
    database, now = context.database, datetime.now(UTC)
    with database.open_read_transaction() as connection:
        refresh_times = monitoring_repository.read_refresh_times(connection)
        for source, reference in monitoring_repository.list_references_in_use(connection):
            refresh_times.setdefault((source, parse_reference(reference).name), now)
    for (source, name), refresh_at in refresh_times.items():
        if refresh_at > now:
            continue
        with database.open_write_transaction() as connection:
            if not monitoring_repository.claim_refresh(connection, source, name):
                continue
        samples = _compute_samples(context, source, name)
        with database.open_write_transaction() as connection:
            monitoring_repository.save_samples(connection, source, name, samples)
        return True
    return False


def _compute_samples(context: AppContext, source: str, name: str) -> list[Sample]:
    """Empty while the model is out of service."""
    principal = Principal("monitoring", "auditor", source)
    with context.database.open_read_transaction() as connection:
        unit_of_work = UnitOfWork(context, principal, connection, False, "read-monitoring")
        try:
            artifact = resolve_prognosis_model(unit_of_work, name)
        except NextmarkerError:
            return []
        return list(_iterate_samples(compute_monitoring(unit_of_work, artifact)))


def _iterate_samples(report: Monitoring) -> Iterator[Sample]:
    yield Sample("monitoring_timestamp_seconds", {}, report.computed_at.timestamp())
    yield Sample("monitoring_patients", {}, report.patients)
    yield Sample("monitoring_flagged", {}, int(report.flagged))
    for marker in report.markers:
        labels = {"marker": marker.marker}
        yield Sample("marker_results", labels, marker.results)
        yield Sample("marker_missing", labels, marker.missing)
        if marker.shift:
            yield Sample("marker_shift", labels, marker.shift.mean)
            yield Sample("marker_drifted", labels, int(marker.drifted))
    for advice in report.advice:
        for response, count in (("accepted", advice.accepted), ("declined", advice.declined)):
            yield Sample("advice_responses", {"marker": advice.marker or "", "response": response}, count)
    for group in report.performance:
        if group.metrics:
            labels = {"subgroup": group.subgroup, "years": f"{group.years:g}"}
            yield Sample("predicted_risk", labels, group.metrics.predicted)
            yield Sample("observed_risk", labels, group.metrics.observed)
            yield Sample("auc", labels, group.metrics.auc)
            yield Sample("miscalibrated", labels, int(group.miscalibrated))
