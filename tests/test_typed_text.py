"""Whatever a user types, as a formula, an option or a hypothesis, gives finite numbers or an `InputError`."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import linmix
from linmix.covariance.forms import RESIDUAL_FORMS
from linmix.design.calls.functions import FUNCTIONS, RESERVED
from tests.awkward import study

DATA = study().assign(one=1.0, row=np.arange(40))
FIT = linmix.fit("y ~ x * f + I(2 * x) + (1 | g)", DATA)


def spelled(template, *parts):
    return st.builds(template.format, *parts)


def sums(terms):
    return st.lists(terms, min_size=1, max_size=3).map(" + ".join)


def damaged(texts):
    """Now and then, with a character put in or replaced."""
    slips = st.builds(
        lambda text, at, skip, sign: text[:at] + sign + text[at + skip :],
        texts,
        st.integers(0, 25),
        st.integers(0, 1),
        st.sampled_from([*"()[]|~+-*/:^,=.`'\\01 \n", "", "é"]),
    )
    return st.integers(0, 4).flatmap(lambda pick: slips if pick == 4 else texts)


NUMBERS, GROUPS = st.sampled_from(["x", "t", "w", "one", "row"]), st.sampled_from(["g", "c", "f", "t", "one", "row"])
CONSTANTS = st.sampled_from(["2", "3", "0", "0.5", "-1", "1e300", "Inf", "'a'", "TRUE", "NULL", "c(0, 2, 200)"])
CALLS = st.sampled_from([*RESERVED, *FUNCTIONS, "offset"])
VARIABLES = st.recursive(
    NUMBERS | GROUPS,
    lambda inner: (
        spelled("{}({})", CALLS, inner)
        | spelled("{}({}, {})", CALLS, inner, CONSTANTS | inner)
        | spelled("I({} {} {})", inner, st.sampled_from(["+", "*", "/", "^", ">", "%in%"]), CONSTANTS | inner)
    ),
    max_leaves=2,
)
FIXED = sums(VARIABLES | st.sampled_from("01") | spelled("{}{}{}", VARIABLES, st.sampled_from(":*/"), NUMBERS | GROUPS))
GROUPINGS = GROUPS | spelled("{}{}{}", GROUPS, st.sampled_from(":/+"), GROUPS)
LEFT = st.sampled_from(["1", "1", "x", "0 + f", "0 + t", "one", "0 + factor(t)"]) | VARIABLES
BARS = spelled("{}({} | {})", st.sampled_from(["", "", "diag", "cs", "ar1"]), LEFT, GROUPINGS)
FORMULAS = spelled("y ~ {}", FIXED) | spelled("y ~ {} + {}", FIXED, BARS) | spelled("y ~ x + {} + {}", BARS, BARS)
RESIDUALS = spelled(
    "{}({} | {})",
    st.sampled_from(list(RESIDUAL_FORMS)),
    st.sampled_from(["t", "t", "x", "f", "one", "t, w"]),
    GROUPINGS,
)
LABELS = st.sampled_from([*FIT.params.index, "I(2 * x)", "`x`", "f"])
PRODUCTS = LABELS | CONSTANTS | spelled("{} {} {}", LABELS | CONSTANTS, st.sampled_from("*/-"), LABELS | CONSTANTS)
HYPOTHESES = st.lists(sums(PRODUCTS) | spelled("{} = {}", PRODUCTS, PRODUCTS), min_size=1, max_size=2).map(", ".join)


def check(formula, **options):
    try:
        res = linmix.fit(formula, DATA, **options)
    except linmix.InputError:
        return
    assert res.summary().as_text()
    for values in (res.llf, res.coef_table(), res.varcorr.vcov, res.fittedvalues):
        assert np.isfinite(np.asarray(values)).all()


@settings(max_examples=120)
@given(damaged(FORMULAS))
def test_formulas(formula):
    check(formula)


@settings(max_examples=40)
@given(st.sampled_from(["y ~ x", "y ~ f + (1 | c)"]), damaged(RESIDUALS))
def test_residual_structures(formula, residual):
    check(formula, residual=residual)


@settings(max_examples=40)
@given(st.sampled_from(["y ~ x", "y ~ f + (1 | g)"]), damaged(spelled("~ {}", FIXED)))
def test_variance_models(formula, variance):
    check(formula, variance=variance)


@settings(max_examples=100)
@given(damaged(HYPOTHESES), st.sampled_from([FIT.t_test, FIT.f_test]))
def test_hypotheses(hypothesis, method):
    try:
        table = method(hypothesis)
    except linmix.InputError:
        return
    assert not np.isnan(table.to_numpy()).any()
