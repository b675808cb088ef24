"""Loading a longitudinal cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
lazy import pandas as pd

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.errors import InputError
from nextmarker_training.api.models import render_summary_html
from nextmarker_training.api.sources import (
    Names,
    StudyInput,
    TableInput,
    resolve_names,
    resolve_study,
    resolve_table,
)
from nextmarker_training.cohort.cohort import Cohort, SurvivalCohort
from nextmarker_training.cohort.load import read_cohort
from nextmarker_training.cohort.plain import build_plain_table
from nextmarker_training.io.typed_formats import DATA_FRAME_NAME
from nextmarker_training.study.prognosis import Study
lazy from nextmarker_training.cohort.draft import study as draft


@dataclass(frozen=True, eq=False, repr=False)
class LoadedCohort:
    """A validated cohort and its study settings, from `load_cohort`. A notebook displays its summary."""

    arrays: Cohort | SurvivalCohort
    study: Study
    source: str
    """The table's name in error messages."""
    _read_with_covariates: Callable[..., tuple[Cohort | SurvivalCohort, Study]]

    @property
    def notes(self) -> list[str]:
        """What the loader excluded or assumed."""
        return list(self.arrays.notes)

    def to_frame(self) -> pd.DataFrame:
        """The plain form: one row per result."""
        return build_plain_table(self.arrays)

    def summarize(self) -> dict[str, pd.DataFrame]:
        """The tables of the summary, by caption."""
        cohort = self.arrays
        if isinstance(cohort, Cohort):
            outcomes = np.array(["stable", "converter"])[cohort.outcomes]
        else:
            outcomes = np.array(["censored", "event", "competing event"])[cohort.statuses]
        results = pd.DataFrame(
            {
                "marker": np.array([marker.name for marker in cohort.markers])[cohort.tests.markers],
                "subject": cohort.subject_indices,
                "value": cohort.values,
            }
        )
        return {
            "Selection": pd.DataFrame(list(cohort.flow), columns=["step", "subjects"]),
            "Outcomes": pd.Series(outcomes, name="outcome").value_counts().reset_index(name="subjects"),
            "Markers": results.groupby("marker", as_index=False).agg(
                subjects=("subject", "nunique"),
                results=("value", "size"),
                minimum=("value", "min"),
                median=("value", "median"),
                maximum=("value", "max"),
            ),
        }

    def include_covariates(self, covariates: Sequence[Covariate]) -> LoadedCohort:
        """Reads the table again if it was loaded without some of a model's `covariates`."""
        if isinstance(self.arrays, Cohort):
            return self
        if {covariate.name for covariate in covariates} <= {item.name for item in self.arrays.covariates}:
            return self
        return replace(self, arrays=self._read_with_covariates(covariates=covariates)[0])

    def __repr__(self) -> str:
        cohort = self.arrays
        return f"{cohort.title}: {len(cohort.subjects):,} subjects with {len(cohort.values):,} results"

    def _repr_html_(self) -> str:
        return render_summary_html(repr(self), self.summarize(), self.notes)


def load_cohort(
    table: TableInput,
    study: StudyInput = None,
    *,
    covariates: Names = (),
    groups: Names = (),
    encoding: str | None = None,
) -> LoadedCohort:
    """Reads and validates a plain cohort, or a raw export that `study` describes.

    Args:
        table: A DataFrame, or the path of a file in any supported format.
        study: The path of a study file, or a dict with its contents.
        covariates: Columns that are constant within a subject, besides age and the study's own.
        groups: Columns by which an evaluation also reports, besides the study's own.
        encoding: The text encoding of the file; UTF-8 by default.
    """
    return _load_cohort(table, study, resolve_names(covariates), resolve_names(groups), encoding, True)


def load_cohort_for_model(
    model: PrognosisModel,
    cohort: LoadedCohort | TableInput,
    study: StudyInput = None,
    *,
    encoding: str | None = None,
    require_outcome: bool = True,
) -> LoadedCohort:
    """Loads `cohort` unless it is loaded, with every covariate of `model` that its table has."""
    if isinstance(cohort, LoadedCohort):
        if study is not None:
            raise InputError(
                "`study` applies only to a DataFrame or a path; pass it to load_cohort.", "study"
            )
        return cohort.include_covariates(model.covariates)
    return _load_cohort(cohort, study, model.covariates, (), encoding, require_outcome)


def check_loaded(cohort: object) -> None:
    if not isinstance(cohort, LoadedCohort):
        raise InputError(
            f"`cohort` is a {type(cohort).__name__}; expected the result of load_cohort.", "cohort"
        )


def _load_cohort(
    table: TableInput,
    study: StudyInput,
    covariates: Sequence[str | Covariate],
    groups: Sequence[str],
    encoding: str | None,
    require_outcome: bool,
) -> LoadedCohort:
    source = resolve_table(table)
    name = str(source) if isinstance(source, Path) else DATA_FRAME_NAME
    # Under copy-on-write, a shallow copy is isolated from the caller's later edits.
    source = source if isinstance(source, Path) else source.copy(deep=False)
    read = partial(
        read_cohort, source, resolve_study(study), groups, encoding, require_outcome=require_outcome
    )
    return LoadedCohort(*read(covariates=covariates), name, read)


def draft_study(table: TableInput, *, sheet: str | None = None, encoding: str | None = None) -> str:
    """The text of a commented study file proposed for `table`. Review it before use."""
    return draft.draft_study(resolve_table(table), sheet=sheet, encoding=encoding)
