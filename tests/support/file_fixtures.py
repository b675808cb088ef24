import textwrap

import pytest

from nextmarker_training.cohort.load import load_cohort


@pytest.fixture
def save(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8", newline="")
        return path

    return write_file


@pytest.fixture
def load(save):
    def load_table(table, study=None, **options):
        study_file = None if study is None else save("study.toml", study)
        return load_cohort(save("cohort.csv", table), study_file, **options)[0]

    return load_table
