"""The fit reaches the best optimum, in any units, and refuses what has none."""

import numpy as np
import pandas as pd
import pytest

import linmix
from linmix import InputError
from tests.conftest import load
from tests.insides import local_minima
from tests.oracle import DenseFit

SLEEP = load("sleepstudy")
SLOPES = "Reaction ~ Days + (Days | Subject)"


@pytest.mark.parametrize(("origin", "unit"), [(2000, 1), (0, 1e6), (0, 1e-9), (1.7e9, 86400), (1e9, 1), (1e13, 1e3)])
def test_origin_and_unit_of_a_slope(origin, unit):
    base, res = linmix.fit(SLOPES, SLEEP), linmix.fit(SLOPES, SLEEP.assign(Days=origin + unit * SLEEP.Days))
    assert res.converged and not res.is_singular
    assert res.deviance == pytest.approx(base.deviance + 2 * np.log(unit), abs=1e-5)
    assert res.params.Days * unit == pytest.approx(base.params.Days, rel=1e-7)
    assert res.bse.Days * unit == pytest.approx(base.bse.Days, rel=1e-5)
    assert res.varcorr.sdcor[1] * unit == pytest.approx(base.varcorr.sdcor[1], rel=1e-5)
    np.testing.assert_allclose(res.fittedvalues, base.fittedvalues, atol=1e-3)


@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1), (0, 1e-9), (0, 1e9), (1, 1e-8), (0, 1e100), (0, 1e-100)])
def test_origin_and_unit_of_the_response(origin, unit):
    base, res = linmix.fit(SLOPES, SLEEP), linmix.fit(SLOPES, SLEEP.assign(Reaction=origin + unit * SLEEP.Reaction))
    assert res.deviance == pytest.approx(base.deviance + 2 * 178 * np.log(unit), abs=1e-5)
    np.testing.assert_allclose(res.bse, base.bse * unit, rtol=1e-6)


def grouped(seed=0, m=12, size=6):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(m), size)
    data = pd.DataFrame({"g": g, "h": np.arange(m * size) % 3, "x": rng.normal(size=g.size)})
    return data.assign(e=rng.normal(size=g.size), u=rng.normal(size=m)[g], v=rng.normal(size=m)[g], row=data.index)


@pytest.mark.parametrize("sigma", [1e-3, 1e-6, 1e-9, 1e-11])
@pytest.mark.parametrize("random", ["(1 | g)", "(x | g)"])
@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_sigma(sigma, random, seed):
    data = grouped(seed)
    slope = "x" in random
    data["y"] = data.x + data.u + slope * data.v * data.x + sigma * data.e
    res = linmix.fit(f"y ~ x + {random}", data)
    within = linmix.fit("e ~ factor(g) * x" if slope else "e ~ factor(g) + x", data)
    assert res.converged and not res.is_singular
    assert res.sigma == pytest.approx(sigma * within.sigma, rel=1e-3)
    assert res.varcorr.sdcor[0] == pytest.approx(data.groupby("g").u.first().std(), rel=2e-3)
    assert res.bse.Intercept == pytest.approx(res.varcorr.sdcor[0] / np.sqrt(12), rel=1e-4)


@pytest.mark.parametrize("sigma", [1e-3, 1e-5])
@pytest.mark.parametrize("random", ["(1 | g) + (1 | h)", "(1 | g/h)"])
def test_a_tiny_sigma_beside_several_factors(sigma, random):
    data = grouped()
    codes = data.h if "+" in random else 3 * data.g + data.h
    data["y"] = data.u + np.random.default_rng(1).normal(size=36)[codes] + sigma * data.e
    res = linmix.fit(f"y ~ {random}", data)
    fixed = "factor(g) + factor(h)" if "+" in random else "factor(g) / factor(h)"
    first, second, within = linmix.fit(f"y ~ {fixed}", data).anova(type=1).mean_sq
    expected = [first / 6, second / 24, within] if "+" in random else [second / 2, (first - second) / 6, within]
    assert res.converged
    np.testing.assert_allclose(res.varcorr.sdcor, np.sqrt(expected), rtol=1e-4)


@pytest.mark.parametrize("huge", ["g", "h"])
@pytest.mark.parametrize("sigma", [1e-6, 1e-9])
def test_one_huge_variance_beside_a_tiny_one(huge, sigma):
    data = grouped()
    effects = {"g": data.u, "h": np.array([-1, 0.3, 2])[data.h]}
    data["y"] = sum(values * (1 if name == huge else sigma) for name, values in effects.items()) + sigma * data.e
    res = linmix.fit("y ~ (1 | g) + (1 | h)", data)
    first, second, within = linmix.fit("y ~ factor(g) + factor(h)", data).anova(type=1).mean_sq
    assert res.converged
    np.testing.assert_allclose(res.varcorr.vcov, [(first - within) / 6, (second - within) / 24, within], rtol=1e-4)


@pytest.mark.parametrize("sigma", [1e-4, 1e-6])
def test_a_huge_intercept_beside_a_tiny_slope(sigma):
    data = grouped()
    data["x"] = data.row % 6
    fits = [
        linmix.fit("y ~ x + (x | g)", data.assign(y=data.u + s * (data.v * data.x + data.e))) for s in (1e-3, sigma)
    ]
    assert fits[1].converged
    expected = fits[0].varcorr.sdcor * [1, sigma / 1e-3, 1, sigma / 1e-3]
    np.testing.assert_allclose(fits[1].varcorr.sdcor, expected, rtol=5e-3)


@pytest.mark.parametrize(
    "formula",
    [
        "I(0 * x + 3) ~ x",
        "I(0 * x) ~ x + (1 | g)",
        "I(0.1 * x + 1e6) ~ x + (1 | g)",
        "u ~ (1 | g)",
        "I(u + x) ~ x + (1 | g)",
        "I(u + v * x) ~ x + (x | g)",
        "I(u + h) ~ (1 | g) + (1 | h)",
        "I(u + h + 1e-9 * e) ~ (1 | g) + (1 | h)",  # past what several factors can resolve
        "e ~ factor(row)",
    ],
)
def test_no_residual_variance(formula):
    with pytest.raises(InputError, match="No residual variance"):
        linmix.fit(formula, grouped())


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("e ~ (1 | row)", r"\(1 \| row\).*one row per level"),
        ("e ~ (1 | g) + (1 | row)", r"^\(1 \| row\).*one row per level"),
        ("e ~ (1 | one)", r"\(1 \| one\).*one level"),
        ("e ~ factor(g) + (1 | g)", r"\(1 \| g\).*fixed effects already"),
        ("e ~ factor(g) * factor(h) + (1 | g)", r"\(1 \| g\).*fixed effects already"),
        ("e ~ (0 + factor(row %% 6) | g)", r"too few rows.*residual='us\(row \| g\)'"),
    ],
)
def test_terms_that_cannot_be_told_apart(formula, message, reml):
    data = grouped()
    with pytest.raises(InputError, match=message):
        linmix.fit(formula, data.assign(one="all", copy=data.g.astype(str)), reml=reml)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(
    ("random", "enough"),
    [("(1 | g) + (1 | copy)", "(1 | g)"), ("(x | g) + (1 | copy)", "(x | g)"), ("(1 | g) + (x | g)", "(x | g)")],
)
def test_terms_that_share_a_variance_give_the_tests_of_the_model_without_one(random, enough, reml):
    data = grouped().eval("y = u + e")
    with pytest.warns(linmix.FitWarning, match="cannot divide some variance between .* mean nothing"):
        res = linmix.fit(f"y ~ x + {random}", data.assign(copy=data.g.astype(str)), reml=reml)
    expected = linmix.fit(f"y ~ x + {enough}", data, reml=reml)
    assert res.deviance == pytest.approx(expected.deviance, abs=1e-6)
    pd.testing.assert_frame_equal(res.coef_table().iloc[:, :3], expected.coef_table().iloc[:, :3], rtol=1e-3)


def test_one_row_per_level_is_fine_with_unequal_weights():
    rng = np.random.default_rng(3)
    v = rng.uniform(0.1, 4, size=300)
    data = pd.DataFrame({"y": rng.normal(size=300) * np.sqrt(1 + v), "study": np.arange(300)})
    res = linmix.fit("y ~ (1 | study)", data, weights=1 / v)
    assert res.converged
    assert res.deviance == pytest.approx(DenseFit(res, data, weights=1 / v).deviance(True))


def test_a_slope_that_is_constant_within_levels_gets_a_note():
    data = grouped().assign(y=lambda d: d.u + d.e, arm=lambda d: np.where(d.g % 2, "b", "a"))
    res = linmix.fit("y ~ arm + (arm | g)", data)
    text = " ".join(str(res).split())
    assert res.converged
    assert "the variance of arm[T.b]" in text and "the variance of Intercept" not in text
    assert res.deviance == pytest.approx(linmix.fit("y ~ arm + (0 + arm || g)", data).deviance, abs=1e-6)


def test_a_zero_variance_is_exactly_zero():
    res = linmix.fit("Yield ~ (1 | Batch)", load("Dyestuff2"))
    assert res.converged and res.is_singular
    assert res.varcorr.vcov[0] == 0
    assert not res.ranef()["Batch"].to_numpy().any()
    assert "the variance of (1 | Batch) is estimated as zero" in str(res)


def test_a_correlation_on_the_boundary_is_exactly_one():
    data = grouped()
    noise = linmix.fit("e ~ factor(g) * x", data).resid  # leaves each group's own line on the boundary
    data["y"] = data.u * (1 + data.x) + 0.3 * noise
    res = linmix.fit("y ~ x + (x | g)", data)
    assert res.converged and res.is_singular
    assert res.varcorr.sdcor[2] == 1
    assert "(x | g) has rank 1" in str(res)


def test_a_small_positive_variance_is_not_taken_for_zero():
    data = grouped()
    noise = data.e - data.groupby("g").e.transform("mean")
    effects = (data.u - data.u.mean()) / data.groupby("g").u.first().std()
    within = noise @ noise / 60
    res = linmix.fit("y ~ (1 | g)", data.assign(y=noise + effects * np.sqrt(1.002 * within / 6)))
    assert not res.is_singular
    assert res.varcorr.vcov[0] == pytest.approx(0.002 * within / 6, rel=1e-3)


def best_of_many_starts(res):
    values = local_minima(res)
    assert np.ptp(values) > 1, "the problem should have several optima"
    return values.min()


@pytest.mark.parametrize("steepness", [150, 200])
def test_one_group_far_steeper_than_the_rest(steepness):
    data = grouped(m=30, size=10)
    data["x"] *= np.where(data.g == 0, 0.03, 1)
    res = linmix.fit("y ~ x + (x | g)", data.assign(y=data.u + data.e + (data.g == 0) * 3 * steepness * data.x))
    assert res.converged
    assert res.deviance == pytest.approx(best_of_many_starts(res), abs=1e-6)


@pytest.mark.parametrize("m", [20, 2000])
def test_a_covariate_that_acts_differently_between_groups(m):
    data = grouped(m=m, size=10)
    res = linmix.fit("y ~ x + (1 | g)", data.assign(x=data.x + 30 * data.u, y=3 * data.x + data.e))
    assert res.deviance == pytest.approx(best_of_many_starts(res), abs=1e-6)
    assert res.params.x > 2.5  # the other optimum has the slope between groups, zero


def test_a_model_past_the_memory_limit_is_refused():
    rng = np.random.default_rng(0)
    n = 300_000
    data = pd.DataFrame({"y": rng.normal(size=n), "a": rng.integers(40_000, size=n), "b": rng.integers(30_000, size=n)})
    with pytest.raises(InputError, match=r"too large: \(1 \| b\), with .* GiB"):
        linmix.fit("y ~ (1 | a) + (1 | b)", data, solver="exact")


def test_thousands_of_covariances_are_refused():
    rows = np.arange(500)
    with pytest.raises(InputError, match=r"\(factor\(f\) \| g\) has 100 columns, and so 5,050 variances"):
        linmix.fit("y ~ (factor(f) | g)", {"y": np.sin(rows), "f": rows % 100, "g": rows // 25})


def test_a_sample_of_the_pattern_refuses_only_what_fills_in(monkeypatch):
    rng, a = np.random.default_rng(0), np.arange(80_000) // 20
    data = {"y": rng.normal(size=len(a)), "a": a, "near": (a // 2 + rng.integers(40, size=len(a))) % 2000}
    expected = linmix.fit("y ~ (1 | a) + (1 | near)", data).deviance
    monkeypatch.setattr("linmix.linalg.limits.MEMORY_LIMIT", 2**25)
    assert linmix.fit("y ~ (1 | a) + (1 | near)", data).deviance == pytest.approx(expected)
    monkeypatch.setattr(
        "linmix.engine.solvers.symbolic.SymbolicFactorization.pairs", None
    )  # the whole pattern is never made
    with pytest.raises(InputError, match=r"too large: \(1 \| far\), with 2,000 levels, would"):
        linmix.fit("y ~ (1 | a) + (1 | far)", data | {"far": rng.permutation(data["near"])}, solver="exact")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sds", [(1e4, 1), (1e6, 1), (1, 1e4)])
def test_one_effect_of_a_term_far_larger_than_the_other(sds, seed):
    """With the same times in every group, REML's σ is that of separate lines, wherever the fit is not singular."""
    rng = np.random.default_rng(seed)
    g, t = np.indices((20, 8)).reshape(2, -1)
    effects = rng.normal(size=(2, 20)) * np.array(sds)[:, None]
    data = {"y": effects[0, g] + effects[1, g] * t + rng.normal(size=160) / 4, "t": t, "g": g}
    res = linmix.fit("y ~ t + (t | g)", data)
    assert res.converged
    assert res.sigma == pytest.approx(linmix.fit("y ~ t * factor(g)", data).sigma, rel=1e-3)


@pytest.mark.parametrize(("rows", "least"), [(331, 1046.8017), (356, 1581.1718), (664, 1994.4670)])
def test_a_wide_singular_term_in_forty_unequal_groups(rows, least):
    """`least` is the best deviance that `benchmarks.optimum` reaches from its many starts."""
    data = load(f"simulated/three_slopes_{rows}_rows")
    res = linmix.fit("y ~ x * z + (x * z | g)", data, reml=False)
    assert res.deviance == pytest.approx(DenseFit(res, data).deviance(reml=False), abs=1e-4)
    assert res.deviance < least + 0.01


@pytest.mark.parametrize("random", ["(x | g)", "(x | g) + (1 | h)"])
def test_the_shortcuts_of_a_costly_search_keep_five_digits(random, monkeypatch):
    rng = np.random.default_rng(3)
    g, x = rng.integers(4000, size=40_000), rng.normal(size=40_000)
    data = pd.DataFrame({"g": g, "h": g // 8, "x": x})
    data["y"] = rng.normal(size=4000)[g] + rng.normal(size=4000)[g] * x + rng.normal(size=500)[g // 8]
    data["y"] += rng.normal(size=len(g))
    fits = []
    for cheap_work in (0, np.inf):
        monkeypatch.setattr("linmix.optimize.search.CHEAP_WORK", cheap_work)
        fits.append(linmix.fit(f"y ~ x + {random}", data))
    costly, cheap = fits
    np.testing.assert_allclose(costly.varcorr.sdcor, cheap.varcorr.sdcor, atol=2e-5)
    np.testing.assert_allclose(costly.coef_table().iloc[:, :3], cheap.coef_table().iloc[:, :3], rtol=1e-4)
