"""Searching for a patient, and for the likely duplicates of a registration."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from nextmarker.db.repositories import search as search_repository
from nextmarker.db.repositories.patients import PatientRow
from nextmarker.db.repositories.search import TermPattern
from nextmarker.db.search_terms import expand_digraphs, split_segments
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.pagination import Page
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import UnitOfWork, open_unit_of_work
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.output_schemas import Patient
from nextmarker.service.records.search_query import parse_query

# A cursor is rank * RANK_STRIDE + the last patient's number. A list without a search has only rank 0.
RANK_STRIDE = 2**48
MAX_WARNING_COUNT = 10
SIMILAR_ID = "A registered patient has the same id, apart from capitals, spaces or invisible characters."
SAME_PERSON = "A patient with this name and birth date is already registered."


@dataclass(frozen=True)
class DuplicateWarning:
    """`patient` is already registered, and may be the same person."""

    kind: Literal["similar-id", "same-name-and-birth-date"]
    message: str
    patient: Patient


def search_patients(
    connection: Connection, source: str, search: str, after: int | None, limit: int
) -> Page[Patient]:
    """Rank 0 has that id, rank 1 matches whole words, and rank 2 their beginnings. Each is newest first."""
    first_rank, before_number = (0, None) if after is None else divmod(after, RANK_STRIDE)
    if not search.strip():
        rows = search_repository.list_matches(connection, source, [], before_number=after, limit=limit + 1)
        return _build_page([(0, row) for row in rows], limit)

    id_matches = search_repository.list_by_similar_id(connection, source, search)
    id_matches.sort(key=lambda row: row.id != search.strip())
    id_numbers = [row.number for row in id_matches]
    if first_rank == 0 and before_number in id_numbers:
        id_matches = id_matches[id_numbers.index(before_number) + 1 :]
    ranked = [(0, row) for row in id_matches] if first_rank == 0 else []
    words = parse_query(search)
    whole_clauses = [word.whole for word in words]
    for rank in range(max(first_rank, 1), 3) if words else ():
        if len(ranked) > limit:
            break
        rows = search_repository.list_matches(
            connection,
            source,
            whole_clauses if rank == 1 else [word.partial + word.whole for word in words],
            excluded_clauses=() if rank == 1 else whole_clauses,
            before_number=before_number if rank == first_rank else None,
            limit=limit + 1 + len(id_numbers) - len(ranked),
        )
        ranked += [(rank, row) for row in rows if row.number not in id_numbers]
    return _build_page(ranked, limit)


def _build_page(ranked: list[tuple[int, PatientRow]], limit: int) -> Page[Patient]:
    items = [Patient.from_row(row) for _, row in ranked[:limit]]
    if len(ranked) <= limit:
        return Page(items, None)
    rank, last_row = ranked[limit - 1]
    return Page(items, rank * RANK_STRIDE + last_row.number)


def find_duplicates(
    context: AppContext, principal: Principal, patient_id: str, entry: Registration
) -> list[DuplicateWarning]:
    """The patients whom registering `entry` under `patient_id` would probably duplicate."""
    with open_unit_of_work(
        context, principal, "find-duplicates", CLINICAL_ROLES, writes=False
    ) as unit_of_work:
        return query_duplicates(unit_of_work, patient_id, entry)


def query_duplicates(
    unit_of_work: UnitOfWork, patient_id: str, entry: Registration
) -> list[DuplicateWarning]:
    """It omits the patient who has exactly `patient_id`."""
    if unit_of_work.principal.only_patient is not None:
        return []
    connection, source = unit_of_work.connection, unit_of_work.principal.source
    warnings = {
        row.number: DuplicateWarning("similar-id", SIMILAR_ID, Patient.from_row(row))
        for row in search_repository.list_by_similar_id(connection, source, patient_id)
    }
    if entry.name:
        for row in search_repository.list_by_term(connection, source, TermPattern(f"#{entry.birth_date}")):
            if row.name and _is_same_name(entry.name, row.name):
                warnings[row.number] = DuplicateWarning(
                    "same-name-and-birth-date", SAME_PERSON, Patient.from_row(row)
                )
    return [warning for warning in warnings.values() if patient_id not in warning.patient.list_ids()][
        :MAX_WARNING_COUNT
    ]


def _is_same_name(first: str, second: str) -> bool:
    """In any order and spelling, and with or without a middle name."""
    for spellings in ((first, second), (expand_digraphs(first), expand_digraphs(second))):
        shorter, longer = sorted((set(split_segments(name)) for name in spellings), key=len)
        if shorter and shorter <= longer:
            return True
    return False
