"""The reference has every public name, and docs/limits.md has the source's figures."""

import re
from importlib import import_module
from pathlib import Path

import pytest

import linmix

DOCS = Path(__file__).parent.parent / "docs"


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("reference/*.rst"))
    assert set(linmix.__all__) <= set(re.findall(r"^\.\. auto\w+:: (?:linmix\.)?(\w+)", text, re.MULTILINE))


def test_every_data_set_has_its_credit():
    text = (DOCS / "datasets.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\w+)` \| .+ \| .+ \|$", text, re.MULTILINE)) == set(linmix.datasets.NAMES)


def test_the_files_that_the_docs_name_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md"))
    folders = (DOCS.parent / name for name in ("linmix", "tests", "benchmarks", "docs"))
    sources = [path.as_posix() for folder in folders for path in folder.rglob("*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", text))
    assert named
    assert not [name for name in named if not any(path.endswith(f"/{name}") for path in sources)]


@pytest.mark.parametrize(
    ("row", "constant"),
    [
        ("characters of a formula", "formula.parser.MAX_LENGTH"),
        ("nesting of brackets", "formula.parser.MAX_DEPTH"),
        ("terms in an expansion", "formula.terms.MAX_TERMS"),
        ("pairs of terms", "formula.terms.MAX_PRODUCTS"),
        ("distance between the ends", "design.calls.functions.MAX_RANGE"),
        ("degree of `poly`", "design.calls.transforms.MAX_BASIS"),
        ("fixed columns", "design.make_spec.MAX_COLUMNS"),
        ("columns of one random term", "design.make_spec.MAX_RANDOM_COLUMNS"),
        ("columns of an unstructured one", "design.make_spec.MAX_UNSTRUCTURED"),
        ("parameters of `residual=`", "fitting.residual_model.MAX_PARAMETERS"),
        ("levels of a `cov=`", "fitting.known_covariance.MAX_LEVELS"),
        ("replicates", "inference.simulation.simulate.MAX_REPLICATES"),
        ("random effects in one cluster", "inference.fixed.sandwich.MAX_EFFECTS"),
        ("rows of `residual_cov`", "inference.estimates.residual_covariance.MAX_ROWS"),
        ("cells of the grid", "design.reference_grid.MAX_CELLS"),
        ("Dunnett's contrasts", "inference.prediction.max_t.MAX_SIMULATED"),
        ("in `influence`,", "inference.checks.row_influence.MAX_NEIGHBOURS"),
        ("in `influence(groups)`", "inference.checks.level_influence.MAX_WORK"),
        ("levels of a term of `aov`", "inference.aov.indicators.MAX_CROSSED_LEVELS"),
        ("levels of all random terms of `aov`", "inference.aov.henderson.MAX_TYPE_III_LEVELS"),
        ("panels", "report.plots.canvas.MAX_PANELS"),
        ("colours", "inference.checks.moderators.MAX_COLOURS"),
        ("`levels=`", "inference.checks.partial_residuals.MAX_LINES"),
    ],
)
def test_a_stated_limit_is_the_sources(row, constant):
    module, name = constant.rsplit(".", 1)
    lines = (DOCS / "limits.md").read_text(encoding="utf-8").splitlines()
    (line,) = (line for line in lines if line.startswith(f"| {row}"))
    assert line.endswith(f"| {getattr(import_module(f'linmix.{module}'), name):,} |")
