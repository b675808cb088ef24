"""The manual's commands run and its reference is complete. `make docs` checks its links."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest

from nextmarker.cli import main as serving
from nextmarker_training.cli import main as training
from tests.support.database import find_free_port
from tests.support.samples import ROOT
from tests.support.server import Server


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run_shell(script, directory, port):
    """Return the script's output, and kill its process group."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (directory / "printed").open("w") as output:
        process = subprocess.Popen(
            ["bash", "-euc", script.replace("8000", str(port))],
            cwd=directory,
            env=os.environ | {"PATH": path},
            stdout=output,
            start_new_session=True,
        )
    try:
        assert process.wait(300) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return (directory / "printed").read_text()


def test_the_readmes_request_gets_the_answer_shown(tmp_path):
    with Server(tmp_path) as server:
        answer = json.loads(run_shell(extract_code_blocks("README.md", "sh")[1], tmp_path, server.port))
    documented = json.loads(extract_code_blocks("README.md", "json")[0])
    assert (answer["decision"], answer["next"]["time"]) == ("NZ", answer["now"])
    assert answer["risks"] == [pytest.approx(risk, abs=0.005) for risk in documented.pop("risks")]
    assert answer["next"] == pytest.approx(documented.pop("next"), abs=0.05)
    assert {name: answer[name] for name in documented} == pytest.approx(documented, abs=0.005)


def test_the_tutorial_takes_a_patient_to_a_decision_that_survives_a_restart(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    output = run_shell(
        "".join(extract_code_blocks("docs/tutorial/tutorial.md", "sh")), tmp_path, find_free_port()
    )
    _, first, second, visits = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert "140 events, 29 competing events and 143 censored subjects" in output
    assert "variant joint" in output
    assert [risk["years"] for risk in first["assessment"]["risks"]] == [1, 2, 3, 5]
    assert (first["assessment"]["decision"], "date" in first["assessment"]["next"]) == ("NZ", True)
    assert (second["assessment"]["decision"], second["assessment"]["basis"]) == ("converter", "no-test-pays")
    assert visits["items"] == [first["visit"], second["visit"]]
    assert (tmp_path / "cohorts/report/report.html").exists()


def iter_commands(group, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iter_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


@pytest.mark.parametrize(("program", "page"), [(training, "training.md"), (serving, "configuration.md")])
def test_every_command_and_option_is_in_the_reference(program, page):
    lines = (ROOT / "docs/reference" / page).read_text().splitlines()
    command_row = re.compile(r"\| `(?:nextmarker )?([a-z][a-z -]*?)(?: [A-Z].*?)?`")
    rows = {match[1]: line for line in lines if (match := command_row.match(line))}
    shared = "\n".join(line for line in lines if not command_row.match(line))
    for name, command in iter_commands(program):
        options = [option.opts[0] for option in command.params if isinstance(option, click.Option)]
        assert [option for option in options if option not in rows[name] + shared] == [], name


def test_the_readmes_links_resolve():
    targets = re.findall(r"\]\((?!http)([^)]*)\)", (ROOT / "README.md").read_text())
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
