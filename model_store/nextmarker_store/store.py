"""A directory of JSON documents: `NAME/VERSION.json`, with later notes in `NAME/VERSION.notes/`.

A version is a sequence number and a checksum prefix, such as `2-9f3c41d7`. A logged version therefore
identifies one model, even after the store is emptied and refilled.
"""

import hashlib
import json
import os
import re
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any

from nextmarker_store.errors import DamagedModelError, StoreError, UnknownModelError

FORMAT = 1
BUNDLED = Path(__file__).with_name("bundled")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
VERSION = re.compile(r"([0-9]{1,9})-([0-9a-f]{8})")

Document = dict[str, Any]


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise StoreError(
            "A model's name is 1 to 64 letters, digits, '.', '_' or '-', and starts with a letter or digit."
        )


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def list_names(self) -> list[str]:
        return sorted(
            directory.name for directory in self.root.glob("*") if self.list_versions(directory.name)
        )

    def list_versions(self, name: str) -> list[str]:
        """Oldest first. Damaged versions are listed too, so that no other version is silently served."""
        return _list_versions(self.root / name) if NAME.fullmatch(name) else []

    def put_document(self, name: str, document: Document) -> str:
        """Store a new version, and return it."""
        check_name(name)
        return _append_document(self.root / name, document)

    def get_document(self, name: str, version: str) -> Document:
        return _read_document(self._get_path(name, version))

    def attach_note(self, name: str, version: str, note: Document) -> None:
        """Store `note` for `version`, whose own file is not modified."""
        _append_document(self._get_path(name, version).with_suffix(".notes"), note)

    def read_notes(self, name: str, version: str) -> list[Document]:
        directory = self._get_path(name, version).with_suffix(".notes")
        return [_read_document(directory / f"{note}.json") for note in _list_versions(directory)]

    def _get_path(self, name: str, version: str) -> Path:
        if version not in self.list_versions(name):
            raise UnknownModelError("The store holds no model of that name and version.")
        return self.root / name / f"{version}.json"


def _get_sequence_number(version: str) -> int:
    return int(version.partition("-")[0])


def _list_versions(directory: Path) -> list[str]:
    try:
        filenames = os.listdir(directory)  # noqa: PTH208  # Each visit calls this, and `Path.glob` is slow.
    except OSError:
        return []
    return list(_parse_versions(tuple(filenames)))


@lru_cache
def _parse_versions(filenames: tuple[str, ...]) -> list[str]:
    stems = (filename.removesuffix(".json") for filename in filenames if filename.endswith(".json"))
    return sorted(
        filter(VERSION.fullmatch, stems), key=lambda version: (_get_sequence_number(version), version)
    )


def _compute_checksum(document: Document) -> str:
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()


def _append_document(directory: Path, document: Document) -> str:
    checksum = _compute_checksum(document)
    version = f"{max(map(_get_sequence_number, _list_versions(directory)), default=0) + 1}-{checksum[:8]}"
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{uuid.uuid4().hex}.draft"
    try:
        with temporary_path.open("x", encoding="utf-8") as file:
            # Unlike `json.dump`, this uses the C encoder.
            file.write(json.dumps({"format": FORMAT, "sha256": checksum, "document": document}) + "\n")
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(directory / f"{version}.json")
    finally:
        temporary_path.unlink(missing_ok=True)
    for modified_directory in (directory, directory.parent):
        _sync_directory(modified_directory)
    return version


def _sync_directory(directory: Path) -> None:
    if os.name == "posix":  # Windows cannot open a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read_document(path: Path) -> Document:
    label = f"{path.parent.name}/{path.name}"
    try:
        envelope = json.loads(path.read_bytes())
        if envelope["format"] > FORMAT:
            raise DamagedModelError(
                f"{label} has format {envelope['format']}, and this release reads up to {FORMAT}. "
                "Upgrade nextmarker."
            )
        checksum = _compute_checksum(envelope["document"])
        if checksum != envelope["sha256"] or not path.stem.endswith(checksum[:8]):
            raise ValueError("checksum")
    except OSError as error:
        raise DamagedModelError(f"{label} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedModelError(
            f"{label} is damaged: its contents do not match its checksum. Restore it from a backup."
        ) from error
    return envelope["document"]
