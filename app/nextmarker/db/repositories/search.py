"""The search index: `search_terms` selects candidates, and `patients.search_text` filters them."""

import datetime as dt
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    and_,
    any_,
    bindparam,
    func,
    or_,
    select,
    true,
    union_all,
)

from nextmarker.db.repositories.patients import PATIENT_COLUMNS, PatientRow, update_patient
from nextmarker.db.search_terms import build_id_key, build_terms, format_search_text
from nextmarker.db.tables.patients import patients, search_terms

# If every clause has this many terms or more, matches are dense, and scanning the newest patients is faster.
MAX_CANDIDATE_COUNT = 10_000
MAX_COUNTED_CLAUSES = 6
DELETE_TERMS = search_terms.delete().where(search_terms.c.patient_number == bindparam("number"))


class TermPattern(NamedTuple):
    text: str
    is_prefix: bool = False


type Clause = Sequence[TermPattern]
"""A patient matches if any pattern matches any of their terms."""


def index_patient(
    connection: Connection,
    source: str,
    number: int,
    ids: Sequence[str],
    name: str | None,
    birth_date: dt.date,
    *,
    is_new: bool = False,
) -> None:
    terms = build_terms(ids, name, birth_date)
    rows = [
        {"source": source, "term": term, "patient_number": number}
        for term in {*terms, *map(build_id_key, ids)}
    ]
    if not is_new:
        delete_terms(connection, number)
    connection.execute(search_terms.insert(), rows)
    update_patient(connection, number, search_text=format_search_text(terms))


def delete_terms(connection: Connection, number: int) -> None:
    connection.execute(DELETE_TERMS, {"number": number})


def list_by_similar_id(connection: Connection, source: str, patient_id: str) -> list[PatientRow]:
    """The patients with an id that equals `patient_id`, ignoring letter case and invisible characters."""
    return list_by_term(connection, source, TermPattern(build_id_key(patient_id)))


def list_by_term(connection: Connection, source: str, pattern: TermPattern) -> list[PatientRow]:
    """Newest first."""
    is_candidate = _build_candidate_filter(connection, source, [pattern])
    query = select(*PATIENT_COLUMNS).where(is_candidate).order_by(patients.c.number.desc())
    return [PatientRow(*row) for row in connection.execute(query)]


def list_matches(
    connection: Connection,
    source: str,
    clauses: Sequence[Clause],
    *,
    excluded_clauses: Sequence[Clause] = (),
    before_number: int | None = None,
    limit: int | None = None,
) -> list[PatientRow]:
    """The patients who match all `clauses` but not all `excluded_clauses`, newest first."""
    query = select(*PATIENT_COLUMNS).where(_build_text_filter(clauses), patients.c.merged_into.is_(None))
    if excluded_clauses:
        query = query.where(~_build_text_filter(excluded_clauses))
    if before_number is not None:
        query = query.where(patients.c.number < before_number)
    if selective_clause := _find_selective_clause(connection, source, clauses):
        query = query.where(_build_candidate_filter(connection, source, selective_clause))
    else:
        query = query.where(patients.c.source == source)
    rows = connection.execute(query.order_by(patients.c.number.desc()).limit(limit))
    return [PatientRow(*row) for row in rows]


def _find_selective_clause(connection: Connection, source: str, clauses: Sequence[Clause]) -> Clause | None:
    """The clause with the fewest terms, if they are fewer than `MAX_CANDIDATE_COUNT`."""
    counted = sorted(clauses, key=lambda clause: -len(clause[0].text))[:MAX_COUNTED_CLAUSES]
    if not counted:
        return None
    subqueries = (_select_numbers(source, clause).limit(MAX_CANDIDATE_COUNT).subquery() for clause in counted)
    query = select(*(select(func.count()).select_from(subquery).scalar_subquery() for subquery in subqueries))
    counts = list(connection.execute(query).one())
    return counted[counts.index(min(counts))] if min(counts) < MAX_CANDIDATE_COUNT else None


def _select_numbers(source: str, clause: Clause) -> CompoundSelect[Any]:
    """One index range for each pattern. `~` sorts after every character of a term."""
    term = search_terms.c.term
    return union_all(
        *(
            select(search_terms.c.patient_number).where(
                search_terms.c.source == source,
                and_(term >= text, term < f"{text}~") if is_prefix else term == text,
            )
            for text, is_prefix in clause
        )
    )


def _build_candidate_filter(connection: Connection, source: str, clause: Clause) -> ColumnElement[bool]:
    numbers = _select_numbers(source, clause)
    if connection.dialect.name == "postgresql":
        # With IN and a LIMIT, the planner may scan `patients` backwards instead of looking the numbers up.
        return patients.c.number == any_(func.array(numbers.scalar_subquery()))
    return patients.c.number.in_(numbers)


def _build_text_filter(clauses: Sequence[Clause]) -> ColumnElement[bool]:
    """No term has a LIKE wildcard."""
    return and_(
        true(),
        *(
            or_(
                *(
                    patients.c.search_text.like(f"% {text}{'' if is_prefix else ' '}%")
                    for text, is_prefix in clause
                )
            )
            for clause in clauses
        ),
    )
