"""Facts of one record that cannot both be true. The rules do not depend on the order of entry."""

import datetime as dt

from nextmarker.errors import ContradictionError
from nextmarker.service.records.output_schemas import Contradiction, Patient, Visit

# The messages appear in API errors, so they hold no dates.
AFTER_DEATH = "A visit is dated after the patient's death."
AFTER_DEMENTIA = "A visit confirms that there is no dementia, after dementia was diagnosed."
DEMENTIA_AFTER_DEATH = "The diagnosis of dementia is dated after the patient's death."
BEFORE_BASELINE = "The outcome is dated before the baseline, the day that MCI was diagnosed."


def is_after_death(patient: Patient, day: dt.date) -> bool:
    return patient.death_date is not None and day > patient.death_date


def find_contradictions(patient: Patient, visits: list[Visit]) -> list[Contradiction]:
    outcome, baseline = patient.outcome, patient.baseline_date
    contradictions = [
        Contradiction("visit-after-death", AFTER_DEATH, visit.id)
        for visit in visits
        if is_after_death(patient, visit.date)
    ]
    if outcome is None or outcome.kind == "replaced":
        return contradictions
    if outcome.kind == "dementia" and is_after_death(patient, outcome.date):
        contradictions.append(Contradiction("dementia-after-death", DEMENTIA_AFTER_DEATH))
    # An inferred baseline is only an upper bound on the day of the diagnosis.
    if baseline and not patient.baseline_is_inferred and outcome.date < baseline:
        contradictions.append(Contradiction("outcome-before-baseline", BEFORE_BASELINE))
    for visit in visits:
        if outcome.kind == "dementia" and visit.undiagnosed_at and visit.undiagnosed_at > outcome.date:
            contradictions.append(Contradiction("confirmation-after-dementia", AFTER_DEMENTIA, visit.id))
    return contradictions


def reject_new_contradictions(
    before: list[Contradiction], after: list[Contradiction], field: str | None = None
) -> None:
    """Those in `before` are tolerated, so that such a record can be corrected one step at a time."""
    tolerated = set(before)
    for contradiction in after:
        if contradiction not in tolerated:
            visit_field = "date" if contradiction.kind == "visit-after-death" else "undiagnosed_at"
            raise ContradictionError(
                f"This contradicts the record. {contradiction.message} Correct whichever is wrong first.",
                field or visit_field,
            )
