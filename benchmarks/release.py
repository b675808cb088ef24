"""The source of release 0.1.0, for goals that are ratios to its time. Needs the repository's history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

RELEASE_COMMIT = "9d321f9"
SOURCE_DIRECTORIES = ("app", "model_store", "training")


def extract_release(directory: Path) -> dict[str, str]:
    """Returns an environment in which the programs run the release, with the installed libraries."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", RELEASE_COMMIT, *SOURCE_DIRECTORIES]
    archive_bytes = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
        archive.extractall(directory, filter="data")
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(directory / name) for name in SOURCE_DIRECTORIES)}
