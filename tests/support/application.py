"""The application in this process, for tests that inspect its database or its queues."""

from contextlib import contextmanager

from fastapi.testclient import TestClient

from nextmarker.db.migrate import migrate_database
from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.settings import Settings
from nextmarker.web.app import create_app


@contextmanager
def start_application(database_url, store_directory):
    """Yield a client with an admin's key. `client.app.state.context` is the worker's state."""
    app = create_app(Settings(demo=True, database=database_url, store=store_directory))
    migrate_database(app.state.context.database)
    key = create_key(app.state.context, CLI_PRINCIPAL, "admin", "admin", "local")
    with TestClient(app, headers={"Authorization": f"Bearer {key}"}) as client:
        yield client
