"""From text to terms."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linmix import InputError
from linmix.formula import parse_formula, parse_structure


def spelled(side):
    return " + ".join([str(int(side.intercept)), *(":".join(term) for term in side.terms)])


def marked(error):
    line, carets = str(error).splitlines()[-2:]
    return line[carets.index("^") : len(carets)]


@pytest.mark.parametrize(
    ("right", "want"),
    [
        ("a:b + c + b:a", "1 + c + a:b"),
        ("a * b - 1", "0 + a + b + a:b"),
        ("0 + a + 1", "1 + a"),
        ("a / b / c", "1 + a + a:b + a:b:c"),
        ("a + b %in% a", "1 + a + b:a"),
        ("(a + b + c)^2 - b:a", "1 + a + b + c + a:c + b:c"),
        ("(a + b)**1e9", "1 + a + b + a:b"),
        ("(a + x):a - x:a + log( x ) + log(x)", "1 + a + log( x )"),
        ("`a b` + yield + a.b + `|` + größe", "1 + a b + yield + a.b + | + größe"),
        (". - q + p:r", "1 + p + r + p:r"),
        ("I(a | b) +\n offset(z)", "1 + I(a | b)"),
    ],
)
def test_fixed_terms(right, want):
    assert spelled(parse_formula(f"log(y) ~ {right}", ["p", "y", "q", "r"]).fixed) == want


@pytest.mark.parametrize(
    ("right", "want"),
    [
        ("(x|g)", [("(x|g)", "1 + x", "us", False)]),
        ("((x - 1 || g))", [("(x - 1 || g)", "0 + x", "diag", False)]),
        ("(1 | a/b/c)", [(f"(1 | {group})", "1", "us", False) for group in ("c:b:a", "b:a", "a")]),
        ("cs(x | a + b, hom = TRUE)", [(f"cs(x | {group}, hom = TRUE)", "1 + x", "cs", True) for group in "ab"]),
        ("ar1(0 + t | g)", [("ar1(0 + t | g)", "0 + t", "ar1", True)]),
        ("ar1(0 + t | g, hom=FALSE)", [("ar1(0 + t | g, hom=FALSE)", "0 + t", "ar1", False)]),
        ("(1|g) + (1 | g)", [("(1|g)", "1", "us", False)]),
    ],
)
def test_random_terms(right, want):
    formula = parse_formula(f"~ z + {right}")
    assert [(bar.text, spelled(bar.left), bar.structure, bar.hom) for bar in formula.bars] == want
    assert spelled(formula.fixed) == "1 + z"


@pytest.mark.parametrize(
    ("text", "message", "place"),
    [
        ("y ~ x + 1|g", "own brackets", "|g"),
        ("y ~ (1 | a | b)", "one bar", "| a"),
        ("y ~ x + (1 | g", "never closed", "("),
        ("y ~ x)", "Unexpected", ")"),
        ("y ~ `x", "never closed", "`"),
        ("y ~ body mass", "backticks", "mass"),
        ("y ~ x +", "ends too early", ""),
        ("y + x", "needs a '~'", "y + x"),
        ("y ~ x ~ z", "only one", "y ~ x"),
        ("y ~ 2 * x", r"I\(2\)", "2"),
        ("y ~ x^0.5", "whole number", "0.5"),
        ("y ~ x + x**2", r"I\(x\*\*2\)", "x**2"),
        ("y ~ z * log(x)^2", r"I\(log\(x\)\^2\)", "log(x)^2"),
        ("y ~ (x - 1)^2", "does nothing", "(x - 1)^2"),
        ("y ~ (x + x^3 | g)", "does nothing", "x^3"),
        ("y ~ x * x", r"I\(x\^2\)", "x * x"),
        ("y ~ I(1 < x < 3)", "cannot be chained", "1 < x < 3"),
        ("y ~ 'x'", "backticks", "'x'"),
        ("y ~ x + y", "is the response", "y"),
        ("y ~ x * (1 | g)", "only be added", "(1 | g)"),
        ("y ~ x - offset(z)", "only be added", "offset(z)"),
        ("y ~ ((1 | a) | b)", "only be added", "(1 | a)"),
        ("y ~ (0 | g)", "neither", "0"),
        ("y ~ (x | 1)", "grouping column", "1"),
        ("y ~ ar(0 + t | g)", "Did you mean 'ar1'", "ar(0 + t | g)"),
        ("y ~ cs(x | g, hom = 2)", "only option", "hom = 2"),
    ],
)
def test_errors_mark_the_place(text, message, place):
    with pytest.raises(InputError, match=message) as caught:
        parse_formula(text)
    assert marked(caught.value) == place


def names(count, sign=" + "):
    return sign.join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (f"({names(30)})^20", "2,000 terms"),
        (names(40, " * "), "2,000 terms"),
        (f"({names(10)})^10:({names(10)})^10", "products of terms"),
        ("(" * 5000 + "x" + ")" * 5000, "50 deep"),
        ("-" * 5000 + "x", "50 deep"),
        (names(5000, ":"), "50 deep"),
        (names(20_000), "50,000 characters"),
    ],
    ids=range(7),
)
def test_limits(right, message):
    with pytest.raises(InputError, match=message) as caught:
        parse_formula(f"y ~ {right}")
    assert len(str(caught.value)) < 600


def test_a_long_sum_is_not_deep():
    assert len(parse_formula(f"y ~ {names(2000)}").fixed.terms) == 2000


PIECES = st.sampled_from([*"xg012.()()[]+-*/:^|~,=!`'\" \n\\%", "||", "%in%", "cs(", "offset(", "1e999", "hom"])


@settings(max_examples=500)
@given(st.text() | st.lists(PIECES).map(lambda pieces: "y ~ " + "".join(pieces)))
def test_any_text_gives_terms_or_carets(text):
    try:
        assert parse_formula(text, ["x", "y"]).text == text
    except InputError as error:
        assert set(str(error).splitlines()[-1].strip()) == {"^"}


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("ar1(time | subject)", ("ar1", ("time",), ("subject",), ())),
        ("us(`the visit` | arm/site:id)", ("us", ("the visit",), ("arm", "site", "id"), ("arm",))),
        ("sp_exp(x, y | a:b)", ("sp_exp", ("x", "y"), ("a", "b"), ())),
    ],
)
def test_structure_calls(text, want):
    call = parse_structure(text, ["time", "subject", "the visit", "arm", "site", "id", *"xyab"])
    assert (call.name, call.variables, call.groups, call.outer) == want


@pytest.mark.parametrize(
    ("text", "message", "place"),
    [
        ("time | id", "written as", "time | id"),
        ("ar(time | id)", "Did you mean 'ar1'", "ar(time | id)"),
        ("ar1(tme | id)", "Did you mean 'time'", "tme"),
        ("ar1(log(time) | id)", "name of a column", "log(time)"),
    ],
)
def test_bad_structure_calls(text, message, place):
    with pytest.raises(InputError, match=message) as caught:
        parse_structure(text, columns=["time", "id"])
    assert marked(caught.value) == place
