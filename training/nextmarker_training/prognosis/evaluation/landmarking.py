"""The comparator: one ridge logistic regression over all landmarks, weighted for censoring.

Its features are the landmark, the covariates, and the normal scores of each marker's last and mean value.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegression

from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats
from nextmarker.stats.survival.censoring import compute_censoring_weights
from nextmarker_training.prognosis.estimation.joint.data import EventCohort
from nextmarker_training.prognosis.estimation.joint.hazards import fit_covariate_encoder


def _summarize_results(cohort: EventCohort) -> Floats:
    """(subjects, 2r): each marker's last value, then its mean; NaN without a result."""
    subjects, markers, _, values = cohort.results.sort_rows()
    series, size = subjects * cohort.marker_count + markers, len(cohort.statuses) * cohort.marker_count
    counts, is_last = np.bincount(series, minlength=size), np.diff(series, append=size) > 0
    last = np.full(size, np.nan)
    last[series[is_last]] = values[is_last]
    means = np.bincount(series, values, size) / np.where(counts > 0, counts, np.nan)
    return np.hstack([last.reshape(-1, cohort.marker_count), means.reshape(-1, cohort.marker_count)])


class LandmarkRegression:
    """Fitted on construction, for the event within `window` years of each of `landmarks`."""

    def __init__(self, cohort: EventCohort, landmarks: Sequence[float], window: float) -> None:
        self.landmarks = np.array(landmarks)
        self.encoder = fit_covariate_encoder(cohort.covariates, cohort.level_counts)
        risk_sets = [(time, cohort.select_landmark(time)[1]) for time in landmarks]
        summaries = np.vstack([_summarize_results(at_risk) for _, at_risk in risk_sets])
        self.sorted_values = [np.sort(column[~np.isnan(column)]) for column in summaries.T]
        is_case = np.concatenate([at_risk.outcomes.find_cases(time + window) for time, at_risk in risk_sets])
        weights = np.concatenate(
            [compute_censoring_weights(at_risk.outcomes, time + window) for time, at_risk in risk_sets]
        )
        if len(np.unique(is_case[weights > 0])) < 2:
            raise InputError(
                "The landmark regression needs both cases and controls within `window`.", "horizon"
            )
        features = np.vstack([self._build_features(at_risk, time) for time, at_risk in risk_sets])
        self.regression = LogisticRegression(solver="newton-cholesky").fit(features, is_case, weights)

    def _build_features(self, at_risk: EventCohort, landmark: float) -> Floats:
        summaries = _summarize_results(at_risk)
        scores = np.zeros(summaries.shape)
        for index, (column, reference) in enumerate(zip(summaries.T, self.sorted_values, strict=True)):
            ranks = (np.searchsorted(reference, column) + np.searchsorted(reference, column, "right") + 1) / 2
            scores[:, index] = np.where(np.isnan(column), 0, ndtri(ranks / (len(reference) + 1)))
        indicators = np.tile(np.isclose(self.landmarks, landmark), (len(scores), 1))
        return np.hstack([indicators, self.encoder.encode_covariates(at_risk.covariates)[:, 1:], scores])

    def predict_risks(self, at_risk: EventCohort, landmark: float) -> Floats:
        """`at_risk` is from `EventCohort.select_landmark`, at one of the fitted landmarks."""
        return self.regression.predict_proba(self._build_features(at_risk, landmark))[:, 1]
