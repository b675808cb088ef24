"""On PostgreSQL, one locked patient does not affect requests for the others."""

from concurrent.futures import ThreadPoolExecutor

import psycopg

from tests.support.application import start_application
from tests.support.records import (
    ASSESSMENT_REQUEST,
    BIRTH_DATE,
    build_visit,
    get_rejected_field,
    parse_response,
)


def test_a_locked_row_fails_only_that_patients_requests(postgres, tmp_path):
    url = postgres.create_database()
    with start_application(url, tmp_path) as api, psycopg.connect(url) as holder:
        for patient_id in ("locked", "free"):
            parse_response(
                api.put(
                    f"/v1/patients/{patient_id}", json={"birth_date": BIRTH_DATE, "model": "demo-linear"}
                ),
                201,
            )
        holder.execute("SELECT FROM patients WHERE id = 'locked' FOR UPDATE")

        def use_other_patient():
            while not all(response.done() for response in responses):
                parse_response(api.get("/v1/patients/free"))
                parse_response(api.post("/v1/assessments", json=ASSESSMENT_REQUEST))

        with ThreadPoolExecutor(20) as threads:
            # More than the pool has connections for writers.
            responses = [
                threads.submit(api.post, "/v1/patients/locked/visits", json=build_visit(days, mmse=26))
                for days in range(16)
            ]
            for other_client in [threads.submit(use_other_patient) for _ in range(4)]:
                other_client.result()
        for response in responses:
            get_rejected_field(response.result(), 503)
        holder.rollback()
        parse_response(api.post("/v1/patients/locked/visits", json=build_visit(0, mmse=26)), 201)
