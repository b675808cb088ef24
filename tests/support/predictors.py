"""Predictors for `simulate_workup`."""

from nextmarker.stats.decision.prediction import Prediction
from nextmarker.stats.onset import UNKNOWN_ONSET


def build_predictor(model, age, tests, values, onset=UNKNOWN_ONSET):
    """For `simulate_workup`, with even prior odds. Each visit is a confirmation of no dementia."""

    def predict_candidates(taken, candidates, now):
        distribution = model.condition_on_results(age, tests.take(taken), values[taken], candidates)
        log_odds = distribution.log_ratio + onset.compute_log_ratio(now)
        return Prediction(log_odds, distribution, lambda: onset.build_states(log_odds, now))

    return predict_candidates
