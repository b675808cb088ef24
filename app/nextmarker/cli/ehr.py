"""`nextmarker check-ehr`: applies a site's mapping to a sample Bundle. It opens no database or socket."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

lazy from nextmarker.artifacts import find_artifact, parse_reference
lazy from nextmarker.clinical.prognosis.model import PrognosisModel
lazy from nextmarker.errors import InputError
lazy from nextmarker.fhir.bundles import unpack_bundle
lazy from nextmarker.fhir.mapping import SiteMapping, check_names
lazy from nextmarker.fhir.mapping_report import build_mapping_report
lazy from nextmarker.fhir.prefetch import build_prefetch_templates
lazy from nextmarker.settings import load_settings
lazy from nextmarker_store.store import BUNDLED, Store

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("check-ehr")
@click.argument("bundle", type=EXISTING_FILE)
@click.option("--config", type=EXISTING_FILE, envvar="NEXTMARKER_CONFIG", help="A TOML file of settings.")
@click.option("--demo", is_flag=True, default=None, help="Use the demo's models and mapping.")
@click.option(
    "--store", type=click.Path(file_okay=False), help="The model store.  [default: model_store/models]"
)
@click.option("--source", help="The EHR in [ehr.sources] whose own mapping applies.")
@click.option("--patient", metavar="ID", help="The Patient to read, where the Bundle has several.")
def check_ehr(bundle: Path, source: str | None, patient: str | None, **options: Any) -> None:
    """Show which results in a FHIR Bundle would be used, and which left out. Nothing is stored."""

    settings = load_settings(**options)
    ehr, time_zone = settings.ehr, settings.time_zone
    if ehr.model is None:
        raise InputError("Give --config a file with `model` under [ehr], or try --demo.")
    if source is not None and source not in ehr.sources:
        raise InputError(f"The config has no [ehr.sources.{source}].")
    is_bundled = settings.demo and Store(BUNDLED).list_versions(parse_reference(ehr.model).name)
    artifact = find_artifact(Store(BUNDLED if is_bundled else settings.store), ehr.model)
    if not isinstance(artifact.model, PrognosisModel):
        raise InputError(f"[ehr] needs a prognosis model, and {ehr.model} is a {artifact.model.kind} model.")
    check_names(ehr, artifact.model)
    try:
        resources = unpack_bundle(json.loads(bundle.read_bytes()), patient)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{bundle} is not JSON: {error}.") from error
    except InputError as error:
        raise InputError(f"{bundle}: {error}") from error
    mapping = SiteMapping(ehr, source, artifact.model.markers, artifact.model.covariates)
    today = datetime.now(UTC).astimezone(time_zone).date()
    click.echo(f"Model: {artifact.reference}")
    sections = build_mapping_report(resources, mapping, artifact.model, today, time_zone)
    sections["Prefetch templates"] = [
        f"{key}: {query}" for key, query in build_prefetch_templates(ehr, source).items()
    ]
    for title, lines in sections.items():
        click.echo("\n  ".join([f"\n{title}", *(lines or ["none"])]))
