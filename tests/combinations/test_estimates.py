"""Each estimate that a result holds, on every kind of model: right by the oracle, or refused by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.combinations.cases import assert_close, refused


def residual_sum_of_squares(case):
    return case.model.weights @ (case.rows.y - case.fitted) ** 2


def total_sum_of_squares(case, centred):
    y, weights = case.model.y, case.model.weights
    return weights @ (y - centred * np.average(y, weights=weights)) ** 2


def residual_variance(case):
    """Where σ² is estimated, it makes the squares of the whitened residuals sum to their df."""
    if case.least_squares:
        return residual_sum_of_squares(case) / (case.n - case.p * case.options.get("reml", True))
    if "sigma" in case.options:
        return case.options["sigma"] ** 2
    sd = dict(zip(case.model.labels, case.model.theta, strict=True))["sd"]
    return sd**2 * (case.model.y @ case.model.P @ case.model.y) / (case.n - case.p * case.reml)


ATTRIBUTES = {
    "params": lambda case: case.model.beta,
    "bse": lambda case: np.sqrt(case.model.cov_beta.diagonal()),
    "tvalues": lambda case: case.model.beta / np.sqrt(case.model.cov_beta.diagonal()),
    "pvalues": lambda case: case.t_tests(np.eye(case.p)).p,
    "deviance": lambda case: case.deviance,
    "llf": lambda case: -case.deviance / 2,
    "llf_error": lambda case: 0,
    "aic": lambda case: case.deviance + 2 * case.npar,
    "bic": lambda case: case.deviance + np.log(case.n) * case.npar,
    "nobs": lambda case: len(case.rows),
    "df_resid": lambda case: case.n - (case.p if case.least_squares else case.npar),
    "reml": lambda case: case.reml,
    "scale": residual_variance,
    "sigma": lambda case: residual_variance(case) ** 0.5,
    "is_singular": lambda case: bool(case.random) and np.linalg.matrix_rank(case.model.G) < case.model.full_rank,
}
SUMS_OF_SQUARES = ["rsquared", "rsquared_adj", "fvalue", "f_pvalue", "ess", "ssr", "centered_tss"]


def sums_of_squares(case):
    centred, ssr = "Intercept" in case.names, residual_sum_of_squares(case)
    total, df, scale = total_sum_of_squares(case, centred), case.p - centred, ssr / (case.n - case.p)
    F = (total - ssr) / df / scale if df else np.nan  # there is nothing to test
    return {
        "rsquared": 1 - ssr / total,
        "rsquared_adj": 1 - scale * (case.n - centred) / total,
        "fvalue": F,
        "f_pvalue": stats.f.sf(F, df, case.n - case.p),
        "ess": total - ssr,
        "ssr": ssr,
        "centered_tss": total_sum_of_squares(case, True),
    }


def test_attributes(case):
    for name, expected in ATTRIBUTES.items():
        assert_allclose(getattr(case.res, name), expected(case), 1e-4, 1e-7, err_msg=name)


def test_sums_of_squares(case):
    for name in SUMS_OF_SQUARES:
        with refused(name, when=not case.least_squares):
            assert_allclose(getattr(case.res, name), sums_of_squares(case)[name], 1e-4, 1e-7, err_msg=name)


def test_formula(case):
    assert case.res.formula == case.formula


def test_notes(case):
    """They are the summary's, and a singular fit or a dropped column has one."""
    res, printed = case.res, "".join(str(case.res).split())
    assert res.notes == list(res.summary().notes)
    assert all("".join(note.split()) in printed for note in res.notes)
    assert res.notes or not (res.is_singular or "2 * x" in case.fixed)


def test_converged(case):
    """The deviance is level in each variance parameter, or rises from a variance of zero."""
    model = case.model
    gradient = np.array([model.slope(change, model.restricted) for change in model.cov_derivatives])
    assert case.res.converged
    assert_allclose(gradient[model.interior], 0, atol=1e-3)
    assert (gradient[~model.interior] > 0).all()


def test_cov_params(case):
    assert list(case.res.cov_params()) == list(case.res.params.index) == case.names
    assert_close(case.res.cov_params(), case.model.cov_beta)


def test_fittedvalues(case):
    with refused("fittedvalues", when=case.is_dask):
        assert_close(case.aligned(case.res.fittedvalues), case.fitted)


def test_resid(case):
    with refused("resid", when=case.is_dask):
        assert_close(case.aligned(case.res.resid), case.rows.y - case.fitted)


def test_residuals(case):
    with refused("residuals", when=case.is_dask):
        pearson = (case.rows.y - case.fitted) / np.sqrt(case.model.R.diagonal())
        assert_close(case.aligned(case.res.residuals("pearson")), pearson, 1e-4)


def test_check_dispersion(case):
    """These fits are all Gaussian, and estimate their dispersion."""
    with refused("check_dispersion", when=True):
        case.res.check_dispersion()


def test_varcorr(case):
    """The oracle is built from the twin's, and `test_converged` shows those to be the optimum."""
    *rows, last = case.res.varcorr.itertuples()
    effects = case.model.effects
    assert_close([last.vcov, last.sdcor**2], [residual_variance(case)] * 2)
    assert {(row.group, row.term1) for row in rows} == set(zip(effects.group, effects.term, strict=True))
    for row in rows:
        terms = row.term1, row.term1 if pd.isna(row.term2) else row.term2
        i, j = (effects.index[(effects.group == row.group) & (effects.term == term)][0] for term in terms)
        G = case.model.G / next(term.relationship[0, 0] for term in case.model.terms if term.group == row.group)
        sdcor = G[i, i] ** 0.5 if i == j else G[i, j] / (G[i, i] * G[j, j]) ** 0.5
        assert_close([row.vcov, row.sdcor], [G[i, j], sdcor])


def test_marginal_cov(case):
    with refused("marginal_cov", when=not case.groups or case.is_dask):
        group = [*case.groups, "id"][0]
        cov, at = case.res.marginal_cov(2, group), (case.rows[group] == 2).to_numpy()
        assert cov.index.equals(case.rows.index[at])
        assert_close(cov, case.model.V[np.ix_(at, at)])


def test_residual_cov(case):
    with refused("residual_cov", when=not case.options.keys() & {"residual", "variance"}):
        if case.has_known_residual:
            assert_close(case.res.residual_cov(), case.model.R)
        elif "*" in case.options.get("residual", ""):
            at = np.lexsort([case.rows.id, case.rows.t])
            assert_close(case.res.residual_cov(), case.model.R[np.ix_(at, at)])
        elif "residual" in case.options:
            at = np.flatnonzero(case.rows.id == 2)
            at = at[case.rows.t.to_numpy()[at].argsort()]
            assert_close(case.res.residual_cov(2), case.model.R[np.ix_(at, at)])
        else:
            variances = case.res.residual_cov().variance
            assert_close(variances[case.rows[variances.index.name]], case.model.R.diagonal() * case.model.weights)


def test_residual_params(case):
    """The oracle is built from the twin's, and has the fit's likelihood."""
    with refused("residual_params", when=not case.options.keys() & {"residual", "variance"}):
        assert_close(case.res.residual_params(), case.twin.residual_params())


def test_ngroups(case):
    assert case.res.ngroups == {name: case.rows[name].nunique() for name in case.groups}


def test_group_sizes(case):
    sizes = {name: case.rows[name].value_counts() for name in case.groups if name in case.random}
    table = case.res.group_sizes().drop(columns="rule")
    assert table.T.to_dict("list") == {name: [len(each), each.min(), each.max()] for name, each in sizes.items()}


def by_effect(case, frames):
    assert set(frames) == set(case.model.effects.group)
    return [frames[group].loc[level, term] for group, level, term in case.model.effects.to_numpy()]


def test_ranef(case):
    assert_close(by_effect(case, case.res.ranef()), case.model.b)


def test_coef(case):
    assert_close(by_effect(case, case.res.coef()), case.model.b + case.fixed_parts @ case.model.beta)


@pytest.mark.parametrize("kind", ["deviation", "total"])
def test_blups(case, kind):
    with refused("blups", when=not case.random):
        model, X = case.model, case.fixed_parts * (kind == "total")
        tables = [case.res.blups(kind, se) for se in ("prediction", "corrected")]
        known, corrected = map(model.effects.merge, tables)
        assert_close(known.estimate, model.b + X @ model.beta)
        assert_close(known.se**2, model.prediction_variances(X, np.eye(len(X))))
        assert (corrected.se > known.se).all() and (corrected.upper - corrected.lower > 3.9 * known.se).all()
        assert known.n.tolist() == [(case.rows[group] == level).sum() for group, level, _ in model.effects.to_numpy()]


def test_blup_cov(case):
    with refused("id", when="| id" not in case.random):
        cov, model = case.res.blup_cov("id"), case.model
        own = model.effects[model.effects.group == "id"]
        keys = pd.MultiIndex.from_frame(own[["level", "term"]]) if cov.index.nlevels > 1 else own.level
        errors = model.G - model.G @ model.Z.T @ model.P @ model.Z @ model.G
        assert_close(cov.loc[keys, keys], errors[np.ix_(own.index, own.index)])
        assert_close(case.res.blup_cov("id", [7, 2]), cov.loc[[7, 2], [7, 2]])


def variance_parts(case):
    """Of the fixed effects, the random effects and the residuals."""
    model = case.model
    fixed = np.cov(model.X @ model.beta, aweights=model.weights, ddof=0) * case.n / (case.n - 1)
    return fixed, *(np.average(each.diagonal(), weights=model.weights) for each in (model.V - model.R, model.R))


def test_r2(case):
    fixed, random, residual = variance_parts(case)
    shares = np.array([fixed, fixed + random]) / (fixed + random + residual)
    assert_close(case.res.r2(), [sums_of_squares(case)["rsquared"]] * 2 if case.least_squares else shares)


def test_icc(case):
    with refused("icc", when=not case.random):
        icc, (fixed, random, residual) = case.res.icc(), variance_parts(case)
        assert_close(icc.iloc[:2], [random / (random + residual), random / (fixed + random + residual)])
        assert_close(icc.iloc[2:].sum(), icc["adjusted"])


def test_influence(case):
    with refused("influence", when=case.is_dask):
        table, P, y, df = case.aligned(case.res.influence()), case.model.P, case.model.y, case.n - case.p
        hat, t = 1 - P.diagonal() / np.linalg.inv(case.model.R).diagonal(), P @ y / np.sqrt(P.diagonal())
        assert_close(table.hat, hat)
        assert_close(table.student_resid, t * np.sqrt((df - 1) / (df - t**2)) if case.least_squares else t)
        assert_allclose(table.cooks_d, t**2 * hat / (1 - hat) / (case.p or np.nan), 1e-5, 1e-6)  # per fixed effect
        for name in case.groups[:1]:
            table, indicators = case.res.influence(name), pd.get_dummies(case.rows[name], dtype=float)
            shifts = indicators.T @ P @ y / np.sqrt(np.diag(indicators.T @ P @ indicators.to_numpy()))
            assert_close(table.student_resid, shifts[table.index])
