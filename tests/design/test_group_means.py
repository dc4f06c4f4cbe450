"""`ave(x, g)` and `center(x, by = g)` give what columns made beforehand give. The data are simulated."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linmix
from linmix import InputError, fit

rng = np.random.default_rng(0)
GROUPS = rng.integers(0, 25, 300)
DATA = pd.DataFrame({"g": GROUPS, "x": rng.normal(size=300) + rng.normal(size=25)[GROUPS], "h": ["u", "v"] * 150})
DATA["w"] = rng.normal(size=25)[GROUPS]
DATA["y"] = DATA.x * (1 + DATA.w + rng.normal(size=25)[GROUPS]) + rng.normal(size=25)[GROUPS] + rng.normal(size=300)
FORMULA = "y ~ center(x, by=g) * w + ave(x, g) + (center(x, by=g) | g)"
BY_HAND = "y ~ within * w + between + (within | g)"


def with_columns(data):
    between = data.groupby("g").x.transform("mean")
    return data.assign(between=between, within=data.x - between)


@pytest.mark.parametrize("convert", [lambda data: data, lambda data: dd.from_pandas(data, npartitions=3)])
def test_the_fit_its_predictions_and_its_simple_slopes(convert):
    data = DATA.assign(y=DATA.y.mask(DATA.index % 11 == 0))
    used = with_columns(data.dropna())
    res, right = pickle.loads(pickle.dumps(fit(FORMULA, convert(data)))), fit(BY_HAND, used)
    assert_allclose(res.coef_table(), right.coef_table(), rtol=1e-5)
    assert_allclose(res.predict(used[:3]), right.fittedvalues[:3], rtol=1e-5)
    at = {"w": [-1, 1]}
    slopes = res.emtrends("w", var="center(x, by = g)", at=at)
    assert_allclose(slopes.table, right.emtrends("w", var="within", at=at).table, rtol=1e-5)
    means = res.emmeans("ave(x, g)", at={"ave(x, g)": [0, 1]})
    assert_allclose(means.table, right.emmeans("between", at={"between": [0, 1]}).table, rtol=1e-5)


@pytest.mark.parametrize(
    "call", ["ave(x, g, h)", "ave(x, interaction(g, h), FUN = mean)", "I(x - center(x, by = paste(g, h)))"]
)
def test_several_grouping_columns(call):
    assert_allclose(linmix.Model(f"y ~ 0 + {call}", DATA).X[:, 0], DATA.groupby(["g", "h"]).x.transform("mean"))


def test_a_new_group_is_refused_and_the_groups_are_needed():
    res = fit(FORMULA, DATA)
    with pytest.raises(InputError, match="no mean for the new groups 99"):
        res.predict(DATA[:2].assign(g=99), allow_new_levels=True)
    with pytest.raises(InputError, match="no column 'g'") as caught:
        res.predict(DATA.drop(columns="g"), re=False)
    assert "re=False" not in str(caught.value)


def test_the_plot_is_that_of_the_columns():
    ours, right = Figure().subplots(1, 2)
    fit(FORMULA, DATA).plot_fit("center(x, by=g)", ax=ours)
    fit(BY_HAND, with_columns(DATA)).plot_fit("within", ax=right)
    assert len(ours.lines) == len(right.lines) > 0
    for line, theirs in zip(ours.lines, right.lines, strict=True):
        assert_allclose(line.get_xydata(), theirs.get_xydata(), atol=1e-4)


def test_a_planned_study_has_its_own_means():
    planned = DATA.assign(x=DATA.x[::-1].to_numpy(), g=DATA.g + 10)
    ours = fit(FORMULA, DATA).power(planned, n=20, seed=1)
    assert_allclose(ours, fit(BY_HAND, with_columns(DATA)).power(with_columns(planned), n=20, seed=1))


@pytest.mark.filterwarnings("ignore::linmix.FitWarning")
@pytest.mark.parametrize("term", ["center(w, by=g)", "ave(center(x, by=g), g)", "ave(t, g)"])
def test_rounding_error_gets_no_slope(term):
    data = DATA.assign(t=DATA.x - DATA.groupby("g").x.transform("mean") + 0.3)
    assert fit(f"y ~ {term} + (1 | g)", data).params.index.tolist() == ["Intercept"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("center(x, by='g')", "without quotes"),
        ("ave(x)", r"as in ave\(x, g\)"),
        ("ave(x, g, FUN = median)", "gives means"),
        ("ave(factor(g), h)", "not numbers"),
        ("ave(h, g)", "holds text"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        fit(f"y ~ {call}", DATA)
