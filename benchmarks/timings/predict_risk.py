"""`predict_risk` of the Python API, on the synthetic clinic."""

import time
from collections.abc import Iterator

from benchmarks.metric import Metric
from nextmarker_training import fit_model, load_cohort
from nextmarker_training.demo.clinic import STUDY, simulate_clinic_table
from nextmarker_training.demo.synthetic_clinic import simulate_patients

SUBJECT_COUNT = 100_000


def measure_metrics() -> Iterator[Metric]:
    training_cohort, cohort = (
        load_cohort(simulate_clinic_table(simulate_patients(count, seed, mortality=True), seed), STUDY)
        for seed, count in enumerate((800, SUBJECT_COUNT))
    )
    for variant in ("joint", "auto", "quadratic"):
        model = fit_model(training_cohort, variant)
        for landmark in (0, 2):
            start_time = time.perf_counter()
            risks = model.predict_risk(cohort, landmark)
            seconds = time.perf_counter() - start_time
            label = f"{variant}, {SUBJECT_COUNT:,} subjects, landmark {landmark}: {len(risks):,} risks"
            yield Metric(label, seconds, "s", upper_bound=5)
