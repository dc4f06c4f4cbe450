"""Whatever a user types, as a formula, an option or a hypothesis, gives finite numbers or an `InputError`."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import linmix
from linmix.covariance.forms import RESIDUAL_FORMS
from linmix.design.calls.functions import FUNCTIONS, RESERVED
from linmix.families.forms import FAMILY_FORMS
from tests.awkward import study

DATA = study().assign(one=1.0, row=np.arange(40), k=lambda rows: rows.y % 4, share=lambda rows: rows.y % 4 / 3)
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
        st.sampled_from([*"()[]{}|~+-*/:^,=.`'\\01 \n", "", "é"]),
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
        | spelled("{{{} {} {}}}", inner, st.sampled_from(["+", "**", "<"]), CONSTANTS | inner)
        | spelled("Q({})", spelled("'{}'", inner) | inner)
        | spelled("{}({}, by = {})", st.sampled_from(["center", "ave"]), inner, GROUPS)
        | spelled("I({} {} {})", inner, st.sampled_from(["+", "*", "/", "^", ">", "%in%"]), CONSTANTS | inner)
    ),
    max_leaves=2,
)
FIXED = sums(VARIABLES | st.sampled_from("01") | spelled("{}{}{}", VARIABLES, st.sampled_from(":*/"), NUMBERS | GROUPS))
GROUPINGS = GROUPS | spelled("{}{}{}", GROUPS, st.sampled_from(":/+"), GROUPS)
LEFT = st.sampled_from(["1", "1", "x", "0 + f", "0 + t", "one", "0 + factor(t)"]) | VARIABLES
BARS = spelled("{}({} | {})", st.sampled_from(["", "", "diag", "cs", "ar1"]), LEFT, GROUPINGS)
BARS |= spelled("rr({} | {}, d = {})", LEFT, GROUPS, st.sampled_from("12") | CONSTANTS)
FORMULAS = spelled("y ~ {}", FIXED) | spelled("y ~ {} + {}", FIXED, BARS) | spelled("y ~ x + {} + {}", BARS, BARS)
RESIDUALS = spelled(
    "{}({} | {})",
    st.sampled_from(list(RESIDUAL_FORMS)),
    st.sampled_from(["t", "t", "x", "f", "one", "t, w"]),
    GROUPINGS,
)
RESIDUALS |= spelled(
    "{}({})", st.sampled_from(["ar1", "sp_exp", "sp_gau", "sp_sph"]), st.sampled_from(["row", "x, t", "t"])
)
RESIDUALS |= spelled("ar1({}) * {}({})", GROUPS, st.sampled_from(["ar1", "ar1", "cs"]), GROUPS | st.just("t | c"))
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


def refusable(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except linmix.InputError:
        return None


COUNTS = st.sampled_from(["k", "3 - k", "w", "w - k", "share", "f", "3", "0", "-1"])
RESPONSES = st.sampled_from(["k", "k", "y", "f", "c", "k > 1", "share", "y / 128", "ordered(k)", "cut(y, 3)", "one"])
RESPONSES |= spelled("cbind({}, {})", COUNTS, COUNTS) | spelled("cbind({})", sums(COUNTS))
PARTS = damaged(spelled("~ {}", st.sampled_from(["1", "f", "0 + f", "offset(t)", "(1 | g)", "0"]) | FIXED))
FAMILY_OPTIONS = st.sampled_from([{}, {}, {"weights": "w"}, {"link": "cloglog"}, {"quadrature": 1}, {"quadrature": 4}])


def check_family(formula, **options):
    """Only what has no finite estimate may lack a standard error."""
    if res := refusable(linmix.fit, formula, DATA, **options):
        assert res.summary().as_text() and (res.bse > 0).all()
        for values in (res.llf, res.params, res.varcorr.vcov):
            assert np.isfinite(np.asarray(values)).all()
        by_row = np.c_[res.fittedvalues, res.residuals("quantile", seed=0)]
        assert np.isfinite(by_row).all(1).sum() == res.nobs  # a row of no trials is left out


@settings(max_examples=120)
@given(
    st.sampled_from(list(FAMILY_FORMS)),
    damaged(RESPONSES),
    st.sampled_from(["x", "f + (1 | g)", "0 + f", "0", "(1 | row)"]),
    FAMILY_OPTIONS,
)
def test_responses_of_families(family, response, terms, options):
    check_family(f"{response} ~ {terms}", family=family, **options)


@settings(max_examples=30)
@given(st.sampled_from(["dispersion", "zero_inflation"]), PARTS)
def test_parts_of_families(part, formula):
    check_family("k ~ x", family="negative_binomial", **{part: formula})


CELLS = spelled("{}{}{}", GROUPS, st.sampled_from("*:+/"), GROUPS)
STRATA = GROUPS | CELLS | spelled("{}/({})", GROUPS, CELLS) | VARIABLES


@settings(max_examples=60)
@given(damaged(spelled("y ~ {} + {}", GROUPS | CELLS | NUMBERS, spelled("Error({})", STRATA) | BARS)))
def test_error_strata(formula):
    if anova := refusable(linmix.aov, formula, DATA):
        assert str(anova) and (anova.table.sum_sq >= 0).all() and not (anova.table.p > 1).any()


PREDICTORS = st.sampled_from(["f", "f", "x", "`f`", "1", "g", "I(2 * x)"])
SIDES = PREDICTORS | spelled("{} {} {}", PREDICTORS, st.sampled_from("*:+-"), PREDICTORS)


@settings(max_examples=60)
@given(damaged(spelled("~ {}", SIDES) | spelled("~ {} | {}", SIDES, SIDES) | spelled("pairwise ~ {}", SIDES)))
def test_formulas_of_means(formula):
    if means := refusable(FIT.emmeans, formula):
        assert np.isfinite(means.table.to_numpy()).all()


OF_VARIANCES = st.recursive(
    st.sampled_from(["g", "Residual", "`g`", "x"]) | CONSTANTS,
    lambda inner: (
        spelled("({} {} {})", inner, st.sampled_from("+-*/^"), inner)
        | spelled("{}({})", st.sampled_from(["sqrt", "log", "exp", "abs", "factor"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=80)
@given(damaged(OF_VARIANCES), st.sampled_from(["wald", "wald", "wald", "profile"]))
def test_derived_quantities(expression, method):
    if (table := refusable(FIT.derived, expression, method)) is not None:
        (row,) = table.itertuples()
        assert str(table) and not (row.lower > row.estimate or row.estimate > row.upper)
        assert np.isfinite(row.estimate) or not np.isfinite(row.se)  # as for log(0)


ANIMALS = st.sampled_from([*DATA.c.unique(), "d", 0, "", None, 1.5])


@settings(max_examples=60)
@given(st.lists(st.tuples(ANIMALS, ANIMALS, ANIMALS), max_size=6))
def test_pedigrees(rows):
    if (pedigree := refusable(linmix.Pedigree, pd.DataFrame(rows, columns=["animal", "sire", "dam"]))) is not None:
        assert pedigree.inbreeding.between(0, 1).all()
        check("y ~ x + (1 | c)", cov={"c": pedigree})
