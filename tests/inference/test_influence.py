"""Influence against leaving rows out of the dense model, and R² and ICC against its variances."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix import InputError
from linmix.inference.checks import level_influence, row_influence
from tests.inference.kinds import DATA, KINDS, fitted
from tests.oracle import Dense


def without(model, out):
    return Dense(model.X[~out], model.y[~out], model.Z[~out], model.G, model.R[np.ix_(~out, ~out)])


def shift_t(model, out):
    """The t of a further column that marks some rows."""
    more = Dense(np.c_[model.X, out], model.y, model.Z, model.G, model.R)
    rescale = more.y @ more.P @ more.y / (len(out) - len(more.beta)) if model.least_squares else 1
    return more.beta[-1] / np.sqrt(more.cov_beta[-1, -1] * rescale)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_as_if_left_out(kind):
    res, model = fitted(kind)
    table, precision = res.influence(), np.linalg.inv(model.R)
    assert_allclose(table.hat, 1 - model.P.diagonal() / precision.diagonal(), atol=1e-8)
    for row in (0, 17, 60):
        out = np.arange(len(DATA)) == row
        rest = without(model, out)
        b = rest.b - model.b
        moved = model.X @ (rest.beta - model.beta) + model.Z @ b
        distance = (moved @ precision @ moved + b @ np.linalg.pinv(model.G, 1e-11) @ b) / len(model.beta)
        assert_allclose(table.iloc[row, 1:], [shift_t(model, out), distance], rtol=1e-5)


@pytest.mark.parametrize("groups", ["id", "rater", "site"])
@pytest.mark.parametrize("kind", KINDS)
def test_levels_are_as_if_left_out(kind, groups, monkeypatch):
    res, model = fitted(kind)
    if not re.search(rf"\b{groups}\b", res.formula + KINDS[kind][1].get("residual", "")):
        with pytest.raises(InputError, match=f"groups must name .* not '{groups}'"):
            res.influence(groups)
        return
    table = res.influence(groups)
    assert table.n.to_dict() == DATA[groups].value_counts().to_dict()
    assert_allclose(table.hat, res.influence().hat.groupby(DATA[groups]).sum()[table.index])
    for level in table.index[:5]:
        out = (DATA[groups] == level).to_numpy()
        wanted = [np.nan, np.nan]
        if np.linalg.matrix_rank(model.X[~out]) == len(model.beta):
            moved = without(model, out).beta - model.beta
            wanted = [shift_t(model, out), moved @ np.linalg.solve(model.cov_beta, moved) / len(moved)]
        assert_allclose(table.loc[level, ["student_resid", "cooks_d"]], wanted, rtol=1e-5, atol=1e-9)
    for name, value in (("_BATCH_FLOATS", 600), ("MAX_DIRECT_EFFECTS", -1)):  # several batches, and conjugate gradients
        monkeypatch.setattr(level_influence, name, value)
        assert_allclose(res.influence(groups), table, rtol=1e-6, atol=1e-9)


def test_least_squares_agrees_with_refits():
    res = linmix.fit("y ~ x + arm + t", DATA, weights="w")
    moved = linmix.fit("y ~ x + arm + t", DATA[DATA.t != 2], weights="w").params - res.params
    assert res.influence("t").cooks_d[2] == pytest.approx(moved @ np.linalg.solve(res.cov_params(), moved) / 4)
    marked = linmix.fit("y ~ x + arm + t + mark", DATA.assign(mark=1.0 * (DATA.index == 5)), weights="w")
    assert res.influence().student_resid[5] == pytest.approx(marked.tvalues["mark"])
    assert_allclose(res.influence("x").loc[DATA.x].iloc[:, 1:], res.influence())


def test_rows_line_up_and_an_exactly_fitted_one_has_no_residual():
    data = DATA.assign(y=DATA.y.mask(DATA.index == 3), alone=DATA.index == 7).set_axis(["a", "b"] * 41)
    table = linmix.fit("y ~ x + alone + (1 | id)", data).influence()
    assert table.index.equals(data.index)
    assert table.iloc[3].isna().all()
    assert_allclose(table.iloc[7], [1, np.nan, np.nan])
    assert table.cooks_d.notna().sum() == 80


def test_work_past_the_limits_is_refused(monkeypatch):
    res = fitted("ar1 crossed")[0]
    monkeypatch.setattr(level_influence, "MAX_WORK", 1000)
    with pytest.raises(InputError, match=r"influence\(groups='id'\) .* 24 levels"):
        res.influence("id")
    monkeypatch.setattr(row_influence, "MAX_NEIGHBOURS", 2)
    with pytest.raises(InputError, match="influence is not available where rater crosses"):
        res.influence()


@pytest.mark.parametrize("kind", KINDS)
def test_r2_and_icc_divide_the_dense_variance(kind):
    res, model = fitted(kind)
    if model.least_squares:
        assert res.r2().to_dict() == {"marginal": res.rsquared, "conditional": res.rsquared}
        return
    weights, n = DATA.w if "weights" in KINDS[kind][1] else None, len(DATA)
    fixed = np.cov(model.X @ model.beta, aweights=weights, ddof=0) * n / (n - 1)
    residual, both = (np.average(each.diagonal(), weights=weights) for each in (model.R, model.V))
    assert_allclose(res.r2(), np.array([fixed, fixed + both - residual]) / (fixed + both))
    if not model.Z.size:
        with pytest.raises(InputError, match="icc needs a random term"):
            res.icc()
        return
    icc = res.icc()
    assert_allclose(icc[:2], [1 - residual / both, (both - residual) / (fixed + both)])
    assert icc[2:].sum() == pytest.approx(icc["adjusted"])


def test_icc_of_each_factor():
    res = linmix.fit("y ~ x + (1 | rater) + (1 | id)", DATA)
    variances = res.varcorr.set_index("group").vcov
    assert_allclose(res.icc()[["id", "rater"]], (variances / variances.sum())[["id", "rater"]])


def test_units_change_nothing():
    res = fitted("slopes")[0]
    other = linmix.fit(res.formula, DATA.assign(y=DATA.y + 1e8, x=DATA.x + 2000, w=DATA.w * 1e4), weights="w")
    for call in (lambda r: pd.concat([r.r2(), r.icc()]), lambda r: r.influence(), lambda r: r.influence("id")):
        assert_allclose(call(other), call(res), rtol=1e-3, atol=1e-6)
