"""Inference of the markers, the covariates and their missing-value codes."""

import numpy as np

from nextmarker.clinical.common.covariates import MAX_LEVELS
from nextmarker.clinical.common.numbers import try_parse_number
from nextmarker_training.cohort.draft.document import Draft, format_key, format_toml
from nextmarker_training.cohort.draft.outcome import DIAGNOSIS_HEADER, STATUS_HEADER
from nextmarker_training.cohort.draft.profile import SUBJECT_HEADER, ColumnProfile
from nextmarker_training.cohort.draft.timing import AGE_HEADER, OTHER_TIME_HEADER, TIME_HEADER, TimeAxis
from nextmarker_training.cohort.plain import SURVIVAL_COLUMNS
from nextmarker_training.io.missing_codes import mask_suspected_codes
from nextmarker_training.io.parsing import normalize_name, split_header

MAX_PROPOSED_MARKERS = 10
MAX_PROPOSED_COVARIATES = 8
MIN_MARKER_VALUES = 5
MAX_TEXT_CODES = 5
# Like the model card, the draft must not quote a text that few subjects have: it may be a remark or a name.
MIN_SUBJECTS_PER_TEXT = 5
MARKER_NAME_HEADER = r"\b(marker|test|analyte|param|paramcd|parameter|variable|measure)\b"
VALUE_HEADER = r"\b(value|result|aval|score)\b"
FOLLOW_UP_HEADER = rf"{STATUS_HEADER}|{OTHER_TIME_HEADER}|surv|follow|onset|visits"
SEX_BY_LABEL = frozendict({"f": "female", "female": "female", "m": "male", "male": "male"})


def propose_long_markers(draft: Draft) -> bool:
    """Propose the markers of a table with one row per result. Return False for any other table."""
    columns = draft.unused_columns
    names = next(
        (item for item in columns if item.kind == "text" and item.matches_header(MARKER_NAME_HEADER)), None
    )
    values = next(
        (item for item in columns if item.kind == "number" and item.matches_header(VALUE_HEADER)), None
    )
    if names is None or values is None:
        return False
    draft.add_setting("export", "marker", draft.use_column(names))
    draft.add_setting("export", "value", draft.use_column(values))
    column = names.column.apply_value_labels()
    labels, indices = np.unique([normalize_name(text) for text in column.texts], return_inverse=True)
    indices = indices[column.codes]
    counts = np.bincount(indices, minlength=len(labels))
    for index in np.argsort(-counts, kind="stable")[: 10 * MAX_PROPOSED_MARKERS]:
        rows = indices == index
        profile = ColumnProfile(values.column.take(rows), values.subject_indices[rows])
        if labels[index] and profile.kind == "number" and len(np.unique(profile.subject_indices)) > 1:
            _add_variable(draft, f"markers.{format_key(str(labels[index]))}", None, profile)
    return True


def propose_wide_markers(draft: Draft, axis: TimeAxis | None) -> None:
    candidates = [
        profile
        for profile in draft.unused_columns
        if profile.kind == "number"
        and not profile.is_constant
        and profile.distinct_count >= MIN_MARKER_VALUES
        and not profile.is_increasing(axis.visits.values if axis else None)
        and not profile.matches_header(
            rf"{SUBJECT_HEADER}|{AGE_HEADER}\b|^({TIME_HEADER})$|{DIAGNOSIS_HEADER}"
        )
    ]
    most_complete = sorted(candidates, key=lambda profile: np.isnan(profile.values).sum())
    for profile in candidates:
        if profile in most_complete[:MAX_PROPOSED_MARKERS]:
            _add_variable(
                draft, _build_section_name(draft, "markers", profile), draft.use_column(profile), profile
            )
    if not candidates:
        draft.add_comment(
            "", "TODO: no numeric column varies within subjects. Add each marker as [markers.NAME]."
        )


def propose_covariates(draft: Draft) -> None:
    excluded = rf"{SUBJECT_HEADER}|{AGE_HEADER}|{FOLLOW_UP_HEADER}|{TIME_HEADER}|{DIAGNOSIS_HEADER}"
    candidates = [
        profile
        for profile in draft.unused_columns
        if not profile.varying_count
        and profile.distinct_count > 1
        and not profile.matches_header(excluded)
        and (profile.kind == "number" or (profile.kind == "text" and _is_category(profile)))
    ]
    candidates.sort(key=lambda profile: not profile.matches_header("sex|gender|educ|apoe"))
    for profile in candidates[:MAX_PROPOSED_COVARIATES]:
        sexes = {SEX_BY_LABEL.get(normalize_name(label), ""): label for label in profile.labels}
        is_sex = profile.matches_header("sex|gender") and sexes.keys() == {"female", "male"}
        is_sex = is_sex and len(profile.labels) == 2 and "covariates.sex" not in draft.sections
        section = "covariates.sex" if is_sex else _build_section_name(draft, "covariates", profile)
        _add_variable(draft, section, draft.use_column(profile), profile)
        if is_sex and any(level != label for level, label in sexes.items()):
            draft.add_setting(section, "levels", dict(sorted(sexes.items())))
        elif profile.kind == "number" and 2 < profile.distinct_count <= MAX_LEVELS // 2:
            draft.add_comment(section, "categorical = true # CHECK: uncomment if these numbers are codes.")


def list_unused_columns(draft: Draft) -> None:
    for is_constant, description in ((False, "vary within subjects"), (True, "are constant within subjects")):
        names = [profile.name for profile in draft.unused_columns if profile.is_constant == is_constant]
        if names:
            suffix = f" and {len(names) - 30:,} more" * (len(names) > 30)
            draft.add_comment(
                "", f"Unused columns that {description}: {', '.join(map(format_toml, names[:30]))}{suffix}."
            )


def _is_category(profile: ColumnProfile) -> bool:
    return profile.distinct_count <= min(MAX_LEVELS, len(profile.subject_minima) / MIN_SUBJECTS_PER_TEXT)


def _build_section_name(draft: Draft, table: str, profile: ColumnProfile) -> str:
    name = "_".join(split_header(profile.name.lower()).split())[:60] or "unnamed"
    while f"{table}.{format_key(name)}" in draft.sections or name in SURVIVAL_COLUMNS:
        name += "_2"
    return f"{table}.{format_key(name)}"


def _add_variable(draft: Draft, section: str, header: str | None, profile: ColumnProfile) -> None:
    draft.sections[section] = []
    if header is not None and section.partition(".")[2] != header.lower():
        draft.add_setting(section, "column", header)
    if profile.kind != "number":
        return
    is_code = mask_suspected_codes(profile.values, None, None)
    codes = np.unique(profile.values[is_code]).tolist()
    texts = [label for label in profile.labels if np.isnan(try_parse_number(label.lstrip("<>=≤≥ ")))]
    cells = profile.column.get_cells()
    common_texts = [
        text
        for text in texts[: MAX_TEXT_CODES + 1]
        if len(np.unique(profile.subject_indices[cells == text])) >= MIN_SUBJECTS_PER_TEXT
    ]
    if codes or common_texts:
        draft.add_setting(section, "missing", [*codes, *common_texts], "suspected codes for a missing value.")
    if len(common_texts) < len(texts):
        draft.add_comment(
            section, "TODO: some cells are not numbers. Correct them, or list them under `missing`."
        )
