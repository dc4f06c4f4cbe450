"""Fits by Laplace's approximation agree with glmmTMB, clmm and glm. tests/reference/families.R made the values."""

import pytest
from numpy.testing import assert_allclose

import linmix
from tests.conftest import load
from tests.reference.values import cases

pytestmark = pytest.mark.filterwarnings("ignore::linmix.FitWarning")
DATA = load("simulated/every_family")


@pytest.mark.parametrize("case", cases("families"), ids=lambda case: "{family}, {link}".format(**case["arguments"]))
def test_a_fit_has_rs_values(case):
    res, new = linmix.fit(data=DATA, quadrature=1, **case["arguments"]), DATA.head(4)
    assert res.llf == pytest.approx(case["llf"], abs=1e-3)
    for part, table in case.get("tables", {}).items():
        assert_allclose(res.coef_table(part=None if part == "fixed" else part)[["estimate", "se"]], table, 2e-3, 2e-4)
    if "levels" in case:
        ours, theirs = res.predict_interval(new, re=False), case["population"]
        assert_allclose(ours[["estimate", "se"]].T, [theirs["fit"], theirs["se.fit"]], 2e-3)
        # For a level, linmix adds a little to the standard errors where a variance is not far from zero.
        ours, theirs = res.predict_interval(new), case["levels"]
        assert_allclose(ours.estimate, theirs["fit"], 2e-3)
        assert (ours.se / theirs["se.fit"]).between(0.995, 1.02).all()
    if "hc3" in case:
        assert_allclose(res.coef_table(robust="HC3").se, case["hc3"], 1e-5)
        assert_allclose(res.influence().head(4), case["influence"], 1e-5)
