"""The search index of patients."""

import sqlalchemy as sa
from alembic import op

from nextmarker.db.search_terms import build_id_key, build_terms, format_search_text
from nextmarker.db.tables.base import BinaryText, Number

revision = "0010"
down_revision = "0009"

BATCH_SIZE = 2000


def upgrade() -> None:
    search_terms = op.create_table(
        "search_terms",
        sa.Column("source", BinaryText, primary_key=True),
        sa.Column("term", BinaryText, primary_key=True),
        sa.Column(
            "patient_number", Number, sa.ForeignKey("patients.number", ondelete="CASCADE"), primary_key=True
        ),
        sqlite_with_rowid=False,
    )
    patients = sa.table(
        "patients",
        *map(sa.column, ("number", "source", "id", "name", "search_text")),
        sa.column("birth_date", sa.Date),
    )
    connection, last_number = op.get_bind(), 0
    query = sa.select(patients).order_by(patients.c.number).limit(BATCH_SIZE)
    while rows := connection.execute(query.where(patients.c.number > last_number)).all():
        updates, term_rows = [], []
        for row in rows:
            terms = build_terms([row.id], row.name, row.birth_date)
            updates.append({"row_number": row.number, "search_text": format_search_text(terms)})
            term_rows += [
                {"source": row.source, "term": term, "patient_number": row.number}
                for term in (*terms, build_id_key(row.id))
            ]
        connection.execute(patients.update().where(patients.c.number == sa.bindparam("row_number")), updates)
        connection.execute(search_terms.insert(), term_rows)
        last_number = rows[-1].number
    op.create_index("search_terms_of_patient", "search_terms", ["patient_number"])
