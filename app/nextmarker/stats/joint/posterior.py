"""One patient under the joint model: state weights, risks, and the distribution of candidate tests."""

from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker.stats.joint.model import JointModel, transform_results
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.joint.states import (
    Risks,
    compute_cumulative_incidence,
    compute_log_ratios,
    normalize_log_weights,
    truncate_states,
)


class CandidateDistribution(NamedTuple):
    """Given the results and a state's φ, n candidates are N(`means` + φ·`shifts`, `covariance`).

    On the modelled scale. `covariance` is tempered, so a subset with shifts d and covariance C adds
    d′C⁻¹d to Δ², and its results y add d′C⁻¹(y − `means`) to S.
    """

    means: Floats
    shifts: Floats
    covariance: Floats


class PatientPosterior:
    """`covariates` has NaN where a value is missing. `markers`, `times` and `values` are the results.

    The patient was free of the event at `confirmed_at` and is alive at `now`. Passing `candidates` here
    saves `predict_candidates` a second pass over the results.
    """

    def __init__(
        self,
        model: JointModel,
        covariates: Floats,
        markers: Integers,
        times: Floats,
        values: Floats,
        *,
        confirmed_at: float = 0.0,
        now: float = 0.0,
        log_hazard_ratio: float | None = None,
        are_values_transformed: bool = False,
        candidates: MarkerTimes | None = None,
    ) -> None:
        self.model, self.covariates, self.log_hazard_ratio = model, covariates, log_hazard_ratio
        self.design = model.encoder.encode_covariates(covariates[None])[0]
        # `results` row i is the caller's row `input_indices[i]`.
        self.input_indices = np.lexsort((times, markers))
        results = Results(np.zeros(len(markers), np.intp), markers, times, values)
        results = results.select_rows(self.input_indices)
        self.results = results if are_values_transformed else transform_results(model.transforms, results)
        means, shifts = model.compute_means(self.design, self.results.markers, self.results.times)
        # Columns r and d.
        self.columns = np.array([self.results.values - means, shifts]).T
        self._predicted = None
        if candidates is None:
            products = model.covariance.compute_products(self.results, self.columns)
        else:
            products, distribution = self._condition_candidates(*candidates)
            self._predicted = candidates, distribution
        (self._residual_distance, self.statistic), (_, self.information) = (
            model.tempering * products[:2, :2]
        ).tolist()
        self.states, log_fractions = truncate_states(model.states, confirmed_at, now)
        self.log_priors = model.hazards.compute_log_priors(self.design, log_hazard_ratio or 0.0)
        """At baseline."""
        self._log_ratios = compute_log_ratios(self.states.scores, self.statistic, self.information)
        self.log_weights = self.log_priors + log_fractions + self._log_ratios
        self.weights = normalize_log_weights(self.log_weights)

    def compute_misfit(self) -> float:
        """The untempered squared Mahalanobis distance of the results from the nearest state."""
        return (self._residual_distance - 2 * max(self._log_ratios.tolist())) / self.model.tempering

    def compute_risks(self, end_times: Floats) -> Risks:
        """Cumulative incidence by `end_times`, in years since baseline."""
        return compute_cumulative_incidence(self.states, self.weights, end_times)

    def compute_products(self, columns: Floats) -> Floats:
        """[r, d, X]′V⁻¹[r, d, X], untempered, for X = `columns` with one row per row of `results`."""
        return self.model.covariance.compute_products(
            self.results, np.concatenate([self.columns, columns], axis=1)
        )

    def predict_candidates(self, markers: Integers, times: Floats) -> CandidateDistribution:
        if self._predicted and self._predicted[0].markers is markers and self._predicted[0].times is times:
            return self._predicted[1]
        return self._condition_candidates(markers, times)[1]

    def _condition_candidates(self, markers: Integers, times: Floats) -> tuple[Floats, CandidateDistribution]:
        covariance, result_count = self.model.covariance, len(self.results.times)
        shared = covariance.compute_covariance(
            np.concatenate([self.results.markers, markers]),
            np.concatenate([self.results.times, times]),
            first_column=result_count,
        )
        products = self.compute_products(shared[:result_count])
        means, shifts = self.model.compute_means(self.design, markers, times)
        conditional = shared[result_count:] - products[2:, 2:]
        conditional.flat[:: len(times) + 1] += covariance.noise_variances[markers]
        return products, CandidateDistribution(
            means + products[0, 2:],
            shifts - products[1, 2:],
            (conditional + conditional.T) / (2 * self.model.tempering),
        )
