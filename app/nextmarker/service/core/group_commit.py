"""Group commit: stateless assessments share one transaction, and therefore one fsync."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, override

from nextmarker.db.database import RowLockError
from nextmarker.db.erasures import find_cutoffs
from nextmarker.db.repositories.assessments import insert_assessments
from nextmarker.db.repositories.audit import INSERT_AUDIT
from nextmarker.errors import ConflictError, UnavailableError
from nextmarker.service.core.group_queue import MAX_GROUP_SECONDS, GroupQueue

Row = dict[str, Any]

ERASED_MESSAGE = "The `patient` was erased while this request was queued, so nothing was stored."


@dataclass(slots=True, eq=False)
class PendingWrite:
    audit_row: Row
    build_log_row: Callable[[], Row] | None
    future: asyncio.Future[Row]
    received_at: float
    log_row: Row | None = None


class GroupCommitWriter(GroupQueue[PendingWrite]):
    async def commit_rows(
        self, audit_row: Row, build_log_row: Callable[[], Row] | None = None, received_at: float | None = None
    ) -> Row:
        """Return the log row from `build_log_row`, once it and the audit row are durable.

        A group's rows are computed consecutively, which keeps the CPU caches warm. That is about
        twice as fast as computing each between the parsing of two requests.

        Raises ConflictError if the row's patient was erased after `received_at`, in `time.monotonic` seconds.
        """
        entry = PendingWrite(
            audit_row,
            build_log_row,
            asyncio.get_running_loop().create_future(),
            received_at or time.monotonic(),
        )
        self._enqueue(entry)
        return await entry.future

    @override
    async def _commit_group(self) -> None:
        group = self._collect_group()
        try:
            erased_entries = await asyncio.wrap_future(self._thread_pool.submit(self._write_group, group))
        except RowLockError as error:
            _resolve_futures(group, error)
        except UnavailableError as error:  # Queued writes would fail with the same error.
            _resolve_futures([*group, *self._queue], error)
            self._queue.clear()
        except Exception as error:
            _resolve_futures(group, error)
        else:
            _resolve_futures(erased_entries, ConflictError(ERASED_MESSAGE))
            _resolve_futures(group, None)

    def _collect_group(self) -> list[PendingWrite]:
        group, deadline = [], time.monotonic() + MAX_GROUP_SECONDS
        while self._queue and time.monotonic() < deadline:
            entry = self._queue.popleft()
            try:
                entry.log_row = entry.build_log_row() if entry.build_log_row else None
            except Exception as error:
                _resolve_futures([entry], error)
            else:
                group.append(entry)
        return group

    def _write_group(self, group: list[PendingWrite]) -> list[PendingWrite]:
        """Return the entries that were dropped because their patient was erased while they were queued."""
        if not group:
            return []
        subject_ids = {
            entry: (entry.log_row["source"], entry.log_row["patient_id"])
            for entry in group
            if entry.log_row and entry.log_row["patient_id"] is not None
        }
        with self._database.open_write_transaction() as connection:
            cutoffs = find_cutoffs(connection, set(subject_ids.values()))
            erased_entries = [
                entry
                for entry, subject_id in subject_ids.items()
                if subject_id in cutoffs and entry.received_at <= cutoffs[subject_id]
            ]
            for entry in erased_entries:
                entry.log_row, entry.audit_row["outcome"] = None, "conflict"
            log_rows = [entry.log_row for entry in group if entry.log_row]
            numbers_by_id = insert_assessments(connection, log_rows)
            for entry in group:
                if entry.log_row:
                    entry.audit_row["assessment_number"] = numbers_by_id[entry.log_row["id"]]
            connection.execute(INSERT_AUDIT, [entry.audit_row for entry in group])
        return erased_entries


def _resolve_futures(entries: Iterable[PendingWrite], error: Exception | None) -> None:
    for entry in entries:
        if entry.future.done():
            continue
        if error is None:
            entry.future.set_result(entry.log_row or {})
        else:
            entry.future.set_exception(error)
