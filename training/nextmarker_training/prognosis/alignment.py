"""Expresses a cohort in a stored model's markers and units."""

from dataclasses import replace

import numpy as np

from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.common.units import get_conversion_factor
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker.stats.arrays import Floats, Integers, MarkerTimes
from nextmarker_training.cohort.cohort import BaseCohort


def align_cohort_to_model[T: BaseCohort](model: PrognosisModel, cohort: T) -> T:
    """The cohort with the model's markers, in its order and units, validated as a request's results are."""
    index_map = np.array([model.marker_indices.get(marker.name, -1) for marker in cohort.markers], np.intp)
    marker_indices, values = index_map[cohort.tests.markers], cohort.values.astype(float)
    rows = np.flatnonzero(marker_indices >= 0)
    if len(values) and not len(rows):
        raise InputError(
            f"{cohort.title} has none of the model's markers: {', '.join(model.marker_indices)}."
        )
    for source_index, target_index in enumerate(index_map.tolist()):
        marker_rows = np.flatnonzero(cohort.tests.markers == source_index)
        if target_index >= 0 and len(marker_rows):
            values[marker_rows] = _convert_values(
                cohort, marker_rows, cohort.markers[source_index], model.markers[target_index]
            )
    rows = rows[np.lexsort((marker_indices[rows], cohort.tests.times[rows], cohort.subject_indices[rows]))]
    return replace(
        cohort,
        markers=model.markers,
        subject_indices=cohort.subject_indices[rows],
        tests=MarkerTimes(marker_indices[rows], cohort.tests.times[rows]),
        values=values[rows],
    )


def _convert_values(cohort: BaseCohort, rows: Integers, source: Marker, target: Marker) -> Floats:
    """The conversion is monotonic, so validating the minimum and maximum validates every value."""
    unit, values, bounds = source.unit if target.unit else None, cohort.values[rows], []
    for row in rows[[values.argmin(), values.argmax()]]:
        try:
            bounds.append(target.validate_value(cohort.values[row], unit, source.assay))
        except InputError as error:
            raise InputError(
                f"{cohort.title}, subject {cohort.subjects[cohort.subject_indices[row]]}, "
                f"{source.name} at {cohort.tests.times[row]:.2f} years: {error} "
                "Correct the result, or the study file's unit or assay."
            ) from error
    factor = get_conversion_factor(unit, target.unit) if unit else None
    return (values * (factor or 1)).clip(bounds[0], bounds[1])
