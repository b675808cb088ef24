from datetime import UTC, date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextmarker.clinical.common.covariates import Covariate
from nextmarker.fhir.bundles import unpack_bundle
from nextmarker.fhir.covariates import BIRTH_SEX_EXTENSION, read_covariates
from nextmarker.fhir.mapping import SiteMapping
from nextmarker.fhir.settings import EhrSettings
from tests.support.ehr import build_bundle, build_concept, build_observation, build_patient

EDUCATION = Covariate(name="education", unit="years", minimum=0, maximum=30)
CODE = ("urn:test", "education")
MAPPING = {"codes": [{"system": CODE[0], "code": CODE[1]}]}


def read_values(covariate, config, patient_fields, *observations):
    resources = unpack_bundle(build_bundle([build_patient(**patient_fields), *observations]))
    settings = EhrSettings(covariates={} if config is None else {covariate.name: config})
    reading = read_covariates(resources, SiteMapping(settings, None, (), [covariate]), date(2020, 6, 1), UTC)
    return [item.value for item in reading.values.values()], reading.omissions


def build_education(**changes):
    return build_observation(code=build_concept(CODE), **{"valueQuantity": None} | changes)


@pytest.mark.parametrize(
    ("levels", "config", "patient_fields", "expected"),
    [
        (("female", "male"), None, {"gender": "male"}, ["male"]),
        (("F", "M"), None, {"gender": "female"}, ["F"]),
        (("1", "2"), {"values": {"male": 1, "female": 2}}, {"gender": "female"}, ["2"]),
        (("1", "2"), None, {"gender": "female"}, []),
        (("female", "male"), None, {"gender": "other"}, []),
        (
            ("f", "m"),
            None,
            {"gender": "male", "extension": [{"url": BIRTH_SEX_EXTENSION, "valueCode": "F"}]},
            ["f"],
        ),
        (
            ("f", "m"),
            {"extension": "urn:sex"},
            {"extension": [{"url": "urn:sex", "valueString": "M"}]},
            ["m"],
        ),
    ],
)
def test_sex_comes_from_the_patient(levels, config, patient_fields, expected):
    assert read_values(Covariate(name="sex", levels=levels), config, patient_fields)[0] == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"valueInteger": 12},
        {"valueString": "12,0"},
        {"valueQuantity": {"value": 12, "unit": "yr"}},
        {"valueQuantity": {"value": 144, "code": "mo"}},
    ],
)
def test_forms_of_a_numeric_covariate(changes):
    assert read_values(EDUCATION, MAPPING, {}, build_education(**changes)) == ([pytest.approx(12)], [])


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"valueInteger": 99}, "from 0 to 30"),
        ({"valueInteger": 12, "status": "preliminary"}, "preliminary"),
        ({"valueQuantity": {"value": 12, "comparator": ">"}}, "bound"),
        ({"valueQuantity": {"value": 12, "code": "kg"}}, "cannot be converted"),
        ({"valueString": "college"}, "plain number"),
        ({}, "no value"),
    ],
)
def test_unusable_value_is_left_out_with_its_reason(changes, expected_text):
    values, (omission,) = read_values(EDUCATION, MAPPING, {}, build_education(**changes))
    assert (values, expected_text in omission) == ([], True), omission


def test_observation_nearest_to_the_baseline_counts():
    observations = [
        build_education(valueInteger=value, effectiveDateTime=day)
        for value, day in [(1, "2010-01-01"), (2, "2020-07-01"), (3, "2024-01-01"), (4, None)]
    ]
    other_patient = build_education(patient_id="p2", valueInteger=5, effectiveDateTime="2020-06-01")
    assert read_values(EDUCATION, MAPPING, {}, *observations, other_patient)[0] == [2]


@given(
    st.sampled_from(["valueQuantity", "valueInteger", "valueString", "valueCodeableConcept", "valueBoolean"]),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["value", "coding", "code"]), inner)
        ),
        max_leaves=4,
    ),
)
def test_any_json_value_is_valid_or_left_out(name, value):
    values, omissions = read_values(EDUCATION, MAPPING, {}, build_education(**{name: value}))
    assert len(values) + len(omissions) == 1
    assert all(0 <= number <= 30 for number in values)
