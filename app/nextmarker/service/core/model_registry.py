"""The models in service: the store holds the versions, and the database records the active one."""

from typing import cast

from sqlalchemy import Connection, bindparam, select

from nextmarker.artifacts import Artifact, load_artifact, parse_reference
from nextmarker.clinical.common.card import Model
from nextmarker.clinical.model_kinds import MODEL_KINDS
from nextmarker.clinical.prognosis.assessment import check_policy
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.clinical.prognosis.request import SitePolicy
from nextmarker.db.database import Database, insert_if_absent
from nextmarker.db.tables.site import activations
from nextmarker.errors import InputError, NotFoundError, UnavailableError
from nextmarker.service.core.cache import AsyncTtlCache
from nextmarker.settings import Settings
from nextmarker_store.errors import DamagedModelError
from nextmarker_store.store import BUNDLED, Store

EMPTY_POLICY = SitePolicy()
UNKNOWN_MODEL_MESSAGE = "No model in service has that name and version. See GET /v1/models."
MISSING_VERSION_MESSAGE = (
    "The model's active version is not in the store. Restore it, or have an admin activate another."
)
FIRST_VERSION_PREFIX = "1-"
SELECT_RECORDED_VERSIONS = select(activations.c.versions).where(activations.c.name == bindparam("name"))


class ModelRegistry:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._stores = [Store(root) for root in ([BUNDLED] if settings.demo else []) + [settings.store]]
        self._artifacts: dict[tuple[str, str], Artifact[Model]] = {}
        self.cache = AsyncTtlCache(self.find_artifact)

    def list_names(self) -> list[str]:
        return sorted({name for store in self._stores for name in store.list_names()})

    def get_store(self, name: str) -> Store:
        return self._find_versions(name)[0]

    def _find_versions(self, name: str) -> tuple[Store, list[str]]:
        for store in self._stores:
            if versions := store.list_versions(name):
                return store, versions
        raise NotFoundError(UNKNOWN_MODEL_MESSAGE)

    def get_active_version(self, connection: Connection, name: str) -> str | None:
        """None if it is missing from the store. There is no fallback until an admin activates a version."""
        return self._select_version(connection, name)[0]

    def _select_version(self, connection: Connection, name: str) -> tuple[str | None, bool]:
        """The active version, and whether it still has to be recorded as such."""
        store, stored_versions = self._find_versions(name)
        if recorded_version := _read_recorded_version(connection, name):
            return recorded_version if recorded_version in stored_versions else None, False
        if store.root == BUNDLED:
            # Never recorded: a release may add bundled versions, and the demo must then serve the newest.
            return stored_versions[-1], False
        return stored_versions[0] if stored_versions[0].startswith(FIRST_VERSION_PREFIX) else None, True

    def resolve_reference(
        self, connection: Connection, reference: str, *, writable: bool = False
    ) -> Artifact[Model]:
        """`name@version`, or `name` for its active version.

        With a `writable` connection, the first version that a name resolves to is recorded as active.
        """
        artifact, needs_recording = self._load_reference(connection, reference)
        if (
            writable
            and needs_recording
            and not insert_if_absent(connection, activations, name=artifact.name, versions=[artifact.version])
        ):
            # A concurrent transaction recorded a version first.
            return self.resolve_reference(connection, reference)
        return artifact

    def find_artifact(self, reference: str) -> Artifact[Model]:
        """`resolve_reference` in a transaction of its own."""
        with self._database.open_read_transaction() as connection:
            artifact, needs_recording = self._load_reference(connection, reference)
            if not needs_recording:
                return artifact
        with self._database.open_write_transaction() as connection:
            return self.resolve_reference(connection, reference, writable=True)

    def _load_reference(self, connection: Connection, reference: str) -> tuple[Artifact[Model], bool]:
        """The artifact, and whether its version still has to be recorded as active."""
        name, version = parse_reference(reference)
        needs_recording = False
        if version is None:
            version, needs_recording = self._select_version(connection, name)
        if version is None:
            raise UnavailableError(MISSING_VERSION_MESSAGE)
        return self.load_version(name, version), needs_recording

    def load_version(self, name: str, version: str) -> Artifact[Model]:
        if (name, version) not in self._artifacts:
            store = self.get_store(name)
            if version not in store.list_versions(name):
                raise NotFoundError(UNKNOWN_MODEL_MESSAGE)
            try:
                self._artifacts[name, version] = load_artifact(store, name, version)
            except DamagedModelError as error:
                raise UnavailableError(str(error)) from error
        artifact = self._artifacts[name, version]
        if artifact.model.card.synthetic and not self._settings.demo:
            raise NotFoundError("That model is synthetic, and is served only with --demo.")
        return artifact

    def get_policy(self, name: str) -> SitePolicy:
        return self._settings.models.get(name, EMPTY_POLICY)

    def check_policy(self, artifact: Artifact[Model]) -> None:
        if isinstance(artifact.model, PrognosisModel):
            try:
                check_policy(artifact.model, self.get_policy(artifact.name))
            except InputError as error:
                raise InputError(f"The config's [models.{artifact.name}] does not fit: {error}") from error


def _read_recorded_version(connection: Connection, name: str) -> str | None:
    versions = connection.scalar(SELECT_RECORDED_VERSIONS, {"name": name})
    return versions[-1] if versions else None


def require_model_kind[M: Model](artifact: Artifact[Model], kind: type[M]) -> Artifact[M]:
    if not isinstance(artifact.model, kind):
        expected_kind = next(name for name, entry in MODEL_KINDS.items() if issubclass(kind, entry.model))
        raise InputError(
            f"Model {artifact.reference} has kind {artifact.model.kind!r}; expected {expected_kind!r}.",
            "model",
        )
    return cast(Artifact[M], artifact)
