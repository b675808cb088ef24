"""The example notebook and the Python page's code run."""

import re

import nbformat
from nbclient import NotebookClient

import nextmarker
import nextmarker_training
from nextmarker_training.demo.clinic import write_clinic
from tests.support.samples import ROOT


def test_notebook_runs_without_printing_and_shows_its_plots(tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / "prognosis.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {output.output_type for output in outputs} == {"execute_result"}
    assert sum("image/svg+xml" in output.data for output in outputs) == 2
    assert "Recalibrated from clinic@1-" in outputs[-1].data["text/html"]


def test_python_page_runs_and_names_the_whole_api(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, namespace = (ROOT / "docs/reference/python.md").read_text(), {}
    assert [name for name in (*nextmarker.__all__, *nextmarker_training.__all__) if name not in page] == []
    write_clinic(tmp_path / "demo", 150, seed=0)
    for block in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(block, namespace)
    assert set(namespace["risks"]["years"]) == {1, 3}
    assert 0 < namespace["answer"]["probability"] < 1
