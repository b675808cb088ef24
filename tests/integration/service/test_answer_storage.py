"""The answers of a long record are stored as deltas, and read back unchanged."""

import math
import random
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from nextmarker.db.repositories import assessment_deltas
from nextmarker.db.repositories import assessments as assessment_repository
from nextmarker.db.repositories.assessments import AnswerScope
from nextmarker.db.tables.log import assessments
from tests.support.in_process import get_date
from tests.support.records import parse_response


def test_a_long_record_keeps_each_answer_in_a_fraction_of_its_size(service):
    patient, rng, sent_answers = service.register_patient(), random.Random(0), {}
    for day in range(0, 120, 3):
        service.set_day(day)
        values = {"mmse": rng.randint(25, 28), "ravlt": rng.randint(28, 38), "abeta42": rng.randint(800, 900)}
        response = patient.post_visit(day, **values)
        sent_answers[parse_response(response, 201)["assessment"]["id"]] = response.content

    with service.context.database.open_read_transaction() as connection:
        query = select(assessments.c.id, func.length(assessments.c.delta)).where(
            assessments.c.source == service.source, assessments.c.delta.is_not(None)
        )
        delta_sizes = dict(connection.execute(query).all())
    assert len(delta_sizes) > 20
    assert sum(delta_sizes.values()) < sum(len(sent_answers[answer_id]) for answer_id in delta_sizes) / 10
    for answer_id, content in sent_answers.items():
        logged = service.api.get(f"/v1/assessments/{answer_id}").raise_for_status().content
        assert b'"assessment":' + logged + b"," in content

    last_id = list(sent_answers)[-1]
    assert patient.assess_record()["id"] == last_id
    assert parse_response(service.api.get(f"/v1/assessments/{last_id}/replay"))["matches"]
    exported = patient.read_resource("/export?full=true")["assessments"]
    assert [entry["id"] for entry in exported] == list(sent_answers)
    assert exported[-1]["answer"]["explanation"]["contributions"][-1]["date"] == get_date(117)

    assert service.api.delete(patient.path).status_code == 204
    with service.context.database.open_read_transaction() as connection:
        assert not connection.execute(query).all()


@pytest.mark.parametrize("seed", range(3))
def test_deleting_any_range_of_answers_leaves_the_others_unchanged(service, seed):
    rng, expected_rows = random.Random(seed), {}
    record = rng.randbytes(assessment_deltas.MIN_COMPRESSED_CHARACTERS // 2).hex()
    scope = AnswerScope(service.source, {"p": 0})
    with service.context.database.open_write_transaction() as connection:
        for index in range(70):
            record += rng.randbytes(20).hex() + "é\n"
            # Short rows, which stay as text, are interleaved.
            documents = (str(index), "{}", record if rng.random() < 0.9 else "{}")
            row = dict.fromkeys(("actor", "purpose", "kind", "model", "policy", "release"), "x") | {
                "id": f"{service.source}-{index}",
                "at": datetime.now(UTC),
                "source": service.source,
                "patient_id": "p",
                **dict(zip(assessment_deltas.DOCUMENT_COLUMNS, documents, strict=True)),
            }
            number = assessment_repository.insert_assessments(connection, [row])[row["id"]]
            expected_rows[number] = documents
            chain = connection.execute(assessment_deltas.SELECT_CHAINS, {"numbers": [number]}).all()
            assert len(chain) <= math.log2(index + 1) + 2
            if index % 20 == 19:
                threshold, last_number = sorted(rng.sample([0, *expected_rows], 2))
                deleted_scope = AnswerScope(service.source, {"p": threshold})
                assessment_repository.delete_record_assessments(connection, deleted_scope, last_number)
                for number in range(max(threshold + 1, min(expected_rows)), last_number + 1):
                    expected_rows.pop(number, None)
        rows = assessment_repository.list_assessments(connection, scope)
        assert {row.number: (row.request, row.calendar, row.answer) for row in rows} == expected_rows
        assert assessment_repository.delete_assessments(connection, scope) == len(expected_rows)
