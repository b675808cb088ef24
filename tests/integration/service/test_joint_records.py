"""Covariates, deaths, and a record's assessment under the `joint` model."""

from datetime import date

import pytest
from dateutil.relativedelta import relativedelta

from tests.support.in_process import BIRTH_DATE, START_DATE, get_date
from tests.support.records import get_rejected_field, parse_response

COVARIATES = {"sex": "female", "education": 12}


@pytest.fixture
def patient(service):
    client = service.register_patient(model="demo-joint", covariates={"Sex": "FEMALE", "education": 12})
    client.add_visit(0, confirmed=True, mmse=27)
    return client


def assess_inputs(service, measurements, **fields):
    """The stateless answer for the same patient. `measurements` has the MMSE by day."""
    request = {
        "model": "demo-joint",
        "age": (START_DATE - date.fromisoformat(BIRTH_DATE)).days / 365.25,
        "covariates": COVARIATES,
        "measurements": [
            {"marker": "mmse", "value": value, "time": day / 365.25} for day, value in measurements.items()
        ],
    }
    return parse_response(service.api.post("/v1/assessments", json=request | fields))


def list_risks(assessment):
    return [risk[name] for risk in assessment["risks"] for name in ("years", "event", "competing")]


def assert_replays(service, assessment):
    assert parse_response(service.api.get(f"/v1/assessments/{assessment['id']}/replay"))["differences"] == []


def test_covariates_are_corrected_with_revisions_and_supposed_without(service, patient):
    first = patient.assess_record()
    assert first["probability"] == pytest.approx(assess_inputs(service, {0: 27})["probability"])
    assert first["covariates"]["missing"] == ["apoe4"]
    changes = {"education": None, "sex": "male"}
    supposed = parse_response(patient.send_request("POST", "/what-if", covariates=changes))["assessment"]
    assert patient.read_resource()["covariates"] == COVARIATES
    corrected = parse_response(patient.correct_patient(covariates=changes))["assessment"]
    assert corrected["probability"] == supposed["probability"] != first["probability"]
    change = patient.read_resource("/revisions")["changes"][-1]
    assert (change["before"], change["after"]) == (
        {"covariates": COVARIATES},
        {"covariates": {"sex": "male"}},
    )
    assert (
        patient.send_request(
            "PUT", birth_date=BIRTH_DATE, model="demo-joint", covariates=COVARIATES
        ).status_code
        == 409
    )


@pytest.mark.parametrize(("name", "value"), [("sex", "f?"), ("education", -1), ("age", 70), ("height", 170)])
def test_an_invalid_covariate_is_rejected_by_name(patient, name, value):
    covariates = {name: value}
    for response in (
        patient.correct_patient(covariates=covariates),
        patient.send_request("POST", "/what-if", covariates=covariates),
    ):
        assert get_rejected_field(response) == f"covariates.{name}"


def test_a_covariate_that_a_new_model_rejects_is_left_out(service):
    patient = service.register_patient(covariates={"sex": "unknown", "education": 12, "height": 170})
    parse_response(patient.send_request("PUT", birth_date=BIRTH_DATE, model="demo-joint"))
    assessment = patient.assess_record()
    assert [entry["covariate"] for entry in assessment["left_out"]] == ["sex"]
    assert assessment["covariates"]["missing"] == ["sex", "apoe4"]


def test_a_late_patient_keeps_the_plan_and_gets_risks_as_of_today(service, patient):
    advised = patient.assess_record()["next"]
    late_day = (date.fromisoformat(advised["date"]) - START_DATE).days + 60
    service.set_day(late_day)
    assessment = patient.assess_record()
    assert assessment["next"]["date"] == advised["date"]
    assert list_risks(assessment) == pytest.approx(
        list_risks(assess_inputs(service, {0: 27}, now=late_day / 365.25))
    )
    today = date.fromisoformat(get_date(late_day))
    assert assessment["risks"][0]["date"] == str(today + relativedelta(years=1))
    assert_replays(service, assessment)


def test_a_confirmation_after_the_schedule_starts_a_new_work_up(service, patient):
    first = patient.assess_record()
    horizon = relativedelta(years=round(first["horizon"]))
    assert (first["origin"], first["horizon_date"]) == (0, str(START_DATE + horizon))
    day = round(first["horizon"] * 365.25) + 20
    service.set_day(day)
    assert "confirms" in patient.read_resource("/assessment")["reason"]
    assert service.read_worklist()["p"][0] == "review"

    visit_path = patient.add_visit(day, confirmed=True, mmse=25)
    current, time = patient.read_resource("/assessment"), day / 365.25
    assessment, origin_date = current["assessment"], date.fromisoformat(get_date(day))
    expected = assess_inputs(service, {0: 27, day: 25}, origin=time, undiagnosed_at=time)
    assert (assessment["origin_date"], assessment["horizon_date"]) == (
        str(origin_date),
        str(origin_date + horizon),
    )
    assert assessment["probability"] == pytest.approx(expected["probability"])
    assert list_risks(assessment) == pytest.approx(list_risks(expected))
    marker = expected["next"]["marker"]
    assert service.read_worklist() == {"p": ("test", marker, assessment["next"]["date"])}
    assert assessment["next"]["date"] >= str(origin_date)
    assert patient.read_states()[marker][0] == "advised"
    assert_replays(service, assessment)

    parse_response(patient.send_request("PUT", f"/tests/{marker}", state="ordered"))
    assert service.read_worklist() == {"p": ("review", None, assessment["horizon_date"])}
    parse_response(patient.retract_visit(visit_path))
    assert patient.assess_record() is None


def test_advice_ends_with_the_cohorts_follow_up(service, patient):
    for year in range(1, 25):
        service.set_day(365 * year + 10)
        patient.add_visit(service.day, confirmed=True, mmse=29)
        assessment = patient.assess_record()
        assert all(risk["date"] > get_date(service.day) for risk in assessment["risks"])
    assert (assessment["basis"], assessment["risks"], service.read_worklist()) == ("confirmed", [], {})
    assert assessment["origin"] > 0
    assert_replays(service, assessment)


@pytest.mark.parametrize("kinds", [("dementia", "death"), ("death", "dementia")])
def test_a_death_after_dementia_is_stored_in_either_order(service, kinds):
    def read_outcome():
        details = patient.read_resource()
        return details["outcome"] and details["outcome"]["kind"], details["death_date"]

    service.set_day(500)
    patient, dates = service.register_patient(), {"dementia": get_date(100), "death": get_date(400)}
    for kind in (*kinds, *kinds):
        parse_response(patient.send_request("PUT", "/outcome", kind=kind, date=dates[kind]))
    assert read_outcome() == ("dementia", dates["death"])
    assert patient.post_visit(401, mmse=20).status_code == 409
    assert patient.correct_patient(death_date=get_date(99)).status_code == 409
    assert patient.send_request("PUT", "/outcome", kind="death", date=get_date(399)).status_code == 409
    parse_response(patient.correct_patient(outcome=None))
    assert read_outcome() == ("death", dates["death"])
    parse_response(patient.correct_patient(death_date=None))
    assert read_outcome() == (None, None)


def test_a_bound_outside_the_scale_is_rejected(service, patient):
    bound = {"marker": "mmse", "value": 30, "comparator": ">"}
    service.set_day(1)
    request = {"model": "demo-joint", "measurements": [bound | {"time": 0}]}
    for response in (
        service.api.post("/v1/assessments", json=request),
        patient.send_request("POST", "/visits", date=get_date(1), measurements=[bound]),
        patient.send_request("POST", "/what-if", measurements=[bound]),
    ):
        assert get_rejected_field(response) == "measurements.0.comparator"
    parse_response(patient.send_request("POST", "/what-if", measurements=[bound | {"comparator": ">="}]))
