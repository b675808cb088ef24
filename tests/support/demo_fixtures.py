import pytest

from nextmarker_training.cohort.load import load_cohort
from nextmarker_training.demo.cohort import write_demo


@pytest.fixture(scope="session")
def demo_files(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"), 80, seed=1)


@pytest.fixture(scope="session")
def demo(demo_files):
    """(Cohort, Study)."""
    return load_cohort(*demo_files)
