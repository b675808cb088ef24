import json
from datetime import date
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from nextmarker.clinical.common.markers import Marker
from nextmarker.fhir.patient_data import EhrPatientData, Ineligible
from nextmarker.fhir.settings import EhrSettings
from tests.support.ehr import (
    ALZHEIMERS,
    CODES,
    LOINC,
    SNOMED,
    build_concept,
    build_condition,
    build_observation,
    build_patient,
    build_resource,
    build_status,
    build_subject_and_code,
    format_days_ago,
)
from tests.support.patient_data import parse_patient_data
from tests.support.samples import get_sample_path

ICD_CM, ICD = "http://hl7.org/fhir/sid/icd-10-cm", "http://hl7.org/fhir/sid/icd-10"
MOCA = (LOINC, "72172-0")
MODIFIED = {"modifierExtension": [{"url": "urn:negated"}]}


def read_observations(*observations, **options):
    return parse_patient_data([build_patient(), build_condition(), *observations], **options)


def build_valued_observation(marker="mmse", **value):
    return build_observation(marker=marker, **{"valueQuantity": None} | value)


def build_quantity_observation(marker, value, **extra_fields):
    return build_valued_observation(marker, valueQuantity={"value": value, **extra_fields})


def build_component(code, value):
    return {"code": build_concept(code), "valueInteger": value}


def build_amyloid_settings(**site):
    return EhrSettings(markers={"abeta42": {"codes": build_concept(CODES["abeta42"])["coding"], **site}})


@pytest.mark.parametrize(
    ("payload", "value", "comparator"),
    [
        (build_observation(status="amended"), 26, None),
        (build_observation(status="corrected"), 26, None),
        (build_quantity_observation("mmse", 22.36, unit="(score)", code="(score)"), 22.36, None),
        (build_quantity_observation("mmse", 26, unit="/30"), 26, None),
        (build_quantity_observation("mmse", 0), 0, None),
        (build_valued_observation(valueInteger=26), 26, None),
        (build_valued_observation(valueString="26"), 26, None),
        (build_valued_observation(valueString=" 26 / 30 "), 26, None),
        (build_valued_observation(valueString="26,5 points"), 26.5, None),
        (build_valued_observation("spare_ad", valueString="-0.75"), -0.75, None),
        (build_valued_observation("abeta42", valueString=">1700 pg/mL"), 1700, ">"),
        (build_valued_observation("abeta42", valueString="≤ 200 ng/L"), 200, "<="),
        (build_quantity_observation("abeta42", 1700, comparator=">", unit="pg/mL"), 1700, ">"),
        (build_quantity_observation("abeta42", 700, unit="ng/L"), 700, None),
        (build_quantity_observation("abeta42", 0.7, code="ng/mL", unit="nanograms per mL"), 700, None),
        (build_quantity_observation("abeta42", 0.7, unit="µg/l"), 700, None),
        (build_observation(code=build_concept(("urn:local", "X1"), MOCA[::-1], CODES["mmse"])), 26, None),
        (build_observation(code=build_concept(("urn:oid:2.16.840.1.113883.6.1", "72106-8"))), 26, None),
        (
            build_valued_observation(
                code=build_concept((LOINC, "72107-6")),
                component=[build_component(MOCA, 9), build_component(CODES["mmse"], 26)],
            ),
            26,
            None,
        ),
        (build_valued_observation(component=[build_component(CODES["mmse"], 26)]), 26, None),
        (
            build_observation(subject={"reference": "https://ehr.example/fhir/Patient/p1/_history/2"}),
            26,
            None,
        ),
        (build_observation(subject={"reference": "urn:uuid:p1"}), 26, None),
    ],
)
def test_forms_of_a_result(payload, value, comparator):
    patient_data = read_observations(payload)
    assert [(result.value, result.comparator) for result in patient_data.results] == [(value, comparator)]
    assert not patient_data.omissions


@pytest.mark.parametrize(
    ("element", "payload", "zone", "day"),
    [
        ("effectiveDateTime", "2020-03-04", "Pacific/Auckland", "2020-03-04"),
        ("effectiveDateTime", "2020-03", "UTC", "2020-03-01"),
        ("effectiveDateTime", "2020-03-04T23:30:00-05:00", "America/New_York", "2020-03-04"),
        ("effectiveDateTime", "2020-03-05T04:30:00Z", "America/New_York", "2020-03-04"),
        ("effectiveDateTime", "2020-03-04T23:30:00", "Asia/Tokyo", "2020-03-04"),
        ("effectiveDateTime", "2016-12-31T23:59:60Z", "UTC", "2016-12-31"),
        ("effectiveInstant", "2020-03-05T08:30:00.123456789+13:00", "UTC", "2020-03-04"),
        ("effectivePeriod", {"start": "2020-03-04T10:00:00Z", "end": "2020-03-06"}, "UTC", "2020-03-04"),
        ("effectivePeriod", {"end": "2020-03-06"}, "UTC", "2020-03-06"),
    ],
)
def test_forms_of_a_time(element, payload, zone, day):
    patient_data = read_observations(
        build_observation(**{"effectiveDateTime": None, element: payload}), zone=ZoneInfo(zone)
    )
    assert [result.day.isoformat() for result in patient_data.results] == [day]


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (build_observation(status="preliminary"), "preliminary"),
        (build_observation(status="entered-in-error"), "entered in error"),
        (build_observation(status="cancelled"), "cancelled"),
        (build_observation(status=None), "status"),
        (build_observation(patient_id="p11"), "this patient"),
        (build_observation(subject={"reference": "Group/p1"}), "this patient"),
        (build_observation(subject=None), "this patient"),
        (build_observation(focus=[{"reference": "RelatedPerson/spouse"}]), "focus"),
        (build_observation(**MODIFIED), "modifier"),
        (build_observation(effectiveDateTime="2020"), "month"),
        (build_observation(effectiveDateTime="2020-02-30"), "month"),
        (build_observation(effectiveDateTime="03/04/2020"), "month"),
        (build_observation(effectiveDateTime=None), "month"),
        (build_observation(days_ago=-2), "future"),
        (build_observation(days_ago=40_000), "before birth"),
        (
            build_valued_observation(dataAbsentReason=build_concept(("urn:reason", "not-performed"))),
            "absence",
        ),
        (build_valued_observation(valueCodeableConcept={"text": "normal"}), "no numeric value"),
        (build_valued_observation(valueQuantity=[26]), "not a usable number"),
        (build_valued_observation(valueInteger=True), "not a usable number"),
        (build_quantity_observation("mmse", "26"), "not a usable number"),
        (build_quantity_observation("mmse", 31), "from 0 to 30"),
        (build_quantity_observation("mmse", 26, comparator="ad"), "comparator"),
        (build_quantity_observation("mmse", 30, comparator=">"), "cannot be above 30"),
        (build_valued_observation(valueString="24-26"), "a range"),
        (build_valued_observation(valueString="24/28"), "another scale"),
        (build_valued_observation("abeta42", valueString="1,700 pg/mL"), "decimals or thousands"),
        (build_quantity_observation("abeta42", 700), "no unit"),
        (build_quantity_observation("abeta42", 155, unit="pmol/L"), "cannot be converted"),
        (build_quantity_observation("abeta42", 700, unit="pg/mL", code="ng/mL"), "disagree"),
        (build_quantity_observation("abeta42", 155, unit="pg/mL", code="pmol/L"), "disagree"),
        (build_quantity_observation("abeta42", 0, unit="pg/mL"), "above 0"),
    ],
)
def test_what_is_left_out_is_listed_and_the_rest_is_used(payload, reason):
    patient_data = read_observations(payload, build_observation(value=21, days_ago=5))
    assert [result.value for result in patient_data.results] == [21]
    (omission,) = patient_data.omissions
    assert reason in omission.reason
    assert omission.reference == f"Observation/{payload['id']}"


@pytest.mark.parametrize("kind", ["observation", "OBSERVATION", "", 7])
def test_an_entry_of_no_valid_type_is_mentioned(kind):
    patient_data = read_observations(build_observation(resourceType=kind))
    assert (patient_data.results, len(patient_data.warnings)) == ([], 1)


def test_moca_is_no_substitute():
    patient_data = read_observations(build_observation(code=build_concept(MOCA)))
    assert (patient_data.results, patient_data.omissions) == ([], [])


@pytest.mark.parametrize(
    ("site", "model", "payload", "expected"),
    [
        ({"assay": " elecsys"}, {"unit": "pg/mL", "assay": "Elecsys"}, {"unit": "ng/mL"}, [2000]),
        ({"assay": "Lumipulse"}, {"unit": "pg/mL", "assay": "Elecsys"}, {"unit": "pg/mL"}, []),
        ({}, {"unit": "pg/mL", "assay": "Elecsys"}, {"unit": "pg/mL"}, []),
        ({"unit": "ng/mL"}, {"unit": "pg/mL"}, {}, [2000]),
        ({"unit": "ng/mL"}, {"unit": "pg/mL"}, {"unit": "pg/mL"}, [2]),
        ({"unit": "pg/mL"}, {}, {"unit": "ng/mL"}, [2000]),
        ({}, {}, {"unit": "ng/mL"}, []),
    ],
)
def test_the_site_confirms_units_and_assays(site, model, payload, expected):
    markers = [Marker(name="abeta42", **model)]
    patient_data = read_observations(
        build_quantity_observation("abeta42", 2, **payload),
        settings=build_amyloid_settings(**site),
        markers=markers,
    )
    assert [result.value for result in patient_data.results] == expected
    assert len(patient_data.omissions) == 1 - len(expected)


def test_an_ehr_may_have_its_own_laboratory():
    settings = EhrSettings(
        markers=build_amyloid_settings(assay="Elecsys").markers,
        sources={"east": {"markers": build_amyloid_settings(assay="Other").markers}},
    )
    payload = build_quantity_observation("abeta42", 700, unit="pg/mL")
    assert read_observations(payload, settings=settings, source="west").results
    assert not read_observations(payload, settings=settings, source="east").results


@pytest.mark.parametrize("order", [1, -1])
def test_a_day_has_one_result_for_each_marker(order):
    payload = [
        build_observation(value=25),
        build_observation(value=24, status="corrected"),
        build_observation(value=24),
    ]
    patient_data = read_observations(*payload[::order])
    assert [result.value for result in patient_data.results] == [24]
    assert [omission.reason[:21] for omission in patient_data.omissions] == ["Conflict: it gives 25"]


@pytest.mark.parametrize(
    ("conditions", "baseline"),
    [
        (
            [build_condition(recordedDate=format_days_ago(30), onsetDateTime=format_days_ago(900))],
            format_days_ago(30),
        ),
        ([build_condition(recordedDate=None, onsetDateTime=format_days_ago(90))], format_days_ago(90)),
        (
            [build_condition(recordedDate=None, onsetPeriod={"start": format_days_ago(90)})],
            format_days_ago(90),
        ),
        (
            [
                build_condition(recordedDate=format_days_ago(30)),
                build_condition(recordedDate=format_days_ago(60)),
            ],
            format_days_ago(60),
        ),
        (
            [
                build_condition(),
                build_condition(
                    recordedDate=format_days_ago(999), verificationStatus=build_status("refuted")
                ),
            ],
            format_days_ago(200),
        ),
        (
            [
                build_condition(),
                build_condition(
                    recordedDate=format_days_ago(999), verificationStatus=build_status("differential")
                ),
            ],
            format_days_ago(200),
        ),
        (
            [build_condition(), build_condition(recordedDate=format_days_ago(999), **MODIFIED)],
            format_days_ago(200),
        ),
        ([build_condition(diagnosis=(ICD_CM, "G31.84"))], format_days_ago(200)),
        ([build_condition(diagnosis=(ICD_CM, "F06.70"))], format_days_ago(200)),
        ([build_condition(diagnosis=(ICD, "F06.7"))], format_days_ago(200)),
        (
            [
                build_condition(),
                build_condition(diagnosis=ALZHEIMERS, verificationStatus=build_status("refuted")),
            ],
            format_days_ago(200),
        ),
        (
            [build_condition(), build_condition(diagnosis=ALZHEIMERS, verificationStatus="entered-in-error")],
            format_days_ago(200),
        ),
        ([build_condition(), build_condition("p2", ALZHEIMERS)], format_days_ago(200)),
        (
            [
                build_condition(),
                build_condition(diagnosis=(ICD_CM, "F05")),
                build_condition(diagnosis=("urn:x", "F03")),
            ],
            format_days_ago(200),
        ),
    ],
)
def test_the_baseline(conditions, baseline):
    assert parse_patient_data([build_patient(), *conditions]).baseline.isoformat() == baseline


@pytest.mark.parametrize("doubt", [{"verificationStatus": build_status("provisional")}, MODIFIED])
def test_mci_that_is_not_confirmed_is_mentioned(doubt):
    patient_data = parse_patient_data([build_patient(), build_condition(**doubt)])
    assert (patient_data.baseline.isoformat(), "not confirmed" in patient_data.warnings[0]) == (
        format_days_ago(200),
        True,
    )


DEMENTIAS = [(SNOMED, code) for code in ("52448006", "26929004", "230265002", "429998004", "312991009")] + [
    (ICD, "F00.1"),
    (ICD, "F02"),
    (ICD, "G31.0"),
    *((ICD_CM, code) for code in ("F01.50", "F03.A0", "G30.9", "G309", "G31.09", "G31.83", "F10.27")),
]


@pytest.mark.parametrize(
    ("resources", "outcome"),
    [
        ([build_patient()], "no-mci"),
        ([build_patient(), build_condition("p2")], "no-mci"),
        ([build_patient(), build_condition(verificationStatus=build_status("entered-in-error"))], "no-mci"),
        ([build_patient(), build_condition(clinicalStatus=build_status("resolved"))], "no-mci"),
        ([build_patient(), build_condition(recordedDate=None)], None),
        ([build_patient(), build_condition(recordedDate=format_days_ago(-3))], None),
        ([build_patient(birthDate=None), build_condition()], None),
        ([build_patient(deceasedBoolean=True), build_condition()], "death"),
        ([build_patient(deceasedDateTime="2020"), build_condition()], "death"),
        (
            [build_patient(), build_condition(), build_condition(diagnosis=ALZHEIMERS, recordedDate=[])],
            "dementia",
        ),
        ([build_patient(), build_condition(), build_condition(diagnosis=ALZHEIMERS, subject=None)], None),
        ([build_patient(), build_condition(), build_condition(diagnosis=ALZHEIMERS, **MODIFIED)], None),
        (
            [
                build_patient(),
                build_condition(),
                build_condition("p1", ALZHEIMERS, verificationStatus=build_status("provisional")),
            ],
            None,
        ),
        *(
            ([build_patient(), build_condition(), build_condition(diagnosis=code)], "dementia")
            for code in DEMENTIAS
        ),
    ],
)
def test_ineligible_patients(resources, outcome):
    patient_data = parse_patient_data(resources)
    assert isinstance(patient_data, Ineligible)
    assert patient_data.outcome == outcome


def test_a_site_extends_the_diagnoses():
    settings = EhrSettings(
        mci_codes=[{"system": "urn:x", "code": "mci"}], dementia_codes=[{"system": "urn:x", "code": "dem"}]
    )
    resources = [build_patient(), build_condition(diagnosis=("urn:x", "mci"))]
    assert isinstance(parse_patient_data(resources, settings), EhrPatientData)
    assert (
        parse_patient_data([*resources, build_condition(diagnosis=("urn:x", "dem"))], settings).outcome
        == "dementia"
    )


def test_a_year_of_birth_is_accepted_and_is_mentioned():
    patient_data = parse_patient_data(
        [build_patient(birthDate="1950", deceasedBoolean=False), build_condition()]
    )
    assert patient_data.birth_date == date(1950, 7, 1)
    assert "year or month of birth" in patient_data.warnings[0]


@pytest.mark.parametrize(
    ("changes", "ordered"),
    [
        ({}, {"spare_ad"}),
        ({"code": build_concept(CODES["spare_ad"]), "authoredOn": None}, {"spare_ad"}),
        ({"authoredOn": format_days_ago(300)}, set()),
        ({"authoredOn": format_days_ago(300), "occurrenceDateTime": format_days_ago(-30)}, {"spare_ad"}),
        ({"status": "revoked"}, set()),
        ({"doNotPerform": True}, set()),
        ({"subject": {"reference": "Patient/p2"}}, set()),
    ],
)
def test_an_order_is_open_until_a_result_follows_it(changes, ordered):
    order = build_subject_and_code("p1", (LOINC, "24590-2")) | {
        "status": "active",
        "authoredOn": format_days_ago(3),
    }
    patient_data = read_observations(
        build_resource("ServiceRequest", order, changes), build_observation(marker="spare_ad", value=1)
    )
    assert patient_data.ordered == ordered


@pytest.mark.parametrize(("days", "ordered"), [(300, {"spare_ad"}), (400, set())])
def test_an_order_expires_after_a_year(days, ordered):
    order = build_subject_and_code("p1", (LOINC, "24590-2")) | {
        "status": "active",
        "authoredOn": format_days_ago(days),
    }
    assert read_observations(build_resource("ServiceRequest", order, {})).ordered == ordered


def test_the_specifications_example_observations_change_nothing():
    examples = [json.loads(path.read_bytes()) for path in get_sample_path("fhir-observations").glob("*.json")]
    own = [build_patient("example"), build_condition("example"), build_observation("example")]
    plain, mixed = parse_patient_data(own), parse_patient_data(own + examples)
    assert len(examples) > 50
    assert (mixed.results, mixed.omissions) == (plain.results, [])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sources": {"a": {"fhir_servers": ["http://ehr.example/fhir"]}}}, "https"),
        ({"sources": {"a": {"fhir_servers": ["https://me@ehr.example/fhir"]}}}, "user name"),
        ({"sources": {"a": {"origins": ["https://ehr.example/app"]}}}, "no path"),
        ({"sources": {"a": {"issuer": "x"}}}, "go together"),
        ({"sources": {"a": {"issuer": "x", "jwks_file": __file__}}}, "JWK Set"),
        ({"sources": {"a": {"smart": {"client_id": "x"}}}}, "need fhir_servers"),
        ({"sources": {name: {"issuer": "x", "jwks_url": "https://x"} for name in "ab"}}, "one source"),
        ({"sources": {name: {"fhir_servers": ["https://ehr.example/"]} for name in "ab"}}, "one source"),
        ({"markers": {name: {"codes": build_concept(MOCA)["coding"]} for name in "ab"}}, "one marker"),
    ],
)
def test_unsafe_or_ambiguous_settings_are_rejected(config, message):
    with pytest.raises(ValidationError, match=message):
        EhrSettings(**config)
