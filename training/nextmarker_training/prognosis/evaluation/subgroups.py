"""Enumeration of a cohort's subgroups."""

from collections.abc import Iterator

from nextmarker_training.cohort.cohort import BaseCohort
from nextmarker_training.prognosis.evaluation.design import Mask


def iter_subgroups(cohort: BaseCohort) -> Iterator[tuple[str, str, Mask]]:
    """Yields each subgroup's variable, level and subject mask."""
    for group, labels in cohort.groups.items():
        # Integer labels sort by length first, which gives numeric order.
        for level in sorted(set(labels.tolist()), key=lambda label: (len(label) * label.isdigit(), label)):
            yield group, level, labels == level
