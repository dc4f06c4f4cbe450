"""A check of each test, interval, prediction, simulation and display that a result offers."""

import re
from functools import cache

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.linalg import fractional_matrix_power

import linmix
from tests.combinations.cases import DATA
from tests.combinations.estimates import (
    aligned,
    check,
    close,
    error_variances,
    fixed_parts,
    groups,
    option,
    same_tests,
    sums_of_squares,
    with_tests,
)
from tests.inference.dense_profile import DenseProfile
from tests.oracle import Dense
from tests.structured import moved

CUT = stats.chi2.ppf(0.95, 1)


@check
def coef_table(c):
    same_tests(c.res.coef_table(), c.tests(np.eye(c.p)))


@option("coef_table:Kenward-Roger")
def kenward_roger(c):
    same_tests(c.res.coef_table("kenward-roger"), c.tests(np.eye(c.p), kenward_roger=True))


def whitened(c):
    model, root = c.model, fractional_matrix_power(c.model.R, -0.5).real
    return root @ model.X, root @ model.V @ root, root @ (model.y - model.X @ model.beta)


@option("coef_table:CR2")
def cr2(c):
    found, (X, V, e) = c.res.coef_table(robust="CR2"), whitened(c)
    left, scores = V - X @ c.model.cov_beta @ X.T, []
    for rows in c.rows.groupby(groups(c)[-1] if groups(c) else np.arange(c.n)).indices.values():
        block = np.ix_(rows, rows)
        D = np.linalg.cholesky(V[block]).T
        values, vectors = np.linalg.eigh(D @ left[block] @ D.T)
        A = D.T @ (vectors / np.sqrt(values)) @ vectors.T @ D
        scores.append(c.model.cov_beta @ X[rows].T @ np.linalg.solve(V[block], A @ e[rows]))
    close(found.se, np.linalg.norm(scores, axis=0))
    assert found.df.between(1, len(scores)).all()


@option("coef_table:HC3")
def hc3(c):
    found, (X, _, e) = c.res.coef_table(robust="HC3"), whitened(c)
    shares = X @ c.model.cov_beta
    close(found.se, np.linalg.norm(shares.T * e / (1 - (shares * X).sum(1)), axis=1))


@check
def t_test(c):
    L = np.arange(1.0, c.p + 1)[None]
    same_tests(c.res.t_test(L), c.tests(L))


@check
def f_test(c):
    test, beta = c.res.f_test(np.eye(c.p)), c.model.beta
    close([test.num_df, test.F], [c.p, beta @ np.linalg.solve(c.model.cov_beta, beta) / c.p])
    close(test.p, stats.f.sf(test.F, c.p, min(test.den_df, 1e9)))


@check
def anova(c):
    tests = with_tests(c.tests(np.eye(c.p))).set_axis([name.partition("[")[0] for name in c.names])
    # Beside its double, x adds nothing.
    tests = tests.drop(["Intercept", *["x"] * ("2 * x" in c.fixed)], errors="ignore")
    for type in (None, 3):
        table = c.res.anova(type).drop(["Residual"] * c.least_squares).query("num_df > 0")
        assert table.index.equals(tests.index) or (table.empty and tests.empty)
        close(table[["F", "den_df", "p"]], np.c_[tests.t**2, tests.df, tests.p], 1e-3)


@check
def conf_int(c):
    same_tests(c.res.conf_int(), c.tests(np.eye(c.p)))
    ends = c.res.conf_int(method="profile")
    assert list(ends.index) == c.names and ((ends.lower < c.res.params) & (c.res.params < ends.upper)).all()
    if c.least_squares:
        close(ends, c.res.conf_int(), 1e-9)
    elif c.p:  # x is held at its bound by taking it out of the response
        ends = c.ml.conf_int(method="profile")
        rest = re.sub(r" \+ I\(2 \* x\)|\bx \+ | \+ x\b", "", c.fixed)
        close(c.fit(rest, y=c.rows.y - ends.upper["x"] * c.rows.x, reml=False).deviance - c.ml.deviance, CUT, 1e-3)


@check
def varcorr_int(c):
    """At the first row's upper bound σ follows from the other parameters, so the search is in those alone."""
    ends, estimates = c.res.varcorr_int(), c.res.varcorr.sdcor
    assert ((ends.lower <= estimates + 1e-9) & (estimates <= ends.upper + 1e-9)).all()
    if c.least_squares:
        close(stats.chi2.cdf(c.res.ssr / ends.upper[0] ** 2, c.n - c.p), 0.025, 1e-9)
        return
    ends = c.ml.varcorr_int()
    if "sigma" in c.options:
        assert ends.lower.iloc[-1] == ends.upper.iloc[-1] == c.options["sigma"]
        if c.random.startswith("(") and not c.options.keys() & {"residual", "variance", "cov"}:
            close(DenseProfile(c.ml, starts=1).at_component(0, ends.upper[0]) - c.ml.deviance, CUT, 1e-3)
        return

    def rise(phi):
        there = moved(c.ml, phi)
        ratio = ends.upper[0] ** 2 / (there._fit.covs[0][0, 0] if c.random else there.scale)
        return there.deviance + c.n * (np.log(ratio) + 1 / ratio - 1) - c.ml.deviance

    phi = c.ml._fit.optimum.phi[0]
    close(optimize.minimize(rise, phi + 0.05, tol=1e-3).fun if len(phi) else rise(phi), CUT, 1e-3)


@check
def ranova(c):
    found, terms = c.res.ranova(), c.random.split(" + (")
    terms[1:] = [f"({term}" for term in terms[1:]]
    left = " + ".join(terms[:-1] + ["(1 | id)"] * terms[-1].endswith("(x | id)"))
    small = c.fit(random=left, **{} if "| id" in left else {"cov": None})
    plain = Dense(c.model.X, c.model.y, c.model.Z, 0 * c.model.G, np.diag(small.scale / c.weights))
    deviance = plain.deviance(True) if c.reml and not small.reml else small.deviance
    close(found.statistic.iloc[-1], deviance - c.deviance, 1e-4)
    assert found.p.between(0, 1).all()


@check
def compare(c):
    larger = c.fit(f"{c.fixed} + t")
    close(linmix.compare(c.res, larger).p.iloc[1], c.fit(f"{c.fixed} + t", reml=True).pvalues["t"], 1e-4)
    if not c.least_squares:
        found = linmix.compare(c.res, larger, method="lrt").iloc[1]
        close([found.statistic, found.df], [c.ml.deviance - c.fit(f"{c.fixed} + t", reml=False).deviance, 1], 1e-4)


@check
def predict(c):
    new = c.rows.drop(columns="y")
    close(c.res.predict(new), c.fitted)
    close(c.res.predict(new, re=False), c.offset + c.model.X @ c.model.beta)


@check
def predict_interval(c):
    new, variances = c.rows.drop(columns="y"), error_variances(c.model, c.model.X, c.model.Z)
    for kind, expected in (("confidence", variances), ("prediction", variances + c.model.R.diagonal())):
        known, corrected = (c.res.predict_interval(new, kind, se) for se in ("prediction", "corrected"))
        close(known[["estimate", "se"]], np.c_[c.fitted, np.sqrt(expected)])
        assert (corrected.upper >= known.upper - 1e-9).all() and np.isfinite(corrected).all(axis=None)
    if c.p:
        expected = c.tests(c.model.X)
        same_tests(c.res.predict_interval(new, re=False), expected.assign(estimate=expected.estimate + c.offset.array))


@check
def emmeans(c):
    arms, x = "arm" in c.fixed, c.rows.x.mean()
    means, L = c.res.emmeans(["arm"] * arms), np.array([c.row(Intercept=1, x=x, arm=b) for b in range(1 + arms)])
    expected = c.tests(L)
    expected = expected.assign(estimate=expected.estimate + c.offset.mean())
    if not c.p:
        return close(means.table[["estimate", "se", "lower", "upper"]], np.zeros((1, 4)))
    same_tests(means.table, expected)
    if arms:
        same_tests(means.pairs().table, c.tests([L[0] - L[1]]))


@check
def emtrends(c):
    same_tests(c.res.emtrends(var="x").table, c.tests([c.row(x=1)]))


def variance_parts(c):
    model, weights = c.model, c.weights.to_numpy()
    fixed = np.cov(model.X @ model.beta, aweights=weights, ddof=0) * c.n / (c.n - 1)
    return fixed, *(np.average(each.diagonal(), weights=weights) for each in (model.V - model.R, model.R))


@check
def r2(c):
    fixed, random, residual = variance_parts(c)
    shares = np.array([fixed, fixed + random]) / (fixed + random + residual)
    close(c.res.r2(), [sums_of_squares(c)["rsquared"]] * 2 if c.least_squares else shares)


@check
def icc(c):
    found, (fixed, random, residual) = c.res.icc(), variance_parts(c)
    close(found.iloc[:2], [random / (random + residual), random / (fixed + random + residual)])
    close(found.iloc[2:].sum(), found["adjusted"])


@check
def influence(c):
    found, P = aligned(c, c.res.influence()), c.model.P
    hat, t = 1 - P.diagonal() / np.linalg.inv(c.model.R).diagonal(), P @ c.model.y / np.sqrt(P.diagonal())
    close(found.hat, hat)
    close(found.student_resid, t * np.sqrt((c.n - c.p - 1) / (c.n - c.p - t**2)) if c.least_squares else t)
    assert_allclose(found.cooks_d, t**2 * hat / (1 - hat) / (c.p or np.nan), 1e-5, 1e-6)  # it is per fixed effect
    for name in groups(c)[:1]:
        found, marks = c.res.influence(name), pd.get_dummies(c.rows[name], dtype=float)
        shifts = marks.T @ P @ c.model.y / np.sqrt(np.diag(marks.T @ P @ marks.to_numpy()))
        close(found.student_resid, shifts[found.index])


@check
def residual_cov(c):
    if "residual" in c.options:
        at = (c.rows.id == 2).to_numpy()
        order = c.rows.t[at].to_numpy().argsort()
        return close(c.res.residual_cov(2), c.model.R[np.ix_(at, at)][np.ix_(order, order)])
    found = c.res.residual_cov().variance
    close(found[c.rows[found.index.name]], c.model.R.diagonal() * c.weights)


@check
def residual_params(c):
    """The dense model is built from the twin's, and has the fit's likelihood."""
    close(c.res.residual_params(), c.twin.residual_params())


@check
def simulate(c):
    draws = aligned(c, c.res.simulate(1000, seed=1)).sub(c.offset + c.model.X @ c.model.beta, axis=0)
    white = np.linalg.solve(np.linalg.cholesky(c.model.V), draws)
    assert np.abs(white.mean(1)).max() * 1000**0.5 < 4.5
    assert abs(white.var() - 1) < 0.025 and np.abs(np.cov(white) - np.eye(c.n)).max() < 0.2


@check
def refit(c):
    found, fresh = c.res.refit(DATA.y + DATA.t), c.fit(y=c.rows.y + c.rows.t)
    close([found.deviance, *found.params], [fresh.deviance, *fresh.params])


@check
def bootstrap(c):
    boot = c.res.bootstrap(2, seed=1, statistic=lambda res: res.deviance)
    fresh = c.fit(y=c.res.simulate(2, seed=1)[1])
    close([*boot.params.iloc[1], np.ravel(boot.statistic)[1]], [*fresh.params, fresh.deviance], 1e-4)


@check
def power(c):
    """Of an effect of twelve standard errors."""
    known = {name: c.options[name] for name in c.options.keys() & {"weights", "cov"}}
    slope = {"x": 12 * c.model.cov_beta[(c.names.index("x"),) * 2] ** 0.5} if c.p else {}
    table = c.res.power(c.rows.drop(columns="y"), params=slope, n=3, seed=1, type=1, **known)
    assert (table.power["x"], table.failed["x"]) == (1, 0)


def shows(text, c):
    assert not re.search(r"\bnan\b", text, re.IGNORECASE)
    assert str(c.n) in text or c.least_squares
    assert all(name.partition("[")[0] in text for name in c.names)


@check
def summary(c):
    found = c.res.summary()
    for text in (found.as_text(), found.as_html(), found.as_latex()):
        shows(text, c)
    close([found.llf, found.dropped], [-c.deviance / 2, len(DATA) - c.n])
    same_tests(found.coefficients, c.tests(np.eye(c.p)))


@check
def table(c):
    shows(linmix.table(c.res, c.twin).as_text(), c)


@cache
def axes():
    return Figure().subplots()


def draws(plot, values):
    """Each of the `values` is a coordinate of something that the plot draws. New axes would take most of the time."""
    ax = axes()
    for artist in [*ax.lines, *ax.collections, *ax.texts, *ax.patches]:
        artist.remove()
    plot(ax=ax)
    points = [line.get_xydata() for line in ax.lines] + [each.get_offsets() for each in ax.collections]
    gaps = np.abs(np.subtract.outer(np.asarray(values), np.concatenate(points).ravel()))
    assert np.nanmin(gaps, axis=1).max() < 1e-5


def first_effects(c):
    """The first grouping factor and term, and the BLUPs of those of its levels that have rows."""
    if not c.random:
        return None, None, []
    group, _, term = c.effects.iloc[0]
    chosen = (c.effects.group == group) & (c.effects.term == term) & c.effects.level.isin(c.rows[group])
    return group, term, (c.model.b + fixed_parts(c) @ c.model.beta)[chosen]


@check
def plot_diagnostics(c):
    draws(lambda ax: c.res.plot_diagnostics("residuals", ax=ax), c.fitted)


@check
def plot_blups(c):
    group, term, values = first_effects(c)
    draws(lambda ax: c.res.plot_blups(group, term, kind="total", ax=ax), values)


@check
def plot_shrinkage(c):
    group, term, values = first_effects(c)
    draws(lambda ax: c.res.plot_shrinkage(group, term, ax=ax), values)


@check
def plot_fit(c):
    if c.p:
        return draws(lambda ax: c.res.plot_fit("x", ax=ax), c.rows.x)
    draws(lambda ax: c.res.plot_fit("id", ax=ax), c.rows.y)
