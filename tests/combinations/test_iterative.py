"""Each public call on a fit by the iterative solver gives what it gives on the exact fit, or is refused by name."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix.engine.solvers import iterative
from linmix.linalg.limits import TooLargeError
from tests.combinations.cases import refused
from tests.combinations.test_reports import assert_well_formed, coordinates
from tests.crossed_designs import thin

DATA = thin(np.random.default_rng(1), 1000)["data"].assign(arm=lambda rows: np.where(rows.a % 2, "b", "a"))
FORMULA = "y ~ x + arm + (1 | a) + (1 | b)"


@cache
def fitted(solver, formula=FORMULA):
    return linmix.fit(formula, DATA, solver=solver)


def beside_smaller(call):
    return lambda res: call(fitted("iterative" if res.llf_error else "exact", FORMULA.replace("x + ", "")), res)


CALLS = {
    "anova": lambda res: res.anova(),
    "anova lrt": lambda res: res.anova(method="lrt").statistic.head(1),
    "blup_cov": lambda res: res.blup_cov("a", DATA.a.unique()[:3]),
    "blups": lambda res: res.blups("total"),
    "bootstrap": lambda res: res.bootstrap(2, seed=1).params,
    "coef": lambda res: res.coef()["a"],
    "coef_table": lambda res: res.coef_table(),
    "coef_table Kenward-Roger": lambda res: res.coef_table("kenward-roger"),
    "compare": beside_smaller(lambda *fits: linmix.compare(*fits).statistic.tail(1)),
    "conf_int": lambda res: res.conf_int(),
    "conf_int profile": lambda res: res.conf_int(method="profile"),
    "cov_params": lambda res: res.cov_params(),
    "cov_varcorr": lambda res: res.cov_varcorr(),
    "derived": lambda res: res.derived("a / (a + b + Residual)", "wald"),
    "emmeans": lambda res: res.emmeans("arm").pairs().effect_size(),
    "emtrends": lambda res: res.emtrends(var="x").table,
    "f_test": lambda res: res.f_test("x = 0"),
    "group_sizes": lambda res: res.group_sizes(),
    "icc": lambda res: res.icc(),
    "influence": lambda res: res.influence(),
    "influence groups": lambda res: res.influence("arm").hat,
    "marginal_cov": lambda res: res.marginal_cov(DATA.a[0], "a"),
    "model_matrix": lambda res: res.model_matrix(),
    "plot_blups": lambda res: coordinates(lambda ax: res.plot_blups("a", ax=ax)),
    "plot_diagnostics": lambda res: coordinates(lambda ax: res.plot_diagnostics("residuals", ax=ax)),
    "plot_fit": lambda res: coordinates(lambda ax: res.plot_fit("x", False, ax=ax)),
    "plot_shrinkage": lambda res: np.sort(coordinates(lambda ax: res.plot_shrinkage("a", ax=ax)), axis=0),
    "power": lambda res: res.power(DATA, n=2, seed=1).power,
    "predict": lambda res: res.predict(DATA),
    "predict_interval": lambda res: res.predict_interval(DATA, "prediction"),
    "r2": lambda res: res.r2(),
    "ranef": lambda res: res.ranef()["b"],
    "ranova": lambda res: res.ranova().statistic,
    "refit": lambda res: res.refit(DATA.y + DATA.x).params,
    "residuals": lambda res: res.residuals("pearson"),
    "simulate": lambda res: res.simulate(2, seed=1),
    "t_test": lambda res: res.t_test("x = 0"),
    "varcorr_int": lambda res: res.varcorr_int(method="wald"),
}
NEED_THE_FACTOR = {"conf_int profile": "profile", "influence groups": "influence"}
OF_OTHER_MODELS = {"check_dispersion", "residual_cov", "residual_params"}


def numbers(result):
    return pd.DataFrame(result).select_dtypes("number").drop(columns="p", errors="ignore").to_numpy(float)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_agrees_with_the_exact_solver(call, monkeypatch):
    """The model counts as too large to factor, so nothing falls back on the exact solver."""
    monkeypatch.setattr(iterative.IterativeSolver, "_cholesky", TooLargeError(2.0**34, [1]))
    with refused(NEED_THE_FACTOR.get(call), when=call in NEED_THE_FACTOR):
        estimated, exact = (numbers(CALLS[call](fitted(solver))) for solver in ("iterative", "exact"))
        sizes = np.nanmax(np.abs(exact), axis=0) + 1e-12
        assert_allclose(estimated / sizes, exact / sizes, atol=0.01)


def test_the_reports_say_that_the_likelihood_is_an_estimate():
    for report in (fitted("iterative").summary(), beside_smaller(linmix.table)(fitted("iterative"))):
        assert all("iterative" in page for page in assert_well_formed(report))


def test_no_public_call_is_left_out():
    calls = {name for name, value in vars(linmix.Results).items() if callable(value) and not name.startswith("_")}
    assert calls - CALLS.keys() == OF_OTHER_MODELS | {"summary"}
