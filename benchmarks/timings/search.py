"""Searching among 100,000 patients: the use case with its audit entry, without HTTP.

The names are synthetic, with a Zipf distribution of surnames. Each search draws its words from a random
patient, and the figure is the median for a page of 50.
"""

import datetime as dt
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import accumulate, batched, cycle, product
from pathlib import Path
from typing import Any

from benchmarks.databases import open_database_factories
from benchmarks.metric import Metric
from nextmarker.db.database import Database
from nextmarker.db.migrate import migrate_database
from nextmarker.db.search_terms import build_id_key, build_terms, format_search_text
from nextmarker.db.tables.patients import patients, search_terms
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import Principal
from nextmarker.service.patients.registration import list_patients
from nextmarker.settings import Settings

PATIENT_COUNT, SAMPLE_COUNT, PAGE_SIZE = 100_000, 40, 50
PRINCIPAL = Principal("benchmark", "clinician")
SYLLABLES = [consonant + vowel for consonant, vowel in zip("bcdfghjklmnprstvwzmsbhkl", cycle("aeiouüø"))]

SEARCHES: dict[str, Callable[[dict[str, Any]], str]] = {
    "an id": lambda patient: patient["id"],
    "the start of most ids": lambda patient: patient["id"][:5],
    "a surname": lambda patient: patient["name"].split()[1],
    "a full name": lambda patient: patient["name"],
    "two letters": lambda patient: patient["name"].split()[1][:2],
    "two initials": lambda patient: " ".join(word[0] for word in patient["name"].split()),
    "a birth date": lambda patient: f"{patient['birth_date']:%d/%m/%Y}",
    "a birth date in words": lambda patient: f"{patient['birth_date']:%d %B %Y}",
    "a surname and a year": lambda patient: f"{patient['name'].split()[1]} {patient['birth_date']:%Y}",
}


def generate_patients(patient_count: int) -> list[dict[str, Any]]:
    rng = random.Random(0)
    given_names = ["".join(parts).title() for parts in product(SYLLABLES, repeat=2)]
    surnames = ["".join(parts).title() for parts in product(SYLLABLES, repeat=3)]
    rng.shuffle(surnames)
    weights = list(accumulate(1 / (rank + 10) for rank in range(len(surnames))))
    return [
        {
            "number": index + 1,
            "id": f"MRN-{id_number:07}",
            "name": f"{rng.choice(given_names)} {rng.choices(surnames, cum_weights=weights)[0]}",
            "birth_date": dt.date(1935, 1, 1) + dt.timedelta(round(rng.triangular(0, 35 * 365))),
        }
        for index, id_number in enumerate(rng.sample(range(10**6), patient_count))
    ]


def populate_database(database: Database, rows: list[dict[str, Any]]) -> None:
    constants = {"source": PRINCIPAL.source, "model": "demo-linear", "excluded": [], "pending": []}
    for batch in batched(rows, 2000, strict=False):
        patient_rows, term_rows = [], []
        for row in batch:
            terms = build_terms([row["id"]], row["name"], row["birth_date"])
            derived = {"search_text": format_search_text(terms), "created_at": dt.datetime.now(dt.UTC)}
            patient_rows.append(row | constants | derived)
            term_rows += [
                {"source": PRINCIPAL.source, "term": term, "patient_number": row["number"]}
                for term in (*terms, build_id_key(row["id"]))
            ]
        with database.open_write_transaction(lock_timeout_seconds=60) as connection:
            connection.execute(patients.insert(), patient_rows)
            connection.execute(search_terms.insert(), term_rows)
    if not database.is_sqlite:  # Autovacuum would have run long before a site reached this size.
        with database.open_read_transaction() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")


def measure_metrics(patient_count: int = PATIENT_COUNT) -> Iterator[Metric]:
    rows = generate_patients(patient_count)
    with open_database_factories() as factories, tempfile.TemporaryDirectory() as directory:
        for kind, create_database in factories.items():
            with closing(AppContext(Settings(database=create_database(), store=Path(directory)))) as context:
                migrate_database(context.database)
                populate_database(context.database, rows)
                for name, build_search in SEARCHES.items():
                    durations = []
                    for patient in random.Random(name).sample(rows, SAMPLE_COUNT):
                        started = time.perf_counter()
                        page = list_patients(context, PRINCIPAL, build_search(patient), limit=PAGE_SIZE)
                        durations.append(1000 * (time.perf_counter() - started))
                        if page.after is None and patient["id"] not in {item.id for item in page.items}:
                            raise RuntimeError(f"The search for {name} did not find its patient.")
                    yield Metric(
                        f"{kind}: search for {name}", statistics.median(durations), "ms", upper_bound=20
                    )
