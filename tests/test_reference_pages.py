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
    ("phrase", "constant"),
    [
        ("A formula may have {} characters", "formula.parser.MAX_LENGTH"),
        ("nested {} deep", "formula.parser.MAX_DEPTH"),
        ("expand to {} terms", "formula.terms.MAX_TERMS"),
        ("multiply {} pairs of terms", "formula.terms.MAX_PRODUCTS"),
        ("`1:3` may be {} apart", "design.calls.functions.MAX_RANGE"),
        ("`cut(x, n)` may be up to {}.", "design.calls.transforms.MAX_BASIS"),
        ("may be {} fixed columns", "design.make_spec.MAX_COLUMNS"),
        ("One random term may have {} columns", "design.make_spec.MAX_RANDOM_COLUMNS"),
        ("or {} if it is unstructured", "design.make_spec.MAX_UNSTRUCTURED"),
        ("may have {} loadings", "design.make_spec.MAX_LOADINGS"),
        ("`variance=` may have {} parameters", "fitting.residual_model.MAX_PARAMETERS"),
        ("may join {} rows", "design.known_residual.MAX_BLOCK"),
        ("`cov=` matrix may have {} levels", "fitting.known_covariance.MAX_LEVELS"),
        ("may have {} categories", "fitting.family_response.MAX_CATEGORIES"),
        ("may each have {} columns", "fitting.family_model.MAX_EXTRA_COLUMNS"),
        ("up to {} replicates", "inference.simulation.simulate.MAX_REPLICATES"),
        ("takes {} expressions", "inference.estimates.derived.MAX_EXPRESSIONS"),
        ("CR2 may have {} random effects", "inference.fixed.sandwich.MAX_EFFECTS"),
        ("`marginal_cov` give up to {} rows", "inference.estimates.blups.MAX_EFFECTS"),
        ("`cov` of means up to {}.", "inference.estimates.residual_covariance.MAX_ROWS"),
        ("span {} cells of the grid", "design.reference_grid.MAX_CELLS"),
        ("take {} contrasts in a family", "inference.prediction.max_t.MAX_SIMULATED"),
        ("up to {} residuals may depend", "inference.checks.row_influence.MAX_NEIGHBOURS"),
        ("the number of rows, may be {}.", "inference.checks.level_influence.MAX_WORK"),
        ("give a subject {} cells", "inference.aov.repeated_measures.MAX_CELLS"),
        ("a larger one may have {} levels", "inference.aov.indicators.MAX_CROSSED_LEVELS"),
        ("random terms together may have {}.", "inference.aov.henderson.MAX_TYPE_III_LEVELS"),
        ("may have {} panels", "report.plots.canvas.MAX_PANELS"),
        ("and {} colours", "inference.checks.moderators.MAX_COLOURS"),
        ("may name {} levels", "inference.checks.partial_residuals.MAX_LINES"),
    ],
)
def test_a_stated_limit_is_the_sources(phrase, constant):
    module, name = constant.rsplit(".", 1)
    text = " ".join((DOCS / "limits.md").read_text(encoding="utf-8").split())
    assert phrase.format(f"{getattr(import_module(f'linmix.{module}'), name):,}") in text
