"""A user's function gives new rows the values that it gave the fitted ones, or is refused there."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix import InputError
from linmix.design import build

rng = np.random.default_rng(5)
# x is uniform, so that no rule for outliers changes any of its values.
DATA = pd.DataFrame({"y": rng.normal(size=1000), "x": rng.uniform(size=1000), "g": np.arange(1000) // 50})


def within_three_sd(x):
    return x.clip(x.mean() - 3 * x.std(), x.mean() + 3 * x.std())


OF_ALL_ROWS = {
    "trimmed": lambda x, g: x.clip(x.quantile(0.01), x.quantile(0.99)),
    "rank": lambda x, g: x.rank(),
    "centred": lambda x, g: x - x.mean(),
    "centred within groups": lambda x, g: x - x.groupby(g).transform("mean"),
    "cumulative sum": lambda x, g: x.cumsum(),
    "running maximum": lambda x, g: x.cummax(),
    "lagged": lambda x, g: x.shift(fill_value=0),
    "position": lambda x, g: x + x.index,
    "median split": lambda x, g: x > x.median(),
    "quartiles": lambda x, g: pd.qcut(x, 4, labels=False),
    "outliers that the data lack": lambda x, g: within_three_sd(x),
    "outliers within groups": lambda x, g: x.groupby(g).transform(within_three_sd),
    "one inner row imputed": lambda x, g: x.mask(x == DATA.x[123], x.mean()),
}
OF_SINGLE_ROWS = {
    "clipped": lambda x, g: x.clip(0.1, 0.9),
    "binned": lambda x, g: pd.cut(x, [0, 0.5, 1]),
    "text": lambda x, g: x.map(lambda value: "high" if value > 0.5 else "low"),
    "category": lambda x, g: (g % 3).astype("category"),
    "looked up": lambda x, g: pd.Series(np.arange(20.0) ** 2)[g],
    "matrix": lambda x, g: np.column_stack([x, x * g]),
}


@pytest.mark.parametrize("function", OF_ALL_ROWS.values(), ids=OF_ALL_ROWS)
def test_a_function_of_all_rows_fits_but_is_refused_on_other_rows(function):
    context = {"own": function}
    design = build("y ~ own(x, g)", DATA, context=context)
    assert_allclose(design.rows.X.dense[1], function(DATA.x, DATA.g))
    with pytest.raises(InputError, match="depends on the other rows"):
        design.spec.apply(DATA)
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(InputError, match="all the rows at once"):
        build("y ~ own(x, g)", dd.from_pandas(DATA, npartitions=2), context=context)


@pytest.mark.parametrize("function", OF_SINGLE_ROWS.values(), ids=OF_SINGLE_ROWS)
def test_a_function_of_single_rows_is_accepted(function):
    context = {"own": function}
    design = build("y ~ own(x, g)", DATA, context=context)
    assert_allclose(design.spec.apply(DATA[70:73]).rows.X.toarray(), design.rows.X.toarray()[70:73])
    dd = pytest.importorskip("dask.dataframe")
    partitioned = build("y ~ own(x, g)", dd.from_pandas(DATA, npartitions=2), context=context)
    assert partitioned.spec.x_names == design.spec.x_names


def test_marginal_means_refuse_a_function_of_all_rows():
    res = linmix.fit("y ~ within_three_sd(x) + factor(g)", DATA)
    with pytest.raises(InputError, match="depends on the other rows"):
        res.emmeans("g")


def test_a_column_that_is_constant_in_each_partition_hides_nothing():
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(InputError, match="all the rows at once"):
        build("y ~ own(g)", dd.from_pandas(DATA[:150], npartitions=3), context={"own": lambda g: g - g.mean()})


def test_a_function_that_has_changed_since_the_fit_is_refused():
    settings = {"power": 2}
    design = build("y ~ own(x)", DATA, context={"own": lambda x: x ** settings["power"]})
    settings["power"] = 3
    with pytest.raises(InputError, match="no longer gives the values"):
        design.spec.apply(DATA)


def test_rows_returned_in_another_order_are_refused():
    def centred(x, g):
        return x.groupby(g % 2).apply(lambda part: part - part.mean())

    with pytest.raises(InputError, match="another order"):
        build("y ~ centred(x, g)", DATA, context={"centred": centred})
