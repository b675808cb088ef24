"""Revisions, dated test states, reviews, the source of each baseline, and the model behind each result."""

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op
from dateutil.relativedelta import relativedelta

from nextmarker.clinical.prognosis.horizon import compute_horizon_end
from nextmarker.db.tables.base import Moment, Number

revision = "0006"
down_revision = "0005"

BATCH_SIZE = 500
ACTOR = "upgrade"
INFERRED_BASELINE = "Fixed by the first visit."  # The reason that release 0.1.0 stored.
REVIEW_INTERVAL = relativedelta(years=1)


def define_table(name: str, *untyped_columns: str, **typed_columns: Any) -> sa.TableClause:
    columns = {**dict.fromkeys(untyped_columns), **typed_columns}
    return sa.table(name, *(sa.column(column, column_type) for column, column_type in columns.items()))


patients = define_table(
    "patients", "number", "source", "id", "model", "earlier_answer_count", "last_earlier_answer",
    baseline_date=sa.Date, baseline_is_inferred=sa.Boolean, pending=sa.JSON, declined=sa.JSON,
    outcome=sa.JSON, created_at=Moment,
)  # fmt: skip
changes = define_table(
    "patient_changes", "number", "patient_number", "actor", "reason", at=Moment, before=sa.JSON, after=sa.JSON
)
visits = define_table(
    "visits", "number", "patient_number", "id", date=sa.Date, measurements=sa.JSON, undiagnosed_at=sa.Date,
    retracted=sa.Boolean, recorded_at=Moment, lacks_units=sa.Boolean,
)  # fmt: skip
assessments = define_table(
    "assessments", "number", "id", "source", "patient_id", "purpose", "model", "answer", at=Moment
)
feedback = define_table("feedback", "number", "assessment_number", "actor", "marker", "reason", at=Moment)
audit = define_table("audit", "number", "action", "outcome", at=Moment, details=sa.JSON)
ehr_imports = define_table("ehr_imports", "patient_number", imported=sa.JSON)
old_recommendations = define_table(
    "recommendations", "patient_number", "marker", "assessment_id", due_date=sa.Date, planned_date=sa.Date,
    lapses_after=sa.Date, declined=sa.Boolean,
)  # fmt: skip


def upgrade() -> None:
    connection = op.get_bind()
    recommendation_of = {
        row.patient_number: row for row in connection.execute(sa.select(old_recommendations))
    }
    test_events, recommendations = _change_schema()
    activations = connection.execute(
        sa.select(audit.c.at, audit.c.details)
        .where(audit.c.action.in_(["activate-model", "roll-back-model"]), audit.c.outcome == "allowed")
        .order_by(audit.c.number)
    ).all()
    for record in _read_records(connection):
        previous = recommendation_of.get(record.patient.number)
        record.mark_earlier_answers()
        record.infer_baseline()
        record.attribute_results(activations)
        if events := record.build_test_events(previous):
            connection.execute(test_events.insert(), events)
        if recommendation := record.build_recommendation(previous):
            connection.execute(recommendations.insert(), recommendation)


def _change_schema() -> tuple[sa.Table, sa.Table]:
    for column in (
        sa.Column("revision", sa.Text, nullable=False, server_default="0"),
        sa.Column("baseline_is_inferred", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("declined", sa.JSON, nullable=False, server_default="[]"),
        sa.Column("earlier_answer_count", sa.Integer, nullable=False, server_default="0"),
        sa.Column("last_earlier_answer", Number, nullable=False, server_default="0"),
    ):
        op.add_column("patients", column)
    op.add_column("visits", sa.Column("lacks_units", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index(
        "visits_lacking_units",
        "visits",
        ["number"],
        sqlite_where=sa.text("lacks_units = 1"),
        postgresql_where=sa.text("lacks_units"),
    )
    test_events = op.create_table(
        "test_events",
        sa.Column("number", Number, primary_key=True),
        sa.Column(
            "patient_number", Number, sa.ForeignKey("patients.number", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("marker", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("date", sa.Date, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("due_date", sa.Date),
        sa.Column("earlier_result_ids", sa.JSON, nullable=False),
        sa.Column("recorded_at", Moment, nullable=False),
        sa.Column("recorded_by", sa.Text, nullable=False),
    )
    op.create_index("test_events_of_patient", "test_events", ["patient_number", "number"])
    op.drop_table("recommendations")  # SQLite cannot make a column nullable in place.
    recommendations = op.create_table(
        "recommendations",
        sa.Column(
            "patient_number", Number, sa.ForeignKey("patients.number", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("marker", sa.Text),
        sa.Column("advised_date", sa.Date, nullable=False),
        sa.Column("due_date", sa.Date, nullable=False),
        sa.Column("planned_date", sa.Date, nullable=False),
        sa.Column("lapses_after", sa.Date, nullable=False),
        sa.Column("assessment_id", sa.Text),
    )
    op.create_index("recommendations_due", "recommendations", ["source", "due_date", "patient_number"])
    return test_events, recommendations


def _read_records(connection: sa.Connection) -> Iterator[Record]:
    def group_rows(query: Any) -> defaultdict[int, list[Any]]:
        grouped = defaultdict(list)
        for row in connection.execute(query):
            grouped[row.patient_number].append(row)
        return grouped

    answers = sa.select(
        patients.c.number.label("patient_number"), *assessments.c["number", "id", "at", "purpose", "model"]
    ).where(assessments.c.source == patients.c.source, assessments.c.patient_id == patients.c.id)
    last_number = 0
    while batch := connection.execute(
        sa.select(patients)
        .where(patients.c.number > last_number)
        .order_by(patients.c.number)
        .limit(BATCH_SIZE)
    ).all():
        bounds, last_number = (batch[0].number, batch[-1].number), batch[-1].number
        groups = [
            group_rows(query)
            for query in (
                sa.select(changes)
                .where(changes.c.patient_number.between(*bounds))
                .order_by(changes.c.number),
                sa.select(visits).where(visits.c.patient_number.between(*bounds)).order_by(visits.c.number),
                answers.where(patients.c.number.between(*bounds)).order_by(assessments.c.number),
                sa.select(ehr_imports).where(ehr_imports.c.patient_number.between(*bounds)),
            )
        ]
        for patient in batch:
            yield Record(connection, patient, *(group[patient.number] for group in groups))


class Record:
    """One patient's rows in schema 0003, each list oldest first."""

    def __init__(
        self,
        connection: sa.Connection,
        patient: Any,
        change_rows: list[Any],
        visit_rows: list[Any],
        answer_rows: list[Any],
        import_rows: list[Any],
    ) -> None:
        self.connection, self.patient, self.baseline = connection, patient, patient.baseline_date
        self.change_rows, self.visit_rows, self.import_rows = change_rows, visit_rows, import_rows
        self.earlier_answers = [
            row for row in answer_rows if row.purpose == "request" and row.at < patient.created_at
        ]
        self.record_answers = [row for row in answer_rows if row.purpose in ("record", "ehr")]
        self.current_visits = [
            row for row in {row.id: row for row in visit_rows}.values() if not row.retracted
        ]

    def mark_earlier_answers(self) -> None:
        if answers := self.earlier_answers:
            self._update_patient(earlier_answer_count=len(answers), last_earlier_answer=answers[-1].number)

    def infer_baseline(self) -> None:
        """Only a baseline that is known to have come from the first visit posted."""
        history = [row for row in self.change_rows if "baseline_date" in row.after]
        is_from_ehr = any(row.imported.get("baseline_date") == str(self.baseline) for row in self.import_rows)
        is_from_visit = history and (history[-1].reason, history[-1].before) == (
            INFERRED_BASELINE,
            {"baseline_date": None},
        )
        if self.baseline is not None and (is_from_ehr or not is_from_visit):
            return
        previous, self.baseline = self.baseline, min((row.date for row in self.current_visits), default=None)
        self._update_patient(baseline_is_inferred=True, baseline_date=self.baseline)
        if self.baseline != previous:
            self.connection.execute(
                changes.insert().values(
                    patient_number=self.patient.number,
                    at=dt.datetime.now(dt.UTC),
                    actor=ACTOR,
                    reason="Inferred from the earliest visit.",
                    before={"baseline_date": str(previous)},
                    after={"baseline_date": self.baseline and str(self.baseline)},
                )
            )

    def attribute_results(self, activations: Sequence[Any]) -> None:
        """Name the model version of each result. The server copies its unit and assay from the store."""
        reference_of: dict[tuple[Any, ...], str] = {}
        updates = []
        for row in self.visit_rows:
            results = []
            for result in row.measurements:
                # A result that a later revision only carries over was entered under the earlier version.
                key = tuple(result.get(name) for name in ("id", "marker", "value", "unit", "assay"))
                if key not in reference_of:
                    reference_of[key] = self._find_reference(row.recorded_at, activations)
                is_complete = "unit" in result and "assay" in result
                results.append(result if is_complete else result | {"units_from": reference_of[key]})
            if results != row.measurements:
                updates.append({"row_number": row.number, "measurements": results, "lacks_units": True})
        if updates:
            self.connection.execute(
                visits.update().where(visits.c.number == sa.bindparam("row_number")), updates
            )

    def build_test_events(self, recommendation: Any) -> list[dict[str, Any]]:
        events = []
        for marker in self.patient.pending:
            orders = [
                row
                for row in self.change_rows
                if marker in row.after.get("pending", ()) and marker not in row.before["pending"]
            ]
            events.append(self._build_event(marker, "ordered", orders[-1] if orders else None))
        if recommendation and recommendation.declined and recommendation.marker not in self.patient.pending:
            response = self.connection.execute(
                sa.select(*feedback.c["at", "actor", "reason"])
                .where(
                    feedback.c.assessment_number.in_([row.number for row in self.record_answers]),
                    feedback.c.marker == recommendation.marker,
                )
                .order_by(feedback.c.number.desc())
            ).first()
            events.append(
                self._build_event(recommendation.marker, "declined", response, recommendation.due_date)
            )
            self._update_patient(declined=[recommendation.marker])
        return events

    def build_recommendation(self, previous: Any) -> dict[str, Any] | None:
        """A declined test and a fallback become reviews, and a patient whose advice had ended gets one."""
        if self.patient.outcome or not self.record_answers:
            return None
        last_answer = self.record_answers[-1]
        text = self.connection.scalar(
            sa.select(assessments.c.answer).where(assessments.c.number == last_answer.number)
        )
        answer, advised_date = json.loads(text), last_answer.at.date()
        if answer["horizon"]:
            last_day = compute_horizon_end(self.baseline or advised_date, answer["horizon"])
        else:
            last_day = previous.lapses_after if previous else advised_date + REVIEW_INTERVAL
        if any(row.undiagnosed_at and row.undiagnosed_at >= last_day for row in self.current_visits):
            return None
        row = {
            "patient_number": self.patient.number,
            "source": self.patient.source,
            "advised_date": min(advised_date, previous.due_date) if previous else advised_date,
            "lapses_after": last_day,
        }
        if self.patient.pending:
            due_date, assessment_id = last_day, None
        elif previous and previous.declined:
            due_date, assessment_id = previous.due_date, None
        elif previous:
            kept = ("marker", "due_date", "planned_date", "assessment_id")
            return row | {name: getattr(previous, name) for name in kept}
        elif answer["decision"] == "converter" and answer["basis"] != "no-tests-left":
            return None
        else:
            due_date, assessment_id = min(advised_date + REVIEW_INTERVAL, last_day), last_answer.id
        return row | {"due_date": due_date, "planned_date": due_date, "assessment_id": assessment_id}

    def _find_reference(self, time: dt.datetime, activations: Sequence[Any]) -> str:
        """The version that answered for this patient at `time`, or only its name if nothing recorded that."""
        later_models = (
            row.before["model"] for row in self.change_rows if "model" in row.after and row.at > time
        )
        name: str = next(later_models, self.patient.model)
        if "@" in name:
            return name
        switches = [row for row in activations if row.details["model"] == name]
        if earlier := [row for row in switches if row.at <= time]:
            return f"{name}@{earlier[-1].details['to']}"
        # Before the first activation, only the answers show which version was served.
        candidates = [
            row
            for row in self.record_answers
            if row.model.startswith(f"{name}@") and not (switches and row.at > switches[0].at)
        ]
        if answer := min(candidates, key=lambda row: abs(row.at - time), default=None):
            return str(answer.model)
        return f"{name}@{switches[0].details['from']}" if switches and switches[0].details["from"] else name

    def _build_event(
        self, marker: str, state: str, source_row: Any, due_date: dt.date | None = None
    ) -> dict[str, Any]:
        time = source_row.at if source_row else self.patient.created_at
        results = [result for row in self.current_visits for result in row.measurements]
        return {
            "patient_number": self.patient.number,
            "marker": marker,
            "state": state,
            "date": time.date(),
            "reason": source_row.reason if source_row else None,
            "due_date": due_date,
            "earlier_result_ids": [result["id"] for result in results if result["marker"] == marker],
            "recorded_at": time,
            "recorded_by": source_row.actor if source_row else ACTOR,
        }

    def _update_patient(self, **values: Any) -> None:
        self.connection.execute(
            patients.update().where(patients.c.number == self.patient.number).values(values)
        )
