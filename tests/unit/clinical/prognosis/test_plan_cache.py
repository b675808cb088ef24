import numpy as np
import pytest

from nextmarker.clinical.prognosis import case
from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.stats.decision.constraints import PlanLimits
from nextmarker_training.demo.synthetic_clinic import simulate_patients
from tests.support.models import load_bundled_model, replace_model_fields

COSTS = [None, {"false_negative": 300}, {"markers": {"mmse": 0.2, "ravlt": 0.2}}, {"false_positive": 2}]


def generate_requests(count):
    """Patients whose ages, dates and values all differ."""
    rng, patients = np.random.default_rng(0), simulate_patients(count, 0)
    for index in range(count):
        now = rng.uniform(0.4, 0.6) * rng.integers(5)
        measurements = [
            {"marker": "mmse", "time": time, "value": patients.measure_marker("mmse", index, time).item()}
            for time in (0.0, now)[: rng.integers(3)]
        ]
        yield AssessmentRequest(
            model="any",
            age=float(patients.ages[index]),
            measurements=measurements,
            now=now,
            undiagnosed_at=now * (index % 3 > 0),
            costs=COSTS[index % len(COSTS)],
        )


def get_total_cost(answer):
    return answer["plan"]["expected_cost"] if answer["plan"] else answer["expected_cost"]


@pytest.mark.parametrize("name", ["demo-auto", "demo-quadratic", "demo-joint"])
def test_shared_plans_do_not_depend_on_request_order_and_match_a_search(name, monkeypatch):
    requests, model = list(generate_requests(60)), load_bundled_model(name)
    first, second = replace_model_fields(model), replace_model_fields(model)
    answers = [assess_patient(first, request, SitePolicy()) for request in requests]
    assert [assess_patient(second, request, SitePolicy()) for request in requests[::-1]] == answers[::-1]
    assert 0 < len(first.lattice_cache) < sum(bool(answer["options"]) for answer in answers)

    monkeypatch.setattr(case, "PlanLimits", lambda intervals, max_wait, _: PlanLimits(intervals, max_wait))
    searched = [get_total_cost(assess_patient(model, request, SitePolicy())) for request in requests]
    # A beam search is a heuristic, so either may find the cheaper plan.
    ratios = np.array(list(map(get_total_cost, answers))) / searched
    assert ratios.max() < 1.005
    assert ratios.mean() == pytest.approx(1, abs=0.001)
