"""The markers given the state. For marker h, design row x and state score φ:

    y = x′β[h] + β2[h]·t + c[h]·e(t) + φ·(a[h] + b[h]·g(t)) + u0[h] + u1[h]·t + w[h](t) + ε

u ~ N(0, LL′), w is an Ornstein-Uhlenbeck process, and g(t) = (exp(γ·t) − 1) / γ, or t where γ = 0.
e(t) is 1 at baseline and soon decays to 0.
V is the covariance of a subject's results, r their residuals at φ = 0, and d their shifts a + b·g(t).
The evidence is S = d′V⁻¹r and Δ² = d′V⁻¹d.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from nextmarker.stats.arrays import Floats, Integers
from nextmarker.stats.joint.parameters import Array, ArrayParameters
from nextmarker.stats.joint.serial import Results, accumulate_gram, whiten_columns

# Keeps g finite for a result dated far beyond the follow-up.
MAX_GROWTH_EXPONENT = 6.0
# The time in which e(t) falls to 1/e, as a fraction of T95.
ENTRY_TIME_SCALE = 0.02


def compute_entry_weights(times: Floats, follow_up: float) -> Floats:
    """e(t)."""
    return np.exp(abs(times) / (-ENTRY_TIME_SCALE * follow_up))


def compute_shift_time(times: Floats, growth_rate: float) -> Floats:
    """g(t). With γ = 1/τ and φ = exp(−T/τ), φ·exp(γ·t) depends only on the time left until the event."""
    if growth_rate == 0:
        return times
    return np.expm1(np.minimum(growth_rate * times, MAX_GROWTH_EXPONENT)) / growth_rate


def compute_mean_columns(
    coefficients: Floats, design: Floats, times: Floats, growth_rate: float
) -> tuple[Floats, Floats]:
    """The means at φ = 0 and the shifts, from one row of `coefficients` (and of `design`) per time."""
    means = np.vecdot(coefficients[:, :-3], design) + coefficients[:, -3] * times
    return means, coefficients[:, -2] + coefficients[:, -1] * compute_shift_time(times, growth_rate)


class MarkerCovariance(ArrayParameters):
    """V, for r markers on the modelled scale."""

    random_factor: Array
    """L, (2r, k). Rows 2h and 2h + 1 are marker h's level and slope."""
    noise_variances: Array
    serial_ratios: Array
    """λ: the variance of w over the noise variance. Zero for a marker without serial correlation."""
    serial_ranges: Array
    """ρ: the years over which the autocorrelation of w falls to 1/e."""

    @cached_property
    def factor_blocks(self) -> Floats:
        """(r, 2, k)."""
        return self.random_factor.reshape(len(self.noise_variances), 2, -1)

    @cached_property
    def serial_variances(self) -> Floats:
        return self.serial_ratios * self.noise_variances

    def compute_loadings(self, markers: Integers, times: Floats) -> Floats:
        blocks = self.factor_blocks.take(markers, 0)
        return blocks[:, 0] + blocks[:, 1] * times[:, None]

    def compute_covariance(self, markers: Integers, times: Floats, first_column: int = 0) -> Floats:
        """Between one subject's tests and those from index `first_column` on, without the noise ε."""
        loadings = self.compute_loadings(markers, times)
        shared = loadings.dot(loadings[first_column:].T)
        if np.count_nonzero(self.serial_variances):
            other_markers = markers[first_column:]
            decay = np.exp(abs(times[:, None] - times[first_column:]) / -self.serial_ranges[other_markers])
            shared += (markers[:, None] == other_markers) * self.serial_variances[other_markers] * decay
        return shared

    def whiten_results(self, series: Integers, results: Results, columns: Floats) -> Floats:
        markers = results.markers
        whitened, _ = whiten_columns(
            series, results.times, columns, self.serial_ratios[markers], self.serial_ranges[markers]
        )
        return whitened / np.sqrt(self.noise_variances)[markers, None]

    def _whiten_with_loadings(self, results: Results, columns: Floats) -> Floats:
        loadings = self.compute_loadings(results.markers, results.times)
        return self.whiten_results(results.markers, results, np.concatenate([loadings, columns], axis=1))

    def compute_products(self, results: Results, columns: Floats) -> Floats:
        """X′V⁻¹X for one subject's sorted results, by Woodbury's identity."""
        rank = self.random_factor.shape[1]
        whitened = self._whiten_with_loadings(results, columns)
        gram = whitened.T.dot(whitened)
        gram.flat[: rank * (len(gram) + 1) : len(gram) + 1] += 1
        # LAPACK directly: at this size the wrappers' checks cost more than the solve.
        _, solution, _ = lapack.dposv(gram[:rank, :rank], gram[:rank, rank:])
        return gram[rank:, rank:] - gram[rank:, :rank].dot(solution)

    def compute_cumulative_products(self, results: Results, columns: Floats, order: Integers) -> Floats:
        """(results, m, m): X′V⁻¹X over each prefix of `order`, which must keep each marker's time order."""
        rank = self.random_factor.shape[1]
        whitened = self._whiten_with_loadings(results, columns)[order]
        gram = np.cumsum(whitened[:, :, None] * whitened[:, None, :], axis=0)
        return _apply_woodbury(gram[:, :rank, :rank], gram[:, :rank, rank:], gram[:, rank:, rank:])

    def project_gram(self, gram: Floats) -> Floats:
        """(subjects, k, k): L′·Z′R⁻¹Z·L, from the per-marker blocks (subjects, r, 2, 2) of Z′R⁻¹Z."""
        rank = self.random_factor.shape[1]
        outer = np.einsum("hai,hbj->habij", self.factor_blocks, self.factor_blocks).reshape(-1, rank * rank)
        return (gram.reshape(len(gram), len(outer)) @ outer).reshape(-1, rank, rank)

    def compute_cohort_evidence(
        self, results: Results, residuals: Floats, shifts: Floats, subject_count: int
    ) -> tuple[Floats, Floats]:
        """S and Δ² of each subject, from sorted results. Both are 0 for a subject without results."""
        marker_count = len(self.noise_variances)
        series = results.subject_indices * marker_count + results.markers
        columns = np.array([np.ones(len(series)), results.times, residuals, shifts]).T
        gram = accumulate_gram(
            series, self.whiten_results(series, results, columns), subject_count * marker_count
        ).reshape(subject_count, marker_count, 4, 4)
        cross = self.random_factor.T @ gram[:, :, :2, 2:].reshape(subject_count, 2 * marker_count, 2)
        products = _apply_woodbury(
            self.project_gram(gram[:, :, :2, :2]), cross, gram[:, :, 2:, 2:].sum(axis=1)
        )
        return products[:, 0, 1], products[:, 1, 1]


def _apply_woodbury(random: Floats, cross: Floats, fixed: Floats) -> Floats:
    return fixed - cross.mT @ np.linalg.solve(random + np.eye(random.shape[-1]), cross)
