"""Stores each result with the unit and assay of its entry, so that no later model reads it in another."""

from dataclasses import replace
from functools import cache, partial

from sqlalchemy import Connection, bindparam, select, true

from nextmarker.clinical.common import units
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.database import Database
from nextmarker.db.tables.patients import visits
from nextmarker.db.tables.site import activations
from nextmarker.errors import NextmarkerError
from nextmarker.service.core.model_registry import ModelRegistry, require_model_kind
from nextmarker.service.records.output_schemas import RecordedResult, Visit

BATCH_SIZE = 1000
UNKNOWN_UNIT = (
    "Its unit and assay are unknown, since the model version that it was entered under is not in the store. "
    "Restore that version, or withdraw the result and enter it again."
)


class UnitResolver:
    """Resolves `units_from`. It looks each model up once, so it must not outlive the transaction."""

    def __init__(self, model_registry: ModelRegistry, connection: Connection) -> None:
        self._find_model = cache(partial(_find_model, model_registry, connection))

    def resolve_result(self, result: RecordedResult) -> RecordedResult:
        model = self._find_model(result.units_from) if result.units_from else None
        return result if model is None else fill_units(result, model)

    def resolve_visit(self, visit: Visit) -> Visit:
        if not any(result.units_from for result in visit.measurements):
            return visit
        return replace(visit, measurements=list(map(self.resolve_result, visit.measurements)))


def fill_units(result: RecordedResult, model: PrognosisModel) -> RecordedResult:
    """`result` with an omitted unit or assay taken from `model`."""
    marker = model.markers_by_name.get(result.marker)
    defaults = {"unit": result.unit or marker.unit, "assay": result.assay or marker.assay} if marker else {}
    return result.model_copy(update=defaults | {"units_from": None})


def has_unknown_unit(result: RecordedResult, model: PrognosisModel) -> bool:
    """Whether `model` would have to assume a unit or assay that `result` may not have been entered in."""
    marker = model.markers_by_name.get(result.marker)
    if result.units_from is None or marker is None:
        return False
    return (result.unit is None and not units.is_score(marker.unit)) or (
        result.assay is None and marker.assay is not None
    )


def pin_reference(connection: Connection, reference: str) -> str:
    """`name@version` for the active version, if the database knows it. It does not read the store."""
    versions = connection.scalar(select(activations.c.versions).where(activations.c.name == reference))
    return f"{reference}@{versions[-1]}" if versions else reference


def backfill_units(database: Database, model_registry: ModelRegistry) -> None:
    """Persist every unit and assay that can be resolved, before its model version can leave the store."""
    query = select(visits).where(visits.c.lacks_units == true()).order_by(visits.c.number).limit(BATCH_SIZE)
    statement = visits.update().where(visits.c.number == bindparam("row_number"))
    last_number = 0
    while True:
        with database.open_write_transaction() as connection:
            rows = connection.execute(query.where(visits.c.number > last_number)).all()
            if not rows:
                return
            resolver, updates = UnitResolver(model_registry, connection), []
            for row in rows:
                resolved = resolver.resolve_visit(Visit.from_row(row)).to_row()
                if resolved["measurements"] != row.measurements:
                    columns = {name: resolved[name] for name in ("measurements", "lacks_units")}
                    updates.append({"row_number": row.number, **columns})
            if updates:
                connection.execute(statement, updates)
        last_number = rows[-1].number


def _find_model(
    model_registry: ModelRegistry, connection: Connection, reference: str
) -> PrognosisModel | None:
    try:
        return require_model_kind(
            model_registry.resolve_reference(connection, reference), PrognosisModel
        ).model
    except NextmarkerError:
        return None
