"""A site with 100,000 patients (or SCALE_PATIENTS) beside one with 1,000. It needs 3 GB of disk.

Twenty patients are entered through the API, with ten visits each, and copied in SQL. Every visit has its
receipt, its log row and its audit row, but only each patient's latest log row holds a whole answer.
The two servers are queried alternately, so that background load affects both equally.
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import httpx
import psycopg
from sqlalchemy import Connection, Table, Text, cast, column, func, literal, select, table

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from benchmarks.server import get_peak_megabytes
from nextmarker.db.database import Database
from nextmarker.db.scrubber import IS_REQUEST
from nextmarker.db.tables.log import assessments, audit
from nextmarker.db.tables.patients import patients, receipts, recommendations, visits
from nextmarker.db.tables.site import facts
from tests.support import ehr, traffic
from tests.support.server import Server
from tests.support.traffic import assert_success, post_visit

SIZES = (1000, int(os.environ.get("SCALE_PATIENTS", 100_000)))
TEMPLATE_COUNT, VISITS_PER_PATIENT = 20, 10
SAMPLE_COUNT, PAGE_SIZE = 60, 50
SOURCE = "large-site"
COPIES = table("copies", column("copy"))

RequestFunction = Callable[[httpx.Client, str, random.Random], httpx.Response]
LISTS: dict[str, RequestFunction] = {
    "the list": lambda client, *_: client.get("/v1/patients", params={"limit": PAGE_SIZE}),
    "the worklist": lambda client, *_: client.get(f"/v1/worklist?limit={PAGE_SIZE}&due_by=2999-01-01"),
}
OPERATIONS: dict[str, RequestFunction] = {
    "opening a patient": lambda client, patient, _: client.get(f"/v1/patients/{patient}/assessment"),
    "a patient's visits": lambda client, patient, _: client.get(f"/v1/patients/{patient}/visits"),
    **LISTS,
    "adding a visit": lambda client, patient, rng: post_visit(
        client, patient, traffic.generate_visit(rng, 390), "new"
    ),
    "a patient's audit trail": lambda client, patient, _: client.get(
        "/v1/audit", params={"patient": patient}
    ),
    "a patient's export": lambda client, patient, _: client.get(f"/v1/patients/{patient}/export"),
    "a patient's page": lambda client, patient, _: client.get(f"/patients/{patient}"),
    "the start page": lambda client, *_: client.get("/"),
    "a CDS Hooks call": lambda client, patient, _: call_hook(client, f"ehr-{patient}"),
}


def call_hook(client: httpx.Client, patient_id: str) -> httpx.Response:
    builders = (ehr.build_patient, ehr.build_condition, ehr.build_observation)
    body = ehr.build_hook_request(patient_id, [build(patient_id) for build in builders])
    return client.post("/cds-services/nextmarker-prognosis", json=body)


def enter_originals(client: httpx.Client) -> None:
    rng = random.Random(0)
    for original in range(TEMPLATE_COUNT):
        assert_success(client.put(f"/v1/patients/p{original}-", json=traffic.REGISTRATION))
    for day in range(0, 30 * VISITS_PER_PATIENT, 30):
        for original in range(TEMPLATE_COUNT):
            assert_success(
                post_visit(client, f"p{original}-", traffic.generate_visit(rng, day), key=str(day))
            )


def copy_originals(connection: Connection, size: int) -> None:
    """One original row at a time, so that a patient's rows lie far apart, as they do after years of use."""
    connection.exec_driver_sql("CREATE TEMPORARY TABLE copies (copy INTEGER)")
    connection.execute(COPIES.insert(), [{"copy": copy} for copy in range(1, size // TEMPLATE_COUNT)])
    connection.execute(assessments.delete().where(assessments.c.source != SOURCE))  # The demo's own.
    connection.execute(patients.delete().where(patients.c.source != SOURCE))
    last_original = connection.scalar(select(func.max(patients.c.number)))
    suffix, shift = cast(COPIES.c.copy, Text), TEMPLATE_COUNT * COPIES.c.copy

    def copy_rows(source_table: Table, changes: Callable[[Any], dict[str, Any]]) -> None:
        for row in connection.execute(select(source_table).order_by(*source_table.primary_key)).all():
            values = {
                element.name: literal(getattr(row, element.name), element.type)
                for element in source_table.c
                if element.name != "number"
            }
            values |= changes(row)
            connection.execute(
                source_table.insert().from_select(list(values), select(*values.values()).select_from(COPIES))
            )

    def build_patient_columns(row: Any) -> dict[str, Any]:
        return {"patient_number": row.patient_number + shift}

    latest = set(
        connection.scalars(select(func.max(assessments.c.number)).group_by(assessments.c.patient_id))
    )
    copy_rows(
        patients,
        lambda row: {
            "number": row.number + shift,
            "id": row.id + suffix,
        },
    )
    for child_table in (visits, receipts, recommendations):
        copy_rows(child_table, build_patient_columns)
    copy_rows(
        assessments,
        lambda row: (
            {"id": row.id + suffix, "patient_id": row.patient_id + suffix}
            | ({} if row.number in latest else dict.fromkeys(("request", "answer"), literal("{}")))
        ),
    )
    entries = select(
        *assessments.c["at", "actor", "source", "number"],
        literal("record-visit"),
        literal("allowed"),
        patients.c.number,
    ).where(patients.c.source == assessments.c.source, patients.c.id == assessments.c.patient_id)
    names = ["at", "actor", "source", "assessment_number", "action", "outcome", "patient_number"]
    connection.execute(audit.insert().from_select(names, entries.where(patients.c.number > last_original)))
    counts = [connection.scalar(select(func.count()).select_from(element)) for element in (patients, visits)]
    if counts != [size, size * VISITS_PER_PATIENT]:
        raise RuntimeError(f"The site has {counts} patients and visits.")


def populate_database(server: Server, client: httpx.Client, size: int) -> None:
    enter_originals(client)
    server.stop()
    database = Database(server.database)
    with database.open_write_transaction(lock_timeout_seconds=600) as connection:
        copy_originals(connection, size)
    database.close()
    if not database.is_sqlite:  # Autovacuum would have run long before a site reached this size.
        with psycopg.connect(server.database, autocommit=True) as maintenance:
            maintenance.execute("SELECT setval('patients_number_seq', max(number)) FROM patients")
            maintenance.execute("VACUUM ANALYZE")
            maintenance.execute("CHECKPOINT")
    server.start()


def measure_median_milliseconds(name: str, clients: list[httpx.Client]) -> list[float]:
    times: list[list[float]] = [[] for _ in SIZES]
    copies = [
        random.Random(name).sample(range(1, size // TEMPLATE_COUNT), SAMPLE_COUNT // TEMPLATE_COUNT)
        for size in SIZES
    ]
    for sample in range(SAMPLE_COUNT):
        copy_index, original = divmod(sample, TEMPLATE_COUNT)
        for client, sampled_copies, durations in zip(clients, copies, times, strict=True):
            started = time.perf_counter()
            response = OPERATIONS[name](
                client, f"p{original}-{sampled_copies[copy_index]}", random.Random(sample)
            )
            durations.append(1000 * (time.perf_counter() - started))
            check_response(name, response.raise_for_status())
    return [statistics.median(durations) for durations in times]


def check_response(name: str, response: httpx.Response) -> None:
    if "html" in response.headers["content-type"]:
        return
    answer = response.json()
    has_content = any(map(answer.get, ("assessment", "assessments", "items", "cards")))
    if not has_content or (name in LISTS and not answer["next"]):
        raise RuntimeError(f"The response to {name} has fewer items than expected.")


def time_erasure(server: Server, client: httpx.Client) -> float:
    """The seconds until the patient is erased and, on SQLite, the files are scrubbed."""
    with closing(Database(server.database)) as database:
        started = time.perf_counter()
        client.delete("/v1/patients/p0-").raise_for_status()
        while True:
            with database.open_read_transaction() as connection:
                if connection.execute(select(facts).where(IS_REQUEST)).first() is None:
                    return time.perf_counter() - started
            time.sleep(0.05)


def measure_database(kind: str, new_database: Callable[[], str]) -> Iterator[Metric]:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        servers = [stack.enter_context(Server(Path(directory), database=new_database())) for _ in SIZES]
        clients, size_label = [], f"{SIZES[-1]:,} patients"
        for server, size in zip(servers, SIZES, strict=True):
            key = server.create_key("admin", SOURCE)
            clients.append(server.create_client(key=key))
            populate_database(server, clients[-1], size)
            clients[-1].post("/sign-in", data={"key": key})
        for name in OPERATIONS:
            small, large = measure_median_milliseconds(name, clients)
            yield Metric(f"{kind}: {name}, {size_label}", large, "ms")
            yield Metric(
                f"{kind}: {name}, beside 1,000 patients", large / small, "times as long", upper_bound=2
            )
        seconds = time_erasure(servers[-1], clients[-1])
        yield Metric(f"{kind}: an erasure, {size_label}", seconds, "s", upper_bound=10)
        yield Metric(f"{kind}: peak memory, {size_label}", get_peak_megabytes(servers[-1].process.pid), "MB")


def measure_metrics() -> Iterator[Metric]:
    with open_database_factories() as factories:
        for kind, new_database in factories.items():
            yield from measure_database(kind, new_database)
