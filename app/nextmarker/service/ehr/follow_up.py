"""Updates every record of a source from its EHR, including those whose chart nobody opens."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nextmarker.errors import InputError, NextmarkerError
from nextmarker.fhir.backend import TIMEOUT_SECONDS, BackendClient
from nextmarker.fhir.bundles import PatientResources
from nextmarker.fhir.patient_data import Ineligible
from nextmarker.oauth.http_client import FetchError
from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.ehr.identity import RecordMatcher
from nextmarker.service.ehr.import_state import RecordLink, find_record_link, list_patient_ids
from nextmarker.service.ehr.synchronization import synchronize_record

ACTION = "sync-ehr"
UPDATED, UNCHANGED, NOT_FOUND, FAILED = STATUSES = "updated", "unchanged", "not found in the EHR", "failed"
CONCURRENT_PATIENT_COUNT = 4
MAX_CONSECUTIVE_FETCH_ERRORS = 20
MAX_REPLACEMENT_DEPTH = 3


class PatientResult(NamedTuple):
    """`detail` holds no patient data."""

    patient_id: str
    status: str
    detail: str = ""


class _UnchangedError(Exception):
    """Rolls the transaction back, so that a nightly run adds no audit entry for an unchanged record."""


class SourceSynchronizer:
    """One transaction for each patient, so that an interrupted run can simply be repeated."""

    def __init__(self, context: AppContext, source: str) -> None:
        ehr = context.settings.ehr
        if not ehr.get_source(source).fhir_servers:
            raise InputError(f"The config has no [ehr.sources.{source}] with `fhir_servers`.")
        self.context, self.client = context, BackendClient(ehr, source)
        self.principal = Principal(f"EHR {source}", "clinician", source)
        self._fetch_error_count = 0

    async def synchronize_patients(self, report_result: Callable[[PatientResult], None]) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self.client.authenticate_client()
        except TimeoutError:
            raise FetchError(f"The EHR issued no access token within {TIMEOUT_SECONDS} seconds.") from None
        with open_unit_of_work(
            self.context, self.principal, ACTION, CLINICAL_ROLES, writes=False
        ) as unit_of_work:
            patient_ids = list_patient_ids(unit_of_work.connection, self.principal.source)
            unit_of_work.details = {"patients": len(patient_ids)}
        remaining_ids = iter(patient_ids)

        async def run_worker() -> None:
            while self._fetch_error_count < MAX_CONSECUTIVE_FETCH_ERRORS and (
                patient_id := next(remaining_ids, None)
            ):
                report_result(await self._try_patient(patient_id))

        await asyncio.gather(*(run_worker() for _ in range(CONCURRENT_PATIENT_COUNT)))
        for patient_id in remaining_ids:
            detail = f"Not attempted after {MAX_CONSECUTIVE_FETCH_ERRORS} consecutive failures."
            report_result(PatientResult(patient_id, FAILED, detail))

    async def _try_patient(self, patient_id: str) -> PatientResult:
        try:
            result = await self._synchronize_patient(patient_id)
        except FetchError as error:
            # A 403 concerns one restricted patient, and must not stop every run at the same index.
            self._fetch_error_count += error.status_code != 403
            return PatientResult(patient_id, FAILED, str(error))
        except NextmarkerError as error:
            result = PatientResult(patient_id, FAILED, str(error))
        self._fetch_error_count = 0
        return result

    async def _synchronize_patient(self, patient_id: str) -> PatientResult:
        status, detail, link = UNCHANGED, "", await asyncio.to_thread(self._find_link, patient_id)
        for _ in range(MAX_REPLACEMENT_DEPTH):
            if link is None:  # Erased since it was listed.
                break
            resources = await self._fetch_resources(link)
            if resources is None:
                return PatientResult(patient_id, NOT_FOUND)
            detail = " ".join(resources.warnings)
            with suppress(_UnchangedError):
                await asyncio.to_thread(self._import_resources, patient_id, resources)
                status = UPDATED
            link = await asyncio.to_thread(self._find_link, patient_id)
            if link is None or link.fhir_id in (None, resources.subject.id):
                break
        return PatientResult(patient_id, status, detail)

    async def _fetch_resources(self, link: RecordLink) -> PatientResources | None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                patient = await (
                    self.client.read_patient(link.fhir_id)
                    if link.fhir_id
                    else self.client.find_patient(link.patient_ids)
                )
        except TimeoutError:
            raise FetchError(f"The EHR did not answer within {TIMEOUT_SECONDS} seconds.") from None
        return await self.client.fetch_resources(patient, link.state.list_references()) if patient else None

    def _find_link(self, patient_id: str) -> RecordLink | None:
        with self.context.database.open_read_transaction() as connection:
            return find_record_link(connection, self.principal.source, patient_id)

    def _import_resources(self, patient_id: str, resources: PatientResources) -> None:
        with open_unit_of_work(self.context, self.principal, ACTION, CLINICAL_ROLES) as unit_of_work:
            link_before = find_record_link(unit_of_work.connection, self.principal.source, patient_id)
            matcher = RecordMatcher(unit_of_work, resources)
            record = matcher.find_record()
            if not isinstance(record, Ineligible):
                record = record and matcher.link_identifiers(record)[0]
                if record is None or patient_id not in record.patient.list_ids():
                    raise InputError(
                        "The Patient with this record's identifier has another birth date or another record."
                    )
                synchronize_record(record, resources)
                if record.is_changed:
                    assess_record(record)
            if find_record_link(unit_of_work.connection, self.principal.source, patient_id) == link_before:
                raise _UnchangedError
