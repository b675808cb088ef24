"""Which Patients and Conditions get a prognosis, and from which date."""

import pytest

from nextmarker.fhir.patient_data import EhrPatientData
from nextmarker.fhir.settings import EhrSettings
from tests.support.ehr import (
    ICD_10_CM,
    SNOMED,
    build_concept,
    build_condition,
    build_observation,
    build_patient,
    build_status,
    format_days_ago,
)
from tests.support.patient_data import parse_patient_data

ICD_9_CM = "http://hl7.org/fhir/sid/icd-9-cm"
SITE_SYSTEM = "https://hospital.example/diagnoses"
ASSERTED_DATE = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
DISEASES = [(ICD_10_CM, "G30.0"), (ICD_10_CM, "G31.09"), (ICD_10_CM, "G31.83"), (SNOMED, "26929004")]


def build_coded_condition(code, **changes):
    return build_condition(diagnosis=(ICD_10_CM, code), **changes)


@pytest.mark.parametrize("disease", DISEASES)
def test_disease_with_f067_is_mci(disease):
    separate = [
        build_condition(diagnosis=disease, recordedDate=format_days_ago(400)),
        build_coded_condition("F06.70"),
    ]
    combined = [build_condition(code=build_concept(disease, (ICD_10_CM, "F06.71")))]
    for conditions in (separate, combined):
        assert parse_patient_data([build_patient(), *conditions]).baseline.isoformat() == format_days_ago(200)


@pytest.mark.parametrize(
    ("conditions", "expected_day"),
    [
        (
            [
                build_coded_condition("F06.70"),
                build_coded_condition("F02.A0", recordedDate=format_days_ago(8)),
            ],
            format_days_ago(8),
        ),
        (
            [
                build_coded_condition(
                    "F06.70", clinicalStatus=build_status("resolved"), abatementDateTime=format_days_ago(8)
                )
            ],
            format_days_ago(8),
        ),
        ([build_coded_condition("F06.70", clinicalStatus=build_status("resolved"))], "None"),
        ([build_coded_condition("F06.70", verificationStatus=build_status("refuted"))], format_days_ago(200)),
        ([build_coded_condition("G31.84")], format_days_ago(200)),
    ],
)
def test_disease_is_dementia_without_current_f067(conditions, expected_day):
    patient_data = parse_patient_data([build_patient(), build_coded_condition("G30.1"), *conditions])
    assert (patient_data.outcome, str(patient_data.day)) == ("dementia", expected_day)


@pytest.mark.parametrize(
    "code",
    [
        *((SNOMED, code) for code in ("416975007", "428051000124108", "428351000124105", "142811000119104")),
        *((ICD_9_CM, code) for code in ("290.0", "290.43", "291.2", "292.82", "294.11", "29420", "331.0")),
        ("urn:oid:2.16.840.1.113883.6.103", "331.82"),
        (ICD_10_CM, "F18.17"),
        ("https://hospital.example/CodeSystem/diagnosis-icd10", "F03B0"),
    ],
)
def test_dementia_codes(code):
    assert (
        parse_patient_data([build_patient(), build_condition(), build_condition(diagnosis=code)]).outcome
        == "dementia"
    )


@pytest.mark.parametrize("code", [(ICD_9_CM, "331.83"), (SNOMED, "836301008"), (SNOMED, "888271000000101")])
def test_mci_codes(code):
    unrelated = [build_condition(diagnosis=(ICD_9_CM, other)) for other in ("331.5", "294.0", "290.8")]
    assert isinstance(
        parse_patient_data([build_patient(), build_condition(diagnosis=code), *unrelated]), EhrPatientData
    )


def test_undeclared_code_system_suppresses_advice_until_declared():
    resources = [build_patient(), build_condition(), build_condition(diagnosis=(SITE_SYSTEM, "F01.50"))]
    undeclared = parse_patient_data(resources)
    assert (undeclared.outcome, "code_systems" in undeclared.reason) == (None, True)
    assert (
        parse_patient_data(resources, EhrSettings(code_systems={SITE_SYSTEM: "icd-10"})).outcome == "dementia"
    )
    assert isinstance(
        parse_patient_data(resources, EhrSettings(code_systems={SITE_SYSTEM: "local"})), EhrPatientData
    )


@pytest.mark.parametrize(
    ("asserted", "expected"), [(format_days_ago(600), format_days_ago(600)), ("unknown", format_days_ago(15))]
)
def test_asserted_date_precedes_recorded_date(asserted, expected):
    extensions = [
        {"url": "urn:other", "valueDateTime": format_days_ago(999)},
        {"url": ASSERTED_DATE, "valueDateTime": asserted},
    ]
    patient_data = parse_patient_data(
        [build_patient(), build_condition(recordedDate=format_days_ago(15), extension=extensions)]
    )
    assert patient_data.baseline.isoformat() == expected


def test_result_with_only_issued_is_used_and_flagged():
    issued = f"{format_days_ago(12)}T09:00:00Z"
    patient_data = parse_patient_data(
        [build_patient(), build_condition(), build_observation(effectiveDateTime=None, issued=issued)]
    )
    assert [result.day.isoformat() for result in patient_data.results] == [format_days_ago(12)]
    assert "when it was reported" in patient_data.warnings[0]
    dated = parse_patient_data([build_patient(), build_condition(), build_observation(issued=issued)])
    assert (dated.results[0].day.isoformat(), dated.warnings) == (format_days_ago(200), [])
    assert not parse_patient_data(
        [build_patient(), build_condition(), build_observation(effectiveDateTime="2019", issued=issued)]
    ).results


@pytest.mark.parametrize(("link_type", "is_eligible"), [("replaced-by", False), ("replaces", True)])
def test_replaced_patient_gets_no_prognosis(link_type, is_eligible):
    person = build_patient(link=[{"type": link_type, "other": {"reference": "Patient/p2"}}])
    assert isinstance(parse_patient_data([person, build_condition()]), EhrPatientData) == is_eligible


def test_inactive_patient_is_flagged():
    assert "inactive" in parse_patient_data([build_patient(active=False), build_condition()]).warnings[0]


@pytest.mark.parametrize(
    ("system", "display", "expects_advice"),
    [
        (SNOMED, "Moderate dementia due to Alzheimer's disease", False),
        (SNOMED, "Vascular dementia without behavioral disturbance", False),
        (SNOMED, "Dementia, not otherwise specified", False),
        (SITE_SYSTEM, "DEMENTIA", False),
        (SNOMED, "Family history of dementia", True),
        (SNOMED, "FH: Dementia", True),
        (SNOMED, "At increased risk of dementia", True),
        (SNOMED, "Cognitive impairment, no dementia", True),
        (SNOMED, "Parkinson's disease without dementia", True),
        (SNOMED, "Dementia screening declined", True),
        (ICD_10_CM, "Dementia work-up", True),
    ],
)
def test_unlisted_code_that_names_dementia_suppresses_the_advice(system, display, expects_advice):
    unlisted = build_condition(code={"coding": [{"system": system, "code": "999000001", "display": display}]})
    patient_data = parse_patient_data([build_patient(), build_condition(), unlisted])
    assert isinstance(patient_data, EhrPatientData) == expects_advice
    assert expects_advice or patient_data.outcome is None
