"""When to see a patient again for whom no test is advised."""

from nextmarker.clinical.prognosis.case import AssessmentCase
from nextmarker.stats.decision.rules import RuleResult

# A class that rests on a probability between these is still uncertain.
UNLIKELY, LIKELY = 0.25, 0.75


def compute_review_time(case: AssessmentCase, advice: RuleResult, probability: float) -> float | None:
    """Counted from the last result or confirmation, so that asking again does not postpone it."""
    is_likely_converter = advice.decision == "converter" and probability >= LIKELY
    if advice.next is not None or is_likely_converter or case.is_settled:
        return None
    is_likely_stable = (
        advice.decision == "stable" and probability <= UNLIKELY and len(case.patient.values) > 0
    )
    interval = case.max_wait if is_likely_stable else min(case.max_wait, case.model.schedule.step)
    review_time = case.last_contact + interval
    # A confirmation on the horizon's last day settles the question.
    if case.model.horizon is not None:
        review_time = min(review_time, case.patient.origin + case.model.horizon)
    return max(review_time, case.patient.now)
