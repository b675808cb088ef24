"""A site's records in bulk, and the time to event that each one supports."""

import datetime as dt
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import Literal, NamedTuple

from sqlalchemy import select

from nextmarker.clinical.prognosis.timeline import add_years, compute_years_between
from nextmarker.db.repositories import patients as patient_repository
from nextmarker.db.tables.patients import visits as visit_table
from nextmarker.service.core.unit_of_work import UnitOfWork
from nextmarker.service.records.contradictions import is_after_death
from nextmarker.service.records.output_schemas import Patient, Visit, get_current_visits
from nextmarker.service.records.result_units import UnitResolver

BATCH_SIZE = 500
# Longer than the usual gap between visits, so that an event before a slightly late annual visit counts.
DEFAULT_WINDOW_YEARS = 1.5
# The ratio in `infer_detection` is about 0.55 for `any-time` and 1 for `at-visits`. At a mixed site, the two
# have biases of equal size near this value.
MIN_GAP_RATIO_AT_VISITS = 0.85

OnsetDetection = Literal["any-time", "at-visits"]
"""Whether the site learns of dementia when it starts, or only at the patient's next visit."""


class TimeToEvent(NamedTuple):
    """Times are years since the baseline."""

    event_time: float
    status: int
    """0 censored, 1 dementia, 2 death."""
    last_confirmed: float | None
    """None where an onset up to `event_time` would be known."""
    end_date: dt.date


def iterate_records(unit_of_work: UnitOfWork, model_name: str) -> Iterator[tuple[Patient, list[Visit]]]:
    """Each patient of the principal's source on any version of the model, with their current visits."""
    connection = unit_of_work.connection
    resolver = UnitResolver(unit_of_work.context.model_registry, connection)
    source = unit_of_work.principal.source
    for batch in patient_repository.iterate_batches(connection, source, model_name, BATCH_SIZE):
        query = select(visit_table).where(visit_table.c.patient_number.in_([row.number for row in batch]))
        revisions = connection.execute(query.order_by(*visit_table.c["patient_number", "number"])).all()
        visits_by_number = {
            number: get_current_visits(list(map(Visit.from_row, rows)))
            for number, rows in groupby(revisions, lambda row: row.patient_number)
        }
        for row in batch:
            patient, visits = Patient.from_row(row), visits_by_number.get(row.number, ())
            yield (
                patient,
                [
                    resolver.resolve_visit(visit)
                    for visit in visits
                    if not is_after_death(patient, visit.date)
                ],
            )


def infer_detection(records: Iterable[tuple[Patient, list[Visit]]]) -> OnsetDetection:
    """`at-visits` if a diagnosis follows the last confirmation by about as long as the next one would."""
    confirmation_gaps, diagnosis_gaps = [], []
    for patient, visits in records:
        if (baseline := patient.baseline_date) is None:
            continue
        onset_date = _get_onset_date(patient) or dt.date.max
        dates = sorted({baseline, *(day for day in _list_confirmations(patient, visits) if day > baseline)})
        confirmation_gaps += [(later - earlier).days for earlier, later in pairwise(dates)]
        if baseline < onset_date < dt.date.max:
            diagnosis_gaps.append((onset_date - dates[-1]).days)
    if not (confirmation_gaps and diagnosis_gaps):
        return "at-visits" if confirmation_gaps else "any-time"
    gap_ratio = median(diagnosis_gaps) / median(confirmation_gaps)
    return "at-visits" if gap_ratio >= MIN_GAP_RATIO_AT_VISITS else "any-time"


def derive_time_to_event(
    patient: Patient,
    visits: list[Visit],
    today: dt.date,
    detection: OnsetDetection,
    window_years: float = DEFAULT_WINDOW_YEARS,
) -> TimeToEvent | str:
    """The patient's follow-up, or a code for why there is none.

    A record learns of events at any time, but of their absence only at visits, so censoring at the last
    confirmation would inflate the risk. Follow-up ends `window_years` after it, or `today` if that is sooner.
    """
    baseline, outcome, death_date = patient.baseline_date, patient.outcome, patient.death_date
    if outcome and outcome.kind == "replaced":
        return "replaced"
    if baseline is None:
        return "no-measurements"
    onset_date = _get_onset_date(patient)
    if onset_date and onset_date <= baseline:
        return "dementia-at-baseline"
    confirmed_date = max([baseline, *_list_confirmations(patient, visits)])
    end_date, status = min(add_years(confirmed_date, window_years), today), 0
    if outcome and outcome.kind in ("no-dementia", "no-mci"):
        # The record is closed, so it would not learn of a later onset.
        end_date = min(end_date, max(outcome.date, confirmed_date))
    # A visit that finds dementia counts after any gap, as one that confirms its absence does.
    if onset_date and (onset_date <= end_date or detection == "at-visits"):
        end_date, status = onset_date, 1
    elif death_date and death_date <= end_date:
        end_date, status = death_date, 2
    if end_date <= baseline:
        return "no-follow-up"
    last_confirmed = compute_years_between(baseline, min(confirmed_date, end_date))
    return TimeToEvent(
        compute_years_between(baseline, end_date),
        status,
        last_confirmed if detection == "at-visits" else None,
        end_date,
    )


def _get_onset_date(patient: Patient) -> dt.date | None:
    return patient.outcome.date if patient.outcome and patient.outcome.kind == "dementia" else None


def _list_confirmations(patient: Patient, visits: list[Visit]) -> list[dt.date]:
    """The dates before any diagnosis on which dementia was ruled out."""
    dates = [visit.undiagnosed_at for visit in visits if visit.undiagnosed_at]
    if patient.outcome and patient.outcome.kind == "no-dementia":
        dates.append(patient.outcome.date)
    return [day for day in dates if day < (_get_onset_date(patient) or dt.date.max)]
