"""The API key and the synthetic patients of `serve --demo`."""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from nextmarker.clinical.prognosis.request import Result
from nextmarker.db.database import insert_if_absent
from nextmarker.db.tables.site import facts
from nextmarker.errors import UnauthenticatedError
from nextmarker.fhir.settings import DEMO_MODEL
from nextmarker.service.assessments.from_record import assess_record
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.auth.sessions import create_link
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL, CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.records.input_schemas import Registration
from nextmarker.service.records.patient_record import (
    PatientRecord,
    create_patient_if_absent,
    create_recorded_result,
)

KEY_FILE = Path("demo.key")
LINK_LIFETIME = timedelta(days=1)


class DemoPatient(NamedTuple):
    """An invented patient. `visits` has the results by month since the baseline, which was `days_ago`."""

    name: str
    age: int
    days_ago: int
    covariates: dict[str, float | str | None]
    visits: dict[int, dict[str, float]]
    pending: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()


# Each keeps its advice for at least four weeks, so that a demo which is left running still shows every stage.
DEMO_PATIENTS = (
    DemoPatient("Ada Example", 74, 590, {"sex": "female", "education": 12}, {
        0: {"mmse": 28, "ravlt": 38},
        6: {"mmse": 28, "ravlt": 35},
        12: {"mmse": 27, "ravlt": 31},
        19: {"mmse": 25, "ravlt": 30},
    }),
    DemoPatient("Ben Sample", 68, 701, {"sex": "male", "education": 16, "apoe4": "0"}, {
        0: {"mmse": 29, "ravlt": 44},
        6: {"mmse": 28, "spare_ad": -0.7},
        12: {"mmse": 29, "ravlt": 43},
    }),
    DemoPatient("Cora Fictive", 79, 580, {"sex": "female", "education": 10, "apoe4": "1"}, {
        0: {"mmse": 26, "ravlt": 27},
        6: {"mmse": 25, "abeta42": 590},
        12: {"mmse": 24, "ravlt": 22, "spare_ad": 1.4},
        18: {"mmse": 22},
    }),
    DemoPatient("Dev Specimen", 71, 900, {"sex": "male", "education": 14}, {
        0: {"mmse": 28, "ravlt": 33},
        12: {"mmse": 28},
        28: {"mmse": 26},
    }, excluded=("spare_ad",)),
    DemoPatient("Elsa Mock", 76, 560, {"sex": "female"}, {
        0: {"mmse": 27},
        18: {"mmse": 25, "ravlt": 31},
    }, pending=("spare_ad",)),
    DemoPatient("Finn Invented", 72, 154, {"sex": "male", "education": 13, "apoe4": "1"}, {
        0: {"mmse": 28, "ravlt": 34, "ptau217": 0.5},
    }),
    DemoPatient("Gita Notional", 70, 7, {"sex": "female"}, {}),
)  # fmt: skip


def ensure_demo_clinician(context: AppContext) -> Principal:
    """Return the principal of the key in KEY_FILE. A missing or invalid key is replaced first."""
    with suppress(FileNotFoundError, UnauthenticatedError):
        return context.authenticator.authenticate_key(KEY_FILE.read_text().strip())
    key = create_key(context, CLI_PRINCIPAL, "demo", "clinician")
    temporary_path = KEY_FILE.with_suffix(f".{os.getpid()}.key")
    temporary_path.touch(mode=0o600)
    temporary_path.write_text(f"{key}\n")
    temporary_path.replace(KEY_FILE)
    return context.authenticator.authenticate_key(key)


def create_sign_in_url(context: AppContext, clinician: Principal) -> str:
    """Add the demo's patients, and return a one-time sign-in URL for `clinician`."""
    _add_patients(context, clinician)
    return create_link(context, CLI_PRINCIPAL, str(clinician.key_id), LINK_LIFETIME)


def _add_patients(context: AppContext, clinician: Principal) -> None:
    """Runs once per database, so that a restart reverts no edit or erasure."""
    today = context.get_today()
    with open_unit_of_work(context, clinician, "add-demo-patients", CLINICAL_ROLES) as unit_of_work:
        if not insert_if_absent(unit_of_work.connection, facts, name="demo_patients", value=str(today)):
            return
        for number, demo_patient in enumerate(DEMO_PATIENTS, 1):
            baseline = today - timedelta(demo_patient.days_ago)
            birth_date = baseline - relativedelta(years=demo_patient.age, days=47 * number)
            registration = Registration(
                birth_date=birth_date,
                model=DEMO_MODEL,
                covariates=demo_patient.covariates,
                name=demo_patient.name,
                baseline_date=baseline,
            )
            if not create_patient_if_absent(unit_of_work, f"demo-{number}", registration):
                continue
            record = PatientRecord(unit_of_work, f"demo-{number}")
            for month, values in demo_patient.visits.items():
                visit_date = baseline + relativedelta(months=month)
                results = [
                    create_recorded_result(Result(marker=marker, value=value))
                    for marker, value in values.items()
                ]
                record.add_visit(visit_date, results, undiagnosed_at=visit_date)
            record.update_patient(None, excluded=list(demo_patient.excluded))
            for marker in demo_patient.pending:
                record.set_test_state(marker, "ordered")
            assess_record(record)
        unit_of_work.patient_number = unit_of_work.assessment_number = None
