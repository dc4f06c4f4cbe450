"""linmix beside lme4, lm and car. tests/reference/fits.R made R's values."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import linmix
from tests.reference.values import cases, key, keyed

CASES = cases("fits")
MIXED = [case for case in CASES if "varcorr" in case]
LEAST_SQUARES = [case for case in CASES if "anova" in case]


def over(chosen):
    ids = [f"{case['data']}: {case['formula']}{'' if case['options']['reml'] else ', ML'}" for case in chosen]
    return pytest.mark.parametrize("case", chosen, ids=ids)


@pytest.fixture
def res(case, load):
    return linmix.fit(case["formula"], load(case["data"]), **case["options"])


def tolerance(case):
    """A mixed fit is found by a search, in R too; least squares is exact."""
    return 1e-4 if "varcorr" in case else 1e-8


@over(CASES)
def test_likelihood(case, res):
    assert [res.llf, res.aic, res.bic] == approx([case["llf"], case["aic"], case["bic"]], abs=1e-6)
    assert res.deviance == approx(-2 * case["llf"], abs=1e-6)
    assert (res.nobs, res.df_resid) == (case["nobs"], case["df_resid"])
    assert res.sigma == approx(case["sigma"], rel=tolerance(case))
    assert res.converged


@over(CASES)
def test_fixed_effects(case, res):
    r = pd.DataFrame(case["coefficients"])
    for ours, theirs in ((res.params, r["Estimate"]), (res.bse, r["Std..Error"]), (res.tvalues, r["t.value"])):
        assert keyed(ours, ours.index) == approx(keyed(theirs, r.label), rel=tolerance(case))


@over(CASES)
def test_rows(case, res):
    r = case["rows"]
    for ours, theirs in ((res.fittedvalues, r["fitted"]), (res.resid, r["resid"])):
        assert ours.count() == case["nobs"]
        np.testing.assert_allclose(ours.iloc[r["position"]], theirs, rtol=0, atol=tolerance(case) * case["sigma"])


@over(MIXED)
def test_variance_components(case, res):
    ours, r = res.varcorr, pd.DataFrame(case["varcorr"])
    groups = [re.sub(r"\.\d+$", "", group) for group in r.grp]  # lme4 numbers the further terms on a factor
    for column in ("vcov", "sdcor"):
        expected = keyed(r[column], groups, r.var1, r.var2)
        assert keyed(ours[column], ours.group, ours.term1, ours.term2) == approx(expected, rel=1e-3, abs=1e-7)
    assert res.is_singular == case["singular"]
    assert {key(group): n for group, n in res.ngroups.items()} == {key(g): n for g, n in case["ngroups"].items()}


@over(MIXED)
def test_blups(case, res):
    ours, r = res.blups(se="conditional"), pd.DataFrame(case["blups"])
    for column, theirs in (("estimate", r.condval), ("se", r.condsd)):
        expected = approx(keyed(theirs, r.grpvar, r.grp, r.term), rel=1e-3, abs=1e-4 * case["sigma"])
        assert keyed(ours[column], ours.group, ours.level, ours.term) == expected


@over(LEAST_SQUARES)
def test_least_squares_statistics(case, res):
    for name in ("rsquared", "rsquared_adj", "fvalue", "ssr"):
        assert getattr(res, name) == approx(case[name], rel=1e-8)
    r = case["coefficients"]
    assert keyed(res.pvalues, res.pvalues.index) == approx(keyed(r["Pr...t.."], r["label"]), rel=1e-6, abs=0)


@over(LEAST_SQUARES)
@pytest.mark.parametrize("kind", [1, 2, 3])
def test_least_squares_anova(case, res, kind):
    ours, r = res.anova(type=kind), pd.DataFrame(case["anova"][kind - 1]).replace({"Residuals": "Residual"})
    for column in ("sum_sq", "num_df", "F", "p"):
        assert keyed(ours[column], ours.index) == approx(keyed(r[column], r.term), rel=1e-6, abs=0, nan_ok=True)
