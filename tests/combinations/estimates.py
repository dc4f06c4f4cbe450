"""A check of each estimate that a result holds. Each takes a `Case`, and is listed in `CHECKS` under its name."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import stats

from tests.combinations.cases import DATA

SQUARES = "rsquared rsquared_adj fvalue f_pvalue ess ssr centered_tss"
CHECKS = {}


def close(found, expected, tolerance=1e-5):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(np.asarray(found, float), np.asarray(expected, float), tolerance, tolerance / 10, equal_nan=False)


def check(function, name=None):
    CHECKS[name or function.__name__] = function
    return function


def option(name):
    return lambda function: check(function, name)


def aligned(c, found):
    """The rows that were used, of something that has all the input's and is NaN on the others."""
    assert found.index.equals(DATA.index)
    assert found.drop(c.rows.index).isna().all(axis=None)
    return found.loc[c.rows.index]


def total_squares(c, centred):
    y = c.rows.y - c.offset
    return c.weights @ (y - centred * np.average(y, weights=c.weights)) ** 2


def sums_of_squares(c):
    centred, ssr = "Intercept" in c.names, c.weights @ (c.rows.y - c.fitted) ** 2
    total, df = total_squares(c, centred), c.p - centred
    F = (total - ssr) / df / c.scale if df else np.nan  # there is nothing to test
    values = 1 - ssr / total, 1 - c.scale * (c.n - centred) / total, F, stats.f.sf(F, df, c.n - c.p), total - ssr, ssr
    return dict(zip(SQUARES.split(), (*values, total_squares(c, True)), strict=True))


def residual_variance(c):
    if c.least_squares:
        return sums_of_squares(c)["ssr"] / (c.n - c.p * c.options.get("reml", True))
    return c.options["sigma"] ** 2 if "sigma" in c.options else c.model.y @ c.model.P @ c.model.y * c.scale / free(c)


def free(c):
    return c.n - c.p * c.reml


VALUES = {
    "params": lambda c: c.model.beta,
    "bse": lambda c: np.sqrt(c.model.cov_beta.diagonal()),
    "tvalues": lambda c: c.model.beta / np.sqrt(c.model.cov_beta.diagonal()),
    "pvalues": lambda c: with_tests(c.tests(np.eye(c.p))).p,
    "deviance": lambda c: c.deviance,
    "llf": lambda c: -c.deviance / 2,
    "aic": lambda c: c.deviance + 2 * c.npar,
    "bic": lambda c: c.deviance + np.log(c.n) * c.npar,
    "nobs": lambda c: len(c.rows),
    "df_resid": lambda c: c.n - (c.p if c.least_squares else c.npar),
    "reml": lambda c: c.reml,
    "scale": residual_variance,
    "sigma": lambda c: residual_variance(c) ** 0.5,
    "is_singular": lambda c: np.linalg.matrix_rank(c.model.G) < len(c.model.G) if c.random else False,
} | {name: lambda c, name=name: sums_of_squares(c)[name] for name in SQUARES.split()}
for name, value in VALUES.items():
    check(lambda c, name=name, value=value: assert_allclose(getattr(c.res, name), value(c), 1e-4, 1e-7), name)


def with_tests(table):
    t, half = table.estimate / table.se, stats.t.ppf(0.975, table.df) * table.se
    return table.assign(
        t=t, p=2 * stats.t.sf(abs(t), table.df), lower=table.estimate - half, upper=table.estimate + half
    )


def same_tests(found, expected):
    close(found, with_tests(expected)[found.columns], 1e-3)


@check
def formula(c):
    assert c.res.formula == c.formula


@check
def converged(c):
    assert c.res.converged
    assert_allclose([c.model.slope(change, c.reml or c.least_squares) for change in c.slopes], 0, atol=1e-3)


@check
def cov_params(c):
    assert list(c.res.cov_params()) == list(c.res.params.index) == c.names
    close(c.res.cov_params(), c.model.cov_beta)


@check
def fittedvalues(c):
    close(aligned(c, c.res.fittedvalues), c.fitted)


@check
def resid(c):
    close(aligned(c, c.res.resid), c.rows.y - c.fitted)


@check
def varcorr(c):
    *rows, last = c.res.varcorr.itertuples()
    close([last.vcov, last.sdcor**2], [residual_variance(c)] * 2)
    assert {(row.group, row.term1) for row in rows} == set(zip(c.effects.group, c.effects.term, strict=True))
    for row in rows:
        other = row.term1 if pd.isna(row.term2) else row.term2
        i, j = (c.effects.index[(c.effects.group == row.group) & (c.effects.term == t)][0] for t in (row.term1, other))
        G = c.model.G / (
            c.options["cov"]["id"].loc[(c.effects.level[i],) * 2] if row.group in c.options.get("cov", ()) else 1
        )
        close([row.vcov, row.sdcor], [G[i, j], G[i, i] ** 0.5 if i == j else G[i, j] / (G[i, i] * G[j, j]) ** 0.5])


def groups(c):
    return [name for name in ("id", "site", "rater") if f"| {name}" in c.random + c.options.get("residual", "")]


@check
def marginal_cov(c):
    group = [*groups(c), "id"][0]
    found, at = c.res.marginal_cov(2, group), (c.rows[group] == 2).to_numpy()
    assert found.index.equals(c.rows.index[at])
    close(found, c.model.V[np.ix_(at, at)])


@check
def ngroups(c):
    assert c.res.ngroups == {name: c.rows[name].nunique() for name in groups(c)}


@check
def group_sizes(c):
    sizes = {name: c.rows[name].value_counts() for name in c.effects.group.unique()}
    found = c.res.group_sizes().drop(columns="rule").T.to_dict("list")
    assert found == {name: [len(each), each.min(), each.max()] for name, each in sizes.items()}


def by_effect(c, frames):
    assert set(frames) == set(c.effects.group)
    return [frames[group].loc[level, term] for group, level, term in c.effects.to_numpy()]


def fixed_parts(c):
    return np.equal.outer(c.effects.term.to_numpy(str), np.array(c.names, str)) * 1.0


@check
def ranef(c):
    close(by_effect(c, c.res.ranef()), c.model.b)


@check
def coef(c):
    close(by_effect(c, c.res.coef()), c.model.b + fixed_parts(c) @ c.model.beta)


def error_variances(model, X, Z):
    """Henderson's, of the predictions Xβ + Zb."""
    left = X - Z @ model.G @ model.Z.T @ model.W @ model.X
    return np.diag(Z @ model.conditional_cov @ Z.T + left @ model.cov_beta @ left.T)


@check
def blups(c):
    for kind, X in (("deviation", 0 * fixed_parts(c)), ("total", fixed_parts(c))):
        known, corrected = (c.effects.merge(c.res.blups(kind, se)) for se in ("prediction", "corrected"))
        close(known.estimate, c.model.b + X @ c.model.beta)
        close(known.se**2, error_variances(c.model, X, np.eye(len(X))))
        assert (corrected.se > known.se).all() and (corrected.upper - corrected.lower > 3.9 * known.se).all()
    assert known.n.tolist() == [(c.rows[group] == level).sum() for group, level, _ in c.effects.to_numpy()]
