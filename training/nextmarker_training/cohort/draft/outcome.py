"""Inference of the outcome columns, and of a horizon that the follow-up supports."""

import re

import numpy as np

from nextmarker.clinical.common.numbers import try_parse_number
from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.draft.document import Draft, TomlValue, format_toml
from nextmarker_training.cohort.draft.profile import ColumnProfile
from nextmarker_training.cohort.draft.timing import BIRTH_HEADER, TimeAxis
from nextmarker_training.io.parsing import split_header

STATUS_HEADER = r"status|event|death|dead|died|\bdem|\bcens|conver|progress|outcome|\bdelta\b"
EVENT_TIME_HEADER = r"time|surv|follow|\bfu|\bend\b|last|onset|event|death|dem"
DIAGNOSIS_HEADER = r"\bdx|diagnos|naccudsd"
DEATH_HEADER = r"death|dead|died|\bdod\b"
MAX_STATUS_COUNT = 4
MAX_DIAGNOSIS_COUNT = 10
MIN_FOLLOW_UP_CORRELATION = 0.3
ROUND_DURATIONS = (0.1, 0.25, 0.5, 1, 2, 3, 5)
CENSORED_LABEL = r"^(0|false|no|alive|stable|cens.*)$"
DEATH_LABEL = r"^(dead|death|died|deceased)$"
LABEL_PATTERNS = frozendict({"at_risk": r"mci\b|mild cognitive", "converted": r"^(ad|dement.*|alzheimer.*)$"})


def propose_outcome(draft: Draft, axis: TimeAxis | None) -> Floats | None:
    """Return each subject's end of follow-up on `axis`, or None for a cohort with stated classes."""
    statuses = [
        profile
        for profile in draft.unused_columns
        if 2 <= profile.distinct_count <= MAX_STATUS_COUNT and profile.matches_header(STATUS_HEADER)
    ]
    status = max(
        statuses,
        key=lambda profile: (profile.is_constant, not profile.matches_header(DEATH_HEADER)),
        default=None,
    )
    event_time = _find_event_time(draft, axis, status) if axis else None
    last_visits = axis.visits.subject_maxima if axis else None
    is_death_status = status is None or status.matches_header(DEATH_HEADER)
    if (is_death_status or not event_time) and (diagnosis := _find_diagnosis(draft)):
        _propose_diagnosis(draft, diagnosis)
        _propose_death(draft, axis)
        return last_visits
    if status and status.is_constant and not event_time and status.distinct_count == 2:
        draft.add_setting(
            "export", "outcome", draft.use_column(status), "no event time was found. 1 must mean a converter."
        )
        return None
    if event_time:
        draft.add_setting(
            "export.event",
            "time",
            draft.use_column(event_time),
            "taken as the time of the event or the last contact.",
        )
    else:
        draft.add_todo("export.event", "time", "the column of the time of the event or the last contact.")
    if status:
        _propose_status(draft, status)
    else:
        draft.add_todo("export.event", "status", "the column that says whether the event occurred.")
    return event_time.subject_maxima if event_time else last_visits


def propose_horizon(draft: Draft, follow_up_years: Floats, gap_years: float) -> None:
    median = float(np.nanmedian(follow_up_years))
    horizon = _round_duration(median / 2)
    draft.add_setting(
        "", "horizon", horizon, f"years. About half of the median follow-up, {median:.2g} years."
    )
    step = _round_duration(min(gap_years, horizon / 2))
    draft.add_setting("schedule", "step", step, f"years between visits. The median here is {gap_years:.2g}.")


def _round_duration(years: float) -> float:
    return min(ROUND_DURATIONS, key=lambda duration: abs(duration - years))


def _find_event_time(draft: Draft, axis: TimeAxis, status: ColumnProfile | None) -> ColumnProfile | None:
    """Find a column on `axis` that correlates with each subject's last visit, and mostly follows it."""
    scores = {}
    for profile in draft.unused_columns:
        if profile.kind != axis.visits.kind or profile is status or profile.matches_header(BIRTH_HEADER):
            continue
        is_start_stop = status and not status.is_constant and profile.matches_header(r"\b(t?stop|end)\b")
        ends, last_visits = profile.subject_maxima, axis.visits.subject_maxima
        is_known = ~np.isnan(ends + last_visits)
        ends, last_visits = ends[is_known], last_visits[is_known]
        if (
            not (profile.is_constant or is_start_stop)
            or is_known.mean() < 0.9
            or not np.ptp(ends) * np.ptp(last_visits)
        ):
            continue
        correlation, later_share = np.corrcoef(ends, last_visits)[0, 1], np.mean(ends >= last_visits - 1e-3)
        if correlation > MIN_FOLLOW_UP_CORRELATION and later_share > 0.5:
            scores[profile] = correlation + later_share + profile.matches_header(EVENT_TIME_HEADER)
    return max(scores, key=scores.__getitem__, default=None)


def _propose_status(draft: Draft, status: ColumnProfile) -> None:
    section = "export.event"
    draft.add_setting(section, "status", draft.use_column(status))
    codes = _convert_codes(status.labels)
    censored = [
        code for code in codes if re.search(CENSORED_LABEL, split_header(format_toml(code)))
    ] or codes[:1]
    others = [code for code in codes if code not in censored]
    competing = [code for code in others if re.search(DEATH_LABEL, split_header(str(code)))] or others[1:]
    competing = competing if len(competing) < len(others) else []
    is_inverted = status.matches_header(r"\bcens")
    check = (
        "some files code censoring as 1."
        if is_inverted
        else "the table does not say which code is the event."
    )
    draft.add_setting(section, "events", [code for code in others if code not in competing], check)
    if competing:
        draft.add_setting(
            section, "competing", competing, "an event that precludes the other, such as death."
        )
    draft.add_setting(section, "censored", censored)


def _find_diagnosis(draft: Draft) -> ColumnProfile | None:
    def score_column(profile: ColumnProfile) -> int:
        return 2 * all(_match_diagnoses(profile).values()) + profile.matches_header(DIAGNOSIS_HEADER)

    candidates = [
        profile
        for profile in draft.unused_columns
        if profile.varying_count and profile.distinct_count <= MAX_DIAGNOSIS_COUNT and score_column(profile)
    ]
    return max(candidates, key=score_column, default=None)


def _match_diagnoses(profile: ColumnProfile) -> dict[str, list[str]]:
    return {
        key: [label for label in profile.labels if re.search(pattern, split_header(label))]
        for key, pattern in LABEL_PATTERNS.items()
    }


def _propose_diagnosis(draft: Draft, diagnosis: ColumnProfile) -> None:
    section, matches = "export.diagnosis", _match_diagnoses(diagnosis)
    matches["converted"] = [label for label in matches["converted"] if label not in matches["at_risk"]]
    draft.add_setting(section, "column", draft.use_column(diagnosis))
    if not all(matches.values()):
        for key in (*matches, "other"):
            draft.add_todo(section, key, f"choose from {format_toml(_convert_codes(diagnosis.labels))}.")
        return
    for key, labels in matches.items():
        draft.add_setting(section, key, _convert_codes(labels))
    if others := [
        label for label in diagnosis.labels if label not in matches["at_risk"] + matches["converted"]
    ]:
        draft.add_setting(section, "other", _convert_codes(others), "none of these may mean dementia.")


def _propose_death(draft: Draft, axis: TimeAxis | None) -> None:
    columns = [
        profile
        for profile in draft.unused_columns
        if profile.is_constant and profile.matches_header(DEATH_HEADER)
    ]
    times = [
        profile
        for profile in columns
        if axis and profile.kind == axis.visits.kind and profile.distinct_count > MAX_STATUS_COUNT
    ]
    if not times:
        draft.add_comment(
            "export.diagnosis", "TODO: no time of death was found. Name one under [export.death]."
        )
        return
    draft.add_setting(
        "export.death", "time", draft.use_column(times[0]), "must be on the visits' time scale."
    )
    for profile in columns:
        if set(_convert_codes(profile.labels)) == {0, 1}:
            draft.add_setting("export.death", "status", draft.use_column(profile), "1 must mean dead.")
            break


def _convert_codes(labels: list[str]) -> list[TomlValue]:
    numbers = map(try_parse_number, labels)
    return [label if np.isnan(number) else number for label, number in zip(labels, numbers, strict=True)]
