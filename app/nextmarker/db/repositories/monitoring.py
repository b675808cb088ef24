"""Aggregates for monitoring, and the `monitoring_snapshots` table."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from nextmarker.db.database import insert_if_absent, upsert_row
from nextmarker.db.tables.jobs import monitoring_snapshots as snapshots
from nextmarker.db.tables.log import assessments, feedback
from nextmarker.db.tables.patients import patients

REFRESH_INTERVAL = timedelta(hours=1)


class Sample(NamedTuple):
    metric: str
    labels: dict[str, str]
    value: float


def count_responses(
    connection: Connection, source: str, model_name: str
) -> dict[tuple[str | None, str], int]:
    """By marker and response, counting only the last response to each answer of any version."""
    last_numbers = select(func.max(feedback.c.number)).group_by(feedback.c.assessment_number)
    query = (
        select(feedback.c.marker, feedback.c.response, func.count())
        .join_from(feedback, assessments)
        .where(
            feedback.c.number.in_(last_numbers),
            assessments.c.source == source,
            assessments.c.model.startswith(f"{model_name}@", autoescape=True),
        )
        .group_by(feedback.c.marker, feedback.c.response)
    )
    return {(marker, response): count for marker, response, count in connection.execute(query)}


def list_references_in_use(connection: Connection) -> list[tuple[str, str]]:
    """Each distinct pair of a patient's source and model reference."""
    query = select(patients.c.source, patients.c.model).distinct()
    return [(source, reference) for source, reference in connection.execute(query)]


def read_refresh_times(connection: Connection) -> dict[tuple[str, str], datetime]:
    rows = connection.execute(select(*snapshots.c["source", "model", "refresh_at"]))
    return {(row.source, row.model): row.refresh_at for row in rows}


def claim_refresh(connection: Connection, source: str, model_name: str) -> bool:
    """True for one caller in each `REFRESH_INTERVAL`."""
    now = datetime.now(UTC)
    refresh_at = now + REFRESH_INTERVAL
    if insert_if_absent(connection, snapshots, source=source, model=model_name, refresh_at=refresh_at):
        return True
    statement = snapshots.update().where(
        snapshots.c.source == source, snapshots.c.model == model_name, snapshots.c.refresh_at <= now
    )
    return connection.execute(statement.values(refresh_at=refresh_at)).rowcount == 1


def save_samples(connection: Connection, source: str, model_name: str, samples: list[Sample]) -> None:
    refresh_at = datetime.now(UTC) + REFRESH_INTERVAL
    upsert_row(connection, snapshots, source=source, model=model_name, refresh_at=refresh_at, samples=samples)


def read_samples(connection: Connection, source: str) -> dict[str, list[Sample]]:
    """By model name."""
    rows = connection.execute(select(snapshots).where(snapshots.c.source == source))
    return {row.model: [Sample(*sample) for sample in row.samples or ()] for row in rows}
