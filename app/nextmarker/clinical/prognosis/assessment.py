"""From a patient's measurements to the evidence, a decision and the next test."""

from itertools import groupby

import numpy as np

from nextmarker.clinical.prognosis.case import AssessmentCase, build_case, check_policy
from nextmarker.clinical.prognosis.explanation import explain_assessment
from nextmarker.clinical.prognosis.flags import find_flags
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.result import (
    Findings,
    NextTest,
    Option,
    Plan,
    PlannedTest,
    PlannedVisit,
    Risk,
)
from nextmarker.clinical.prognosis.review import compute_review_time
from nextmarker.stats.decision.costs import compute_probability
from nextmarker.stats.decision.planner import PlanForecast
from nextmarker.stats.decision.prediction import Prediction

__all__ = ["assess_patient", "check_policy"]

# Tests with a lower probability are omitted from `plan`.
MIN_PLANNED_PROBABILITY = 0.001


def assess_patient(model: PrognosisModel, request: AssessmentRequest, policy: SitePolicy) -> Findings:
    """Deterministic, so that a logged answer can be replayed."""
    case = build_case(model, request, policy)
    prediction, advice = case.compute_recommendation()
    distribution, probability = prediction.distribution, compute_probability(prediction.log_odds)
    names = list(model.marker_indices)
    options: list[Option] = [
        {
            "marker": names[marker],
            "time": time,
            "expected_cost_reduction": reduction,
            "discriminability": distance,
        }
        for marker, time, reduction, distance in zip(
            distribution.candidates.markers.tolist(),
            distribution.candidates.times.tolist(),
            advice.reductions,
            distribution.discriminability.tolist(),
            strict=True,
        )
    ]
    next_test: NextTest | None = None
    plan = None
    if advice.next is not None:
        chosen = options[advice.next]
        next_test = {
            "marker": chosen["marker"],
            "time": chosen["time"],
            "expected_cost_reduction": advice.reduction,
            "onset_risk": _compute_onset_risk(case, prediction, chosen["time"]),
        }
        if advice.forecast is not None:
            plan = _build_plan(advice.forecast(), options, advice.expected_cost - advice.reduction)
    zone = advice.zone()
    findings: Findings = {
        "probability": probability,
        "decision": advice.decision,
        "basis": advice.basis,
        "zone": None
        if zone is None
        else {"lower": compute_probability(zone[0]), "upper": compute_probability(zone[1])},
        "expected_cost": advice.expected_cost,
        "next": next_test,
        "plan": plan,
        "options": options,
        "left_out": case.left_out,
        "flags": find_flags(case, request, prediction),
        "rule": case.rule,
        "now": case.patient.now,
        "prior": compute_probability(model.predict_prior(case.patient)),
        "horizon": model.horizon,
        "decide_by": model.schedule.decide_by,
        "costs": case.costs,
        "review_time": compute_review_time(case, advice, probability),
        "notices": model.get_notices(is_planning=case.rule == "lookahead"),
    }
    if model.has_risk_curve:
        _add_risks(findings, case, request.explain)
    if request.explain:
        findings["explanation"] = explain_assessment(case, request.measurements, prediction, advice.next)
    return findings


def _add_risks(findings: Findings, case: AssessmentCase, intervals: bool) -> None:
    model, patient = case.model, case.patient
    curve = model.predict_risk_curve(patient, patient.now + np.array(case.horizons), intervals=intervals)
    risks: list[Risk] = []
    for years, event, competing, lower, upper in zip(case.horizons, *np.array(curve).tolist(), strict=True):
        risks.append({"years": years, "event": event, "competing": competing})
        if intervals:
            risks[-1].update({"lower": lower, "upper": upper})
    missing = [name for name in model.covariate_names if name not in patient.covariates]
    findings["covariates"] = {"used": dict(patient.covariates), "missing": missing}
    findings["risks"], findings["origin"] = risks, patient.origin


def _compute_onset_risk(case: AssessmentCase, prediction: Prediction, time: float) -> float | None:
    if case.model.onset_source == "unknown":
        return None
    now = case.patient.now
    return prediction.build_states().compute_onset_risk(now, time) if time > now else 0.0


def _build_plan(forecast: PlanForecast, options: list[Option], expected_cost: float) -> Plan:
    first, *later = forecast.tests
    listed = [first, *(test for test in later if test[1] >= MIN_PLANNED_PROBABILITY)]
    visits: list[PlannedVisit] = []
    for time, tests in groupby(listed, key=lambda test: options[test[0]]["time"]):
        planned: list[PlannedTest] = [
            {"marker": options[index]["marker"], "probability": chance} for index, chance in tests
        ]
        attendance = max(forecast.visit_probabilities[time], planned[0]["probability"])
        visits.append({"time": time, "probability": attendance, "tests": planned})
    return {
        "visits": visits,
        "expected_tests": forecast.expected_tests,
        "expected_time": forecast.expected_time,
        "expected_cost": expected_cost,
    }
