"""The iterative solver agrees with the exact one on awkward designs, and says how far off it may be."""

import pickle

import numpy as np
import pandas as pd
import pytest

import linmix
from linmix.engine.solvers import iterative, monte_carlo, patterns
from linmix.fitting.components import component_values
from linmix.fitting.parameter_covariance import delta_method
from linmix.linalg import limits
from tests.crossed_designs import DESIGNS, TWO, finely_nested_third, nearly_nested, slopes, thin, zero_variance

ROWS = 1500


def both(design, seed=1, rows=ROWS, **options):
    arguments = design(np.random.default_rng(seed), rows) | options
    return arguments["data"], *(linmix.fit(**arguments, solver=solver) for solver in ("iterative", "exact"))


@pytest.fixture
def cannot_factor(monkeypatch):
    """The iterative solver finds every model too large to factor, so that nothing falls back on the exact one."""
    monkeypatch.setattr(iterative.IterativeSolver, "_cholesky", limits.TooLargeError(2.0**34, [1]))


def assert_same_fit(estimated, exact):
    assert estimated.converged
    assert estimated.is_singular == exact.is_singular
    assert exact.llf_error == 0 < estimated.llf_error
    assert abs(estimated.llf - exact.llf) < 4 * estimated.llf_error
    (changes,) = delta_method(exact._fit.batch, lambda fits: [component_values(fits)[0]]).changes
    variance_ses = np.linalg.norm(changes[0], axis=0)
    assert (np.abs(estimated.varcorr.vcov - exact.varcorr.vcov) <= variance_ses / 20 + 1e-9).all()
    assert (np.abs(estimated.params - exact.params) < exact.bse / 20).all()
    np.testing.assert_allclose(estimated.coef_table()[["se", "df"]], exact.coef_table()[["se", "df"]], rtol=0.01)


@pytest.mark.usefixtures("cannot_factor")
@pytest.mark.parametrize("design", DESIGNS)
def test_the_probes_alone_give_the_exact_fit_and_its_standard_errors(design):
    data, estimated, exact = both(design)
    assert_same_fit(estimated, exact)
    assert abs(estimated.deviance - exact.deviance) < 0.1
    np.testing.assert_allclose(estimated.blups().se, exact.blups().se, rtol=0.01)
    # Pairs of levels that were seen together, pairs that were not, and new levels.
    new = data.head(150).assign(b=np.r_[data.b[:50], data.b[200:290], np.full(10, -1)])
    ours, theirs = (each.predict_interval(new, allow_new_levels=True) for each in (estimated, exact))
    np.testing.assert_allclose(ours.se, theirs.se, rtol=0.01)
    np.testing.assert_allclose(ours.upper - ours.lower, theirs.upper - theirs.lower, rtol=0.01)


def test_what_would_take_too_many_probes_is_factored(monkeypatch):
    monkeypatch.setattr(patterns, "MOST_DEFLATED", 16)
    data, estimated, exact = both(finely_nested_third, rows=3000)
    assert_same_fit(estimated, exact)
    assert estimated.llf_error < 1e-3
    ours, theirs = (each.predict_interval(data, se="prediction") for each in (estimated, exact))
    np.testing.assert_allclose(ours.se, theirs.se, rtol=0.01)


@pytest.mark.parametrize("options", [{"reml": False}, {"sigma": 1.0}, {"formula": "y ~ 0 + (1 | a) + (1 | b)"}])
def test_other_criteria(options):
    assert_same_fit(*both(thin, **options)[1:])


def test_a_tiny_residual_variance():
    def precise(rng, n):
        data = thin(rng, n)["data"]
        effects = rng.normal(size=n)[data.a] + rng.normal(size=n)[data.b]
        return {"formula": TWO, "data": data.assign(y=data.x + effects + 1e-4 * rng.normal(size=n))}

    assert_same_fit(*both(precise)[1:])


@pytest.mark.usefixtures("cannot_factor")
def test_the_error_of_the_likelihood_is_a_standard_error():
    fits = [both(thin, seed)[1:] for seed in range(30)]
    z = np.array([(estimated.llf - exact.llf) / estimated.llf_error for estimated, exact in fits])
    assert abs(z.mean()) < 3 / 30**0.5
    assert 0.6 < z.std() < 1.4


@pytest.mark.usefixtures("cannot_factor")
@pytest.mark.parametrize("ddf", ["satterthwaite", "kenward-roger"])
def test_the_points_of_a_finite_difference_take_the_probes_of_its_centre(ddf, monkeypatch):
    """Left to themselves they would take more, as happens when the centre had only just enough."""
    _, estimated, exact = both(nearly_nested)
    assert estimated.llf_error > 0
    monkeypatch.setattr(monte_carlo, "GRADIENT_ERROR", monte_carlo.GRADIENT_ERROR / 8)
    np.testing.assert_allclose(estimated.coef_table(ddf).df, exact.coef_table(ddf).df, rtol=0.01)


def test_the_order_of_the_rows_and_a_pickle_change_nothing():
    arguments = slopes(np.random.default_rng(2), ROWS)
    arguments["data"]["b"] = "film " + arguments["data"].b.astype(str)
    first = linmix.fit(**arguments, solver="iterative")
    shuffled = linmix.fit(arguments["formula"], arguments["data"].sample(frac=1, random_state=0), solver="iterative")
    for other in (shuffled, pickle.loads(pickle.dumps(first))):
        assert other.llf == pytest.approx(first.llf, abs=1e-7)
        pd.testing.assert_frame_equal(other.varcorr, first.varcorr, rtol=1e-7)
        pd.testing.assert_frame_equal(other.coef_table(), first.coef_table(), rtol=1e-5)


def test_the_summary_says_that_the_likelihood_is_an_estimate():
    _, estimated, exact = both(thin)
    assert f"logLik has a standard error of {estimated.llf_error:.2g}" in " ".join(str(estimated).split())
    assert "estimate," not in str(exact)


def test_likelihood_ratios_allow_for_the_error():
    data, estimated, exact = both(thin)
    ours, theirs = estimated.ranova(), exact.ranova()
    np.testing.assert_allclose(ours.statistic, theirs.statistic, atol=0.1)
    assert ours.test.str.contains("statistic ± 0.0").all()
    # A variance of zero gains nothing, whichever way the two estimates err.
    for seed in range(4):
        data = thin(np.random.default_rng(seed), ROWS)["data"].assign(c=np.arange(ROWS) % 50)
        data["y"] -= (data.y - data.x).groupby(data.c).transform("mean")
        small, large = (linmix.fit(formula, data, solver="iterative") for formula in (TWO, TWO + " + (1 | c)"))
        assert linmix.compare(small, large).iloc[1][["statistic", "p"]].tolist() == [0, 1]


def test_methods_that_need_the_factorisation_get_it():
    _, estimated, exact = both(thin, rows=600)
    pd.testing.assert_frame_equal(estimated.varcorr_int(), exact.varcorr_int(), rtol=0.002)
    pd.testing.assert_frame_equal(estimated.influence("b"), exact.influence("b"), rtol=0.01, atol=1e-3)


@pytest.mark.usefixtures("cannot_factor")
def test_methods_that_need_too_large_a_factorisation_are_refused():
    _, estimated, _ = both(thin, rows=600)
    for call in (estimated.varcorr_int, lambda: estimated.influence("b")):
        with pytest.raises(linmix.InputError, match=r"needs the exact solver, for which \(1 \| a\) and \(1 \| b\)"):
            call()


def test_the_design_is_checked_as_by_the_exact_solver():
    data = thin(np.random.default_rng(0), ROWS)["data"].assign(c=lambda d: d.b % 40)
    with pytest.raises(linmix.InputError, match="already fit every level of c"):
        linmix.fit("y ~ factor(c) + (1 | a) + (1 | b) + (1 | c)", data, solver="iterative")
    with pytest.warns(linmix.FitWarning, match="determine only part"):
        linmix.fit("y ~ x + (1 | a) + (z | b)", data.assign(z=data.b % 2), solver="iterative")


@pytest.mark.parametrize(
    ("design", "rows", "is_estimated"), [(thin, 50_000, True), (thin, 5000, False), (nearly_nested, 50_000, False)]
)
def test_it_is_chosen_where_a_large_factor_would_fill_in(design, rows, is_estimated):
    assert (linmix.fit(**design(np.random.default_rng(0), rows)).llf_error > 0) == is_estimated


def test_it_is_chosen_where_the_exact_solver_does_not_fit(monkeypatch):
    arguments = zero_variance(np.random.default_rng(0), 5000)
    monkeypatch.setattr(limits, "MEMORY_LIMIT", 2**21)
    assert linmix.fit(**arguments).llf_error > 0
    with pytest.raises(linmix.InputError, match="too large"):
        linmix.fit(**arguments, solver="exact")


def test_what_it_cannot_fit():
    data = thin(np.random.default_rng(0), 300)["data"]
    assert linmix.fit("y ~ x + (1 | a)", data, solver="iterative").llf_error == 0
    with pytest.raises(linmix.InputError, match="takes no residual="):
        linmix.fit(TWO, data, variance="~ x", solver="iterative")
    with pytest.raises(linmix.InputError, match="solver"):
        linmix.fit(TWO, data, solver="cg")
