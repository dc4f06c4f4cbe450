"""Names and calls inside a formula."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from linmix import InputError
from linmix.design import build
from linmix.design.calls.functions import FUNCTIONS, RESERVED

x = np.array([1.0, 2, 4, 8, 9, 12])
DATA = pd.DataFrame({"y": x[::-1], "x": x, "f": list("ababab"), "yield": x + 1, "a.b": x + 2, "a b": x + 3, 7: x + 4})


def double(values):
    values *= 2  # in place, which must not reach the design's own copy
    return values


@pytest.mark.parametrize(
    ("term", "want"),
    [
        ("yield", x + 1),
        ("log(a.b)", np.log(x + 2)),
        ("I(`a b`^2)", (x + 3) ** 2),
        ("`7`", x + 4),
        ("I(x**2 * 1e-3 + 2L)", x**2 / 1000 + 2),
        ("np.log1p(x)", np.log1p(x)),
        ("np.clip(x, 2, 9)", x.clip(2, 9)),
        ("I(x * math.e * k)", x * math.e * 3),
        ("I(double(x) + x)", 3 * x),
        ("I(x * vector)", x * np.arange(6)),
        ("log(x)", np.log(x)),
        ("I(x - mean(x))", x - 6),
        ("I(x - min(x))", x - 1),
        ("I(x - min(x, 0))", x),
        ("I(x / max(x, 3, a.b))", x / 14),
        ("I((x - x.mean()) / sd(x))", (x - 6) / x.std(ddof=1)),
        ("ifelse(x > 1, log(x - 1), 0)", np.log(np.maximum(x - 1, 1))),
        ("round(x / 7, 1)", (x / 7).round(1)),
        ("I(3 * x % 5 + 3 * x // 2)", 3 * x % 5 + 3 * x // 2),
        ("ifelse(x > 3, x.where(x > 3), 1)", np.where(x > 3, x, 1)),
        ("np.vander(x, 2)", x),
        ("I(f == 'b')", [0, 1] * 3),
        ("pd.cut(x, [0, 5, 20])", x > 5),
    ],
)
def test_values_on_fitted_and_new_rows(term, want):
    context = {"math": math, "pd": pd, "k": 3, "double": double, "vector": np.arange(6), "x": 0, "log": math.log}
    design = pickle.loads(pickle.dumps(build(f"y ~ {term}", DATA, context=context))) if "double" not in term else None
    design = design or build(f"y ~ {term}", DATA, context=context)
    assert_allclose(design.rows.X.dense[1], want)
    assert_allclose(design.spec.apply(DATA.assign(vector=np.arange(6))[4:5]).rows.X.dense[1], want[4])


def test_the_callers_vector_loses_the_dropped_rows():
    design = build("y ~ offset(known)", DATA.assign(y=[np.nan, *x[1:]]), context={"known": x})
    assert_allclose(design.offset, x[1:])


def test_transforms_do_not_mind_a_far_origin():
    near, far = (
        build("y ~ poly(x, 4) + scale(x) + ns(x, 3)", DATA.assign(x=x + origin)).rows.X.dense for origin in (0, 1e9)
    )
    assert_allclose(far, near, atol=1e-6)


@pytest.mark.parametrize("response", ["log(y)", "np.log10(y)", "log(y + 1)", "log(y, 2)"])
def test_the_response_keeps_its_spelling(response):
    assert build(f"{response} ~ x", DATA).spec.response == response


@pytest.mark.parametrize(
    ("formula", "message", "marked"),
    [
        ("y ~ x + yeild", "Did you mean 'yield'", "yeild"),
        ("y ~ . - yeild", "Did you mean 'yield'", "yeild"),
        ("y ~ (1 | F)", "Did you mean 'f'", "F"),
        ("y ~ log(1 + X)", "Did you mean 'x'", "X"),
        ("y ~ k", "no column 'k'", "k"),
        ("y ~ lgo(x)", "Did you mean 'log'", "lgo"),
        ("y ~ np.lgo(x)", "lgo", "np.lgo(x)"),
        ("y ~ I(2 * k)", "uses no column", "I(2 * k)"),
        ("y ~ I(mean(x))", "one value for each row", "I(mean(x))"),
        ("y ~ I(x * short)", "2 values", "short"),
        ("y ~ 1 + sqrt(x, y)", "1 unnamed argument", "sqrt(x, y)"),
        ("y ~ I(f == 1)", "text with a number", "f == 1"),
        ("y ~ poly(x, 6)", "7 distinct values", "poly(x, 6)"),
        ("y ~ poly(x, 1e9)", "from 1 to 100", "poly(x, 1e9)"),
        ("y ~ poly(x, y)", "one column", "poly(x, y)"),
        ("y ~ scale(0 * x + 0.1)", "constant", "scale(0 * x + 0.1)"),
        ("y ~ bs(x, knots = 20)", "between 1 and 12", "bs(x, knots = 20)"),
        ("y ~ as.numeric(f)", "levels of a factor", "as.numeric(f)"),
        ("y ~ as.numeric(factor(x > 3))", "levels of a factor", "factor(x > 3)"),
        ("y ~ I(2 * (factor(x)))", "levels of a factor", "factor(x)"),
        ("y ~ poly(ordered(x), 2)", "levels of a factor", "ordered(x)"),
        ("y ~ ifelse(x > 3, factor(x), 0)", "levels of a factor", "factor(x)"),
        ("y ~ ifelse(sqrt(x - 3), 1, 0)", "condition is undefined in 2", "ifelse(sqrt(x - 3), 1, 0)"),
        ("y ~ ifelse(f, 1, 0)", "text where numbers", "ifelse(f, 1, 0)"),
        ("y ~ I(sqrt(x - 3) & x > 0)", "undefined in rows 0, 1", "sqrt(x - 3)"),
        ("y ~ I(!sqrt(x - 3))", "undefined in rows 0, 1", "sqrt(x - 3)"),
        ("y ~ I(x - mean(sqrt(x - 3)))", "undefined in rows 0, 1", "sqrt(x - 3)"),
        ("y ~ I(x %in% a.b)", "one column", "x %in% a.b"),
        ("y ~ scale(x, scale = 0)", "undefined", "scale(x, scale = 0)"),
        ("y ~ toep(f | x)", r"residual='toep\(f \| x\)'", "toep(f | x)"),
        ("f ~ x", "text where numbers are needed: 'a', 'b'", "f"),
    ],
)
def test_errors_mark_the_place(formula, message, marked):
    with pytest.raises(InputError, match=message) as caught:
        build(formula, DATA, context={"k": 3, "short": [1, 2]})
    line, carets = str(caught.value).splitlines()[-2:]
    assert line[carets.index("^") : len(carets)] == marked


ATOMS = st.sampled_from(
    ["x", "x", "f", "f", "y", "a.b", ".", "0", "1", "2", "0.5", "'a'", "TRUE", "NULL", "sum", "np", "df = 3"]
)
CALLS = st.sampled_from([*RESERVED, *FUNCTIONS, "offset", "diag", "ar1", "", "", "", "", "", ""])
SIGNS = st.sampled_from(["+", "+", "-", "*", ":", "/", "^", "|", "||", "%in%", ">", "&", ","])
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.tuples(inner, SIGNS, inner).map(" ".join) | st.builds("{}({})".format, CALLS, inner),
    max_leaves=6,
)


@settings(max_examples=500)
@given(EXPRESSIONS, st.sampled_from(["yield ~ {}", "{} ~ 1", "yield ~ (1 | {})", "yield ~ I({})"]))
def test_any_expression_gives_finite_rows_or_an_input_error(expression, template):
    try:
        design = build(template.format(expression), DATA)
        design.spec.apply(DATA)
    except InputError:
        return
    assert design.rows.X.shape == (6, len(design.spec.x_names))
    assert all(np.isfinite(values).all() for values in (design.rows.X.toarray(), design.rows.y, *design.rows.Z))
    assert all(codes.min() == 0 for codes in design.rows.codes)
