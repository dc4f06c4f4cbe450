"""A spec on new rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linmix import InputError
from linmix.design import build

i = np.arange(60)
DATA = pd.DataFrame(
    {"y": np.sin(i), "x": np.cos(i), "t": i / 7, "k": i % 3, "g": i // 10, "h": np.array(["u", "v"])[i % 2]}
)
DESIGN = build("y ~ poly(x, 2) + factor(k) + offset(scale(x)) + (t | g) + (1 | g:h)", DATA)
RECIPE = DESIGN.spec


@pytest.mark.parametrize("dtype", [int, float, "float32", "Int8", str, object, "category"])
@pytest.mark.parametrize("rows", [[41], [59, 3, 17]])
def test_some_rows_get_their_fitted_values_whatever_the_dtype(rows, dtype):
    new = RECIPE.apply(DATA.drop(columns="y").iloc[rows].astype({"k": dtype, "g": dtype}))
    assert_allclose(new.rows.X.toarray(), DESIGN.rows.X.toarray()[rows])
    assert_allclose(new.offset, DESIGN.offset[rows])
    assert_array_equal(new.rows.codes, np.array(DESIGN.rows.codes)[:, rows])
    assert_array_equal(new.rows.Z[0], DESIGN.rows.Z[0][:, rows])
    assert not new.rows.y.any()


def test_unseen_levels():
    with pytest.raises(InputError, match=r"'factor\(k\)' has levels .* on: 9\. It knows 0, 1, 2"):
        RECIPE.apply(DATA.assign(k=9), allow_new_levels=True)
    new = DATA[:2].assign(h=["w", "v"])
    with pytest.raises(InputError, match=r"'g:h' has levels .* '0:w'\. Pass allow_new_levels"):
        RECIPE.apply(new)
    assert_array_equal(RECIPE.apply(new, allow_new_levels=True).rows.codes, [[0, 0], [-1, 1]])


def test_only_the_factors_asked_for_need_their_columns():
    assert_array_equal(RECIPE.apply(DATA[:1].drop(columns="h"), factors=[0]).rows.codes, [[0], [-1]])
    assert_array_equal(RECIPE.apply(DATA[["x", "k", "t"]], factors=[]).rows.Z[0], DESIGN.rows.Z[0])
    assert not RECIPE.apply(DATA[["x", "k"]], factors=[]).rows.Z[0].any()
    with pytest.raises(InputError, match="The new data has no column 'h'"):
        RECIPE.apply(DATA.drop(columns="h"))


@pytest.mark.parametrize("x", [[0.1, np.nan, 0.3], [None] * 3, []])
def test_rows_with_missing_values_give_nan(x):
    data = DATA[: len(x)].assign(x=x).set_axis(["r"] * len(x))
    new = RECIPE.apply(data)
    predicted = new.align(new.rows.X @ np.ones(5))
    pd.testing.assert_series_equal(predicted.isna(), data.x.isna(), check_names=False)


def test_text_for_a_number_is_refused():
    with pytest.raises(InputError, match="'soon'"):
        RECIPE.apply(DATA.assign(t="soon"))


def test_variables_lead_from_columns_to_levels():
    assert [(v.name, v.columns, v.categorical) for v in RECIPE.variables.values()] == [
        ("poly(x, 2)", ("x",), False),
        ("factor(k)", ("k",), True),
        ("t", ("t",), False),
    ]
    assert list(RECIPE.variables["factor(k)"].levels) == [0, 1, 2]


def test_a_spec_holds_no_rows():
    spec = build(RECIPE.formula, pd.concat([DATA] * 500)).spec
    assert len(pickle.dumps(spec)) < 20_000
