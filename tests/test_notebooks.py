"""The notebooks run, and are committed with the output of a clean run."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(notebook):
    """For each cell, the formats of its tables and figures."""
    return [[sorted(out.data) for out in cell.outputs if "data" in out] for cell in code_cells(notebook)]


def stderr(notebook):
    return "".join(out.text for cell in code_cells(notebook) for out in cell.outputs if out.get("name") == "stderr")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    cells, committed = code_cells(notebook), shown(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not stderr(notebook)
    assert path.stat().st_size < 500_000

    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert shown(notebook) == committed
    assert all(sum("image/png" in formats for formats in cell) <= 1 for cell in committed), "a figure is shown twice"
    assert not re.search(r"\w*Warning: .*", stderr(notebook))  # a slow machine may draw a progress bar there
