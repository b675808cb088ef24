"""The server is killed during an import, and the command runs again."""

import subprocess
import time
from contextlib import closing

from sqlalchemy import func, select

from nextmarker.db.database import Database
from nextmarker.db.tables.log import audit
from nextmarker.db.tables.patients import patient_identifiers, patients, visits
from tests.support.clinic_export import VISIT_COUNT, build_import_command, generate_rows, write_export
from tests.support.server import Server

PATIENT_COUNT = 120


def count_rows(database, initial_counts=(0, 0, 0, 0)):
    imports = select(audit).where(audit.c.action == "import-patient").subquery()
    tables = patients, patient_identifiers, imports, visits
    with database.open_read_transaction() as connection:
        return [
            connection.scalar(select(func.count()).select_from(table)) - initial_count
            for table, initial_count in zip(tables, initial_counts, strict=True)
        ]


def test_every_patient_and_visit_is_stored_exactly_once(tmp_path, postgres):
    url = postgres.create_database()
    with closing(Database(url)) as database, Server(tmp_path, database=url) as server:
        demo_counts = count_rows(database)
        command = build_import_command(server, write_export(tmp_path, generate_rows(PATIENT_COUNT)))
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while count_rows(database, demo_counts)[0] < 10 and process.poll() is None:
                time.sleep(0.005)
            server.kill()
            assert "Run the same command again" in process.communicate()[1]
        server.start()
        stored_count, *_ = counts = count_rows(database, demo_counts)
        assert 10 <= stored_count < PATIENT_COUNT
        assert counts == [stored_count] * 3 + [stored_count * VISIT_COUNT]

        output = subprocess.check_output(command, text=True)
        assert f"{PATIENT_COUNT - stored_count} created, 0 updated, {stored_count} unchanged" in output
        assert count_rows(database, demo_counts) == [PATIENT_COUNT] * 3 + [PATIENT_COUNT * VISIT_COUNT]
