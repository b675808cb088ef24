"""A built wheel, with no extra, works outside the checkout."""

import os
import subprocess
import sys
import venv

import pytest

from nextmarker_training.demo.cohort import simulate_demo_cohort
from tests.support.samples import ROOT
from tests.support.server import Server


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT], check=True)
    venv.create(directory / "venv")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        directory / "venv/bin/python",
        "install",
        "--quiet",
        "--no-compile",
    ]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", *directory.glob("*.whl")], check=True)
    return directory / "venv/bin"


def test_a_bare_install_serves_the_demo_and_names_a_missing_extra(programs, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", os.fspath(programs / "python"))
    with Server(tmp_path) as server:
        api = server.create_client(key=server.demo_key)
        assert api.post("/v1/assessments", json={"model": "demo-auto", "age": 74}).json()["decision"] == "NZ"
        assert api.get("/v1/models").is_success
        browser = server.create_client(None)
        assert all(browser.get(path).is_success for path in ("/docs", "/sign-in", "/static/base.css"))
        rejected = api.post("/v1/screenings", json={"model": "demo-screening", "features": {}})
        assert "screening" in rejected.json()["detail"]

    simulate_demo_cohort(40, seed=0).to_csv(tmp_path / "cohort.csv", index=False)
    for command, extra in [
        (["nextmarker-train", "fit", "cohort.csv", "--name", "m"], "train"),
        (["nextmarker", "keys", "list", "--database", "postgresql://127.0.0.1/none"], "postgres"),
    ]:
        result = subprocess.run(
            [programs / command[0], *command[1:]], cwd=tmp_path, capture_output=True, text=True
        )
        assert (result.returncode, f"nextmarker[{extra}]" in result.stderr) == (2, True)
