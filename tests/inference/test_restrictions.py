"""`t_test` and `f_test`: the ways to write a hypothesis."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pytest import approx

import linmix
from linmix.inference.fixed.restrictions import restrictions
from tests.inference.studies import fitted, study

NAMES = ["Intercept", "x", "x2", "g[T.a - b]", "g[T.a - b]:x", "poly(x, 2)[1]", "I(x = 1)", "2nd dose"]


@pytest.mark.parametrize(
    ("text", "rows", "null"),
    [
        ("x", [{1: 1}], [0]),
        ("x2-x=0", [{2: 1, 1: -1}], [0]),
        ("x + 1 == 2 * x2 - .5e1", [{1: 1, 2: -2}], [-6]),
        ("-(x + x2) / 2 = - -3", [{1: -0.5, 2: -0.5}], [3]),
        ("g[T.a - b]:x - g[T.a - b] * 3", [{4: 1, 3: -3}], [0]),
        ("poly(x, 2)[1], I(x = 1) = 1", [{5: 1}, {6: 1}], [0, 1]),
        ("x = x2 = 4", [{1: 1, 2: -1}, {2: 1}], [0, 4]),
        (["2nd dose", "2*`2nd dose`"], [{7: 1}, {7: 2}], [0, 0]),
    ],
)
def test_text(text, rows, null):
    hypothesis = restrictions(text, NAMES, [])
    assert [{i: value for i, value in enumerate(row) if value} for row in hypothesis.matrix] == rows
    assert hypothesis.null.tolist() == null


@given(st.lists(st.sampled_from([*NAMES, *"+-*/()=,; `0[", "1e999", "2", "y", "\n"]), max_size=9))
def test_any_text_is_read_or_refused(words):
    with contextlib.suppress(linmix.InputError):
        assert np.isfinite(restrictions("".join(words), NAMES, []).matrix).all()


@pytest.mark.parametrize(
    "hypothesis",
    [
        ([0, 0, 1, -1], 0.5),
        (np.array([[0, 0, 1, -1]]), [0.5]),
        ({"arm[T.c]": -1, "arm[T.b]": 1}, 0.5),
        (pd.Series({"arm[T.c]": -1, "arm[T.b]": 1}), 0.5),
        (pd.DataFrame({"arm[T.c]": [-1], "arm[T.b]": [1]}), 0.5),
        "arm[T.b] = arm[T.c] + 0.5",
    ],
)
def test_every_spelling_gives_one_test(hypothesis):
    res, row = fitted("slopes"), np.array([0, 0, 1, -1])
    test, joint = res.t_test(hypothesis, "satterthwaite").iloc[0], res.f_test(hypothesis, "satterthwaite")
    assert [test.estimate, test.se] == approx([row @ res.params, (row @ res.cov_params() @ row) ** 0.5])
    assert test.t == approx((test.estimate - 0.5) / test.se)
    assert joint.tolist() == approx([1, test.df, test.t**2, test.p])


@pytest.mark.parametrize("options", [{}, {"ddf": "kenward-roger"}, {"robust": "CR2"}])
def test_the_tests_agree_with_the_tables(options):
    res = fitted("collinear")
    tests = res.t_test(list(res.params.index), alpha=0.1, **options)
    assert_frame_equal(tests.iloc[:, :5], res.coef_table(**options))
    assert res.f_test(f"x = {tests.upper['x']}", **options).p == approx(0.1)
    joint = res.f_test("arm[T.b], arm[T.c]", **options)
    assert res.f_test("arm[T.b] = arm[T.c], 9 * arm[T.c], arm[T.b]", **options).tolist() == approx(joint.tolist())
    if "robust" not in options:
        assert res.anova(**options).loc["arm"].iloc[2:].tolist() == approx(joint.tolist())


def test_a_large_response_keeps_its_level():
    data = study().assign(y=lambda d: d.y + 1e9, rest=lambda d: 1 - d.x)
    res = linmix.fit("y ~ 0 + x + rest", data)
    assert approx(res.tvalues["x"] ** 2) == res.f_test("x").F
    assert res.anova().F["x"] == approx(res.tvalues["x"] ** 2)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("arm = 0", r"Did you mean 'arm\[T.b\]', 'arm\[T.c\]'"),
        ("x + arm[T.d]", r"'arm\[T.d\]' is not a coefficient(.|\n)*\n {8}\^"),
        ("I(2 * x)", "dropped"),
        ({"I(2 * x)": 1}, "dropped"),
        ("x * x", "linear"),
        ("x / 0", "linear"),
        ("x > 0", "needs one of"),
        ("(x", "closing"),
        ("(" * 999, "brackets"),
        ("", "needs a coefficient"),
        ("x - x = 1", "no coefficient"),
        ("x = 1, 2 * x = 3", "contradicts"),
        ([1, 0], "each of the 4"),
        ([0, np.nan, 0, 0], "missing"),
        (np.empty((0, 4)), "no rows"),
        ((np.eye(4), [1, 2]), "none of them"),
        (object(), "none of them"),
    ],
)
def test_refusals(hypothesis, message):
    with pytest.raises(linmix.InputError, match=message):
        fitted("collinear").f_test(hypothesis)
