"""Every public call, on every kind of family: each gives finite numbers, or is refused with the cause."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import linmix
from linmix import InputError
from tests.generalised.simulated import KINDS, response_of, simulated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::linmix.FitWarning")

ORDINAL, INFLATED, GLM = {"ordinal"}, {"inflated negative binomial"}, {"glm"}
CHOSEN = {"binary", "beta-binomial", "gamma"} | ORDINAL | INFLATED | GLM


@cache
def fitted(kind, terms="x + arm"):
    kind, random = ("poisson", "") if kind == "glm" else (kind, " + (1 | g)")
    data = simulated(kind)
    data.loc[3, "x"] = np.nan
    return linmix.fit(f"{response_of(kind)} ~ {terms}{random}", data, **KINDS[kind]), data.dropna()


def planned(res, data):
    return res.power(data, weights="n" if "cbind" in res.formula else None, n=3, seed=0)


def new_responses(res, data):
    return res.predict_interval(data.head(), "prediction", weights="n" if "cbind" in res.formula else None)


def smaller(res):
    return next(fitted(kind, "x")[0] for kind in CHOSEN if fitted(kind)[0] is res)


CALLS = {  # by the name of a public call: a use of it, and the kinds of fit that refuse that
    "anova": (lambda res, _: res.anova().drop(columns="den_df"), set()),
    "anova lrt": (lambda res, _: res.anova(method="lrt"), set()),
    "blup_cov": (lambda res, _: res.blup_cov("g"), GLM),
    "blups": (lambda res, _: res.blups("total"), GLM),
    "bootstrap": (lambda res, _: res.bootstrap(3, seed=0, statistic=lambda each: each.llf).conf_int(), set()),
    "check_dispersion": (lambda res, _: res.check_dispersion(3), {"binary"} | ORDINAL),
    "coef": (lambda res, _: res.coef().get("g", res.params), set()),
    "coef_table": (lambda res, _: res.coef_table().drop(columns="df"), set()),
    "coef_table kenward-roger": (lambda res, _: res.coef_table("kenward-roger"), CHOSEN),
    "coef_table robust": (lambda res, _: res.coef_table(robust="CR2"), CHOSEN),
    "compare": (lambda res, _: linmix.compare(smaller(res), res).iloc[1:], set()),
    "compare bootstrap": (lambda res, _: linmix.compare(smaller(res), res, method="bootstrap", n=3).iloc[1:], set()),
    "conf_int": (lambda res, _: res.conf_int(method="profile"), set()),
    "cov_params": (lambda res, _: res.cov_params(), set()),
    "cov_varcorr": (lambda res, _: res.cov_varcorr(), GLM),
    "derived": (lambda res, _: res.derived({"share": "g / (g + 3.29)"}), GLM),
    "derived residual": (lambda res, _: res.derived({"share": "g / (g + Residual)"}), CHOSEN),
    "emmeans": (lambda res, _: res.emmeans("arm").letters().drop(columns="df"), set()),
    "emmeans response": (lambda res, _: res.emmeans("arm", type="response").pairs().table.drop(columns="df"), set()),
    "emmeans marginal": (lambda res, _: res.emmeans("arm", type="response", marginal=True).joint_test().p, set()),
    "emmeans cov": (lambda res, _: res.emmeans(type="response", marginal=True).cov(), set()),
    "emmeans effect_size": (lambda res, _: res.emmeans("arm").pairs().effect_size(), CHOSEN),
    "emmeans plot": (lambda res, _: res.emmeans("arm", type="response").plot(), set()),
    "emtrends": (lambda res, _: res.emtrends("arm", var="x").table.drop(columns="df"), set()),
    "f_test": (lambda res, _: res.f_test("x = 0").drop("den_df"), set()),
    "group_sizes": (lambda res, _: res.group_sizes(), set()),
    "icc": (lambda res, _: res.icc(), GLM),
    "influence": (lambda res, _: res.influence().drop(3), ORDINAL | INFLATED | {"beta-binomial"}),
    "marginal_cov": (lambda res, _: res.marginal_cov(0), CHOSEN),
    "model_matrix": (lambda res, data: res.model_matrix(data) @ res.params, set()),
    "plot_blups": (lambda res, _: res.plot_blups(), GLM),
    "plot_diagnostics": (lambda res, _: res.plot_diagnostics(), set()),
    "plot_fit": (lambda res, _: res.plot_fit("x", group=False, by="arm"), set()),
    "plot_fit held": (lambda res, _: res.plot_fit("arm", group=False), set()),
    "plot_shrinkage": (lambda res, _: res.plot_shrinkage(), GLM),
    "power": (planned, ORDINAL | INFLATED),
    "predict": (lambda res, data: res.predict(data, re=False, marginal=True), set()),
    "predict_interval": (lambda res, _: res.predict_interval().drop(3), set()),
    "predict_interval marginal": (lambda res, data: res.predict_interval(data, re=False, marginal=True), set()),
    "predict_interval new": (new_responses, ORDINAL),
    "r2": (lambda res, _: res.r2(), set()),
    "ranef": (lambda res, _: res.ranef().get("g", res.params), set()),
    "ranova": (lambda res, _: res.ranova(), GLM),
    "refit": (lambda res, _: res.refit(res.simulate(seed=0)).params, set()),
    "residual_cov": (lambda res, _: res.residual_cov(), CHOSEN),
    "residual_params": (lambda res, _: res.residual_params(), CHOSEN),
    "residuals": (lambda res, _: res.residuals("quantile").drop(3), set()),
    "residuals pearson": (lambda res, _: res.residuals("pearson").drop(3), ORDINAL),
    "simulate": (lambda res, _: res.simulate(2).drop(3), set()),
    "summary": (lambda res, _: res.summary().as_latex(), set()),
    "t_test": (lambda res, _: res.t_test("x = 1").drop(columns="df"), set()),
    "table": (lambda res, _: linmix.table(smaller(res), res).as_html(), set()),
    "varcorr_int": (lambda res, _: res.varcorr_int(), GLM),
    "varcorr_int wald": (lambda res, _: res.varcorr_int(method="wald"), GLM),
    "varcorr_int bootstrap": (lambda res, _: res.varcorr_int(method="bootstrap", n=3, seed=0), GLM),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", sorted(CHOSEN))
def test_a_call_gives_finite_numbers_or_is_refused(kind, call):
    use, refused = CALLS[call]
    if call.startswith("plot") or call.endswith("plot"):
        pytest.importorskip("matplotlib.pyplot").close("all")
    if kind in refused:
        with pytest.raises(InputError):
            use(*fitted(kind))
        return
    result = use(*fitted(kind))
    if isinstance(result, str):
        assert "arm" in result
    elif hasattr(result, "savefig"):
        assert any(ax.has_data() for ax in result.axes)
    else:
        assert np.isfinite(pd.DataFrame(result).select_dtypes("number").to_numpy(dtype=float)).all()


def test_no_public_call_is_left_out():
    calls = {name for name, value in vars(linmix.Results).items() if callable(value) and not name.startswith("_")}
    assert calls <= set(CALLS)


@pytest.mark.parametrize("name", ["sigma", "scale", "rsquared", "fvalue", "ssr"])
def test_what_only_a_linear_fit_has_is_no_attribute(name):
    assert not hasattr(fitted("glm")[0], name)


def test_means_and_predictions_survive_a_pickle():
    res, data = fitted("ordinal")
    means = res.emmeans("arm", type="response", marginal=True)
    loaded, loaded_means = pickle.loads(pickle.dumps((res, means)))
    pd.testing.assert_frame_equal(loaded_means.pairs().table, means.pairs().table)
    pd.testing.assert_frame_equal(loaded.predict_interval(data), res.predict_interval(data))
