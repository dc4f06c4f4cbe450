"""Predictions, means and simulations, on every kind of model: right by the oracle, or refused by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from tests.combinations.cases import DATA, MODELS, Case, assert_close, assert_same_tests, plain, refused


def test_predict(case):
    new = case.rows.drop(columns="y")
    assert_close(case.res.predict(new), case.fitted)
    assert_close(case.res.predict(new, re=False), case.model.offset + case.model.X @ case.model.beta)


def test_predict_interval(case):
    model, new = case.model, case.rows.drop(columns="y")
    variances = model.prediction_variances(model.X, model.Z)
    for kind, expected in (("confidence", variances), ("prediction", variances + model.R.diagonal())):
        given = {"weights": model.weights} if case.has_known_residual and kind == "prediction" else {}
        known, corrected = (case.res.predict_interval(new, kind, se, **given) for se in ("prediction", "corrected"))
        assert_close(known[["estimate", "se"]], np.c_[case.fitted, np.sqrt(expected)])
        assert (corrected.upper >= known.upper - 1e-9).all() and np.isfinite(corrected).all(axis=None)
    if case.p:
        assert_same_tests(case.res.predict_interval(new, re=False), case.t_tests(model.X, offset=model.offset))


def test_emmeans(case):
    has_arms, x = "arm" in case.fixed, case.rows.x.mean()
    means = case.res.emmeans(["arm"] * has_arms)
    L = np.array([case.row(Intercept=1, x=x, arm=arm) for arm in range(1 + has_arms)])
    if case.p:
        assert_same_tests(means.table, case.t_tests(L, offset=case.model.offset.mean()))
    else:
        assert_close(means.table[["estimate", "se", "lower", "upper"]], np.zeros((1, 4)))
    if has_arms:
        assert_same_tests(means.pairs().table, case.t_tests([L[0] - L[1]]))
        total = np.average(case.model.V.diagonal(), weights=case.model.weights)
        if case.options.get("variance") == "~ arm":  # the two arms' variances count equally, whatever their sizes
            residual = case.model.R.diagonal()
            total += (residual.min() + residual.max()) / 2 - residual.mean()
        assert_close(means.pairs().effect_size().estimate, means.pairs().table.estimate / total**0.5)


def test_emtrends(case):
    with refused("emtrends", when=not case.p):
        assert_same_tests(case.res.emtrends(var="x").table, case.t_tests([case.row(x=1)]))


def test_simulate(case):
    with refused("simulate", when=case.is_dask):
        model, draws = case.model, case.aligned(case.res.simulate(1000, seed=1))
        white = np.linalg.solve(np.linalg.cholesky(model.V), draws.sub(model.offset + model.X @ model.beta, axis=0))
        assert np.abs(white.mean(1)).max() * 1000**0.5 < 4.5
        assert abs(white.var() - 1) < 0.025 and np.abs(np.cov(white) - np.eye(case.n)).max() < 0.2


def test_refit(case):
    with refused("refit", when=case.is_dask):
        refitted, fresh = case.res.refit(DATA.y + DATA.t), case.fit(y=case.rows.y + case.rows.t)
        assert_close([refitted.deviance, *refitted.params], [fresh.deviance, *fresh.params])


def test_bootstrap(case):
    with refused("bootstrap", when=case.is_dask):
        boot = case.res.bootstrap(2, seed=1, statistic=lambda res: res.deviance)
        fresh = case.fit(y=case.res.simulate(2, seed=1)[1])
        assert_close([*boot.params.iloc[1], np.ravel(boot.statistic)[1]], [*fresh.params, fresh.deviance], 1e-4)


def test_power(case):
    """Of an effect of twelve standard errors."""
    with refused("power", when=not case.p or case.has_known_residual):
        known = {name: case.options[name] for name in case.options.keys() & {"weights", "cov"}}
        slope = {"x": 12 * case.res.bse["x"]} if case.p else {}
        table = case.res.power(case.rows.drop(columns="y"), params=slope, n=3, seed=1, type=1, **known)
        assert (table.power["x"], table.failed["x"]) == (1, 0)


@pytest.mark.parametrize("model", MODELS)
def test_fit_many(model):
    """Its tables are those of a single fit."""
    case = Case(model, plain)
    res, many = case.res, linmix.fit_many(case.formula[2:], DATA, ["y"], **case.options)
    tables = {
        "coef_table": (many.coef_table(), res.coef_table()),
        "anova": (many.anova(), res.anova().drop(["Residual"] * case.least_squares)),
        "varcorr": (many.varcorr, res.varcorr[["vcov", "sdcor"]]),
        "status": (many.status, pd.DataFrame({name: [getattr(res, name)] for name in many.status.columns[:-1]})),
    }
    assert set(tables) == {name for name in dir(linmix.ManyResults) if not name.startswith("_")}
    for table, expected in tables.values():
        assert_allclose(table[expected.columns].astype(float), expected.astype(float), 1e-4, 1e-7)
