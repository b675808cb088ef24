"""Delta compression of the log rows of a long record, each of which repeats nearly all of the previous one.

A row's request, calendar and answer are one Zstandard frame, with an earlier row of the same patient id as
its prefix dictionary. The base of a patient's n-th such row is the one whose index is n with its lowest set
bit cleared (skip deltas), so reading it decompresses at most log2(n) + 2 frames.
"""

from collections.abc import Collection, Mapping
from compression import zstd
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, select

from nextmarker.db.tables.log import assessments

DOCUMENT_COLUMNS = ("request", "calendar", "answer")
SEPARATOR = "\0"  # JSON text cannot contain it.
# About 45 results. A smaller row is quicker to write as text.
MIN_COMPRESSED_CHARACTERS = 16_000
COMPRESSION_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}


def _select_with_bases(condition: ColumnElement[bool]) -> Select[Any]:
    """The rows that match `condition` and their transitive bases, in one snapshot. Bases come first."""
    chain = select(*assessments.c["number", "base_number"]).where(condition).cte(recursive=True)
    chain = chain.union(
        select(*assessments.c["number", "base_number"]).where(assessments.c.number == chain.c.base_number)
    )
    query = select(*assessments.c["number", "base_number", "delta_index", "delta"])
    return query.where(assessments.c.number.in_(select(chain.c.number))).order_by(assessments.c.number)


SELECT_CHAINS = _select_with_bases(assessments.c.number.in_(bindparam("numbers", expanding=True)))
SELECT_LAST_CHAIN = _select_with_bases(
    assessments.c.number
    == select(assessments.c.number)
    .where(
        assessments.c.source == bindparam("source"),
        assessments.c.patient_id == bindparam("patient_id"),
        assessments.c.delta_index.is_not(None),
    )
    .order_by(assessments.c.number.desc())
    .limit(1)
    .correlate(None)
    .scalar_subquery()
)


def compress_row(connection: Connection, row: Mapping[str, Any]) -> Mapping[str, Any]:
    """The values to insert for `row`, which is returned as it is unless it is from a long record."""
    if row["calendar"] is None or len(row["request"]) + len(row["answer"]) < MIN_COMPRESSED_CHARACTERS:
        return row
    chain = connection.execute(
        SELECT_LAST_CHAIN, {name: row[name] for name in ("source", "patient_id")}
    ).all()
    index = chain[-1].delta_index + 1 if chain else 0
    bases = [link for link in chain if link.delta_index <= index & (index - 1)]
    base_number = bases[-1].number if bases else None
    content = SEPARATOR.join(row[name] for name in DOCUMENT_COLUMNS).encode()
    return {
        **row,
        **dict.fromkeys(DOCUMENT_COLUMNS, ""),
        "delta": _compress_content(content, _decompress_rows(bases).get(base_number)),
        "delta_index": index,
        "base_number": base_number,
    }


def read_documents(connection: Connection, numbers: Collection[int]) -> dict[int, dict[str, str]]:
    """The `DOCUMENT_COLUMNS` of compressed rows, by `number`. A row that was deleted is absent."""
    contents = _read_contents(connection, numbers)
    return {
        number: dict(zip(DOCUMENT_COLUMNS, contents[number].decode().split(SEPARATOR), strict=True))
        for number in numbers
        if number in contents
    }


def detach_dependents(connection: Connection, is_deleted: ColumnElement[bool]) -> None:
    """Recompress without a base each row that is kept while its base matches `is_deleted`."""
    deleted_numbers = select(assessments.c.number).where(is_deleted).correlate(None)
    query = select(assessments.c.number).where(
        assessments.c.base_number.in_(deleted_numbers), assessments.c.number.not_in(deleted_numbers)
    )
    numbers = connection.scalars(query).all()
    contents = _read_contents(connection, numbers)
    for number in contents.keys() & numbers:
        values = {"delta": _compress_content(contents[number], None), "base_number": None}
        connection.execute(assessments.update().where(assessments.c.number == number), values)


def _read_contents(connection: Connection, numbers: Collection[int]) -> dict[int | None, bytes]:
    if not numbers:
        return {}
    return _decompress_rows(connection.execute(SELECT_CHAINS, {"numbers": list(numbers)}).all())


def _decompress_rows(rows: Collection[Row[Any]]) -> dict[int | None, bytes]:
    contents: dict[int | None, bytes] = {}
    for row in rows:
        contents[row.number] = zstd.decompress(row.delta, _build_prefix(contents.get(row.base_number)))
    return contents


def _compress_content(content: bytes, base: bytes | None) -> bytes:
    return zstd.compress(content, options=COMPRESSION_OPTIONS, zstd_dict=_build_prefix(base))


def _build_prefix(base: bytes | None) -> tuple[zstd.ZstdDict, int] | None:
    return None if base is None else zstd.ZstdDict(base, is_raw=True).as_prefix
