"""docs/api.md has every public name with its arguments, and docs/limits.md has the source's figures."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import linmix
from linmix.inference.simulation.bootstrap import Bootstrap
from linmix.report.render import Report
from linmix.results.means import Means

DOCS = Path(__file__).parent.parent / "docs"
SPANS = re.findall(r"`([^`]+)`", (DOCS / "api.md").read_text(encoding="utf-8"))
CLASSES = (linmix.Results, linmix.Model, linmix.ManyResults, linmix.AnovaResults, Bootstrap, Means, Report)
PUBLIC = [(linmix, name) for name in linmix.__all__]
PUBLIC += [(owner, name) for owner in CLASSES for name in dir(owner) if not name.startswith("_")]


def spelled(parameter):
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    default = re.escape(f"={parameter.default!r}".replace("'", '"'))
    return rf"(\*, )?{re.escape(stars + parameter.name)}({default})?"


@pytest.mark.parametrize(("owner", "name"), PUBLIC, ids=[f"{owner.__name__}.{name}" for owner, name in PUBLIC])
def test_a_public_name_is_listed_with_its_arguments(owner, name):
    member, pattern = getattr(owner, name), name
    if inspect.isfunction(member) or member is linmix.Model:
        parameters = [each for each in inspect.signature(member).parameters.values() if each.name != "self"]
        pattern += rf"\({', '.join(map(spelled, parameters))}\)"
    assert any(re.fullmatch(pattern, span) for span in SPANS)


def test_every_data_set_is_listed():
    assert set(linmix.datasets.NAMES) <= set(SPANS)


def test_the_files_that_the_docs_name_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md"))
    folders = (DOCS.parent / name for name in ("linmix", "tests", "benchmarks"))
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
        ("distance between the ends", "design.functions.MAX_RANGE"),
        ("degree of `poly`", "design.transforms.MAX_BASIS"),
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
