"""Each public call, on every kind of generalised model: right by the oracle or an invariance, or refused by name."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import linmix
from tests.combinations.cases import assert_close, refused
from tests.combinations.family_cases import MODELS, PAIR, case_of
from tests.combinations.test_estimates import SUMS_OF_SQUARES
from tests.combinations.test_reports import assert_draws, assert_renders, assert_well_formed
from tests.oracle import Dense

pytestmark = pytest.mark.filterwarnings("ignore::linmix.FitWarning")


@pytest.fixture(params=MODELS)
def case(request):
    return case_of(request.param)


ATTRIBUTES = {
    "deviance": lambda case: case.optimum[0],
    "llf": lambda case: -case.optimum[0] / 2,
    "llf_error": lambda case: 0,
    "aic": lambda case: case.optimum[0] + 2 * case.npar,
    "bic": lambda case: case.optimum[0] + np.log(case.n) * case.npar,
    "nobs": lambda case: case.n,
    "df_resid": lambda case: case.n - case.npar,
    "reml": lambda case: False,
    "is_singular": lambda case: False,
    "bse": lambda case: np.sqrt(np.diag(case.res.cov_params())),
    "tvalues": lambda case: case.res.params / case.res.bse,
    "pvalues": lambda case: 2 * stats.t.sf(abs(case.res.tvalues), case.res.coef_table().df),
}
OF_LINEAR_FITS = [*SUMS_OF_SQUARES, "sigma", "scale"]
OF_NORMAL_RESIDUALS = {"residual_cov": [], "residual_params": [], "marginal_cov": [2]}


def test_attributes(case):
    """Quadrature stops within 0.01 of −2 log L."""
    for name, expected in ATTRIBUTES.items():
        np.testing.assert_allclose(getattr(case.res, name), expected(case), 0, 0.01 if case.is_integrated else 1e-5)
    assert not any(hasattr(case.res, name) for name in OF_LINEAR_FITS)


def test_converged(case):
    """The oracle's −2 log L is level along a mix of the coefficients, each moved by a standard error."""
    shift = case.matrices.fixed(case.rows, case.names) @ case.res.bse.to_numpy() / 100
    assert case.res.converged
    assert abs(case.at(shift)[0] - case.at(-shift)[0]) * 50 < (0.05 if case.is_integrated else 1e-3)


def test_params(case):
    """However it was made, it is the ordinary fit to its rows."""
    assert list(case.res.params.index) == case.names
    assert_close(case.res.coef_table()[["estimate", "se"]], case.fit().coef_table()[["estimate", "se"]], 1e-4)


def test_cov_params(case):
    """It has at least the variances that the fixed effects would have, were all else known, and not far more."""
    X, weights = case.matrices.fixed(case.rows, case.names), case.curvatures[1]
    information = X.T @ np.linalg.solve(
        np.eye(case.n) + weights[:, None] * case.Z @ case.G @ case.Z.T, weights[:, None] * X
    )
    x = case.names.index("x")
    assert 0.9 < case.res.cov_params().iloc[x, x] / np.linalg.inv(information)[x, x] < 1.25


def test_formula(case):
    assert case.res.formula == case.formula


def test_notes(case):
    printed = "".join(str(case.res).split())
    assert all("".join(note.split()) in printed for note in case.res.notes)
    assert any("I(2 * x)" in note for note in case.res.notes) == ("2 * x" in case.fixed)


def test_ngroups(case):
    assert case.res.ngroups == {name: case.rows[name].nunique() for name in case.groups}


def test_group_sizes(case):
    sizes = {name: case.rows[name].value_counts() for name in case.groups}
    table = case.res.group_sizes().drop(columns="rule")
    assert table.T.to_dict("list") == {name: [len(each), each.min(), each.max()] for name, each in sizes.items()}


def test_model_matrix(case):
    assert_close(case.res.model_matrix(case.rows), case.matrices.fixed(case.rows, case.names))


def test_fittedvalues(case):
    assert_close(case.aligned(case.res.fittedvalues), case.mean(case.eta, case.rows))


def test_resid(case):
    with refused("resid", when=case.is_ordinal):
        assert_close(case.aligned(case.res.resid), case.y - case.mean(case.eta, case.rows))


def test_residuals(case):
    quantile = case.aligned(case.res.residuals("quantile", seed=0))
    assert stats.kstest(quantile, "norm").pvalue > 0.01 and stats.spearmanr(quantile, case.y).statistic > 0.4
    with refused("pearson", when=case.is_ordinal):
        pearson = case.aligned(case.res.residuals("pearson"))
        assert_close(
            pearson, (case.y - case.mean(case.eta, case.rows)) * np.sqrt(case.weights / case.variance(case.eta))
        )


def test_check_dispersion(case):
    is_single = case.is_ordinal or (case.family == "binomial" and not case.has_trials)
    with refused("weights" if case.is_weighted else "dispersion", when=is_single or case.is_weighted):
        table = case.res.check_dispersion(2)
        assert_close(table.observed["dispersion"], (case.res.residuals("pearson") ** 2).mean())
        assert table.observed.get("zeros", 0) == (case.y == 0).sum() and 0.5 < table.ratio["dispersion"] < 2


def test_what_rests_on_normal_residuals(case):
    for name, arguments in OF_NORMAL_RESIDUALS.items():
        with refused(name, when=True):
            getattr(case.res, name)(*arguments)
    with refused("Kenward-Roger", when=True):
        case.res.coef_table("kenward-roger")


def test_varcorr(case):
    """The oracle is built from it, and has the fit's likelihood."""
    effects = case.matrices.effects
    assert set(zip(case.res.varcorr.group, case.res.varcorr.term1, strict=True)) == set(
        zip(effects.group, effects.term, strict=True)
    )


def by_effect(case, frames):
    assert set(frames) == set(case.groups)
    return [frames[group].loc[level, term] for group, level, term in case.matrices.effects.to_numpy()]


def test_ranef(case):
    assert_close(by_effect(case, case.res.ranef()), case.b, 1e-4)


def totals(case):
    return case.b + case.res.params.reindex(case.matrices.effects.term, fill_value=0).to_numpy()


def test_coef(case):
    assert_close(by_effect(case, case.res.coef()), totals(case), 1e-4)


def conditional_cov(case):
    return np.linalg.solve(np.eye(len(case.G)) + case.G @ (case.Z.T * case.curvatures[1]) @ case.Z, case.G)


def test_blups(case):
    with refused("blups", when=not case.random):
        tables = [case.res.blups(se=se) for se in ("conditional", "prediction", "corrected")]
        conditional, known, corrected = map(case.matrices.effects.merge, tables)
        assert_close(conditional[["estimate", "se"]], np.c_[case.b, np.sqrt(conditional_cov(case).diagonal())], 1e-3)
        assert ((conditional.se <= known.se) & (known.se < corrected.se)).all()


def test_blup_cov(case):
    with refused("id", when=not case.random):
        cov, table = case.res.blup_cov("id"), case.res.blups(se="prediction").query("group == 'id'")
        assert_close(np.sort(np.diag(cov)), np.sort(table.se**2))


def random_variance(case):
    return np.average(np.diag(case.Z @ case.G @ case.Z.T), weights=case.weights * case.trials)


def fixed_variance(case):
    counts = case.weights * case.trials
    size = max(counts.sum(), case.n)
    return (
        np.cov(case.population(case.rows) - case.matrices.offset(case.rows), aweights=counts, ddof=0)
        * size
        / (size - 1)
    )


def test_r2(case):
    """The fixed and the random effects share what they explain as their variances do."""
    marginal, conditional = case.res.r2()
    assert_close(conditional / marginal - 1, random_variance(case) / fixed_variance(case))
    assert 0 < marginal <= conditional < 1


def test_icc(case):
    with refused("icc", when=not case.random):
        icc, (marginal, conditional) = case.res.icc(), case.res.r2()
        assert_close(icc.iloc[:2], np.array([1 / (1 - marginal), 1]) * (conditional - marginal))


def working_model(case):
    """The dense linear model of Fisher scoring."""
    slopes = (case.mean(case.eta + 1e-6, case.rows) - case.mean(case.eta - 1e-6, case.rows)) / 2e-6
    y = case.eta - case.matrices.offset(case.rows) + (case.y - case.mean(case.eta, case.rows)) / slopes
    R = np.diag(case.variance(case.eta) / slopes**2 / case.weights)
    return Dense(case.matrices.fixed(case.rows, case.names), y, case.Z, case.G, R)


def test_influence(case):
    with refused("influence", when=not case.is_exponential):
        table, model = case.aligned(case.res.influence()), working_model(case)
        hat, t = 1 - model.P.diagonal() * model.R.diagonal(), model.P @ model.y / np.sqrt(model.P.diagonal())
        assert_close(table, np.c_[hat, t, t**2 * hat / (1 - hat) / len(case.names)], 1e-4)
        for name in case.groups[:1]:
            indicators = pd.get_dummies(case.rows[name], dtype=float).to_numpy()
            shifts = indicators.T @ model.P @ model.y / np.sqrt(np.diag(indicators.T @ model.P @ indicators))
            assert_close(case.res.influence(name).student_resid, shifts, 1e-4)


def test_robust(case):
    """HC3 is the sandwich of the matching linear model, and each of CR2's tests is that model's too."""
    with refused("robust", when=bool(case.random) or not case.is_exponential):
        table, model = case.res.coef_table(robust="HC3"), working_model(case)
        weights, residuals = 1 / model.R.diagonal(), model.P @ model.y
        shares = model.X @ model.cov_beta * (residuals * weights / model.P.diagonal())[:, None]
        assert_close(table.se, np.linalg.norm(shares, axis=0), 1e-4)
        linear = linmix.fit("z ~ x + arm", case.rows.assign(z=model.y), weights=weights)
        tests = (
            each.f_test("x = 0.1, arm[T.b] = 0", robust="CR2", cluster=ids)
            for each, ids in ((case.res, case.data.id), (linear, case.rows.id))
        )
        assert_close(*tests, 1e-4)
        assert "too small" not in str(case.res.summary(robust="HC3"))


def test_coef_table(case):
    """An effect between subjects has about as many df as there are subjects."""
    table, normal = case.res.coef_table(), case.res.coef_table("asymptotic")
    assert_close(normal[["estimate", "se", "p"]], np.c_[case.res.params, case.res.bse, 2 * stats.norm.sf(abs(table.t))])
    assert 10 < table.df["arm[T.b]"] < 60 if case.random else table.df["arm[T.b]"] > 60


def test_t_test(case):
    L = np.arange(1.0, len(case.names) + 1)
    assert_close(
        case.res.t_test(L[None])[["estimate", "se"]], [[L @ case.res.params, (L @ case.res.cov_params() @ L) ** 0.5]]
    )


def test_f_test(case):
    beta = case.res.params.to_numpy()
    assert_close(case.res.f_test(np.eye(len(beta))).F, beta @ np.linalg.solve(case.res.cov_params(), beta) / len(beta))


def test_anova(case):
    assert_close(case.res.anova().p["arm"], case.res.pvalues["arm[T.b]"])
    assert_close(case.res.anova(method="lrt").statistic["arm"], case.smaller.deviance - case.res.deviance, 1e-3)


def test_conf_int(case):
    """With a coefficient held at the end of its profile, −2 log L has risen by the cutoff."""
    table, end = case.res.coef_table(), case.res.conf_int(method="profile").upper["arm[T.b]"]
    assert_close(case.res.conf_int().upper, table.estimate + stats.t.ppf(0.975, table.df) * table.se)
    held = case.fit(case.fixed.replace("arm", f"offset({end} * (arm == 'b'))"))
    assert held.deviance - case.res.deviance == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.02)


def test_varcorr_int(case):
    with refused("varcorr_int", when=not case.random):
        for ends in (case.res.varcorr_int(), case.res.varcorr_int(method="wald")):
            assert_close(ends.estimate, case.res.varcorr.sdcor)
            assert 0 <= ends.lower[0] < ends.estimate[0] < ends.upper[0] < 4


def test_cov_varcorr(case):
    with refused("cov_varcorr", when=not case.random):
        cov, first = case.res.cov_varcorr(), case.res.varcorr_int(method="wald").iloc[0]
        assert_close(cov.iloc[0, 0], (2 * first.estimate * first.se) ** 2, 1e-4)


def test_derived(case):
    with refused("derived", when=not case.random):
        root = f"sqrt(`{case.res.cov_varcorr().index[0]}`)" if case.random else "id"
        table, first = case.res.derived(root, "wald"), case.res.varcorr_int(method="wald").iloc[0]
        assert_close(table[["estimate", "se"]].iloc[0], first[["estimate", "se"]], 1e-4)
        if case.is_integrated:
            ends = ["lower", "upper"]
            assert_close(case.res.derived(root)[ends] ** 2, case.res.varcorr_int()[ends] ** 2, 1e-2)


def test_ranova(case):
    """Its last row drops the last term, or that term's slope."""
    with refused("ranova", when=not case.random):
        table, rest = case.res.ranova(), "(1 | id)" * ("rater" in case.random or case.random == "(x | id)")
        assert_close(table.statistic.iloc[-1], case.fit(random=rest, cov=None).deviance - case.res.deviance, 1e-3)


def test_compare(case):
    row = linmix.compare(case.smaller, case.res).iloc[1]
    assert_close([row.statistic, row.df], [case.smaller.deviance - case.res.deviance, 1])
    with refused("weights", when=case.is_weighted):
        assert linmix.compare(case.smaller, case.res, method="bootstrap", n=1, seed=0).p.iloc[1] in (0.5, 1)


def averaged(case, rows):
    """The mean over the random effects, whose variance under `cov=` is that of a typical level."""
    variances = sum(
        np.diag((z := term.columns(rows)) @ cov @ z.T) * term.relationship.diagonal().mean()
        for term, cov in zip(case.matrices.terms, case.covs, strict=True)
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    eta = case.population(rows) + nodes[:, None] * np.sqrt(variances)
    return np.tensordot(weights / weights.sum(), case.mean(eta, rows), 1)


def test_predict(case):
    new = case.rows.drop(columns=["y", "s"])
    assert_close(case.res.predict(new, type="link"), case.eta)
    assert_close(case.res.predict(new, re=False), case.mean(case.population(new), new))
    assert_close(case.res.predict(new, re=False, marginal=True), averaged(case, new))


def test_predict_interval(case):
    new, X = case.rows.head(8), case.matrices.fixed(case.rows.head(8), case.names)
    on_link = case.res.predict_interval(new, re=False, type="link")
    assert_close(
        on_link[["estimate", "se"]], np.c_[case.population(new), np.diag(X @ case.res.cov_params() @ X.T) ** 0.5]
    )
    means = case.res.predict_interval(new)
    assert_close(means["estimate"], case.mean(case.eta, case.rows)[:8])
    assert ((means["lower"] < means["estimate"]) & (means["estimate"] < means["upper"])).all(axis=None)
    with refused("ordinal", when=case.is_ordinal):
        wide = case.res.predict_interval(new, "prediction", weights="n" if case.has_trials else None)
        assert (wide.se**2 > 0.8 * case.variance(case.eta)[:8]).all()
        assert ((wide.lower <= case.y[:8]) & (case.y[:8] <= wide.upper)).sum() >= 7


def test_emmeans(case):
    grid = pd.DataFrame({"arm": ["a", "b"], "x": case.rows.x.mean(), "u": case.rows.u.mean(), "stage": 0})
    typical = case.res.emmeans("arm", type="response")
    assert_close(typical.table.estimate, case.mean(case.population(grid), grid).T.ravel())
    with refused("stage", when="stage" in case.random):
        over_all = case.res.emmeans("arm", type="response", marginal=True)
        assert_close(over_all.table.estimate, averaged(case, grid).T.ravel())
    assert_well_formed(typical.table)
    pair, total = case.res.emmeans("arm").pairs(), fixed_variance(case) * (1 / case.res.r2().marginal - 1)
    assert_close(pair.effect_size().estimate, pair.table.estimate / total**0.5)
    with refused("Cohen's d", when=case.is_ordinal or case.is_inflated):
        assert_close(typical.pairs().effect_size(), pair.effect_size())


def test_emtrends(case):
    assert_close(case.res.emtrends(var="x").table[["estimate", "se"]], [[case.res.params["x"], case.res.bse["x"]]])


def test_simulate(case):
    draws = case.aligned(case.res.simulate(300, seed=1))
    if case.is_ordinal:
        shares = np.array([(draws == grade).mean(axis=None) for grade in case.rows.y.cat.categories])
        np.testing.assert_allclose(shares, averaged(case, case.rows).mean(0), atol=0.02)
    else:  # under cov=, each level has a variance of its own
        assert draws.mean(axis=None) == pytest.approx(averaged(case, case.rows).mean(), rel=0.05)


def test_refit(case):
    y = case.res.simulate(seed=1)[0]
    refitted, fresh = case.res.refit(y), case.fit(y=y)
    assert_close([refitted.deviance, *refitted.params], [fresh.deviance, *fresh.params], 1e-4)


def test_bootstrap(case):
    with refused("weights", when=case.is_weighted):
        boot, fresh = case.res.bootstrap(2, seed=1), case.fit(y=case.res.simulate(2, seed=1)[1])
        assert_close(boot.params.iloc[1], fresh.params, 1e-3)


def test_power(case):
    """Of an effect of seven standard errors."""
    cause = "weights" if case.is_weighted else "power"
    with refused(cause, when=case.is_ordinal or case.is_inflated or case.is_weighted):
        known = {"weights": "n" if case.has_trials else case.options.get("weights"), "cov": case.options.get("cov")}
        slope = {"x": 7 * case.res.bse["x"]}
        table = case.res.power(case.rows.drop(columns=["y", "s"]), params=slope, n=2, seed=1, **known)
        assert (table.power["x"], table.failed["x"]) == (1, 0)


def test_fit_many(case):
    options = case.options | ({"weights": "n"} if case.response == PAIR else {})
    many = linmix.fit_many(case.formula.removeprefix(case.response), case.rows, ["y"], **options)
    assert_close(many.coef_table()[["estimate", "se", "p"]], case.res.coef_table()[["estimate", "se", "p"]], 1e-3)
    assert_close(many.varcorr.sdcor, case.res.varcorr.sdcor, 1e-3)
    assert_close(many.status.llf, [case.res.llf])
    assert_well_formed(many.status)


def test_summary(case):
    summary = case.res.summary()
    assert_renders(case, summary)
    for page in (summary.as_text(), summary.as_html(), summary.as_latex()):
        assert case.link in page and all(part.replace("_", " ") in page.lower() for part in case.parts)


def test_table(case):
    assert_renders(case, linmix.table(case.res, case.smaller))


def test_plot_diagnostics(case):
    residuals = case.res.residuals("quantile", seed=0).dropna()
    assert_draws(lambda ax: case.res.plot_diagnostics("residuals", ax=ax), residuals)


def first_effects(case):
    effects = case.matrices.effects
    term = effects.term.iloc[0] if case.random else None
    is_chosen = (effects.group == "id") & (effects.term == term) & effects.level.isin(case.rows.id)
    return term, totals(case)[is_chosen]


def test_plot_blups(case):
    with refused("plot_blups", when=not case.random):
        term, values = first_effects(case)
        assert_draws(lambda ax: case.res.plot_blups("id", term, kind="total", ax=ax), values)


def test_plot_shrinkage(case):
    with refused("plot_shrinkage", when=not case.random):
        term, values = first_effects(case)
        assert_draws(lambda ax: case.res.plot_shrinkage("id", term, ax=ax), values)


def test_plot_fit(case):
    grid = pd.DataFrame({"arm": ["a", "b"], "x": case.rows.x.mean(), "u": case.rows.u.mean()})
    means = case.mean(case.population(grid), grid)
    assert_draws(lambda ax: case.res.plot_fit("arm", False, ax=ax), means @ np.arange(4) if case.is_ordinal else means)
