"""An assessment and its basis as text, shared by the CDS card and the RiskAssessment."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from nextmarker.clinical.common import units
from nextmarker.clinical.common.frequencies import format_frequency
from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis import wording
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.result import Assessment, LeftOut, Risk
from nextmarker.clinical.prognosis.review import LIKELY, UNLIKELY
from nextmarker.clinical.prognosis.timeline import add_years
from nextmarker.fhir.elements import Subject
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.observations import EhrResult, Omission
from nextmarker.fhir.patient_data import EhrPatientData

MARKUP = re.compile(r"[\\`*_\[\]<>|&~#]")
TEXT_BY_DECISION = {
    "NZ": "none yet, since more evidence is worth having",
    "stable": "manage as unlikely to progress to dementia",
    "converter": "manage as likely to progress to dementia",
}
FORMATTER_BY_METRIC: dict[str, Callable[[float], str]] = {
    "sensitivity_before_onset": lambda share: f"identified {100 * share:.0f} in 100 who developed dementia",
    "specificity_before_onset": lambda share: f"false alarms for {100 * (1 - share):.0f} in 100 who did not",
    "measurements_before_onset": lambda count: f"{count:.1f} tests per person",
}


def escape_markdown(text: str) -> str:
    """Labels and names from a study file or an EHR must not be rendered as Markdown."""
    return MARKUP.sub(lambda match: f"\\{match[0]}", " ".join(text.split()))


def format_result(marker: Marker, value: float, comparator: str | None) -> str:
    unit = "" if units.is_score(marker.unit) else f" {marker.unit}"
    return f"{marker.title} {comparator or ''}{value:.6g}{unit}"


def format_covariate_value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.6g}"


def format_omission(omission: Omission, mapping: SiteMapping) -> str:
    marker = mapping.markers.get(omission.marker)
    date_text = f" of {omission.day}" if omission.day else ""
    reference_text = f" ({omission.reference})" if omission.reference else ""
    return f"{marker.title if marker else omission.marker}{date_text}{reference_text}. {omission.reason}"


def list_unused_results(left_out: list[LeftOut], results: list[EhrResult]) -> list[Omission]:
    """Results that were read, and that the model then left out."""
    reference_by_key = {(result.day, result.marker): result.reference for result in results}
    dated_entries = [
        (entry, date.fromisoformat(entry["date"])) for entry in left_out if entry["kind"] == "measurement"
    ]
    return [
        Omission(entry["marker"], day, entry["reason"], reference_by_key[day, entry["marker"]])
        for entry, day in dated_entries
    ]


class TestStatus(NamedTuple):
    """A test's state in the record, and the day on which it entered that state."""

    marker: str
    state: str
    day: date
    due_day: date | None


@dataclass(frozen=True)
class EhrAdvice:
    subject: Subject
    patient_data: EhrPatientData
    mapping: SiteMapping
    assessment: Assessment
    model: PrognosisModel
    model_card: dict[str, Any]
    baseline: date
    today: date
    recorded_results: list[EhrResult]
    """The record's results. A manually entered one has no reference."""
    tests: list[TestStatus]
    unlisted_orders: list[str]
    """Awaited markers for which the EHR lists no open order."""
    review_day: date | None
    """The worklist's date, if its entry is a review."""

    @property
    def pending(self) -> list[str]:
        return [test.marker for test in self.tests if test.state == "ordered"]

    @property
    def cautions(self) -> list[str]:
        return [f"{caution}." for caution in wording.list_cautions(self.model_card, self.assessment["costs"])]

    @property
    def headline(self) -> str:
        """The caution about a synthetic model comes first, since many EHRs show only the summary."""
        pending_titles = self.model.get_marker_titles(self.pending)
        due_day = self.next_test[1] if self.next_test else None
        sentence = wording.build_headline(
            self.assessment, self.model, self.baseline, self.today, pending_titles, due_day
        )
        return f"{self.cautions[0]} {sentence}" if self.model.card.synthetic else sentence

    @property
    def has_evidence(self) -> bool:
        return any(step["kind"] == "measurement" for step in self.assessment["explanation"]["contributions"])

    @property
    def origin_date(self) -> date:
        return wording.get_origin_date(self.assessment, self.baseline)

    @property
    def evidence(self) -> str:
        interval = self.assessment["explanation"]["interval"]
        return (
            f"{wording.describe_outcome(self.model, self.origin_date)}: "
            f"{format_frequency(self.assessment['probability'], (UNLIKELY, LIKELY))} people like this"
            f"{'' if self.has_evidence else ', before any result'} "
            f"{_format_interval(interval['lower'], interval['upper'])}."
        )

    @property
    def work_up(self) -> str | None:
        if self.origin_date == self.baseline:
            return None
        return f"A new work-up began on {self.origin_date}, when the patient was confirmed free of dementia."

    @property
    def risks(self) -> list[tuple[Risk, str]]:
        """Each of the assessment's `risks`, with a sentence that has its end date."""
        risks = []
        for risk in self.assessment.get("risks", ()):
            end_day = date.fromisoformat(risk["date"])
            text = (
                f"Dementia within {risk['years']:g} year{'' if risk['years'] == 1 else 's'}, by "
                f"{end_day.day} {end_day:%B %Y}: {format_frequency(risk['event'])} "
                f"{_format_interval(risk['lower'], risk['upper'])}."
            )
            if self.model.has_competing_event:
                text += f" Death without dementia: {format_frequency(risk['competing'])}."
            risks.append((risk, text))
        return risks

    @property
    def missing_covariates(self) -> str | None:
        names = self.assessment["covariates"]["missing"] if "covariates" in self.assessment else []
        titles = ", ".join(map(self._get_covariate_title, names))
        return f"{titles}. The risks use values typical of similar patients instead." if names else None

    def _get_covariate_title(self, name: str) -> str:
        if name in self.mapping.covariates:
            return self.mapping.covariates[name].title
        return "Age at baseline" if name == "age" else name

    def _describe_covariate(self, name: str) -> str:
        value = self.assessment["covariates"]["used"].get(name)
        if value is None:
            return f"{self._get_covariate_title(name)}, not known"
        unit = self.mapping.covariates[name].unit if name in self.mapping.covariates else None
        text = f"{value:.1f}" if name == "age" else format_covariate_value(value)
        return " ".join(filter(None, (self._get_covariate_title(name), text, unit)))

    @property
    def decision(self) -> str:
        if self.assessment["basis"] == "prior-only":
            return "none, since there are no results."
        if self.pending:
            return "none yet, since a result is awaited."
        qualifier = ", for want of a further test" if self.assessment["basis"] == "no-tests-left" else ""
        return f"{TEXT_BY_DECISION[self.assessment['decision']]}{qualifier}."

    @property
    def next_test(self) -> tuple[Marker, date] | None:
        """While a result is awaited, the assessment's `next` is only a fallback, and is not advised."""
        test = self.assessment["next"]
        if test is None or self.pending:
            return None
        due_days = (status.due_day for status in self.tests if status.marker == test["marker"])
        due_day = next(due_days, None) or add_years(self.baseline, test["time"])
        return self.mapping.markers[test["marker"]], max(self.today, due_day)

    @property
    def onset_risk(self) -> str | None:
        return (
            wording.describe_onset_risk(self.assessment, self.baseline, self.today)
            if self.next_test
            else None
        )

    @property
    def review(self) -> str | None:
        if self.review_day is None or self.next_test:
            return None
        return wording.format_due_date(self.review_day, self.today)

    @property
    def test_states(self) -> list[str]:
        """Results are listed under `used`, and the advised test only needs a line once it is overdue."""
        lines = []
        for test in self.tests:
            (title,) = self.model.get_marker_titles([test.marker]) or [test.marker]
            if test.state in ("ordered", "declined", "cancelled"):
                lines.append(f"{title}: {test.state} on {test.day}.")
            elif test.due_day and test.due_day < self.today:
                lines.append(f"{title}: due since {test.due_day}.")
        return lines

    @property
    def notices(self) -> list[str]:
        return self.patient_data.notes + [notice["message"] for notice in self.assessment.get("notices", ())]

    @property
    def already_ordered(self) -> bool:
        return self.next_test is not None and self.next_test[0].name in self.patient_data.ordered

    @property
    def used(self) -> list[tuple[str, str]]:
        """Each input with the probability once it is counted, and any Observation behind it."""
        results = {(result.day, result.marker): result for result in self.recorded_results}
        prior = format_frequency(self.assessment["prior"])
        lines = [(f"Before any result, with mild cognitive impairment since {self.baseline}: {prior}", "")]
        for step in self.assessment["explanation"]["contributions"]:
            description, reference = f"Free of dementia on {step['date']}", ""
            if step["kind"] == "measurement":
                result = results[date.fromisoformat(step["date"]), step["marker"]]
                text = format_result(self.mapping.markers[result.marker], step["value"], result.comparator)
                description = f"{text} on {step['date']}"
                reference = result.reference if "/" in result.reference else ""
            elif step["kind"] == "covariate":
                description = self._describe_covariate(step["covariate"])
            elif step["kind"] == "survival":
                description = f"Alive on {step['date']}"
            effect = f"{step['log_odds']:+.2f} in log-odds, to {format_frequency(step['probability'])}"
            lines.append((f"{description}: {effect}", reference))
        return lines

    @property
    def left_out(self) -> list[str]:
        entries = self.assessment["left_out"]
        omissions = self.patient_data.omissions + list_unused_results(entries, self.recorded_results)
        return [
            *(format_omission(omission, self.mapping) for omission in omissions),
            *self.patient_data.covariate_omissions,
            *(
                f"{self._get_covariate_title(entry['covariate'])}. {entry['reason']}"
                for entry in entries
                if entry["kind"] == "covariate"
            ),
        ]

    @property
    def warnings(self) -> list[str]:
        lines = self.patient_data.warnings + [
            f"{title} is awaited, but the EHR lists no open order for it. If it will not be done, cancel it "
            "in nextmarker."
            for title in self.model.get_marker_titles(self.unlisted_orders)
        ]
        for flag in self.assessment["flags"]:
            prefix = f"{self.mapping.markers[flag['marker']].title}: " if "marker" in flag else ""
            lines.append(prefix + flag["message"])
        return list(dict.fromkeys(lines))

    @property
    def provenance(self) -> list[str]:
        card = self.model_card
        lines = [
            f"{card['name']}@{card['version']}, fitted on {card['subjects']:,} "
            f"{'simulated people' if card['synthetic'] else 'people'} ({card['cohort']}).",
        ]
        return lines + [
            f"By {validation['method']} on {validation['subjects']:,} people ({validation['cohort']}): "
            f"{_describe_metrics(validation['figures'], self.assessment['rule'])}."
            for validation in card["validations"]
        ]


def _format_interval(lower: float, upper: float) -> str:
    return f"(95% interval {100 * lower:.0f} to {100 * upper:.0f})"


def _describe_metrics(metrics: dict[str, float], rule: str) -> str:
    """Of the metrics, which are named `strategy.metric`, those of the `rule` that gave the advice."""
    # Validations stored by release 0.1.0 name the service's own behaviour `rule:scheduled`.
    prefix = f"{rule}:scheduled."
    if not any(name.startswith(prefix) for name in metrics):
        prefix = f"{rule}."
    rule_metrics = {
        name.removeprefix(prefix): value for name, value in metrics.items() if name.startswith(prefix)
    }
    description = ", ".join(
        describe(rule_metrics[name]) for name, describe in FORMATTER_BY_METRIC.items() if name in rule_metrics
    )
    if not description:
        description = ", ".join(
            f"{name.replace('_', ' ')} {value:.3g}" for name, value in rule_metrics.items()
        )
        return description or "no figures for this rule"
    # `cost_against_no_testing` is measured for `lookahead` only.
    is_worse = rule == "lookahead" and metrics.get("cost_against_no_testing", 0) > 0
    return f"{description}{'; worse than no testing' if is_worse else ''}"
