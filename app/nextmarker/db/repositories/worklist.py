"""The `recommendations` table: at most one advised test or review for each patient."""

import datetime as dt
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, bindparam, select, tuple_

from nextmarker.db.database import upsert_row
from nextmarker.db.repositories.patients import PATIENT_COLUMNS, PatientRow
from nextmarker.db.tables.log import assessments
from nextmarker.db.tables.patients import patients, recommendations
from nextmarker.db.tables.site import activations


class RecommendationRow(NamedTuple):
    marker: str | None
    advised_date: dt.date
    due_date: dt.date
    planned_date: dt.date
    lapses_after: dt.date
    assessment_id: str | None


RECOMMENDATION_COLUMNS = tuple(recommendations.c[RecommendationRow._fields])
PATIENT_FILTER = recommendations.c.patient_number == bindparam("patient_number")
SELECT_RECOMMENDATION = select(*RECOMMENDATION_COLUMNS).where(PATIENT_FILTER)
DELETE_RECOMMENDATION = recommendations.delete().where(PATIENT_FILTER)


def build_due_review(today: dt.date) -> RecommendationRow:
    """For a patient whose advice could not be computed."""
    return RecommendationRow(None, today, today, today, today, None)


def find_recommendation(connection: Connection, patient_number: int) -> RecommendationRow | None:
    row = connection.execute(SELECT_RECOMMENDATION, {"patient_number": patient_number}).first()
    return None if row is None else RecommendationRow(*row)


def replace_recommendation(
    connection: Connection, source: str, patient_number: int, row: RecommendationRow | None
) -> None:
    if row is None:
        connection.execute(DELETE_RECOMMENDATION, {"patient_number": patient_number})
    else:
        upsert_row(connection, recommendations, patient_number=patient_number, source=source, **row._asdict())


def join_assessments[T: Select[*tuple[Any, ...]]](query: T) -> T:
    return query.outerjoin(assessments, assessments.c.id == recommendations.c.assessment_id)


def build_retired_filter(connection: Connection) -> ColumnElement[bool]:
    """Advice from a version that is no longer active, for a patient who follows the active one.

    The query must use `join_assessments`.
    """
    rows = connection.execute(select(activations)).all()
    return and_(
        patients.c.model.in_([row.name for row in rows]),
        assessments.c.model.is_not(None),
        assessments.c.model.not_in([f"{row.name}@{row.versions[-1]}" for row in rows]),
    )


def list_due(
    connection: Connection,
    source: str,
    due_by: dt.date,
    after: tuple[dt.date, int] | None,
    limit: int,
    excluded_models: Collection[str] = (),
) -> list[tuple[PatientRow, RecommendationRow]]:
    """In ascending order of (`due_date`, patient `number`), which `after` is a lower bound on.

    Retired advice is omitted, and so are the patients on any version of `excluded_models`.
    """
    sort_key = recommendations.c.due_date, recommendations.c.patient_number
    query = (
        select(*PATIENT_COLUMNS, *RECOMMENDATION_COLUMNS)
        .join_from(recommendations, patients)
        .where(recommendations.c.source == source, recommendations.c.due_date <= due_by)
    )
    query = join_assessments(query).where(~build_retired_filter(connection))
    for name in excluded_models:
        query = query.where(
            patients.c.model != name, ~patients.c.model.startswith(f"{name}@", autoescape=True)
        )
    if after is not None:
        query = query.where(tuple_(*sort_key) > after)
    column_count = len(PATIENT_COLUMNS)
    return [
        (PatientRow(*row[:column_count]), RecommendationRow(*row[column_count:]))
        for row in connection.execute(query.order_by(*sort_key).limit(limit))
    ]
