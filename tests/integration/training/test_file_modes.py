"""Every output that can hold people's rows is private under umask 022."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from nextmarker.db.database import Database
from nextmarker_training.cli import main
from nextmarker_training.demo.tables import simulate_differential_table, simulate_screening_table


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def run_command(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_private(directory):
    paths = [directory, *directory.rglob("*")]
    assert any(path.is_file() for path in paths)
    assert {path: path.stat().st_mode & 0o777 for path in paths} == {
        path: 0o700 if path.is_dir() else 0o600 for path in paths
    }


@pytest.mark.parametrize(
    "command",
    [
        "cohort demo-cohort.csv --study demo-study.toml --out out/nested/plain.csv",
        "cohort demo-cohort.csv --study demo-study.toml --out out/plain.xlsx",
        "evaluate demo-cohort.csv --study demo-study.toml --out out "
        "--variant linear --folds 2 --no-sweep --workers 1",
        "fit-differential clinic.csv --name m --label diagnosis --out out/a",
        "rank volunteers.csv --model m --out out/ranking.csv",
    ],
)
def test_outputs_are_private(command):
    run_command("simulate --subjects 80 --out .")
    simulate_differential_table(60, seed=1).to_csv("clinic.csv", index=False)
    simulate_screening_table(60, seed=1).to_csv("volunteers.csv", index=False)
    if command.startswith("rank"):
        run_command("fit-screening volunteers.csv --name m --budget 1 --target suvr")
    run_command(command)
    assert_private(Path("out"))


def test_a_replaced_output_becomes_private_and_its_directory_keeps_its_mode():
    run_command("simulate --subjects 80 --out .")
    Path("shared").mkdir()
    Path("shared/plain.csv").write_text("earlier run")
    run_command("cohort demo-cohort.csv --study demo-study.toml --out shared/plain.csv")
    assert Path("shared/plain.csv").stat().st_mode & 0o777 == 0o600
    assert Path("shared").stat().st_mode & 0o777 == 0o755


def test_sqlite_files_are_private():
    with (
        closing(Database("sqlite:///data/nextmarker.db")) as database,
        database.open_write_transaction() as connection,
    ):
        connection.exec_driver_sql("CREATE TABLE example (value)")
        assert len(list(Path("data").iterdir())) == 3
        assert_private(Path("data"))
