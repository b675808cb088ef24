"""The preview before an activation, and the reassessment after it."""

import pytest
from sqlalchemy import func, select

from nextmarker.artifacts import save_artifact
from nextmarker.db.tables.jobs import reassessments
from nextmarker.db.tables.log import assessments
from nextmarker.service.admin import reassessment
from nextmarker.service.admin.reassessment import run_next_batch
from nextmarker.service.admin.startup import prepare_to_serve
from tests.support.in_process import Service
from tests.support.models import load_bundled_model
from tests.support.records import get_rejected_field, parse_response

PATIENT_IDS = ["p0", "p1", "p2", "p3"]


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def version(service, monkeypatch):
    """An inactive second version of a model whose patients all have advice. A batch has one patient."""
    monkeypatch.setattr(reassessment, "MAX_BATCH_SIZE", 1)
    _, second = (
        save_artifact(service.store, service.source, load_bundled_model(name))
        for name in ("demo-linear", "demo-quadratic")
    )
    for index, patient_id in enumerate(PATIENT_IDS):
        service.register_patient(patient_id, service.source).add_visit(0, mmse=26 + index, ravlt=33)
    yield second
    service.run_reassessments()


def read_progress(service, name=None):
    progress = parse_response(service.api.get(f"/v1/models/{name or service.source}/reassessment"))
    return progress["state"], progress["reassessed"], progress["patients"]


def list_advising_versions(service):
    entries = parse_response(service.api.get("/v1/worklist?due_by=2999-01-01"))["items"]
    answers = (service.api.get(f"/v1/assessments/{entry['assessment_id']}") for entry in entries)
    return [parse_response(answer)["model"]["version"] for answer in answers]


def count_answers(service, version):
    query = select(assessments.c.patient_id, func.count()).group_by(assessments.c.patient_id)
    with service.context.database.open_read_transaction() as connection:
        return dict(
            connection.execute(query.where(assessments.c.model == f"{service.source}@{version}")).all()
        )


def test_the_preview_predicts_the_changes_and_logs_nothing(service, version):
    def read_answers():
        responses = (service.api.get(f"/v1/patients/{patient_id}/assessment") for patient_id in PATIENT_IDS)
        return [parse_response(response)["assessment"] for response in responses]

    path, answers_before = f"/v1/models/{service.source}/preview?version={version}", read_answers()
    preview = parse_response(service.api.get(path))
    assert count_answers(service, version) == {}
    assert parse_response(service.api.get(f"{path}&sample=3"))["compared"] == 3
    get_rejected_field(service.api.get(f"{path}0"), 404)
    service.activate_model(version)
    pairs = list(zip(answers_before, read_answers(), strict=True))
    changes = [after["probability"] - before["probability"] for before, after in pairs]
    markers = [[(answer["next"] or {}).get("marker") for answer in pair] for pair in pairs]
    assert preview["patients"] == preview["compared"] == 4
    assert preview["largest_risk_change"] == pytest.approx(max(changes, key=abs))
    assert preview["largest_risk_change"] != 0
    assert preview["risks_changed"] == sum(abs(change) >= 0.05 for change in changes)
    assert preview["decisions_changed"] == sum(
        before["decision"] != after["decision"] for before, after in pairs
    )
    assert preview["next_tests_changed"] == sum(before != after for before, after in markers)


def test_the_worklist_never_has_retired_advice_and_says_that_it_is_incomplete(service, version):
    assert (read_progress(service), len(service.read_worklist())) == (("none", 0, 0), 4)
    service.activate_model(version, reassess=False)
    service.sign_in()
    for count in range(4):
        assert list_advising_versions(service) == [version] * count
        assert read_progress(service) == ("running", count, 4)
        assert service.api.get("/v1/worklist").headers["Nextmarker-Reassessing"] == str(4 - count)
        assert "being reassessed" in service.pages.get("/").text
        assert run_next_batch(service.context, "test")
    service.run_reassessments()
    assert (read_progress(service), list_advising_versions(service)) == (("finished", 4, 4), [version] * 4)
    assert "being reassessed" not in service.pages.get("/").text

    parse_response(service.api.post(f"/v1/models/{service.source}/rollback"))
    assert (read_progress(service), service.read_worklist()) == (("running", 0, 4), {})


def test_another_worker_resumes_after_the_lease_and_stores_nothing_twice(service, version, monkeypatch):
    def crash_before_commit(*_, **__):
        raise SimulatedCrash

    service.activate_model(version, reassess=False)
    assert run_next_batch(service.context, "crashed")
    assert not run_next_batch(service.context, "test")
    with monkeypatch.context() as patch:
        patch.setattr(reassessment, "LEASE_SECONDS", -1)
        assert run_next_batch(service.context, "crashed")
        patch.setattr(reassessment.job_repository, "save_progress", crash_before_commit)
        with pytest.raises(SimulatedCrash):
            run_next_batch(service.context, "crashed")
    assert count_answers(service, version) == {"p0": 1, "p1": 1}
    assert run_next_batch(service.context, "test")
    assert not run_next_batch(service.context, "crashed")
    service.run_reassessments()
    assert count_answers(service, version) == dict.fromkeys(PATIENT_IDS, 1)


def test_an_erased_patient_is_not_reassessed_and_other_sources_see_only_their_counts(app, service, version):
    other = Service(app, service.source + "-other")
    other.register_patient("q", service.source).add_visit(0, mmse=26)
    service.activate_model(version, reassess=False)
    assert service.api.delete("/v1/patients/p2").status_code == 204
    assert read_progress(service) == ("running", 0, 3)
    assert read_progress(other, service.source) == ("running", 0, 1)
    assert (
        parse_response(other.api.get(f"/v1/models/{service.source}/preview?version={version}"))["patients"]
        == 1
    )
    service.run_reassessments()
    assert set(count_answers(service, version)) == {"p0", "p1", "p3", "q"}


def test_a_record_that_fails_is_listed_for_review_and_the_job_ends(service, version, monkeypatch):
    assess_record = reassessment.assess_record
    monkeypatch.setattr(
        reassessment,
        "assess_record",
        lambda record: 1 / 0 if record.patient.id == "p1" else assess_record(record),
    )
    service.activate_model(version)
    assert read_progress(service) == ("finished", 4, 4)
    assert service.read_worklist()["p1"] == ("review", None, "2021-03-01")


def test_retired_advice_is_found_at_startup_and_behind_the_cursor(service, version):
    service.activate_model(version, reassess=False)
    with service.context.database.open_write_transaction() as connection:
        connection.execute(reassessments.delete())  # As after an activation under release 0.1.0.
    prepare_to_serve(service.context)
    with service.context.database.open_write_transaction() as connection:
        connection.execute(reassessments.update().values(cursor=2**40))
    service.run_reassessments()
    assert list_advising_versions(service) == [version] * 4
