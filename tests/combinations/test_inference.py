"""Each test and interval, on every kind of model: right by the oracle, or refused by name."""

import re

import numpy as np
import pytest
from scipy import stats

import linmix
from tests.combinations.cases import assert_close, assert_same_tests, refused
from tests.oracle import Dense

CUTOFF = stats.chi2.ppf(0.95, 1)


def test_coef_table(case):
    assert_same_tests(case.res.coef_table(), case.t_tests(np.eye(case.p)))


def test_kenward_roger(case):
    with refused("Kenward-Roger", when=case.p and case.random and not case.reml):
        assert_same_tests(case.res.coef_table("kenward-roger"), case.t_tests(np.eye(case.p), "kenward-roger"))


def test_cr2(case):
    with refused("CR2", when="cov" in case.options or "rater" in case.random or case.is_dask):
        table = case.res.coef_table(robust="CR2")
        clusters = case.rows[case.groups[-1]] if case.groups else np.arange(case.n)
        expected = [case.model.cr2(clusters, row[None]) for row in np.eye(case.p)]
        assert_close(table.se**2, [cov[0, 0] for cov, _ in expected])
        assert_close(table.df, [df for _, df in expected])


def test_hc3(case):
    with refused("HC3", when=case.groups or case.is_dask):
        table, (X, _, residuals) = case.res.coef_table(robust="HC3"), case.model.whitened()
        shares = X @ case.model.cov_beta
        assert_close(table.se, np.linalg.norm(shares.T * residuals / (1 - (shares * X).sum(1)), axis=1))
        assert (table.df == case.n - case.p).all()


def test_t_test(case):
    with refused("t_test", when=not case.p):
        L = np.arange(1.0, case.p + 1)[None]
        assert_same_tests(case.res.t_test(L), case.t_tests(L))


def test_f_test(case):
    with refused("f_test", when=not case.p):
        test, beta = case.res.f_test(np.eye(case.p), "satterthwaite"), case.model.beta
        assert_close([test.num_df, test.F], [case.p, beta @ np.linalg.solve(case.model.cov_beta, beta) / case.p])
        assert_close(test.p, stats.f.sf(test.F, case.p, min(test.den_df, 1e9)))


@pytest.mark.parametrize("type", [None, 3])
def test_anova(case, type):
    tests = case.t_tests(np.eye(case.p)).set_axis([name.partition("[")[0] for name in case.names])
    # Beside its double, x adds nothing.
    tests = tests.drop(["Intercept", *["x"] * ("2 * x" in case.fixed)], errors="ignore")
    table = case.res.anova(type).drop(["Residual"] * case.least_squares).query("num_df > 0")
    assert table.index.tolist() == tests.index.tolist()
    assert_close(table[["F", "den_df", "p"]], np.c_[tests.t**2, tests.df, tests.p], 1e-3)


def test_conf_int(case):
    assert_same_tests(case.res.conf_int(), case.t_tests(np.eye(case.p)))


def test_profiles_of_coefficients(case):
    res, ends = case.res, case.res.conf_int(method="profile")
    assert list(ends.index) == case.names and ((ends.lower < res.params) & (res.params < ends.upper)).all()
    if case.least_squares:
        assert_close(ends, res.conf_int(), 1e-9)
    elif case.p:
        least = case.model.profile(coefficient=(case.names.index("x"), ends.upper["x"]))
        assert_close(least - case.deviance, CUTOFF, 1e-3)


def test_varcorr_int(case):
    ends = case.res.varcorr_int()
    assert_close(ends.estimate.head(len(case.res.varcorr)), case.res.varcorr.sdcor, 1e-9)
    assert ((ends.lower <= ends.estimate + 1e-9) & (ends.estimate <= ends.upper + 1e-9)).all()
    if "sigma" in case.options:
        assert ends.lower[len(case.res.varcorr) - 1] == ends.upper[len(case.res.varcorr) - 1] == case.options["sigma"]
    if case.least_squares:
        assert_close(stats.chi2.cdf(case.res.ssr / ends.upper[0] ** 2, case.n - case.p), 0.025, 1e-9)
    elif len(case.model.theta):  # whose first is a random term's variance or loading, or with none the residual SD
        least = case.model.profile(held=(0, ends.upper[0] ** (2 if case.model.labels[0].startswith("variance") else 1)))
        assert_close(least - case.deviance, CUTOFF, 1e-3)


def test_cov_varcorr(case):
    cov = case.res.cov_varcorr()
    assert_close(cov.fillna(0), cov.fillna(0).T, 1e-9)
    if case.random and case.model.interior.all() and not np.isnan(cov.iloc[0, 0]):
        slope = 2 * case.model.theta[0] if case.model.labels[0].startswith("loading") else 1  # of the first variance
        assert_close(cov.iloc[0, 0] / (slope**2 * case.model.cov_theta[0, 0]), 1, 5e-3)


def test_derived(case):
    """The root of the first variance is the first row of `varcorr_int`."""
    table = case.res.derived(f"sqrt(`{case.res.cov_varcorr().index[0]}`)", "wald")
    first = case.res.varcorr_int(method="wald").iloc[0]
    assert_close(table[["estimate", "se"]].fillna(-1).iloc[0], first[["estimate", "se"]].astype(float).fillna(-1), 1e-4)


def test_ranova(case):
    """Its last row drops the last term, or that term's slope."""
    with refused("ranova", when=not case.random):
        table, model, (*others, last) = case.res.ranova(), case.model, re.split(r" \+ (?=\()", case.random)
        random = " + ".join(others + ["(1 | id)"] * last.endswith("(x | id)"))
        small = case.fit(random=random, **{} if "| id" in random else {"cov": None})
        deviance = small.deviance
        if case.reml and not small.reml:  # least squares does not report its REML criterion
            deviance = Dense(model.X, model.y, model.Z, 0 * model.G, np.diag(small.scale / model.weights)).deviance(
                True
            )
        assert_close(table.statistic.iloc[-1], deviance - case.deviance, 1e-4)
        assert table.p.between(0, 1).all()


def test_compare(case):
    with refused("compare", when=case.is_dask):
        larger = [case.fit(f"{case.fixed} + t", reml=reml) for reml in (False, True)]
        fits = case.res, larger[case.reml]
        assert_close(linmix.compare(*fits).p.iloc[1], larger[True].pvalues["t"], 1e-4)
        row = linmix.compare(*fits, method="lrt").iloc[1]
        assert_close([row.statistic, row.df], [case.ml.deviance - larger[False].deviance, 1], 1e-4)
