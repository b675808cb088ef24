"""Detects a marker that two models have on different scales, where no declared unit or assay shows it."""

import numpy as np

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel


def list_rescaled_markers(first: PrognosisModel, second: PrognosisModel) -> list[str]:
    """The markers whose results under one model would be misread, not converted or left out, by the other."""
    names = []
    for name in sorted(first.markers_by_name.keys() & second.markers_by_name.keys()):
        marker, other = first.markers_by_name[name], second.markers_by_name[name]
        lacks_assay = marker.unit == other.unit and (marker.assay is None) != (other.assay is None)
        if marker.unit is None or other.unit is None or lacks_assay:
            lower_limits, upper_limits = zip(
                _compute_typical_range(first, name), _compute_typical_range(second, name), strict=True
            )
            if max(lower_limits) > min(upper_limits):
                names.append(name)
    return names


def _compute_typical_range(model: PrognosisModel, name: str) -> tuple[float, float]:
    """One SD around the mean of the classes' baseline results, on the laboratory's scale."""
    index, covariates = (
        model.marker_indices[name],
        {"age": sum(model.age_range) / 2} if model.age_range else {},
    )
    means, sds = model.predict_trajectory(PatientData(covariates), index, np.zeros(1))
    mean, sd = float(means.mean()), float(sds.mean())
    return model.invert_transform(index, mean - sd), model.invert_transform(index, mean + sd)
