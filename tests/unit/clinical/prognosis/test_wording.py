from datetime import date

import pytest

from nextmarker.clinical.prognosis.assessment import assess_patient
from nextmarker.clinical.prognosis.request import AssessmentRequest, SitePolicy
from nextmarker.clinical.prognosis.wording import build_headline
from tests.support.models import load_bundled_model, replace_model_fields

BASELINE = date(2026, 5, 4)
# An MMSE that is hardly any evidence, so that the prior sets the probability.
MIDDLING = [{"marker": "mmse", "time": 0, "value": 27.3}]
MISTYPED = [*MIDDLING, {"marker": "mmse", "time": 0.5, "value": 2}]


@pytest.mark.parametrize(
    ("fields", "start", "end"),
    [
        ({"candidates": [{"marker": "spare_ad", "time": 0}]}, "Not enough evidence yet. Next: MRI", ", now"),
        (
            {"candidates": [{"marker": "mmse", "time": 1}], "rule": "greedy"},
            "Not enough evidence",
            "Next: MMSE, 4 May 2027",
        ),
        ({"prior": 0.03}, "Dementia by May 2029 is unlikely (3 in 100)", "Continue routine follow-up"),
        ({"prior": 0.999}, "Dementia by May 2029 is likely (more than 99 in 100)", "Plan care accordingly"),
        ({"costs": {"false_positive": 1, "false_negative": 1}}, "Still uncertain", "is worth its cost"),
        ({"candidates": []}, "Still uncertain", "no further test is available"),
        ({"now": 2.5}, "Still uncertain", "the model plans no test this late"),
        ({"measurements": MISTYPED}, "Check the unusual results first. As entered, dementia by", "in 100)"),
        ({"measurements": [], "prior": 0.01}, "No results yet", "is worth its cost"),
        ({"measurements": [], "rule": "forced"}, "No results yet", "there is no prognosis"),
    ],
)
def test_the_headline_follows_the_basis(fields, start, end):
    request = AssessmentRequest(**{"model": "any", "age": 74, "measurements": MIDDLING, **fields})
    sentence = build_headline(
        assess_patient(load_bundled_model(), request, SitePolicy()), load_bundled_model(), BASELINE, BASELINE
    )
    assert sentence.startswith(start)
    assert sentence.endswith(end)


def test_without_a_horizon_the_headline_is_no_diagnosis():
    model = replace_model_fields(load_bundled_model(), horizon=None)
    request = AssessmentRequest(model="any", age=74, measurements=MIDDLING, prior=0.999)
    sentence = build_headline(assess_patient(model, request, SitePolicy()), model, BASELINE, BASELINE)
    assert sentence.startswith("Progression to dementia is likely")
