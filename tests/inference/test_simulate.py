"""`simulate`, `refit` and `bootstrap`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import linmix
from linmix import InputError
from linmix.fitting import gaussian_model, refits
from tests.conftest import load
from tests.oracle import DenseFit

SLEEP = load("sleepstudy")
FORMULA = "Reaction ~ Days + (Days | Subject)"
rng = np.random.default_rng(3)
SMALL = SLEEP[:60].assign(w=rng.uniform(0.2, 5, 60), h=rng.integers(4, size=60), Year=lambda rows: rows.Days + 2020)
SMALL["Reaction"] += 20 * SMALL.h
KINDS = [
    (FORMULA, {}),
    ("Reaction ~ Days + offset(50 * w) + (Days || Subject) + (1 | h)", {"weights": "w", "reml": False}),
    ("Reaction ~ Days + Year + (1 | Subject)", {"sigma": 20}),
    ("Reaction ~ 0 + (1 | Subject)", {}),
    ("Reaction ~ Days", {"weights": "w", "reml": False}),
]
SUBJECTS = [1, *SMALL.Subject.unique()[::-1]]
KINSHIP = pd.DataFrame(3 * 0.7 ** np.abs(np.subtract.outer(range(7), range(7))), SUBJECTS, SUBJECTS)
STRUCTURED = [
    ("Reaction ~ Days + (1 | Subject)", {"residual": "ar1(Days | Subject)", "variance": "~ Days"}),
    ("Reaction ~ Days + (Days | Subject)", {"cov": {"Subject": KINSHIP}}),
]


def assert_drawn_from(draws, mean, cov):
    """Whitened by the model's own covariance, the draws have the mean 0 and the covariance I."""
    white, count = np.linalg.solve(np.linalg.cholesky(cov), draws - mean[:, None]), draws.shape[1]
    assert np.abs(white.mean(1)).max() < 4.5 / count**0.5
    assert np.abs(white @ white.T / count - np.eye(len(cov))).max() < 6 / count**0.5


@pytest.mark.parametrize(("formula", "options"), [*KINDS, ("Reaction ~ Year + (Year | Subject)", {})])
def test_responses_have_the_models_mean_and_covariance(formula, options):
    res = linmix.fit(formula, SMALL, **options)
    model, offset = DenseFit(res, SMALL, **options), 50 * SMALL.w.to_numpy() * ("offset" in formula)
    assert_drawn_from(res.simulate(10_000, seed=1).to_numpy(), model.X @ model.beta + offset, model.V)


def test_related_levels_are_drawn_together():
    res = linmix.fit("Reaction ~ Days + (1 | Subject)", SMALL, cov={"Subject": KINSHIP})
    cov = res.varcorr.vcov[0] * KINSHIP.loc[SMALL.Subject, SMALL.Subject].to_numpy() + res.scale * np.eye(60)
    assert_drawn_from(res.simulate(10_000, seed=1).to_numpy(), np.c_[np.ones(60), SMALL.Days] @ res.params, cov)


def test_errors_are_drawn_with_their_structure():
    data = SMALL.sample(frac=1, random_state=1).reset_index(drop=True)
    res = linmix.fit("Reaction ~ Days", data, residual="ar1(Days | Subject)", variance="~ Days")
    cov = np.zeros((60, 60))
    for block in map(res.marginal_cov, data.Subject.unique()):
        cov[np.ix_(block.index, block.index)] = block
    assert_drawn_from(res.simulate(10_000, seed=1).to_numpy(), np.c_[np.ones(60), data.Days] @ res.params, cov)


def test_the_scale_of_the_weights_changes_no_draw():
    first, second = (linmix.fit(FORMULA, SMALL, weights=c * SMALL.w).simulate(3, seed=1) for c in (1, 1000))
    assert_frame_equal(first, second, rtol=1e-5)


def test_responses_line_up_with_the_input_and_refit_takes_them_back():
    data = SLEEP.assign(Days=SLEEP.Days.where(SLEEP.index != 3)).set_axis(rng.permutation(180))
    res = linmix.fit(FORMULA, data)
    y = res.simulate(seed=1)[0]
    assert y.index.equals(data.index) and np.flatnonzero(y.isna()).tolist() == [3]
    expected = linmix.fit(FORMULA, data.assign(Reaction=y))
    for given in (y, y[::-1], y.dropna()[::-1], y.to_numpy(), y.dropna().tolist(), y.to_frame(), y.astype("Float64")):
        assert_allclose(res.refit(given).resid, expected.resid, atol=1e-6)
    y.iloc[20:35] = np.nan
    assert repr(res.refit(y)) == repr(linmix.fit(FORMULA, data.assign(Reaction=y)))


@pytest.mark.parametrize(("formula", "options"), KINDS + STRUCTURED)
def test_replicates_are_the_fits_to_the_simulated_responses(formula, options, monkeypatch):
    monkeypatch.setattr(refits, "CHUNK_FITS", 4)
    res = linmix.fit(formula, SMALL, **options)
    boot = res.bootstrap(10, seed=2, statistic=lambda fit: {"llf": fit.llf, "first": fit.fittedvalues[0]})
    for i, y in res.simulate(10, seed=2).items():
        alone = linmix.fit(formula, SMALL.assign(Reaction=y), **options)
        assert_allclose(boot.params.loc[i], alone.params, rtol=1e-5)
        varcorr = boot.varcorr.query(f"replicate == {i}").drop(columns="replicate").reset_index(drop=True)
        assert_frame_equal(varcorr, alone.varcorr, rtol=1e-4)
        assert_allclose(boot.statistic.loc[i], [alone.llf, alone.fittedvalues[0]], rtol=1e-5)
        assert boot.is_singular[i] == alone.is_singular


def test_each_replicate_has_new_random_effects():
    res = linmix.fit(FORMULA, SLEEP)
    boot = res.bootstrap(4000, seed=1)
    # In a balanced design β is normal with exactly this covariance; with the BLUPs held fixed it would vary far less.
    assert_drawn_from(boot.params.to_numpy().T, res.params.to_numpy(), res.cov_params().to_numpy())
    assert_allclose(boot.conf_int(0.1), np.quantile(boot.params, [0.05, 0.95], axis=0).T)
    expected = res.sigma * np.sqrt(stats.chi2.ppf([0.025, 0.975], 144) / 144)
    assert_allclose(boot.varcorr_int().iloc[-1, -2:].astype(float), expected, rtol=0.01)


def test_singular_replicates_are_kept():
    boot = linmix.fit("Yield ~ 1 + (1 | Batch)", load("Dyestuff2")).bootstrap(2000, seed=1)
    assert len(boot.params) == 2000 and boot.failures.empty
    assert boot.is_singular.mean() == pytest.approx(stats.f.cdf(1, 5, 24), abs=0.04)
    assert boot.varcorr_int().lower[0] == 0


@pytest.mark.parametrize("random", ["", " + (1 | block)"])
def test_many_fixed_effects_do_not_shrink_the_intervals_of_an_ml_fit(random):
    rng, (variety, block) = np.random.default_rng(0), np.divmod(np.arange(90), 3)
    data = {"y": 3 * block + rng.normal(size=90), "variety": variety, "block": block}
    ml, reml = (linmix.fit(f"y ~ factor(variety){random}", data, reml=each) for each in (False, True))
    boot, df = ml.bootstrap(1000, seed=1), 58 if random else 60
    expected = reml.sigma * np.sqrt(np.array(stats.chi2.interval(0.95, df)) / df)
    assert_allclose(boot.varcorr_int().iloc[-1, -2:].astype(float), expected, rtol=0.03)
    assert_allclose(np.diff(boot.conf_int())[1:].mean(), 2 * 1.96 * reml.bse.iloc[1], rtol=0.03)


def test_failures_are_counted(monkeypatch):
    res, settle = linmix.fit(FORMULA, SLEEP), gaussian_model.find_optima

    def refuse(*args):
        raise InputError("It cannot be.")

    def some_fail(*given, **options):
        optima = settle(*given, **options)
        return replace(optima, converged=np.arange(6) % 3 > 0) if len(optima.phi) == 6 else optima

    monkeypatch.setattr(gaussian_model, "find_optima", some_fail)
    refitted = res.bootstrap(6, seed=1)
    monkeypatch.setattr(refits, "refit", refuse)
    boot = res.bootstrap(6, seed=1)
    assert boot.failures.to_dict() == {0: "It cannot be.", 3: "It cannot be."}
    assert_frame_equal(boot.params, refitted.params.loc[[1, 2, 4, 5]])
    assert repr(boot) == "Parametric bootstrap: 6 replicates, 0 singular, 2 failed"


def test_seeds():
    res = linmix.fit(FORMULA, SLEEP)
    draws = res.simulate(2500, seed=1)
    assert draws.iloc[0].is_unique
    assert_frame_equal(draws, res.simulate(2500, seed=np.random.default_rng(1)))
    assert not res.simulate().equals(res.simulate())


def test_progress_is_shown_when_asked_for(capsys):
    linmix.fit(FORMULA, SLEEP).bootstrap(5, progress=True)
    assert "Bootstrap" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.simulate(2.5), "whole number"),
        (lambda res: res.simulate(10**7), "GiB"),
        (lambda res: res.simulate(seed=-1), "seed must be"),
        (lambda res: res.refit([1, 2]), "each of 180 rows"),
        (lambda res: res.refit(["a"] * 180), "text"),
        (lambda res: res.refit([None] * 180), "missing in every row"),
        (lambda res: res.refit(SLEEP.Reaction.where(SLEEP.index != 4, np.inf)), "row 4"),
        (lambda res: res.refit(pd.Series(1.0, range(1, 181))), "index of y"),
        (lambda res: res.bootstrap(10**9), "whole number"),
        (lambda res: res.bootstrap(2, statistic="sigma"), "function"),
        (lambda res: res.bootstrap(2, statistic=lambda fit: fit.varcorr), "Series of numbers"),
        (lambda res: res.bootstrap(2, statistic=lambda fit: {fit.llf: 1}), "same labels"),
        (lambda res: res.bootstrap(2).conf_int(95), "alpha"),
        (lambda res: res.bootstrap(2).statistic_int(), "no statistic"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(linmix.fit(FORMULA, SLEEP))


def test_the_intervals_of_a_bootstrap_are_tables_for_a_paper():
    res = linmix.fit("Reaction ~ Days + (1 | Subject)", linmix.datasets.load("sleepstudy"))
    boot = res.bootstrap(20, seed=1, statistic=lambda fit: fit.r2())
    for table in (boot.conf_int(0.1), boot.varcorr_int(0.1), boot.statistic_int(0.1)):
        assert "Intervals cover 90%." in str(table) and r"\toprule" in table.as_latex()
