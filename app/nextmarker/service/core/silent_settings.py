"""The `[silent]` table of the latest start. In a rolling restart it differs from this replica's."""

from pydantic_core import from_json
from sqlalchemy import Connection, select

from nextmarker.db.tables.site import facts
from nextmarker.settings import SilentSettings

FACT_NAME = "silent_mode"


def load_latest_settings(connection: Connection, default: SilentSettings) -> SilentSettings:
    stored_json = connection.scalar(select(facts.c.value).where(facts.c.name == FACT_NAME))
    return SilentSettings(**from_json(stored_json)) if stored_json else default
