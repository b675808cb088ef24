"""The differential and screening commands on synthetic tables, start-up included, and one request of each."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from benchmarks.metric import Metric
from benchmarks.process import Usage, compare_sizes, run_train
from benchmarks.release import extract_release
from nextmarker import artifacts
from nextmarker.clinical.common.features import FeatureRequest
from nextmarker.clinical.differential.diagnosis import diagnose_patient
from nextmarker.clinical.differential.model import DifferentialModel
from nextmarker.clinical.screening import screen_patient
from nextmarker_store.store import Store
from nextmarker_training import load_model
from nextmarker_training.screening.calibration import compute_interval_scores

REQUESTS = 500
SCREENING_OPTIONS = ("--target", "y", "--increasing", "x0,x1,x2,x3", "--threshold", "4")
SCREENING_ROW_COUNT, HELD_OUT_ROW_COUNT = 4500, 10_000


def _simulate_features(random: np.random.Generator, signal: np.ndarray) -> pd.DataFrame:
    """Noisy, with 5% missing, and the last one a category."""
    values = (signal + random.normal(size=signal.shape)).round(3)
    table = pd.DataFrame(values).add_prefix("x")
    table[table.columns[-1]] = np.array(list("abcd"))[np.digitize(values[:, -1], [-1, 0, 1])]
    return table.mask(random.random(signal.shape) < 0.05)


def simulate_differential_table(
    row_count: int, feature_count: int = 100, class_count: int = 4
) -> pd.DataFrame:
    random = np.random.default_rng(row_count)
    classes = random.integers(class_count, size=row_count)
    return _simulate_features(random, random.normal(0, 0.2, (class_count, feature_count))[classes]).assign(
        y=[f"c{label}" for label in classes]
    )


def build_differential_study() -> str:
    """Ten groups of ten features, two of them further tests."""
    names = [[f"x{10 * group + member}" for member in range(10)] for group in range(10)]
    groups = [f"groups.g{group}.features = {features}" for group, features in enumerate(names)]
    return "\n".join([*groups, f"tests.a.features = {names[0]}", f"tests.b.features = {names[1]}"])


def simulate_screening_table(row_count: int, feature_count: int = 20) -> pd.DataFrame:
    random = np.random.default_rng(row_count)
    table = _simulate_features(random, np.zeros((row_count, feature_count)))
    x = table.iloc[:, :8].fillna(0).to_numpy()
    signal = np.tanh(x[:, :4]).sum(1) + x[:, 4] * x[:, 5] + np.sin(2 * x[:, 6]) + np.abs(x[:, 7])
    return table.assign(y=(signal + random.gamma(2, 1, row_count)).round(3))


def measure_request_milliseconds(
    compute_answer: Callable[[Any, FeatureRequest], Any], store: Path, table: pd.DataFrame
) -> float:
    """The 99th percentile, from the request's JSON to the answer's."""
    model, durations = artifacts.find_artifact(Store(store), "m").model, []
    for features in table.drop(columns="y").head(REQUESTS).to_dict("records"):
        body = to_json({"model": "m", "features": features}, inf_nan_mode="null")
        start = time.thread_time()
        to_json(compute_answer(model, FeatureRequest.model_validate_json(body)))
        durations.append(time.thread_time() - start)
    return 1000 * float(np.quantile(durations, 0.99))


def run_fit(
    kind: str,
    table: pd.DataFrame,
    directory: Path,
    *options: object,
    environment: dict[str, str] | None = None,
) -> Usage:
    """Writes `table.csv` in `directory`, and stores the model `m` in its subdirectory `store`."""
    table.to_csv(directory / "table.csv", index=False)
    arguments = (directory / "table.csv", *options, "--name", "m", "--store", directory / "store")
    return run_train(f"fit-{kind}", *arguments, environment=environment)


def score_screening_model(store: Path) -> dict[str, float]:
    table = simulate_screening_table(HELD_OUT_ROW_COUNT)
    observed = table.pop("y").to_numpy()
    predicted = load_model(store, "m").predict(table)
    lower, upper = predicted["lower"].to_numpy(), predicted["upper"].to_numpy()
    return {
        "RMSE": float(np.sqrt(np.mean((predicted["estimate"].to_numpy() - observed) ** 2))),
        "interval score": float(compute_interval_scores(lower, upper, observed).mean()),
        "Brier score": float(np.mean((predicted["probability_positive"].to_numpy() - (observed >= 4)) ** 2)),
        "coverage": float(np.mean((lower <= observed) & (observed <= upper))),
    }


def measure_screening_fit(directory: Path) -> Iterator[Metric]:
    table, store = simulate_screening_table(SCREENING_ROW_COUNT), directory / "store"
    environment = extract_release(directory / "release")
    release = run_fit("screening", table, directory, *SCREENING_OPTIONS, environment=environment)
    release_scores = score_screening_model(store)
    current = run_fit("screening", table, directory, *SCREENING_OPTIONS)
    scores = score_screening_model(store)
    name = f"Fit a screening model, {len(table):,} people"
    yield Metric(f"{name}, with release 0.1.0", release.seconds, "s")
    yield Metric(name, current.seconds, "s")
    yield Metric(f"{name}: over the release's time", current.seconds / release.seconds, "×", upper_bound=0.5)
    yield Metric(f"{name}: peak memory", current.megabytes, "MB")
    yield Metric("Its 95% interval's held-out coverage", 100 * scores.pop("coverage"), "%", lower_bound=94)
    for metric, score in scores.items():
        excess_percent = 100 * (score / release_scores[metric] - 1)
        yield Metric(f"Its held-out {metric}, above the release's", excess_percent, "%", upper_bound=1)
    milliseconds = measure_request_milliseconds(screen_patient, store, table)
    yield Metric("Compute a screening answer, 99th percentile", milliseconds, "ms", upper_bound=10)


def measure_screening_growth(directory: Path) -> Iterator[Metric]:
    """The fits have one trial, since a default fit of ten times the people takes minutes."""
    fits, rankings = [], []
    tables = [simulate_screening_table(SCREENING_ROW_COUNT * factor) for factor in (1, 10)]
    for table in tables:
        fits.append(run_fit("screening", table, directory, *SCREENING_OPTIONS, "--budget", 1))
    for table in tables:
        table.to_csv(directory / "table.csv", index=False)
        options = ("--model", "m", "--store", directory / "store", "--out", directory / "ranked.csv")
        rankings.append(run_train("rank", directory / "table.csv", *options))
    yield from compare_sizes("Fit a screening model", *fits)
    yield Metric(f"Rank {SCREENING_ROW_COUNT:,} people", rankings[0].seconds, "s")
    yield from compare_sizes("Rank", *rankings)


def measure_differential_fit(directory: Path) -> Iterator[Metric]:
    (directory / "study.toml").write_text(build_differential_study())
    table, options = simulate_differential_table(1000), ("--label", "y", "--study", directory / "study.toml")
    name = f"Fit a differential model, {len(table):,} people, {table.shape[1] - 1} features"
    small = run_fit("differential", table, directory, *options)
    yield Metric(name, small.seconds, "s", upper_bound=10)
    yield Metric(f"{name}: peak memory", small.megabytes, "MB")
    milliseconds = measure_request_milliseconds(diagnose_patient, directory / "store", table)
    yield Metric("Compute a differential answer, 99th percentile", milliseconds, "ms", upper_bound=10)
    large = run_fit("differential", simulate_differential_table(10 * len(table)), directory, *options)
    yield from compare_sizes("Fit a differential model", small, large)


def measure_large_differential(directory: Path) -> Iterator[Metric]:
    table = simulate_differential_table(3000, 300, 30)
    name = "A differential with 3,000 people, 300 features and 30 classes"
    seconds, megabytes, _ = run_fit("differential", table, directory, "--label", "y")
    yield Metric(f"{name}: fit", seconds, "s", upper_bound=20)
    yield Metric(f"{name}: peak memory of the fit", megabytes, "MB", upper_bound=500)
    request = FeatureRequest(model="m", features=table.drop(columns="y").iloc[0].dropna().to_dict())
    model = artifacts.find_artifact(Store(directory / "store"), "m").model
    assert isinstance(model, DifferentialModel)
    answer_bytes = to_json(diagnose_patient(model, request))
    yield Metric(f"{name}: one answer", len(answer_bytes) / 1000, "kB", upper_bound=100)


def measure_metrics() -> Iterator[Metric]:
    for measure in (
        measure_screening_fit,
        measure_screening_growth,
        measure_differential_fit,
        measure_large_differential,
    ):
        with tempfile.TemporaryDirectory() as directory:
            yield from measure(Path(directory))
