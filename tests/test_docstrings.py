"""`help()` on anything public gives NumPy's sections. The examples in them run as doctests."""

import inspect
import re

import pytest

import linmix
from linmix.report.side_by_side import SideBySide
from linmix.report.summary import Summary
from linmix.results.bootstrap import Bootstrap
from linmix.results.means import Means

CLASSES = [linmix.Results, linmix.Model, linmix.ManyResults, Bootstrap, Means, Summary, SideBySide]
ORDER = ["Parameters", "Attributes", "Returns", "Raises", "Warns", "References", "Examples"]
PUBLISHED = """
    fit compare power Results.coef_table Results.t_test Results.f_test Results.anova Results.ranova Results.conf_int
    Results.varcorr_int Results.ranef Results.blups Results.predict_interval Results.emmeans Results.emtrends Results.r2
    Results.icc Results.influence Results.bootstrap Means.pairs Means.contrast
    Means.test Means.letters Means.effect_size ManyResults.coef_table ManyResults.anova
"""


def public(owner, kind):
    return {name: member for name, member in inspect.getmembers(owner, kind) if not name.startswith("_")}


def sections(member):
    _, *parts = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(member))
    assert parts[::2] == [title for title in ORDER if title in parts[::2]]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def listed(section):
    """The names that head the entries of a section."""
    heads = (line.partition(" : ")[0] for line in section.splitlines() if line[:1].strip())
    return {name.lstrip("*") for head in heads for name in head.split(", ")}


CALLS = public(linmix, inspect.isfunction) | {"datasets.load": linmix.datasets.load}
CALLS |= {f"{cls.__name__}.{name}": call for cls in CLASSES for name, call in public(cls, inspect.isfunction).items()}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_says_what_it_returns_and_has_an_example(name):
    described = sections(CALLS[name])
    assert described["Returns"]
    assert ">>> " in described["Examples"]


@pytest.mark.parametrize("call", [*CALLS.values(), linmix.Model], ids=[*CALLS, "Model"])
def test_a_call_describes_exactly_its_parameters(call):
    assert listed(sections(call).get("Parameters", "")) == set(inspect.signature(call).parameters) - {"self"}


@pytest.mark.parametrize("name", PUBLISHED.split())
def test_a_published_method_has_its_reference(name):
    assert re.search(r"\(\d{4}\)", sections(CALLS[name])["References"])


@pytest.mark.parametrize("cls", CLASSES)
def test_a_class_lists_its_attributes_and_has_an_example(cls):
    described = sections(cls)
    properties = public(cls, lambda member: isinstance(member, property))
    fields = {name for name in getattr(cls, "__dataclass_fields__", ()) if not name.startswith("_")}
    assert listed(described["Attributes"]) == {*properties, *fields}
    assert all(inspect.getdoc(member) for member in properties.values())
    assert ">>> " in described["Examples"]
