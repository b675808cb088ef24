"""An assessment in plain words, for the pages and the EHR's cards alike."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from nextmarker.clinical.common.frequencies import format_frequency
from nextmarker.clinical.prognosis.costs import CostsUsed
from nextmarker.clinical.prognosis.horizon import compute_horizon_end
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.result import Findings
from nextmarker.clinical.prognosis.review import LIKELY, UNLIKELY
from nextmarker.clinical.prognosis.timeline import add_years

NO_TEST_REASONS = {
    "no-test-pays": ", and no available test is worth its cost",
    "no-tests-left": ", and no further test is available",
}


def get_origin_date(findings: Findings, baseline: date) -> date:
    """The start of the work-up that `findings` belong to."""
    return add_years(baseline, findings.get("origin", 0.0))


def format_period(model: PrognosisModel, origin_date: date) -> str:
    """` by March 2029`, or the empty string for a model without a horizon."""
    return f" by {compute_horizon_end(origin_date, model.horizon):%B %Y}" if model.horizon else ""


def describe_outcome(model: PrognosisModel, origin_date: date) -> str:
    """The event that the probability refers to. A bare "Dementia" would read as a diagnosis today."""
    return f"Dementia{format_period(model, origin_date)}" if model.horizon else "Progression to dementia"


def format_due_date(due: date, today: date) -> str:
    return "now" if due <= today else f"{due.day} {due:%B %Y}"


def describe_onset_risk(findings: Findings, baseline: date, today: date) -> str | None:
    """A sentence for `next.onset_risk`. None if it is null, or if the test is due and so has no wait."""
    test = findings["next"]
    if test is None or add_years(baseline, test["time"]) <= today:
        return None
    onset_risk = test.get("onset_risk")  # An answer logged by 0.1.0 has no such key.
    if onset_risk is None:
        return None
    return f"The chance that dementia starts before this test is {format_frequency(onset_risk)}."


def list_cautions(card: Mapping[str, Any], costs: CostsUsed | None = None) -> list[str]:
    """The cautions to show beside any advice from the model with this `card`."""
    conditions = {
        "Synthetic model, not for care": card["synthetic"],
        "Not validated": card["validation"] == "not validated",
        "Not validated on another cohort": card["validation"] == "cross-validated",
        "Not validated on real patients": card["validation"] == "validated" and card["synthetic"],
        "Placeholder costs": costs is not None and "placeholder" in costs["sources"].values(),
    }
    return [caution for caution, applies in conditions.items() if applies]


def build_headline(
    findings: Findings,
    model: PrognosisModel,
    baseline: date,
    today: date,
    awaited: Sequence[str] = (),
    due_date: date | None = None,
) -> str:
    """One statement that follows the basis: never a bare class, and never a class from the prior alone.

    `awaited` has the titles of tests that are ordered. The findings exclude those tests, so
    their decision is provisional and their next test is a fallback. `due_date` overrides the date of
    the next test with the one on the worklist.
    """
    probability, basis = findings["probability"], findings["basis"]
    origin_date = get_origin_date(findings, baseline)
    event, frequency = describe_outcome(model, origin_date), format_frequency(probability, (UNLIKELY, LIKELY))
    uncertain = f"Still uncertain ({frequency}{format_period(model, origin_date)})"
    action, waiting = "", f"Waiting for {' and '.join(awaited)}"
    if basis == "confirmed":
        return f"{event} is ruled out: the patient was confirmed free of dementia on or after that date"
    if test := findings["next"]:
        title = model.markers_by_name[test["marker"]].title
        prefix = f"{waiting}. If no result comes" if awaited else "Not enough evidence yet. Next"
        statement = (
            f"{prefix}: {title}, {format_due_date(due_date or add_years(baseline, test['time']), today)}"
        )
    elif awaited:
        evidence = "No results yet" if basis == "prior-only" else f"{event}: {frequency} so far"
        statement = f"{evidence}. {waiting}"
    elif basis == "prior-only":
        has_valued_tests = findings["options"] and findings["rule"] not in ("forced", "neutral-zone")
        statement = "No results yet" + (
            NO_TEST_REASONS["no-test-pays"] if has_valued_tests else ", so there is no prognosis"
        )
    elif findings["decision"] == "stable" and probability <= UNLIKELY:
        statement, action = f"{event} is unlikely ({frequency})", ". Continue routine follow-up"
    elif findings["decision"] == "converter" and probability >= LIKELY:
        statement, action = f"{event} is likely ({frequency})", ". Plan care accordingly"
    elif basis == "no-tests-left" and model.schedule.has_ended(findings["now"], findings.get("origin", 0.0)):
        statement = f"{uncertain}, and the model plans no test this late"
    else:
        statement = uncertain + NO_TEST_REASONS.get(basis, "")
    # One mistyped value can move the probability to an extreme, or lead to an invasive test.
    if any(flag["kind"] in ("unlikely-value", "unlikely-patient") for flag in findings["flags"]):
        return f"Check the unusual results first. As entered, {statement[0].lower()}{statement[1:]}"
    return statement + action
