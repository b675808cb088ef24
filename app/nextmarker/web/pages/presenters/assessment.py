"""The view model of a prognosis assessment."""

import datetime as dt
from dataclasses import dataclass, replace
from functools import cached_property

from scipy.special import expit

from nextmarker.clinical.prognosis import wording
from nextmarker.clinical.prognosis.case import build_case
from nextmarker.clinical.prognosis.horizon import compute_horizon_end
from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.result import Assessment, Option, Range
from nextmarker.clinical.prognosis.review import LIKELY, UNLIKELY
from nextmarker.clinical.prognosis.timeline import add_years, compute_years_between
from nextmarker.service.assessments.from_record import PatientOverview
from nextmarker.service.core.context import AppContext
from nextmarker.service.records.input_schemas import WhatIf
from nextmarker.service.records.output_schemas import FollowUp
from nextmarker.stats.decision.rules import Decision
from nextmarker.web.pages.presenters import charts
from nextmarker.web.pages.presenters.risk_chart import RiskChart, build_risk_chart


@dataclass(frozen=True)
class AssessmentViewModel:
    overview: PatientOverview
    answer: Assessment
    model: PrognosisModel
    request: AssessmentRequest
    policy: SitePolicy
    awaited_titles: list[str]
    """The titles of tests that are ordered."""
    follow_up: FollowUp | None
    """The patient's worklist entry, or for a what-if the entry that its answer implies."""

    @property
    def baseline(self) -> dt.date:
        return self.overview.patient.baseline_date or self.overview.today

    @property
    def origin(self) -> float:
        """The start of the current work-up, in years since baseline."""
        return self.answer.get("origin", 0.0)

    @property
    def horizon_date(self) -> dt.date | None:
        """The end date of the answer's `probability`."""
        if "horizon_date" in self.answer:
            return dt.date.fromisoformat(self.answer["horizon_date"])
        return compute_horizon_end(self.baseline, self.model.horizon) if self.model.horizon else None

    @property
    def headline(self) -> str:
        return wording.build_headline(
            self.answer, self.model, self.baseline, self.overview.today, self.awaited_titles, self.due_date
        )

    @property
    def due_date(self) -> dt.date | None:
        """The next test's date. The worklist's takes precedence, since it keeps the date first advised."""
        test, follow_up = self.answer["next"], self.follow_up
        if test is None:
            return None
        if follow_up and follow_up.marker == test["marker"]:
            return follow_up.due_date
        return self.get_date(test["time"])

    @property
    def review_date(self) -> dt.date | None:
        return self.follow_up.due_date if self.follow_up and self.follow_up.kind == "review" else None

    @property
    def onset_risk_text(self) -> str | None:
        if not self._is_test_deferred:
            return None
        return wording.describe_onset_risk(self.answer, self.baseline, self.overview.today)

    @property
    def is_settled(self) -> bool:
        return self.answer["basis"] == "confirmed"

    @property
    def _is_test_deferred(self) -> bool:
        return not self.awaited_titles and self.due_date is not None and self.due_date > self.overview.today

    @property
    def outcome(self) -> str:
        return wording.describe_outcome(self.model, wording.get_origin_date(self.answer, self.baseline))

    @cached_property
    def steps(self) -> list[charts.Step]:
        """The contributions, with each result's comparator."""
        return [
            {
                **step,
                "comparator": self.request.measurements[step["index"]].comparator
                if "index" in step
                else None,
            }
            for step in self.answer["explanation"]["contributions"]
        ]

    @property
    def start_probability(self) -> float:
        """Before the first of `steps`. Unlike the answer's `prior`, it excludes the covariates' steps."""
        return float(expit(self.answer["explanation"]["prior_log_odds"]))

    @property
    def results(self) -> list[charts.Step]:
        return [step for step in self.steps if step["kind"] == "measurement"]

    @property
    def confirmed_on(self) -> str | None:
        """The day of the latest confirmation of no dementia, if the figure counts one."""
        return max((step["date"] for step in self.steps if step["kind"] == "confirmation"), default=None)

    @property
    def schedule_ended(self) -> dt.date | None:
        """The last day for which the model plans a test, once that has passed."""
        schedule = self.model.schedule
        return (
            self.get_date(self.origin + schedule.decide_by)
            if schedule.has_ended(self.answer["now"], self.origin)
            else None
        )

    @property
    def can_restart(self) -> bool:
        """Whether a confirmation of no dementia today would start a new work-up."""
        now = self.patient_data.now
        confirmation_times = [*self.request.earlier_confirmations, self.request.undiagnosed_at or 0.0, now]
        return self.model.find_origin(confirmation_times) > self.origin

    @property
    def zone(self) -> Range:
        """The rule's neutral zone, widened over all that the headline calls uncertain, so that they agree."""
        costs = self.answer["costs"]
        threshold = costs["false_positive"] / (costs["false_positive"] + costs["false_negative"])
        zone = self.answer["zone"] or {"lower": threshold, "upper": threshold}
        return {"lower": min(zone["lower"], UNLIKELY), "upper": max(zone["upper"], LIKELY)}

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The probabilities at which the conclusion changes."""
        return self.zone["lower"], self.zone["upper"], UNLIKELY, LIKELY

    @property
    def cost_favoured_class(self) -> Decision | None:
        """The class that the costs favour, where testing has ended with the evidence still uncertain."""
        answer, zone = self.answer, self.zone
        has_ended = answer["decision"] != "NZ" and self.results and not self.awaited_titles
        return (
            answer["decision"]
            if has_ended and zone["lower"] < answer["probability"] < zone["upper"]
            else None
        )

    @property
    def wait_reason(self) -> str | None:
        """Why the next test is deferred, or None if it is due."""
        test = self.answer["next"]
        if test is None or not self._is_test_deferred:
            return None
        title = self.model.markers_by_name[test["marker"]].title
        discriminability_by_time = {
            option["time"]: option["discriminability"]
            for option in self.answer["options"]
            if option["marker"] == test["marker"]
        }
        if discriminability_by_time[min(discriminability_by_time)] < discriminability_by_time[test["time"]]:
            return f"{title} will tell more then, and at these costs that outweighs the delay."
        return f"At these costs, no test on offer sooner is a better start than {title}."

    @property
    def outlier_indices(self) -> set[int]:
        """The indices in `measurements` of results flagged as unlikely."""
        return {flag["index"] for flag in self.answer["flags"] if flag["kind"] == "unlikely-value"}

    @property
    def has_unusual_results(self) -> bool:
        return any(flag["kind"] in ("unlikely-value", "unlikely-patient") for flag in self.answer["flags"])

    @property
    def flag_messages(self) -> list[tuple[charts.Step | None, str]]:
        """Each flag's message, with its result if it is about one."""
        results = {step["index"]: step for step in self.steps if "index" in step}
        return [(results.get(flag.get("index", -1)), flag["message"]) for flag in self.answer["flags"]]

    @property
    def candidates(self) -> list[Option]:
        """Each marker once, at its best time, with the greatest benefit first."""
        best_by_marker: dict[str, Option] = {}
        for option in sorted(self.answer["options"], key=lambda option: -option["expected_cost_reduction"]):
            best_by_marker.setdefault(option["marker"], option)
        return list(best_by_marker.values())

    @cached_property
    def patient_data(self) -> PatientData:
        """As of today. For an overdue test, the answer's `now` is the earlier date of its planning."""
        patient = build_case(self.model, self.request, self.policy).patient
        return replace(
            patient, now=max(patient.now, compute_years_between(self.baseline, self.overview.today))
        )

    @cached_property
    def risk_chart(self) -> RiskChart | None:
        """None for a two-class model, or where the cohort's follow-up supports no later time."""
        if not (risks := self.answer.get("risks")) or self.horizon_date is None:
            return None
        start = self.get_date(self.patient_data.now)
        horizon_years = compute_years_between(start, self.horizon_date)
        years = max(horizon_years, compute_years_between(start, dt.date.fromisoformat(risks[-1]["date"])))
        horizon_risk = None if self.is_settled else (horizon_years, self.answer["probability"])
        return build_risk_chart(self.model, self.patient_data, start, years, horizon_risk)

    @property
    def trajectory_charts(self) -> list[charts.TrajectoryChart]:
        """Markers with results come first."""
        trajectory_charts = [
            charts.build_trajectory_chart(
                self.model, marker, self.patient_data, self.baseline, self.origin, self.steps
            )
            for marker in self.model.markers
        ]
        return sorted(trajectory_charts, key=lambda chart: not chart.points)

    @property
    def probability_points(self) -> list[charts.ProbabilityPoint]:
        return charts.build_probability_points(self.answer["prior"], self.steps)

    def get_date(self, time: float) -> dt.date:
        return add_years(self.baseline, time)


def get_time_limit_message(overview: PatientOverview, date: dt.date) -> str | None:
    """A plain-language message if `date` is past the model's time range, else None."""
    if overview.artifact is None or overview.artifact.model.has_risk_curve:
        return None  # A joint model's limit depends on the origin, and the service's message is plain.
    model = overview.artifact.model
    max_time = model.horizon or model.max_time
    if date <= compute_horizon_end(overview.patient.baseline_date or overview.today, max_time):
        return None
    return f"The model covers only the first {max_time:.3g} years after MCI is diagnosed."


def build_view_model(
    context: AppContext, overview: PatientOverview, what_if: WhatIf | None = None
) -> AssessmentViewModel | None:
    """`what_if` is the hypothesis that `overview` was assessed under, if any."""
    answer = overview.assessment
    if answer is None or overview.artifact is None or overview.request is None:
        return None
    model, pending, follow_up = overview.artifact.model, set(overview.patient.pending), overview.follow_up
    if what_if is not None:
        pending -= {result.marker for result in what_if.measurements} | set(what_if.excluded)
        review_date = answer.get("review_date")
        follow_up = FollowUp("review", None, dt.date.fromisoformat(review_date)) if review_date else None
    policy = context.model_registry.get_policy(overview.artifact.name)
    return AssessmentViewModel(
        overview, answer, model, overview.request, policy, model.get_marker_titles(pending), follow_up
    )
