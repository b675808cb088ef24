"""A digest that identifies a cohort's data."""

import hashlib

import numpy as np

from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort


def compute_fingerprint(cohort: Cohort | SurvivalCohort) -> str:
    """Hash the outcomes, ages and measurements, independently of the file name, ids and row order."""
    names = [marker.name for marker in cohort.markers]
    markers = np.argsort(np.argsort(names))[cohort.tests.markers]
    outcomes = [cohort.outcomes] if isinstance(cohort, Cohort) else [cohort.statuses, cohort.event_times]
    subject_columns = [*outcomes, np.nan_to_num(cohort.ages, nan=-1)]
    columns = [
        *(column[cohort.subject_indices] for column in subject_columns),
        markers,
        cohort.tests.times,
        cohort.values,
    ]
    # Single precision, so that a file saved again by a spreadsheet stays the same cohort.
    table = np.array(columns, dtype="<f4") + np.float32(0)
    digest = hashlib.sha256(repr(sorted(names)).encode() + table[:, np.lexsort(table)].tobytes())
    return digest.hexdigest()[:16]
