"""The fit of one form of the joint model: its transforms, its covariance, and the shape of its score."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker.stats.joint.model import MarkerTransform, transform_results
from nextmarker.stats.joint.serial import Results
from nextmarker.stats.joint.states import EVENT, compute_score_basis
from nextmarker.stats.joint.trajectories import MarkerCovariance, compute_entry_weights, compute_shift_time
from nextmarker_training.prognosis.estimation import transforms as shapes
from nextmarker_training.prognosis.estimation.joint.data import EventCohort
from nextmarker_training.prognosis.estimation.joint.entry import estimate_entry_offsets
from nextmarker_training.prognosis.estimation.joint.means import MeanParameters, MeanProblem
from nextmarker_training.prognosis.estimation.joint.serial import estimate_serial_correlation
from nextmarker_training.prognosis.estimation.joint.variances import (
    compute_gram,
    condition_random_effects,
    replace_variances,
    shrink_correlations,
    update_covariance,
)
from nextmarker_training.prognosis.estimation.sums import REPLICATE_TOLERANCE_YEARS

TRANSFORM_FAMILIES = {"likelihood": shapes.select_transform, "normal-scores": shapes.fit_normal_scores}
# Prior standard deviations on a standardized marker: per unit of a design column, and per typical shift.
COVARIATE_EFFECT_SD, SHIFT_SD = 0.5, 0.3
FIXED_AT_ZERO_PRECISION = 1e12
MIN_REPEATED_SUBJECT_COUNT = 5
COVARIANCE_ITERATION_COUNT = 15
MEAN_ITERATION_COUNT = 6
CORRELATION_SHRINKAGE = 0.25


class Form(NamedTuple):
    transform_family: str = "likelihood"
    relative_time_scale: float = 0.5
    """τ / T95."""
    relative_growth_rate: float = 0.0
    """γ·T95."""


class FormFit(NamedTuple):
    form: Form
    transforms: tuple[MarkerTransform, ...]
    entry_offsets: Floats
    results: Results
    """On the modelled scale, less the entry offsets."""
    covariance: MarkerCovariance
    problem: MeanProblem
    products: Floats
    parameters: MeanParameters


@dataclass(frozen=True, eq=False)
class FormFitter:
    """Holds what every form shares."""

    cohort: EventCohort
    results: Results
    design: Floats
    edges: Floats
    follow_up: float
    follow_up_weights: Floats

    def find_repeated_markers(self) -> np.ndarray:
        """Whether enough subjects had each marker at two times to estimate its slope."""
        subjects, markers, times, _ = self.results
        is_repeat = (
            (np.diff(subjects) == 0) & (np.diff(markers) == 0) & (np.diff(times) > REPLICATE_TOLERANCE_YEARS)
        )
        marker_count = self.cohort.marker_count
        series = np.unique((subjects * marker_count + markers)[1:][is_repeat])
        return np.bincount(series % marker_count, minlength=marker_count) >= MIN_REPEATED_SUBJECT_COUNT

    def _find_varying_markers(self) -> np.ndarray:
        markers = range(self.cohort.marker_count)
        return np.array([len(np.unique(self.results.values[self.results.markers == h])) > 1 for h in markers])

    def _fit_transforms(self, family: str) -> tuple[MarkerTransform, ...]:
        """Each gives its marker mean 0 and variance 1."""
        transforms = []
        has_event = (self.cohort.statuses == EVENT).astype(np.intp)
        for marker, is_varying in enumerate(self._find_varying_markers()):
            subjects, _, times, values = self.results.select_rows(self.results.markers == marker)
            if is_varying:
                shape = TRANSFORM_FAMILIES[family](shapes.MarkerResults(subjects, times, values, has_event))
                transformed = shape.transform_values(values)
                x, y = shape.x, (shape.y - transformed.mean()) / transformed.std()
            else:
                constant = values[:1].sum()
                x, y = constant + np.array([0, 1 + abs(constant)]), np.array([0.0, 1])
            transforms.append(MarkerTransform(x=x, y=y))
        return tuple(transforms)

    def _build_problem(self, form: Form, is_varying: np.ndarray) -> MeanProblem:
        basis = compute_score_basis(self.edges, form.relative_time_scale * self.follow_up)
        scores, times = self.follow_up_weights @ basis[:, 0], self.results.times
        shift_times = compute_shift_time(times, form.relative_growth_rate / self.follow_up)
        # The floors keep the priors proper where all events are late or all results are at baseline.
        shift_sizes = [
            max(scores.var(), 0.01),
            max(
                np.mean((scores[self.results.subject_indices] * shift_times) ** 2),
                (0.02 * self.follow_up) ** 2,
            ),
        ]
        precisions = np.array(
            [
                0.1,
                *[COVARIATE_EFFECT_SD**-2] * (self.design.shape[1] - 1),
                0.1 * self.follow_up**2,
                *np.divide(shift_sizes, SHIFT_SD**2),
            ]
        )
        precisions = np.where(is_varying[:, None], precisions, FIXED_AT_ZERO_PRECISION)
        # Results at nearly one time cannot identify a trend.
        time_spans = [
            np.ptp(times[self.results.markers == h]) if is_varying[h] else 0 for h in range(len(is_varying))
        ]
        precisions[np.ix_(np.less(time_spans, 0.05 * self.follow_up), [-3, -1])] = FIXED_AT_ZERO_PRECISION
        with np.errstate(divide="ignore"):
            return MeanProblem(self.design, np.log(self.follow_up_weights), basis, precisions)

    def fit_form(self, form: Form) -> FormFit:
        marker_count, subject_count = self.cohort.marker_count, len(self.design)
        transforms, is_varying = self._fit_transforms(form.transform_family), self._find_varying_markers()
        results = transform_results(transforms, self.results)
        entry_weights = compute_entry_weights(results.times, self.follow_up)
        entry_offsets = estimate_entry_offsets(results, entry_weights, (subject_count, marker_count))
        results = results._replace(values=results.values - entry_offsets[results.markers] * entry_weights)
        has_slope = self.find_repeated_markers() & is_varying
        repeated = results.select_rows(has_slope[results.markers])
        ratios, ranges = estimate_serial_correlation(repeated, marker_count, self.follow_up)
        deviations = np.column_stack([0.8 * is_varying, 0.8 * has_slope / self.follow_up]).ravel()
        covariance = MarkerCovariance(
            random_factor=np.diag(deviations),
            noise_variances=0.25 / (1 + ratios),
            serial_ratios=ratios,
            serial_ranges=ranges,
        )
        problem = self._build_problem(form, is_varying)
        parameters = MeanParameters(np.zeros(problem.precisions.shape), np.zeros(2))
        gram = compute_gram(results, subject_count, covariance, form.relative_growth_rate / self.follow_up)
        row_counts = np.bincount(results.markers, minlength=marker_count).astype(float)
        for _ in range(COVARIANCE_ITERATION_COUNT):
            conditioning = condition_random_effects(gram, covariance)
            parameters = problem.fit_parameters(conditioning.products, parameters, 1)
            covariance = update_covariance(gram, row_counts, covariance, conditioning, problem, parameters)
        factor = shrink_correlations(
            covariance.random_factor @ covariance.random_factor.T, CORRELATION_SHRINKAGE
        )
        covariance = replace_variances(covariance, factor, covariance.noise_variances)
        products = condition_random_effects(gram, covariance).products
        parameters = problem.fit_parameters(products, parameters, 2)
        return FormFit(form, transforms, entry_offsets, results, covariance, problem, products, parameters)

    def refit_means(self, fit: FormFit, form: Form) -> FormFit:
        """`form` differs from `fit.form` only in its time scale and growth rate, which barely move V."""
        problem = self._build_problem(form, self._find_varying_markers())
        gram = compute_gram(
            fit.results, len(self.design), fit.covariance, form.relative_growth_rate / self.follow_up
        )
        products = condition_random_effects(gram, fit.covariance).products
        start = fit.parameters._replace(coefficients=np.zeros(problem.precisions.shape))
        parameters = problem.fit_parameters(products, start, MEAN_ITERATION_COUNT)
        return fit._replace(form=form, problem=problem, products=products, parameters=parameters)
