"""Sends an export's patients to `POST /v1/imports` in batches."""

import json
from collections.abc import Iterator
from typing import Any

import httpx

from nextmarker.errors import InputError, UnavailableError
from nextmarker_training.cohort.patient_records import PatientEntry

MAX_BATCH_SIZE = 100
MAX_BATCH_BYTES = 500_000  # Half of the server's default `max_body_bytes`.
TIMEOUT_SECONDS = 120.0
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
RESUME_HINT = "Run the same command again to continue: nothing is stored twice."


def create_client(url: str, api_key: str) -> httpx.Client:
    try:
        base_url = httpx.URL(url)
    except httpx.InvalidURL:
        raise InputError("--url is not a valid URL.") from None
    is_https = base_url.scheme == "https"
    if not is_https and not (base_url.scheme == "http" and base_url.host in LOOPBACK_HOSTS):
        raise InputError("--url must start with https://, or with http:// for a loopback host.")
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError("The API key must be one line of ASCII text.")
    headers = {"Authorization": f"Bearer {api_key}"}
    # Unencrypted requests must not go to a proxy from the environment.
    return httpx.Client(base_url=base_url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=is_https)


def send_patients(
    client: httpx.Client, model: str, entries: list[PatientEntry], *, dry_run: bool
) -> Iterator[tuple[PatientEntry, dict[str, Any]]]:
    """Yield each entry with the server's `status` and `problems` for it."""
    body = {"model": model, "dry_run": dry_run}
    for batch in _split_batches(entries):
        try:
            response = client.post("/v1/imports", json=body | {"patients": [entry.body for entry in batch]})
        except httpx.TransportError as error:
            raise UnavailableError(f"The request to --url failed ({error!r}). {RESUME_HINT}") from None
        yield from zip(batch, _parse_results(response), strict=True)


def _split_batches(entries: list[PatientEntry]) -> Iterator[list[PatientEntry]]:
    batch: list[PatientEntry] = []
    byte_count = 0
    for entry in entries:
        size = len(json.dumps(entry.body))
        if batch and (len(batch) == MAX_BATCH_SIZE or byte_count + size > MAX_BATCH_BYTES):
            yield batch
            batch, byte_count = [], 0
        batch.append(entry)
        byte_count += size
    if batch:
        yield batch


def _parse_results(response: httpx.Response) -> list[dict[str, Any]]:
    is_json = "json" in response.headers.get("content-type", "")
    document: dict[str, Any] = response.json() if is_json else {"detail": "Check --url."}
    if response.is_success and "items" in document:
        return list(document["items"])
    hint = RESUME_HINT if response.is_server_error or response.status_code == 429 else ""
    message = f"The server responded with status {response.status_code}. {document.get('detail', '')} {hint}"
    raise InputError(message.strip())
