"""Sample data that cannot be distributed with the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE_DIRECTORY = Path(os.environ.get("NEXTMARKER_SAMPLES", ROOT.parent / "shared" / "data"))


def get_sample_path(name):
    if not (SAMPLE_DIRECTORY / name).exists():
        pytest.skip(f"{name} is not distributed with nextmarker: put it in the directory $NEXTMARKER_SAMPLES")
    return SAMPLE_DIRECTORY / name
