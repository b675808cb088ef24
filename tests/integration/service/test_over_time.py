"""Use cases whose results depend on the date."""

import csv
import io
from datetime import UTC, date, datetime, time, timedelta

import pytest

from nextmarker.errors import ForbiddenError
from nextmarker.service.admin import cohort_export
from nextmarker.service.admin.audit import AuditFilter, read_audit
from nextmarker.service.assessments import feedback, from_record, history, worklist
from nextmarker.service.assessments.replay import replay_assessment
from nextmarker.service.core.model_registry import ModelRegistry
from nextmarker.service.core.principal import CLINICAL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work
from nextmarker.service.patients import registration, visits
from nextmarker.service.records.input_schemas import (
    Availability,
    FeedbackEntry,
    Outcome,
    PatientCorrection,
    Registration,
    VisitEntry,
    WhatIf,
)
from nextmarker.service.records.patient_record import PatientRecord

ADMIN = Principal("admin", "admin")
START = date(2020, 1, 15)


def get_date(day):
    return START + timedelta(day)


def set_today(context, day):
    context.clock = lambda: datetime.combine(get_date(day), time(12), UTC)


def record_results(context, patient_id, day, confirmed=False, **values):
    registration.register_patient(
        context, ADMIN, patient_id, Registration(birth_date="1946-01-15", model="demo-linear")
    )
    results = [{"marker": marker, "value": value} for marker, value in values.items()]
    entry = VisitEntry(
        date=get_date(day), measurements=results, undiagnosed_at=get_date(day) if confirmed else None
    )
    return visits.record_visit(context, ADMIN, patient_id, entry).assessment


def list_due_tests(context, **options):
    return [
        (test.patient.id, test.due_date) for test in worklist.read_worklist(context, ADMIN, **options).items
    ]


def test_the_worklist_keeps_the_date_first_recommended_until_a_result_arrives(context):
    set_today(context, 0)
    advised = record_results(context, "p", 0, mmse=26)["next"]
    first = date.fromisoformat(advised["date"])
    assert list_due_tests(context, due_by=first - timedelta(1)) == []
    late = (first - START).days + 3
    set_today(context, late)
    again = from_record.assess_patient_record(context, ADMIN, "p").assessment
    assert (again["next"]["marker"], again["next"]["date"]) == (advised["marker"], advised["date"])
    assert list_due_tests(context) == [("p", first)]

    for response in ("declined", "declined", "accepted"):
        feedback.record_feedback(context, ADMIN, again["id"], FeedbackEntry(response=response))
        assert (("p", first) in list_due_tests(context)) == (response == "accepted")
    assert [entry.response for entry in history.list_feedback(context, ADMIN, "p")] == [
        "declined",
        "accepted",
    ]

    renewed = record_results(context, "p", late, **{advised["marker"]: 30})["next"]["date"]
    assert list_due_tests(context, due_by=get_date(1000)) == [("p", date.fromisoformat(renewed))]


def test_a_patient_who_is_always_a_little_late_is_still_tested(context):
    def assess_on_day(day):
        set_today(context, day)
        return from_record.assess_patient_record(context, ADMIN, "p").assessment

    set_today(context, 0)
    assert record_results(context, "p", 0, mmse=26)["next"]["date"] == str(get_date(0))
    missed_advice = assess_on_day(548 + 7)
    assert missed_advice["next"]["date"] == str(get_date(548))
    assert assess_on_day(548 + 90) == missed_advice
    assert replay_assessment(context, ADMIN, missed_advice["id"]).matches

    # Now nearer to the schedule's last visit, which is then missed in its turn.
    assert assess_on_day(548 + 95)["now"] == (548 + 95) / 365.25
    last = assess_on_day(730 + 7)
    assert last["next"]["date"] == str(get_date(730))
    assert list_due_tests(context) == [("p", get_date(0))]
    assert last["probability"] == missed_advice["probability"]
    assert assess_on_day(730 + 95)["basis"] == "no-tests-left"


@pytest.mark.parametrize("markers", [None, {"mmse", "ravlt"}])
def test_a_later_visit_is_kept_though_the_worklist_never_planned_it(context, markers):
    set_today(context, 0)
    record_results(context, "p", 0, mmse=26)
    set_today(context, 737)
    with open_unit_of_work(context, ADMIN, "test", CLINICAL_ROLES) as unit_of_work:
        assert from_record.assess_record(PatientRecord(unit_of_work, "p"), markers).assessment["next"][
            "date"
        ] == str(get_date(730))


@pytest.mark.parametrize(
    ("day", "news"), [(540, {"ravlt": 33}), (555, {"confirmed": True}), (100, {"confirmed": True})]
)
def test_a_missed_visit_is_planned_afresh_on_any_visit(context, day, news):
    set_today(context, 0)
    record_results(context, "p", 0, mmse=26)
    set_today(context, 555)
    posted = record_results(context, "p", day, **news)
    assert posted["now"] == 555 / 365.25
    assert from_record.assess_patient_record(context, ADMIN, "p").assessment == posted


@pytest.fixture
def missed_advice(context):
    """The advice for a patient who is a week late for the schedule's last visit."""
    set_today(context, 0)
    record_results(context, "p", 0, mmse=26)
    for day in (700, 737):
        set_today(context, day)
        answer = from_record.assess_patient_record(context, ADMIN, "p").assessment
    return answer


def test_declining_a_missed_test_can_be_undone(context, missed_advice):
    before = list_due_tests(context)
    for response in ("declined", "accepted"):
        feedback.record_feedback(context, ADMIN, missed_advice["id"], FeedbackEntry(response=response))
    assert from_record.assess_patient_record(context, ADMIN, "p").assessment["next"] == missed_advice["next"]
    assert list_due_tests(context) == before != []


@pytest.mark.parametrize("change", ["mmse", "ravlt", "result"])
def test_a_what_if_for_a_late_patient_foretells_the_real_change(context, missed_advice, change):
    if change == "result":
        what_if = WhatIf(measurements=[{"marker": "ravlt", "value": 33, "date": get_date(10)}])
        supposed = from_record.assess_patient_record(context, ADMIN, "p", what_if).assessment
        real = record_results(context, "p", 10, ravlt=33)
    else:
        supposed = from_record.assess_patient_record(
            context, ADMIN, "p", WhatIf(excluded=[change])
        ).assessment
        real = registration.set_availability(context, ADMIN, "p", Availability(excluded=[change])).assessment
    assert (supposed["now"], supposed["next"]) == (real["now"], real["next"])


def test_a_corrected_baseline_moves_the_missed_visit_at_once(context):
    set_today(context, 0)
    record_results(context, "p", 0, mmse=26)
    set_today(context, 600)
    correction = PatientCorrection(baseline_date=get_date(30), reason="Mistyped.")
    corrected = registration.correct_patient(context, ADMIN, "p", correction).assessment
    assert corrected["next"]["date"] == str(get_date(578))
    assert from_record.assess_patient_record(context, ADMIN, "p").assessment == corrected


def test_a_test_is_not_overdue_when_first_recommended(context):
    set_today(context, 0)
    record_results(context, "p", 0, mmse=26)
    registration.set_availability(context, ADMIN, "p", Availability(excluded=["mmse"]))
    set_today(context, 600)
    registration.set_availability(context, ADMIN, "p", Availability(excluded=[]))
    (test,) = worklist.read_worklist(context, ADMIN).items
    assert (test.marker, test.days_overdue) == ("mmse", 0)


def test_the_worklist_pages_from_the_longest_overdue(context):
    for patient_id, day in (("b", 5), ("a", 0), ("c", 5)):
        set_today(context, day)
        record_results(context, patient_id, day, mmse=26)
    set_today(context, 900)
    first = worklist.read_worklist(context, ADMIN, limit=2)
    assert [test.patient.id for test in first.items] == ["a", "b"]
    assert [patient_id for patient_id, _ in list_due_tests(context, after=first.after)] == ["c"]


def test_narrowed_markers_hold_for_one_call_and_a_repeat_logs_nothing(context):
    def assess_with_fewer_markers():
        with open_unit_of_work(context, ADMIN, "test", CLINICAL_ROLES) as unit_of_work:
            return from_record.assess_record(PatientRecord(unit_of_work, "p"), markers={"ravlt"}).assessment

    set_today(context, 0)
    full, standing = record_results(context, "p", 0, mmse=26), list_due_tests(context, due_by=get_date(1000))
    first = assess_with_fewer_markers()
    assert {option["marker"] for option in first["options"]} == {"ravlt"}
    assert list_due_tests(context, due_by=get_date(1000)) == standing
    assert (
        from_record.assess_patient_record(context, ADMIN, "p").assessment,
        assess_with_fewer_markers(),
    ) == (full, first)
    assert replay_assessment(context, ADMIN, first["id"]).matches


def test_a_missing_model_leaves_the_record_readable_and_the_worklist_as_it_was(context):
    set_today(context, 0)
    record_results(context, "p", 0, mmse=26)
    standing = list_due_tests(context, due_by=get_date(1000))
    context.model_registry = ModelRegistry(
        context.settings.model_copy(update={"demo": False}), context.database
    )
    overview = from_record.assess_patient_record(context, ADMIN, "p")
    assert (overview.assessment, len(overview.visits)) == (None, 1)
    assert "out of service" in overview.reason
    assert list_due_tests(context, due_by=get_date(1000)) == standing != []
    registration.record_outcome(context, ADMIN, "p", Outcome(kind="death", date=get_date(0)))
    assert list_due_tests(context, due_by=get_date(1000)) == []


def test_a_practitioner_reaches_one_patient_only(context):
    set_today(context, 0)
    record_results(context, "own", 0, mmse=26)
    other = record_results(context, "other", 0, mmse=26)
    practitioner = Principal("Practitioner/7", "clinician", only_patient="own")
    assert from_record.assess_patient_record(context, practitioner, "own").assessment
    attempts = [
        (from_record.assess_patient_record, "other"),
        (registration.read_patient, "absent"),
        (history.read_assessment, other["id"]),
        (history.list_history, "other"),
        (registration.list_patients,),
        (worklist.read_worklist,),
        (cohort_export.export_cohort, "demo-linear"),
    ]
    for use_case, *arguments in attempts:
        with pytest.raises(ForbiddenError):
            use_case(context, practitioner, *arguments)
    assert len(
        read_audit(context, ADMIN, AuditFilter(actor="Practitioner/7", outcome="forbidden")).items
    ) == len(attempts)


def test_a_cohort_holds_only_patients_whose_horizon_has_passed_and_whose_outcome_is_known(context):
    set_today(context, 1500)
    histories = [
        (0, "dementia", 500),
        (0, "dementia", 1300),
        (0, "no-dementia", 1200),
        (0, "confirmed", 1200),
        (0, "no-dementia", 300),
        (0, "death", 300),
        (0, None, None),
        (1000, "dementia", 1200),
    ]
    for day, (baseline, kind, on) in enumerate(histories):
        record_results(context, f"name{day}", baseline, mmse=20 + day)
        if kind == "confirmed":
            record_results(context, f"name{day}", on, confirmed=True, mmse=30)
        elif kind:
            registration.record_outcome(context, ADMIN, f"name{day}", Outcome(kind=kind, date=get_date(on)))
    export = cohort_export.export_cohort(context, ADMIN, "demo-linear")
    rows = [
        (row["outcome"], row["value"], row["onset"][:5]) for row in csv.DictReader(io.StringIO(export.csv))
    ]
    assert rows == [("1", "20.0", "1.368"), ("0", "21.0", ""), ("0", "22.0", ""), ("0", "23.0", "")]
    assert export.left_out == {"outcome-unknown": 2, "died-before-horizon": 1, "horizon-not-passed": 1}
    assert "name" not in export.csv
