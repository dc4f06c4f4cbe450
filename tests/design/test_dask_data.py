"""A Dask frame gives the design that its rows give in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmix import InputError
from linmix.design import build

dd = pytest.importorskip("dask.dataframe")

rng = np.random.default_rng(2)
i = np.arange(90)
DATA = pd.DataFrame(
    {
        "y": np.where((i >= 20) & (i < 30), np.nan, rng.normal(size=90)),  # a whole partition is missing
        "x": rng.normal(size=90) + i / 10,
        "f": np.array(list("cab"))[i // 30],
        "dose": pd.Categorical.from_codes(2 - i // 31, ["low", "mid", "high", "unused"]),
        "k": i % 4,
        "g": 100 - i // 7,
        "w": i % 9,
    }
)


def split(data):
    return dd.from_map(lambda rows: data.iloc[rows], [slice(0, 0), *(slice(k, k + 10) for k in range(0, 90, 10))])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, 3) + f * dose + offset(scale(x)) + (scale(log(g)) | k/f)",
        "y ~ ns(x, knots = c(3, 6)) + relevel(f, 'b') + C(k, sum) + np.clip(x, 0, 5) + factor(g):f + (1 | dose:g)",
    ],
)
def test_partitions_give_the_rows_of_the_whole(formula):
    whole, parted = (build(formula, data, weights="w") for data in (DATA, split(DATA)))
    assert (parted.nobs, parted.n_dropped, parted.n_zero_weight) == (whole.nobs, 10, whole.n_zero_weight)
    assert parted.spec.x_names == whole.spec.x_names
    assert [list(f.levels) for f in parted.spec.factors] == [list(f.levels) for f in whole.spec.factors]
    chunks = parted.fold(list)
    for part in (lambda r: r.X.toarray(), lambda r: r.y, lambda r: r.weights, lambda r: r.codes[0], lambda r: r.Z[0].T):
        assert_allclose(np.concatenate([part(chunk) for chunk in chunks]), part(whole.rows), atol=1e-12)
    assert_allclose(
        parted.spec.apply(DATA[:5]).rows.X.toarray(), whole.spec.apply(DATA[:5]).rows.X.toarray(), atol=1e-12
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ log(k)", {}, "infinite or undefined in row"),
        ("y ~ text", {}, "'n/a'"),
        ("y ~ gone", {}, "None of the 90 rows"),
        ("y ~ ns(x, 3)", {}, "give the knots"),
        ("y ~ I(x - mean(x))", {}, "all the rows at once"),
        ("y ~ x", {"weights": np.ones(90)}, "name of one of its columns"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(InputError, match=message):
        build(formula, split(DATA.assign(text=["n/a", *map(str, range(89))], gone=np.nan)), **options)


def test_the_rows_are_not_at_hand():
    design = build("y ~ x", split(DATA))
    assert not design.in_memory
    for name in ("rows", "frame", "response", "index", "weights"):
        with pytest.raises(InputError, match="not at hand"):
            getattr(design, name)
