"""The layers import in one direction only, as docs/architecture.md draws them."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import linmix

ROOT = Path(linmix.__file__).parent
SHARED = ["exceptions", "pickling", "arrays", "distributions", "progress", "parallel"]
LAYERS = [
    *SHARED,
    "datasets",
    "linalg",
    "covariance",
    "families",
    "formula",
    "design",
    "arguments",
    "engine",
    "optimize",
]
LAYERS += ["fitting", "inference", "report", "results", "many", "api"]
MODULES = sorted(path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py")
# What a layer must not know, although it stands lower or outside.
ENGINE = {"engine", "optimize"}
NAMES = {"pandas", "formulaic", "formula", "design", "exceptions"}
UNKNOWN = {"formula": {"numpy", "pandas", "datasets"}}
UNKNOWN |= dict.fromkeys(["linalg", "covariance", "families", *ENGINE], NAMES)
UNKNOWN |= dict.fromkeys(LAYERS[LAYERS.index("inference") :], ENGINE)


def imported(path):
    """The layers and the outside packages that a module imports, at its top or in a function."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.removeprefix("linmix.").split(".")[0] for name in names}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_earlier_ones(layer):
    own = [path for path in MODULES if path.relative_to(ROOT).parts[0].removesuffix(".py") == layer]
    forbidden = {*LAYERS[LAYERS.index(layer) + 1 :], *UNKNOWN.get(layer, ())}
    assert own
    assert not {str(path.relative_to(ROOT)): imports for path in own if (imports := imported(path) & forbidden)}


def test_nothing_above_fitting_reads_the_insides_of_a_fit():
    above = [path for path in MODULES if path.relative_to(ROOT).parts[0] in LAYERS[LAYERS.index("inference") :]]
    nodes = (node for path in above for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    assert not {node.attr for node in nodes if isinstance(node, ast.Attribute)} & {
        "objective",
        "solution",
        "phi",
        "members",
    }


def test_every_module_is_in_a_layer():
    assert {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in MODULES} == set(LAYERS)


def test_the_import_leaves_out_what_few_calls_use():
    topics = "scipy.special", "linmix.inference.checks", "linmix.inference.likelihood"
    code = (
        "import sys, pandas, scipy.linalg, scipy.sparse; before = set(sys.modules); import linmix;"
        f"print(*sorted(set({topics}) & (set(sys.modules) - before)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_no_private_name_is_imported():
    nodes = (node for path in MODULES for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    names = (alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names)
    assert not [name for name in names if name.startswith("_")]


def test_a_fit_and_its_summary_load_nothing_heavy():
    code = (
        "import sys, linmix; str(linmix.fit('Reaction ~ Days + (Days | Subject)', linmix.datasets.load('sleepstudy')));"
        "print(*sorted({'matplotlib', 'dask', 'scipy.stats', 'scipy.optimize', 'tqdm'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
