"""Model cards, activation and rollback."""

from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, select

from nextmarker.artifacts import build_model_card, parse_reference
from nextmarker.clinical.prognosis.marker_scales import list_rescaled_markers
from nextmarker.clinical.prognosis.model import PrognosisModel
from nextmarker.db.database import insert_if_absent
from nextmarker.db.repositories.monitoring import list_references_in_use
from nextmarker.db.repositories.reassessments import restart_job
from nextmarker.db.tables.site import activations
from nextmarker.errors import ConflictError, NotFoundError, UnavailableError
from nextmarker.service.core.cache import wait_for_replicas
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.model_registry import UNKNOWN_MODEL_MESSAGE
from nextmarker.service.core.principal import ADMIN_ROLES, ALL_ROLES, Principal
from nextmarker.service.core.unit_of_work import open_unit_of_work

ModelCardDocument = dict[str, Any]


def list_models(context: AppContext, principal: Principal) -> list[ModelCardDocument]:
    """A card for every version. An unusable one has only `name`, `version`, `active` and `unavailable`.

    Cards hold no patient data, so reading them is not audited.
    """
    principal.require_role(ALL_ROLES)
    with context.database.open_read_transaction() as connection:
        names = context.model_registry.list_names()
        return [card for name in names for card in _iter_cards(context, connection, name)]


def read_model(context: AppContext, principal: Principal, reference: str) -> ModelCardDocument:
    principal.require_role(ALL_ROLES)
    name, version = parse_reference(reference)
    with context.database.open_read_transaction() as connection:
        for card in _iter_cards(context, connection, name):
            if card["active"] if version is None else card["version"] == version:
                return card
    raise NotFoundError(UNKNOWN_MODEL_MESSAGE)


def activate_model(context: AppContext, principal: Principal, name: str, version: str) -> ModelCardDocument:
    return _update_activations(
        context,
        principal,
        "activate-model",
        name,
        lambda history: history if history[-1:] == [version] else [*history, version],
    )


def roll_back_model(context: AppContext, principal: Principal, name: str) -> ModelCardDocument:
    return _update_activations(context, principal, "roll-back-model", name, lambda history: history[:-1])


def _update_activations(
    context: AppContext,
    principal: Principal,
    action: str,
    name: str,
    update_history: Callable[[list[str]], list[str]],
) -> ModelCardDocument:
    name_filter = activations.c.name == name
    with open_unit_of_work(context, principal, action, ADMIN_ROLES) as unit_of_work:
        active_version = context.model_registry.get_active_version(unit_of_work.connection, name)
        insert_if_absent(
            unit_of_work.connection,
            activations,
            name=name,
            versions=[active_version] if active_version else [],
        )
        history = unit_of_work.connection.execute(
            select(activations.c.versions).where(name_filter).with_for_update()
        ).scalar_one()
        versions = update_history(history)
        if not versions:
            raise ConflictError("No version was active before this one.")
        artifact = context.model_registry.load_version(name, versions[-1])
        context.model_registry.check_policy(artifact)
        if versions != history and isinstance(artifact.model, PrognosisModel):
            if len(versions) > len(history):
                _check_marker_scales(context, unit_of_work.connection, name, history, artifact.model)
            restart_job(unit_of_work.connection, name)
        unit_of_work.connection.execute(activations.update().where(name_filter).values(versions=versions))
        unit_of_work.details = {"model": name, "from": history[-1] if history else None, "to": versions[-1]}
        card = next(card for card in _iter_cards(context, unit_of_work.connection, name) if card["active"])
    wait_for_replicas()
    return card


def _check_marker_scales(
    context: AppContext, connection: Connection, name: str, earlier_versions: list[str], model: PrognosisModel
) -> None:
    """A result that was stored without a unit or assay cannot be converted, so its scale must not change."""
    if all(reference != name for _, reference in list_references_in_use(connection)):
        return
    for version in dict.fromkeys(earlier_versions):
        try:
            earlier = context.model_registry.load_version(name, version).model
        except NotFoundError, UnavailableError:
            continue
        if isinstance(earlier, PrognosisModel) and (marker_names := list_rescaled_markers(earlier, model)):
            raise ConflictError(
                f"This version has {', '.join(marker_names)} on another scale than version {version}, and "
                "one of them declares no unit or assay, so stored results would be misread. Fit it on the "
                "earlier scale, or under another model name."
            )


def _iter_cards(context: AppContext, connection: Connection, name: str) -> Iterator[ModelCardDocument]:
    model_registry = context.model_registry
    store, active_version = (
        model_registry.get_store(name),
        model_registry.get_active_version(connection, name),
    )
    for version in store.list_versions(name):
        try:
            card = build_model_card(store, model_registry.load_version(name, version))
        except NotFoundError:
            continue
        except UnavailableError as error:
            card = {"name": name, "version": version, "unavailable": str(error)}
        yield card | {"active": version == active_version, "silent": name in context.settings.silent.models}
