"""The resources of one worker process. All state that replicas share is in the database."""

from collections.abc import Callable
from datetime import UTC, date, datetime

from nextmarker.db.database import Database, insert_if_absent
from nextmarker.db.scrubber import Scrubber
from nextmarker.db.tables.site import facts
from nextmarker.service.core.authenticator import ApiKeyAuthenticator
from nextmarker.service.core.command_queue import CommandQueue
from nextmarker.service.core.executor import BoundedExecutor
from nextmarker.service.core.group_commit import GroupCommitWriter
from nextmarker.service.core.model_registry import ModelRegistry
from nextmarker.settings import Settings


def read_system_clock() -> datetime:
    return datetime.now(UTC)


class AppContext:
    def __init__(self, settings: Settings, clock: Callable[[], datetime] = read_system_clock) -> None:
        """`clock` dates the patient record. Credentials and the audit log always use the system clock."""
        self.settings, self.clock = settings, clock
        self.database = Database(settings.database_url)
        self.scrubber = Scrubber(self.database)
        self.authenticator = ApiKeyAuthenticator(self.database)
        self.model_registry = ModelRegistry(settings, self.database)
        self.commit_writer = GroupCommitWriter(self.database)
        self.command_queue = CommandQueue(self.database)
        self.executor = BoundedExecutor()

    def get_current_time(self) -> datetime:
        return self.clock()

    def get_today(self) -> date:
        return self.get_current_time().astimezone(self.settings.time_zone).date()

    def check_ready(self) -> None:
        """Probe with a write, since a locked or full database still serves reads."""
        self.database.breaker.check_disk_space()
        with self.database.open_write_transaction() as connection:
            now = datetime.now(UTC).isoformat()
            if not insert_if_absent(connection, facts, name="checked_at", value=now):
                connection.execute(facts.update().where(facts.c.name == "checked_at").values(value=now))

    def close(self) -> None:
        self.executor.close()
        self.command_queue.close()
        self.commit_writer.close()
        self.scrubber.close()
        self.database.close()
