"""Death as the competing event, from columns that are separate from the event's."""

from dataclasses import replace

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.cohort.cohort import CENSORED, COMPETING, TIME_TOLERANCE
from nextmarker_training.cohort.outcomes import SurvivalOutcomes
from nextmarker_training.cohort.records import JoinedTables
from nextmarker_training.cohort.two_classes import format_years
from nextmarker_training.io.column import Mask
from nextmarker_training.io.parsing import add_boolean_codes
from nextmarker_training.study.export import DeathSpec

MAX_DATE_ERROR_YEARS = 0.5
"""A death that is dated only by month or year may precede the last assessment by this much."""
VISIT_GAP_QUANTILE = 0.95
DEFAULT_WINDOW_YEARS = 1.0


def add_deaths(records: JoinedTables, outcomes: SurvivalOutcomes, death: DeathSpec) -> SurvivalOutcomes:
    """Extend the censored subjects' follow-up to their death, or to the last time known to be alive.

    Counting every later death while censoring the living at their last assessment would inflate the hazard of
    death. So without times of last contact, follow-up ends for both a `window` after that assessment.
    """
    times = records.read_subject_values(death.time, records.parse_years) - outcomes.baselines
    is_dead = mask_dead_subjects(records, death, times)
    records.reject_subjects(
        death.time,
        is_dead & (times < outcomes.event_times - MAX_DATE_ERROR_YEARS),
        "is a death before this subject's last assessment. Correct it, or list a code under `missing`.",
    )
    is_censored, notes = outcomes.statuses == CENSORED, list(outcomes.notes)
    is_undated = is_dead & np.isnan(times)
    if undated_count := (is_censored & is_undated).sum():
        notes.append(
            f"Subjects who died at an unknown time are censored at their last assessment: {undated_count:,}."
        )

    if (~is_dead & ~np.isnan(times)).any():
        ends = np.fmax(times, outcomes.event_times)
    else:
        window = _estimate_window(records) if death.window is None else death.window
        ends = outcomes.event_times + np.where(is_undated, 0, window)
        if records.export.time_scale == "date":
            last_date = np.fmax.reduce([*records.reduce_visit_times(np.fmax), *(times + outcomes.baselines)])
            ends = np.fmin(ends, last_date - outcomes.baselines)
        ends = np.fmax(np.fmin(ends, times), outcomes.event_times)
        late_count = (is_censored & (times > ends + TIME_TOLERANCE)).sum()
        notes.append(
            f"Follow-up for death ends {format_years(window)} after the last assessment. "
            f"Later deaths count as censoring: {late_count:,}."
        )
    is_competing = is_censored & is_dead & (times <= ends + TIME_TOLERANCE)
    confirmed_times = np.fmin(outcomes.last_confirmed, outcomes.event_times)
    return replace(
        outcomes,
        event_times=np.where(is_censored, ends, outcomes.event_times),
        statuses=np.where(is_competing, COMPETING, outcomes.statuses),
        last_confirmed=np.where(is_censored, confirmed_times, outcomes.last_confirmed),
        notes=tuple(notes),
    )


def mask_dead_subjects(records: JoinedTables, death: DeathSpec, times: Floats) -> Mask:
    if not death.status:
        return ~np.isnan(times)
    codes = add_boolean_codes(dict.fromkeys(death.alive, 0) | dict.fromkeys(death.dead, 1))
    hint = "is not a known status. Add it to dead or alive under [export.death] in the study file."
    return np.equal(
        records.read_subject_values(death.status, lambda column: column.parse_codes(codes, hint)), 1
    )


def _estimate_window(records: JoinedTables) -> float:
    """Return a high quantile of the intervals between consecutive visits of the main table."""
    main = records.sources[0]
    gaps: Floats = np.empty(0)
    if main.times is not None:
        order = np.lexsort((main.times, main.subject_indices))
        gaps = np.diff(main.times[order])[np.diff(main.subject_indices[order]) == 0]
        gaps = gaps[gaps > TIME_TOLERANCE]
    return float(np.quantile(gaps, VISIT_GAP_QUANTILE)) if len(gaps) else DEFAULT_WINDOW_YEARS
