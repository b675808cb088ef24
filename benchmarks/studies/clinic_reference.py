"""A data-rich rule in the synthetic clinic: `python -m benchmarks.studies.clinic_reference`.

It shares no code with the model or the planner: logistic regressions on a fixed sequence of tests, with
optional stopping learnt by backward induction on 50,000 patients and scored on as many others. It is a
reference, and no bound, since the order of its tests is fixed.
"""

import click
import numpy as np
from sklearn.linear_model import LogisticRegression

from nextmarker_training.demo.synthetic_clinic import HORIZON, simulate_patients

PATIENT_COUNT = 100_000
PRICES = {"mmse": 1, "ravlt": 1, "spare_ad": 2}
ERROR_COST, DELAY_PER_YEAR = 100.0, 2.0
SEQUENCE = [
    (marker, time)
    for time in (0, 0.5, 1, 1.5, 2)
    for marker in PRICES
    if marker != "spare_ad" or time in (0, 1)
]
LOG_ODDS_EDGES = np.arange(-5, 3, 0.25)


def main() -> None:
    patients, indices = simulate_patients(PATIENT_COUNT, seed=555), np.arange(PATIENT_COUNT)
    onset_times, is_training = patients.onset_times, indices < PATIENT_COUNT // 2
    is_converter = onset_times <= HORIZON
    results = [patients.measure_marker(marker, indices, time) for marker, time in SEQUENCE]
    features = np.column_stack([patients.ages, *results])
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    # Each patient's outcome from the later tests on. After the last test, continuing is no option.
    continuing_costs, continuing_calls = np.full(PATIENT_COUNT, 1e9), np.zeros(PATIENT_COUNT, bool)
    for index, (marker, time) in reversed(list(enumerate(SEQUENCE))):
        known, rows = features[:, : index + 2], is_training & (onset_times > time)
        log_odds = LogisticRegression().fit(known[rows], is_converter[rows]).decision_function(known)
        stopping_costs, bins = (
            ERROR_COST * ((log_odds > 0) != is_converter),
            np.digitize(log_odds, LOG_ODDS_EDGES),
        )
        extra_costs = np.bincount(
            bins[rows], (continuing_costs - stopping_costs)[rows], len(LOG_ODDS_EDGES) + 1
        )
        continues = extra_costs[bins] < 0
        costs = PRICES[marker] + np.where(continues, continuing_costs, stopping_costs)
        waits = np.minimum(onset_times, time) - SEQUENCE[max(index - 1, 0)][1]
        continuing_costs = DELAY_PER_YEAR * waits + np.where(onset_times <= time, ERROR_COST, costs)
        continuing_calls = (onset_times > time) & np.where(continues, continuing_calls, log_odds > 0)
    cost, no_testing_cost = (
        continuing_costs[~is_training].mean(),
        ERROR_COST * is_converter[~is_training].mean(),
    )
    click.echo(
        f"Total cost {cost:.1f} against {no_testing_cost:.1f} for no testing "
        f"({cost / no_testing_cost - 1:+.1%}). "
        f"Identified before onset: {continuing_calls[~is_training & is_converter].mean():.1%}"
    )


if __name__ == "__main__":
    main()
