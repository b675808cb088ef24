"""`nextmarker-train models`: inspects a model store."""

import json
from pathlib import Path

import click

from nextmarker.errors import UnavailableError
from nextmarker_store.errors import DamagedModelError
from nextmarker_store.store import Store
from nextmarker_training.cli import options
lazy from nextmarker import artifacts


@click.group()
def models() -> None:
    """List and show stored models."""


@models.command("list")
@options.store
def list_models(store_directory: Path) -> None:
    """List every version, checking each one's checksum and replay cases."""
    store = Store(store_directory)
    if not store.list_names():
        click.echo(f"{store_directory} holds no models. Make one with: nextmarker-train fit", err=True)
    has_unusable_version = False
    for name in store.list_names():
        for version in store.list_versions(name):
            try:
                card = artifacts.build_model_card(store, artifacts.load_artifact(store, name, version))
            except (DamagedModelError, UnavailableError) as error:
                has_unusable_version = True
                click.echo(f"{name}@{version}  UNUSABLE  {error}")
                continue
            fields = [
                card["kind"],
                card.get("variant"),
                f"{card['subjects']} subjects",
                card["fitted_at"][:10],
            ]
            fields += [card["validation"], "synthetic" if card["synthetic"] else None]
            click.echo(f"{name}@{version}  {', '.join(filter(None, fields))}")
    if has_unusable_version:
        raise SystemExit(1)


@models.command("show")
@click.argument("reference", metavar="MODEL")
@options.store
def show_model(reference: str, store_directory: Path) -> None:
    """Print the card of MODEL as JSON: `name@version`, or `name` for its latest version."""
    store = Store(store_directory)
    card = artifacts.build_model_card(store, artifacts.find_artifact(store, reference))
    click.echo(json.dumps(card, indent=2, ensure_ascii=False))


COMMANDS: list[click.Command] = [models]
