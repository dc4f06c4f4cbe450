"""`compare`, `ranova` and `table`. tests/reference/comparisons.R made R's values."""

import numpy as np
import pytest
from pytest import approx
from scipy import special

import linmix
from tests.inference.studies import study
from tests.insides import moved, optimum
from tests.oracle import DenseFit
from tests.reference.values import cases
from tests.report.examples import lines
from tests.structured import kinship, trial

CASES = cases("comparisons")
DATA = trial(40).assign(f=lambda data: data.t.astype(str), year=lambda data: data.x + 2000)
K = {"id": kinship(np.arange(40))}
HALF, SLOPE = "chi2(0), chi2(1) mixture", "chi2(1), chi2(2) mixture"


def fit(model, data=DATA, **options):
    """`model` is a formula's right side, or that with a dict of options."""
    right, own = (model, {}) if isinstance(model, str) else model
    return linmix.fit(f"y ~ {right}", data, **own, **options)


def errors(form, right="x"):
    return right, {"residual": f"{form}(t | id)"}


def agree(ours, theirs):
    for column, values in theirs.items():
        assert ours[column].to_numpy() == approx(np.array(values, dtype=float), abs=1e-5, nan_ok=True), column


@pytest.mark.parametrize("case", [c for c in CASES if c["kind"] == "ratios"], ids=lambda case: case["formulas"][-1])
def test_against_anova(case, load):
    data, weights = load(case["data"]), next(iter(case["weights"]), None)
    table = linmix.compare(
        *(linmix.fit(each, data, weights=weights, reml=False) for each in case["formulas"]),
        method="lrt" if "|" in case["formulas"][-1] else None,
    )
    agree(table, case["table"])
    plain = ~table.test.str.contains("mixture").to_numpy()  # R has no mixtures
    assert table.p[plain].to_numpy() == approx(np.array(case["p"], dtype=float)[plain], rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("case", [c for c in CASES if c["kind"] == "ranova"], ids=lambda case: case["formula"])
def test_against_ranova(case, load):
    agree(linmix.fit(case["formula"], load(case["data"]), reml=case["reml"]).ranova(), case["table"])


@pytest.mark.parametrize(
    ("small", "large", "test"),
    [
        ("t", "f", "chi2(2)"),
        ("t + (1 | id)", "f + (1 | id)", "chi2(2)"),
        ("offset(x) + (1 | id)", "x + (1 | id)", "chi2(1)"),
        ("x + I(2 * x) + (1 | id)", "x + u + (1 | id)", "chi2(1)"),
        ("x", "x + (1 | id)", HALF),
        ("x + (1 | id)", "x + (1 | id) + (1 | rater)", HALF),
        ("x + (1 | id)", "x + (1 | site/id)", HALF),
        ("x + (1 | id)", "x + (year || id)", HALF),
        ("x + (1 | id)", "x + (year | id)", SLOPE),
        ("x + (0 + x | id)", "year + (year | id)", SLOPE),
        ("x + (1 | site)", "x + (0 + arm | site)", SLOPE),
        ("x + (x | id)", "x + (x + u | id)", "chi2(2), chi2(3) mixture"),
        ("x + (x || id)", "x + (x | id)", "chi2(1)"),
        ("x", "x + (x | id)", "chi2(3), conservative"),
        ("1 + (1 | id)", "x + (x | id)", "chi2(3)"),
        ("x + cs(0 + f | site)", "x + (0 + f | site)", "chi2(5)"),
        ("x + ar1(0 + f | site)", "x + (f | site)", "chi2(8)"),
        ("x + (1 | site:f)", "x + ar1(0 + f | site)", "chi2(1)"),
        ("x + (1 | site)", "x + cs(0 + f | site)", "chi2(4), conservative"),
        ("x", errors("ar1"), "chi2(1)"),
        ("x", errors("sp_exp"), "chi2(1), conservative"),
        (errors("cs"), errors("us"), "chi2(8)"),
        (errors("ar1"), errors("toep"), "chi2(2)"),
        ("x + (t | id)", errors("us"), "chi2(6)"),
        (errors("ar1"), errors("ar1", "x + (1 | id)"), HALF),
        (("x", {"variance": "~ t"}), ("x", {"variance": "~ f"}), "chi2(2)"),
        ("x", ("x + (1 | id)", {"cov": K}), HALF),
        (("x + (1 | id)", {"cov": K}), ("x + (x | id)", {"cov": {"id": 1e6 * K["id"]}}), SLOPE),
        (("x", {"sigma": 1}), ("x + (1 | id)", {"sigma": 1}), HALF),
        (("x + (1 | id)", {"sigma": 1}), "x + (1 | id)", "chi2(1)"),
    ],
)
def test_nesting_is_of_spans(small, large, test):
    small, large = fit(small, reml=False), fit(large, reml=False)
    table = linmix.compare(large, small, method="lrt", names=["large", "small"])
    assert table.index.tolist() == ["small", "large"]
    row = table.iloc[1]
    assert row.test == test
    assert row.statistic == approx(small.deviance - large.deviance, abs=1e-6)
    dfs = np.array([row.df - ("mixture" in test), row.df])
    assert row.p == approx(np.where(dfs > 0, special.chdtrc(dfs, row.statistic), 0).mean())


@pytest.mark.parametrize(
    ("small", "large", "hypothesis"),
    [
        ("1", "x + u", "x = 0, u = 0"),
        ("0", "x", "Intercept = 0, x = 0"),
        ("0 + x", "x", "Intercept = 0"),
        ("offset(x)", "x + I(2 * x)", "x = 1"),
        ("offset(x + u)", "x + u + offset(2 * u)", "x = 1, u = -1"),
        ("year", "x + arm", "arm[T.b] = 0"),
        ("I(x + u)", "x + u", "x = u"),
        ("t", "f", "f[T.2] = 2 * f[T.1], f[T.3] = 3 * f[T.1]"),
    ],
)
@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("", {}),
        ("", {"sigma": 2}),
        (" + (x | id) + (1 | rater)", {"weights": "w"}),
        (" + (1 | id)", {"cov": K}),
        ("", {"residual": "ar1(t | id)", "variance": "~ u", "weights": "w"}),
    ],
    ids=["least squares", "known sigma", "crossed", "relatives", "residual structure"],
)
def test_fixed_effects_get_the_f_test_of_the_larger_fit(small, large, hypothesis, random, options):
    small, large = fit(small + random, DATA.sort_index(), **options), fit(large + random, **options)
    row, expected = linmix.compare(large, small).iloc[1], large.f_test(hypothesis)
    assert [row.statistic, row.df, row.p] == approx([expected.F, expected.num_df, expected.p], rel=1e-5)
    assert row.test.startswith(f"F({expected.num_df:g}, {round(expected.den_df, 1):g})")


def varieties():
    """Forty varieties in three complete blocks, so that ML's residual variance is a third too small."""
    rng, (variety, block) = np.random.default_rng(0), np.divmod(np.arange(120), 3)
    return {"y": np.array([-1, 0, 2])[block] + rng.normal(size=120), "variety": variety, "block": block}


@pytest.mark.parametrize("reml", [True, False])
def test_a_variety_trial_gets_the_exact_f_test(reml):
    fits = [fit(f"{fixed} + (1 | block)", varieties(), reml=reml) for fixed in ("1", "factor(variety)")]
    exact = fit("factor(variety) + factor(block)", varieties()).anova().loc["factor(variety)"]
    row = linmix.compare(*fits).iloc[1]
    assert row.test == "F(39, 78), by REML" and [row.statistic, row.p] == approx([exact.F, exact.p], rel=1e-4)


def test_many_fixed_effects_tested_with_a_variance_are_bootstrapped():
    fits = fit("1", varieties()), fit("factor(variety) + (1 | block)", varieties())
    table = linmix.compare(*fits, n=50)
    assert table.equals(linmix.compare(*fits, method="bootstrap", n=50, seed=0))
    assert table.test.iloc[1] == "bootstrap of 50" and linmix.compare(*fits, method="lrt").test.iloc[1] == "chi2(40)"
    assert linmix.compare(fit("1"), fit("x + (1 | id)")).test.iloc[1] == "chi2(2)"


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "variance": "~ u"}])
def test_no_test_in_a_chain_is_changed_by_the_refit_or_by_the_coding(options):
    rights = "x", "I(1000 * x) + (1 | id)", "x + arm + (1 | id)", "year + C(arm, sum) + (x | id)"
    fits = [fit(right, **options) for right in rights]
    table = linmix.compare(*fits)
    expected = [fits[1].ranova().p.iloc[0], fits[2].pvalues["arm[T.b]"], fits[3].ranova().p.iloc[0]]
    assert table.p.iloc[1:].tolist() == approx(expected, rel=1e-4, abs=0)
    assert table.columns.name == "refitted by ML" and table.test.iloc[1:].str.endswith(", by REML").all()
    assert table.llf.tolist() == approx([fit(right, reml=False, **options).llf for right in rights])


def test_aicc_and_akaike_weights():
    table = linmix.compare(*(fit(right, DATA[:6]) for right in ("1", "x", "x + u + t")))
    assert (table.aicc - table.aic).tolist() == approx([4, 12, np.inf])
    assert table.weight.sum() == approx(1) and table.weight.iloc[2] == 0
    assert 2 * np.log(table.weight.iloc[0] / table.weight.iloc[1]) == approx(table.aicc.diff().iloc[1])


def test_the_table_refits_nothing_but_the_criteria():
    fits = fit("x"), fit("x + arm + (1 | site)")
    shown = lines(linmix.table(*fits))
    for label in ("arm[T.b]", "SD site: Intercept"):
        assert next(line for line in lines(linmix.table(fits[1])) if line.startswith(label)) in shown
    assert f"({fits[1].bse['arm[T.b]']:.4f})" in shown
    assert {"Fit by least squares REML", "Criteria by ML ML"} <= set(shown)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("u", "x + t"),
        ("u + (1 | id)", "x + t + (1 | id)"),
        ("offset(u) + (1 | id)", "x + (1 | id)"),
        ("x + (1 | site)", "x + (x | id)"),
        ("x + ar1(0 + f | site)", "x + cs(0 + f | site)"),
        (errors("ar1"), errors("csh")),
        ("x + (x | id)", errors("us")),
        (("x", {"variance": "~ u"}), ("x", {"variance": "~ f"})),
        ("x + (1 | id)", ("x + (x | id)", {"cov": K})),
        (("x", {"sigma": 2}), ("x + (1 | id)", {"sigma": 1})),
    ],
)
@pytest.mark.parametrize("method", [None, "lrt", "bootstrap"])
def test_models_that_are_not_nested_have_criteria_but_no_p(small, large, method):
    fits = fit(small, reml=False), fit(large, reml=False)
    table = linmix.compare(*fits, method=method)
    assert table.test.iloc[1] == "none: not nested" and table.p.isna().all()
    assert table[["aic", "bic"]].to_numpy() == approx(np.array([[each.aic, each.bic] for each in fits]))


def test_one_model_in_two_spellings_has_no_test():
    table = linmix.compare(fit("x + (1 | id)"), fit(errors("cs")))
    assert table.test.iloc[1] == "none: as many parameters" and table.llf.iloc[0] == approx(table.llf.iloc[1])


@pytest.mark.parametrize(
    ("right", "options", "heading"),
    [
        ("arm + x", {}, "REML"),
        ("x + arm + u", {}, "refitted by ML"),
        ("I(1000 * x) + arm", {}, "refitted by ML"),
        ("x + arm", {"contrasts": {"arm": "sum"}}, "refitted by ML"),
        ("x + arm", {"reml": False}, "refitted by ML"),
    ],
)
def test_reml_fits_are_refitted_unless_x_is_the_same(right, options, heading):
    fits = fit("x + arm + (1 | id)"), fit(f"{right} + (x | id)", **options)
    table, reml = linmix.compare(*fits), heading == "REML"
    expected = fit("x + arm + (1 | id)", reml=reml), fit(f"{right} + (x | id)", **options | {"reml": reml})
    assert table.columns.name == heading
    assert table.llf.tolist() == approx([each.llf for each in expected])
    shown = linmix.table(*fits)
    assert ("Refitted by ML" in shown.as_text()) != reml
    assert f"logLik {expected[0].llf:.1f} {expected[1].llf:.1f}" in lines(shown)


@pytest.mark.parametrize("weights", [None, "w"])
def test_least_squares_has_the_likelihood_of_a_zero_variance(weights):
    plain, mixed = (linmix.fit(f"flat ~ x{more}", study(), weights=weights) for more in ("", " + (1 | g)"))
    table = linmix.compare(plain, mixed)
    dense = DenseFit(plain, study(), weights=weights).at([np.sqrt(plain.ssr / plain.nobs)]).deviance(reml=False)
    assert table.deviance.tolist() == approx([dense, dense], abs=1e-8)
    assert table[["statistic", "p"]].iloc[1].tolist() == [0, 1]
    assert mixed.ranova()[["statistic", "p"]].iloc[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fit("x + (1 | id)", DATA[1:]), "different rows, 136 and 135"),
        (lambda: fit("x + (1 | id)", DATA.assign(y=DATA.y + 1)), "different responses"),
        (lambda: fit("x + (1 | id)", weights="w"), "different weights"),
        (lambda: fit("x + (1 | id)", DATA[::-1].to_dict("list")), "different orders"),
    ],
)
def test_fits_to_different_data_are_not_compared(other, message):
    fits = fit("x"), other()
    with pytest.raises(linmix.InputError, match=message):
        linmix.compare(*fits)
    assert "cannot be compared" in " ".join(linmix.table(*fits).as_text().split())


def test_as_many_rows_are_not_the_same_rows():
    data = DATA.assign(x=DATA.x.mask(DATA.index == DATA.index[0]), u=DATA.u.mask(DATA.index == DATA.index[1]))
    with pytest.raises(linmix.InputError, match="different rows, though as many"):
        linmix.compare(fit("x", data), fit("u + (1 | id)", data))


def test_the_order_of_the_rows_and_the_scale_of_the_weights_change_no_test():
    def tests(data, other):
        small, large = fit("x + (1 | id)", data, weights="w"), fit("x + (x | id) + (1 | rater)", other, weights="w")
        drawn = linmix.compare(small, fit("x + u + (1 | id)", other, weights="w"), method="bootstrap", n=40, seed=0)
        return np.r_[linmix.compare(small, large).p.iloc[1], large.ranova().p, drawn.p.iloc[1]]

    heavy = DATA.assign(w=1e4 * DATA.w)
    assert tests(heavy, heavy.sort_index()) == approx(tests(DATA, DATA), rel=1e-5)


def test_a_larger_fit_that_missed_its_optimum_gets_no_p():
    large = fit("x + (x | id)")
    row = linmix.compare(fit("x + (1 | id)"), moved(large, 5 * optimum(large))).iloc[1]
    assert np.isnan(row.p) and "missed its optimum" in row.test


def test_the_bootstrap_finds_exact_tests():
    """Between least-squares fits, and in a balanced one-way design, the ratio grows with the classical F."""
    rng, g = np.random.default_rng(3), np.arange(24) % 6
    data = {"y": rng.normal(size=24) + 0.3 * g, "g": g}
    exact = fit("factor(g)", data).f_pvalue
    assert 0.02 < exact < 0.3
    for large in ("factor(g)", "(1 | g)"):
        p = linmix.compare(fit("1", data), fit(large, data), method="bootstrap", n=4000, seed=1).p.iloc[1]
        assert p == approx(exact, abs=3 * (exact / 4000) ** 0.5)


def test_the_bootstrap_draws_structured_errors():
    fits = fit(errors("ar1")), fit(errors("ar1", "x + t"))
    p = linmix.compare(*fits, method="bootstrap", n=300, seed=1).p.iloc[1]
    assert p == approx(linmix.compare(*fits, method="lrt").p.iloc[1], abs=0.08)


@pytest.mark.parametrize(
    ("right", "options", "rows"),
    [
        (
            "(x + u | id) + (1 | rater)",
            {"weights": "w"},
            {"(u | id) + (1 | rater)": "chi2(2), chi2(3) mixture", "(x | id) + (1 | rater)": "chi2(2), chi2(3) mixture"}
            | {"(x + u | id)": HALF},
        ),
        ("(x || id)", {}, {"(0 + x | id)": HALF, "(1 | id)": HALF}),
        ("(1 | id) + cs(0 + f | rater)", {}, {"cs(0 + f | rater)": HALF, "(1 | id)": "chi2(5), conservative"}),
        ("(1 | id) + (1 | rater)", {"residual": "ar1(t | id)"}, {"(1 | rater)": HALF, "(1 | id)": HALF}),
        ("(x | id)", {"cov": K}, {"(1 | id)": SLOPE}),
        ("(1 | id)", {"variance": "~ u"}, {"1": HALF}),
        ("(1 | id)", {"sigma": 1}, {"1": HALF}),
    ],
)
def test_ranova_is_compare_with_each_smaller_model(right, options, rows):
    res = fit(f"x + {right}", **options)
    table = res.ranova()
    assert table.columns.name == "REML" and table.test.tolist() == list(rows.values())
    for small, (_, row) in zip(rows, table.iterrows(), strict=True):
        both = linmix.compare(fit(f"x + {small}", **options), res)
        assert [row.llf, row.p] == approx([both.llf.iloc[0], both.p.iloc[1]], rel=1e-5)


def test_the_table_shows_each_parameter_of_the_errors_once():
    serial, general = fit(errors("ar1", "x + (1 | id)"), variance="~ arm", reml=False), fit(errors("us"), reml=False)
    shown, params = lines(linmix.table(serial, general)), serial.residual_params()
    assert f"Residual structure (ar1): rho {params['rho']:.4g}" in shown
    assert f"Residual variance by arm: a {params['sd'] ** 2:.4g}" in shown
    assert f"Residual variance by arm: b {params['sd'] ** 2 * np.exp(params['log_variance[arm[T.b]]']):.4g}" in shown
    assert f"Residual covariance within id: 3, 3 {general.residual_cov().iloc[3, 3]:.4g}" in shown
    assert not any(line.startswith("SD Residual") for line in shown)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: linmix.compare(res), "needs 2 or more fits"),
        (lambda res: linmix.compare([res, res]), r"compare\(\*fits\)"),
        (lambda res: linmix.compare(res, res, method="F"), "method must be"),
        (lambda res: linmix.table(res, res, names=["a", "a"]), "2 different names"),
        (lambda res: res.ranova(), "the model has none"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(linmix.InputError, match=message):
        call(fit("x"))


def test_ml_fits_of_many_varieties_have_their_variances_tested_by_reml():
    rng, (block, variety) = np.random.default_rng(0), np.divmod(np.arange(90), 30)
    plot = 10 * block + np.concatenate([rng.permutation(30) for _ in range(3)]) // 3
    y = rng.normal(size=3)[block] + 0.5 * rng.normal(size=30)[plot] + rng.normal(size=90)
    data = {"y": y, "block": block, "variety": variety, "plot": plot}
    formulas = [f"y ~ factor(variety) + (1 | block){more}" for more in ("", " + (1 | plot)")]
    ml, reml = ([linmix.fit(formula, data, reml=reml) for formula in formulas] for reml in (False, True))
    default = linmix.compare(*ml).iloc[1]
    assert default.test.endswith("by REML")
    assert default.p == approx(linmix.compare(*reml).p.iloc[1])
    assert linmix.compare(*ml, method="lrt").statistic.iloc[1] == approx(ml[0].deviance - ml[1].deviance)
