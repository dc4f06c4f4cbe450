"""Whatever a user may rightly type is accepted, and means what it should.

The fuzzers that allow an `InputError`, as in `test_typed_text.py`, would pass if everything were refused. These draw
from grammars of valid text alone.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linmix
from tests.oracle import DenseFit
from tests.structured import FORMS, trial

DATA = trial(subjects=24, seed=3)
FIT = linmix.fit("y ~ x * arm + factor(t) + (1 | id)", DATA)


def some_of(choices, fewest=1, most=3):
    return st.lists(st.sampled_from(choices), min_size=fewest, max_size=most, unique=True)


FIXED = some_of(["x", "arm", "factor(t)", "log(w)", "I(u * u)", "x * arm", "x:u", "offset(u)"])
INTERCEPT = st.sampled_from(["", "1 + ", "0 + "])
BY_SUBJECT = ["(1 | id)", "(x | id)", "(x || id)", "(0 + x | id)", "diag(x + u | id)", "(1 | site/id)"]
BY_RATER = ["(1 | rater)", "(1 | rater:arm)", "diag(0 + arm | rater, hom = TRUE)"]
RANDOM = st.builds(list.__add__, some_of(BY_SUBJECT, 0, 1), some_of(BY_RATER, 0, 1))
SPACES = st.sampled_from(["", " ", "  ", "\n"])


def assert_is_the_oracles(formula, **options):
    res = linmix.fit(formula, DATA, **options)
    model = DenseFit(res, DATA, **options)
    assert res.converged
    assert_allclose(res.params, model.beta, atol=1e-6)
    assert_allclose(res.fittedvalues, model.offset + model.X @ model.beta + model.Z @ model.b, atol=1e-6)
    return res


@settings(max_examples=40)
@given(INTERCEPT, FIXED, RANDOM, SPACES)
def test_formulas(intercept, fixed, random, space):
    formula = f"y ~ {intercept}{' + '.join(fixed + random)}"
    res = assert_is_the_oracles(formula)
    assert linmix.fit(formula.replace(" ", space), DATA).llf == pytest.approx(res.llf)


@settings(max_examples=20)
@given(st.sampled_from(FORMS), st.sampled_from(["id", "site:id", "arm/id"]))
def test_residual_structures(form, grouping):
    assert_is_the_oracles("y ~ x + (1 | rater)", residual=f"{form}(t | {grouping})")


@settings(max_examples=15)
@given(some_of(["x", "arm", "factor(t)", "log(w)", "x:u"], most=2))
def test_variance_models(terms):
    assert_is_the_oracles("y ~ x + (1 | site)", variance=f"~ {' + '.join(terms)}")


def arithmetic(operands):
    """R's text and its values, from those of the operands."""
    operations = {
        "({} + {})": np.add,
        "({} - {})": np.subtract,
        "({} * {})": np.multiply,
        "({} / (1 + {}^2))": lambda a, b: a / (1 + b**2),
        "pmax({}, {})": np.maximum,
        "sqrt(abs({} - {}))": lambda a, b: np.sqrt(np.abs(a - b)),
        "ifelse(t > 1, {}, -{})": lambda a, b: np.where(DATA.t > 1, a, -b),
    }
    return st.builds(
        lambda text, a, b: (text.format(a[0], b[0]), operations[text](a[1], b[1])),
        st.sampled_from(list(operations)),
        operands,
        operands,
    )


ATOMS = st.sampled_from([*((name, DATA[name].to_numpy()) for name in "xut"), ("2", 2.0), ("0.5", 0.5)])


@settings(max_examples=60)
@given(st.recursive(ATOMS, arithmetic, max_leaves=5))
def test_expressions(expression):
    text, values = expression
    assert_allclose(linmix.Model(f"y ~ 0 + I(w + {text})", DATA).X[:, 0], DATA.w + values, atol=1e-12)


MULTIPLES = st.dictionaries(st.sampled_from(list(FIT.params.index)), st.sampled_from([-3, -1, 0.5, 2]), min_size=1)


@settings(max_examples=40)
@given(MULTIPLES, st.sampled_from(["{1} * {0}", "{0} * {1}", "`{0}` * ({1})"]), st.sampled_from([0, 1, -2.5]))
def test_hypotheses(multiples, product, null):
    text = f"{' + '.join(product.format(*pair) for pair in multiples.items())} = {null}"
    row = np.array([multiples.get(label, 0) for label in FIT.params.index])
    t = (row @ FIT.params - null) / np.sqrt(row @ FIT.cov_params() @ row)
    assert [FIT.t_test(text).t.iloc[0], FIT.f_test(text).F] == pytest.approx([t, t**2])
