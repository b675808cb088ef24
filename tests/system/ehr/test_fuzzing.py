"""The mapping on generated input: valid resources with parts replaced by any JSON, and any text."""

import copy
import json
import os
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from nextmarker.clinical.prognosis.request import Result
from nextmarker.errors import InputError
from nextmarker.fhir.patient_data import EhrPatientData
from tests.support import ehr
from tests.support.ehr import (
    TODAY,
    build_concept,
    build_condition,
    build_observation,
    build_patient,
    build_status,
)
from tests.support.patient_data import MARKERS, parse_patient_data
from tests.system.ehr.hook_client import SERVICE, HookClient, extract_card

EXAMPLES = int(os.environ.get("NEXTMARKER_FUZZ_EXAMPLES", 150))
thorough, through_a_server = settings(max_examples=EXAMPLES), settings(max_examples=EXAMPLES // 8)

WORDS = ["final", "Patient/p1", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "0000", "2020-13"]
WORDS += [
    "Patient",
    "Observation",
    "Condition",
    ">",
    "1e999",
    "9" * 400,
    "ng/mL",
    "\x00",
    ehr.format_days_ago(0),
]
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
json_values = st.recursive(
    scalars | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["coding", "code", "value", "start", "text"]), inner, max_size=2)
    ),
    max_leaves=4,
)
PART = {"code": build_concept(ehr.CODES["spare_ad"]), "valueInteger": 1}
RESULTS = [
    build_observation(issued="2020-01-01T10:00:00Z", component=[PART]),
    build_observation(
        marker="abeta42", valueQuantity={"value": 9, "comparator": ">", "unit": "ng/L", "code": "ng/L"}
    ),
    build_observation(
        valueQuantity=None, valueString="25/30", effectiveDateTime=None, effectivePeriod={"end": "2020-01"}
    ),
]
ORDER = ehr.build_subject_and_code("p1", ehr.CODES["mmse"]) | {
    "status": "active",
    "authoredOn": ehr.format_days_ago(1),
}
RECORD = [
    build_patient(deceasedBoolean=False),
    build_condition(clinicalStatus=build_status("active"), verificationStatus=build_status("confirmed")),
    ehr.build_resource("ServiceRequest", ORDER, {}),
    *RESULTS,
]


def iter_json_slots(element):
    keys = element if isinstance(element, dict) else range(len(element)) if isinstance(element, list) else ()
    for key in keys:
        yield element, key
        yield from iter_json_slots(element[key])


@st.composite
def draw_corrupted_resources(draw, resources):
    resources = copy.deepcopy(resources)
    for _ in range(draw(st.integers(1, 4))):
        slots = list(iter_json_slots(resources))
        parent, key = slots[draw(st.integers(0, len(slots) - 1))]
        parent[key] = draw(json_values)
    return resources


@thorough
@given(draw_corrupted_resources(RECORD))
def test_whatever_is_used_is_a_valid_result(resources):
    try:
        patient_data = parse_patient_data(resources)
    except InputError as error:
        assert "Patient" in str(error)  # noqa: PT017
        return
    if isinstance(patient_data, EhrPatientData):
        assert patient_data.birth_date <= patient_data.baseline <= TODAY
        assert patient_data.name is None or patient_data.name.isprintable()
        assert len({(result.marker, result.day) for result in patient_data.results}) == len(
            patient_data.results
        )
        for result in patient_data.results:
            Result(marker=result.marker, value=result.value, comparator=result.comparator)
            assert next(item for item in MARKERS if item.name == result.marker).is_in_range(result.value)
            assert patient_data.birth_date <= result.day <= TODAY


@thorough
@given(draw_corrupted_resources(RESULTS), st.randoms())
def test_damaged_observations_do_not_affect_a_valid_one_in_any_order(observations, random):
    observations = [
        item for item in observations if isinstance(item, dict) and item.get("resourceType") != "Patient"
    ]
    resources = [build_patient(), build_condition(), build_observation(value=13, days_ago=77), *observations]
    patient_data = parse_patient_data(resources)
    assert ("mmse", ehr.format_days_ago(77), 13) in [
        (item.marker, str(item.day), item.value) for item in patient_data.results
    ]
    random.shuffle(resources)
    assert parse_patient_data(resources).results == patient_data.results


@thorough
@given(st.text("0123456789.,-+<>=/ e≥pgmL", max_size=10) | st.text(), st.text("0129-T:Z+.", max_size=26))
def test_any_text_is_used_or_listed(value, time):
    payload = [
        build_observation(valueQuantity=None, valueString=value),
        build_observation(effectiveDateTime=f"2020-{time}"),
    ]
    patient_data = parse_patient_data([build_patient(), build_condition(), *payload])
    assert len(patient_data.results) + len(patient_data.omissions) == 2


@given(
    st.integers(1, 99_999),
    st.sampled_from([("pg/mL", 0), ("ng/L", 0), ("ng/mL", 3), ("ug/L", 3), ("ng/dL", 1)]),
    st.booleans(),
)
def test_a_concentration_is_the_same_in_every_unit_and_form(picograms, unit, as_text):
    spelling, power = unit
    number = f"{picograms / 10**power:.{power}f}"
    value = {"valueQuantity": {"value": float(number), "unit": spelling}}
    if as_text:
        value = {"valueQuantity": None, "valueString": f"{number} {spelling}"}
    (result,) = parse_patient_data(
        [build_patient(), build_condition(), build_observation(marker="abeta42", **value)]
    ).results
    assert result.value == picograms


@through_a_server
@given(call=draw_corrupted_resources(ehr.build_hook_request("p1", RECORD)))
def test_a_damaged_call_gets_a_valid_answer_or_a_rejection(ehr_environment, call):
    body = json.dumps(call).replace("p1", str(uuid.uuid4()))
    response = ehr_environment[0].clinician_client.post(SERVICE, content=body)
    if response.status_code not in (412, 422):
        extract_card(response)


states = st.dictionaries(
    st.sampled_from("abcd"),
    st.tuples(st.sampled_from(["mmse", "ravlt"]), st.integers(25, 26), st.integers(1, 2), st.booleans()),
)


@through_a_server
@given(history=st.lists(states, min_size=2, max_size=4), listed_ids=st.sets(st.sampled_from("abcd")))
def test_the_record_follows_any_history_of_amendments(ehr_environment, history, listed_ids):
    hook_client = HookClient(ehr_environment[0], ehr_environment[1], str(uuid.uuid4()))
    state = {}
    for changes in history:
        state |= changes
        payload = [
            hook_client.build_result(
                *facts, id=identifier, status="final" if is_current else "entered-in-error"
            )
            for identifier, (*facts, is_current) in state.items()
        ]
        hook_client.send_patient_view(*payload)
    # A search that omits some of them changes nothing.
    hook_client.send_patient_view(
        *(observation for observation in payload if observation["id"] in listed_ids)
    )
    # On one day and with equal standing, the last id counts.
    expected = {
        (ehr.format_days_ago(days), marker): value
        for _, (marker, value, days, is_current) in sorted(state.items())
        if is_current
    }
    assert sorted(hook_client.list_recorded_results()) == sorted(
        (*slot, value) for slot, value in expected.items()
    )
