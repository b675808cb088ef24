"""The definition of "the same advice", for every interface."""

from collections.abc import Hashable

from nextmarker.clinical.prognosis.result import Assessment, Findings


def get_evidence_key(assessment: Assessment) -> Hashable:
    """The covariates, results and confirmations that `assessment` used, if it has an explanation."""
    steps = assessment["explanation"]["contributions"] if "explanation" in assessment else ()
    covariates = assessment["covariates"]["used"] if "covariates" in assessment else {}
    dated_steps = (step for step in steps if step["kind"] in ("measurement", "confirmation"))
    return (
        *covariates.items(),
        *((step.get("marker"), step.get("date"), step.get("value")) for step in dated_steps),
    )


def get_advice_key(assessment: Findings) -> tuple[str, str | None]:
    """The decision and the marker of the next test."""
    return assessment["decision"], assessment["next"]["marker"] if assessment["next"] else None


def is_same_advice(first: Assessment, second: Assessment) -> bool:
    """The same decision and next test on the same evidence. Dates and probabilities may drift with time."""
    return get_advice_key(first) == get_advice_key(second) and (
        get_evidence_key(first) == get_evidence_key(second)
    )
