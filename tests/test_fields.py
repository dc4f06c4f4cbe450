"""Separable and spatial residuals, reduced-rank terms and a known V, on simulated trials against the dense model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag, solve_triangular

import linmix
from tests.insides import fitted_state
from tests.oracle import DenseFit

SEPARABLE = "ar1(row) * ar1(col)"


def field(rows=9, columns=8, site="a", seed=0):
    rng = np.random.default_rng(seed)
    down, across = (
        np.linalg.cholesky(rho ** np.abs(np.subtract(*np.indices((k, k))))) for rho, k in [(0.7, rows), (0.4, columns)]
    )
    row, col = np.indices((rows, columns)).reshape(2, -1)
    gen, x = rng.permutation(rows * columns) % 18, rng.normal(size=rows * columns)
    y = 2 * (down @ rng.normal(size=(rows, columns)) @ across.T).ravel() + rng.normal(size=18)[gen] + x
    data = pd.DataFrame({"site": site, "row": row, "col": col, "gen": gen, "x": x, "w": rng.uniform(0.5, 2, len(x))})
    return data.assign(plot=1000 * seed + data.index, y=y + 0.8 * rng.normal(size=len(x)))


FIELD = field()
SITES = pd.concat([FIELD, field(5, 11, "b", 1).eval("row = row + 20")], ignore_index=True).sample(
    frac=0.9, random_state=0
)
LAYOUTS = {
    "complete": FIELD,
    "missing plots, shuffled": FIELD.sample(frac=0.75, random_state=1),
    "a corner and a whole row missing": FIELD.query("row != 2 and (row < 5 or col < 4)"),
    "every other plot": field(12, 10).query("(row + col) % 2 == 0 or row == 0"),
}


def assert_optimal(formula, data, **options):
    res = linmix.fit(formula, data, **options)
    dense = DenseFit(res, data, **options)
    assert res.converged
    assert res.deviance == pytest.approx(dense.deviance(dense.restricted), abs=1e-6)
    assert_allclose(res.params, dense.beta, atol=1e-7)
    slopes = dense.derivatives(lambda theta: dense.at(theta).deviance(dense.restricted))
    assert_allclose(slopes * dense.interior, 0, atol=2e-3)
    assert_allclose(res.coef_table(ddf="satterthwaite").df, dense.t_tests(np.eye(len(dense.beta))).df, rtol=5e-3)
    return res, dense


@pytest.mark.parametrize("random", ["", " + (1 | gen)", " + (1 | gen) + (1 | plot)"], ids=["alone", "gen", "nugget"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_separable_residuals(layout, random):
    if layout != "complete" and "plot" in random:
        data = field(12, 12, seed=0).sample(frac=0.8, random_state=list(LAYOUTS).index(layout))
    else:
        data = LAYOUTS[layout]
    res, _ = assert_optimal(f"y ~ x{random}", data, residual=SEPARABLE)
    assert list(res.residual_params().index) == ["sd", "rho[row]", "rho[col]"]


@pytest.mark.parametrize(
    "options",
    [
        {"residual": "ar1(row | site) * ar1(col | site)"},
        {"residual": "ar1(col | site) * ar1(row | site)", "variance": "~ site", "weights": "w", "reml": False},
        {"residual": "ar1(row | site/site) * ar1(col | site/site)"},
    ],
)
def test_several_sites(options):
    assert_optimal("y ~ x + site + (1 | gen)", SITES, **options)


def test_residuals_of_a_field_are_whitened_in_the_order_of_the_plots():
    data = LAYOUTS["missing plots, shuffled"].sort_values(["row", "col"])
    res, dense = assert_optimal("y ~ x", data, residual=SEPARABLE)
    assert_allclose(res.residual_cov(), dense.R, atol=1e-9)
    whitened = solve_triangular(np.linalg.cholesky(dense.R), res.resid, lower=True)
    assert_allclose(fitted_state(res).scaled_residuals, whitened, atol=1e-8)
    assert np.abs(np.cov(res.simulate(4000, seed=0)) - dense.R).max() < 0.12 * res.scale


def test_a_nugget_beside_correlations_that_tend_to_one():
    data = field(12, 12, seed=2).sample(frac=0.8, random_state=2)
    with pytest.warns(linmix.FitWarning, match="singular"):
        res = linmix.fit("y ~ x + (1 | gen) + (1 | plot)", data, residual=SEPARABLE)
    assert res.deviance == pytest.approx(DenseFit(res, data, residual=SEPARABLE).deviance(reml=True), abs=1e-5)
    assert res.residual_params().min() > 0.99


def test_lags_come_from_the_coordinates():
    want = linmix.fit("y ~ x", FIELD, residual=SEPARABLE)
    letters = pd.Categorical.from_codes(FIELD.col, list("hgfedcba"), ordered=True)
    res = linmix.fit("y ~ x", FIELD.assign(row=100 - 2 * FIELD.row, col=letters), residual="ar1(row):ar1(col)")
    assert res.deviance == pytest.approx(want.deviance, abs=1e-7)
    assert_allclose(res.residual_params() ** [1, 2, 1], want.residual_params(), rtol=1e-4)


@pytest.mark.parametrize(
    "residual",
    ["sp_gau(row, col)", "sp_sph(row, col)", "sp_exp(row, col)", "ar1(plot)", "sp_sph(col | row)", "sp_gau(row | col)"],
)
def test_forms_with_and_without_a_group(residual):
    res, dense = assert_optimal("y ~ x + (1 | gen)", LAYOUTS["missing plots, shuffled"], residual=residual)
    assert len(res.ngroups) == 1 + ("|" in residual)
    if residual.startswith("sp_sph"):  # whose likelihood has several peaks
        others = (dense.profile(held=(2, value)) for value in (2, 4, 7))
        assert res.deviance <= min(others) + 1e-6


@pytest.mark.parametrize(
    ("residual", "data", "message"),
    [
        (SEPARABLE, SITES.assign(row=SITES.row % 20), "one row per row:col.*after a bar"),
        (SEPARABLE, FIELD.query("row == 1"), "along row"),
        (SEPARABLE, FIELD.assign(col=FIELD.col / 3), "whole lags"),
        ("ar1(row | site) * ar1(col)", FIELD, "same groups"),
        ("ar1(row) * ar1(row)", FIELD, "different columns"),
        ("toep(row) * ar1(col)", FIELD, "only product"),
        ("cs(plot)", FIELD, "Name the groups"),
        ("ar1(row, col)", FIELD, "takes one time"),
        ("sp_sph(row, col, x, w)", FIELD, "at most 3"),
    ],
)
def test_what_is_no_field(residual, data, message):
    with pytest.raises(linmix.InputError, match=message):
        linmix.fit("y ~ x", data, residual=residual)


def test_robust_errors_need_more_than_one_field():
    with pytest.raises(linmix.InputError, match="CR2"):
        linmix.fit("y ~ x", FIELD, residual=SEPARABLE).coef_table(robust="CR2")


def environments():
    rng = np.random.default_rng(3)
    gen, env, _ = np.indices((30, 4, 2)).reshape(3, -1)
    effects = rng.normal(size=(30, 2)) @ [[2, 1.5, 1, 2], [0, 1, -1, 0.5]] + rng.normal(size=(30, 4))
    data = pd.DataFrame({"gen": gen, "env": np.array(list("abcd"))[env], "y": effects[gen, env] + rng.normal(size=240)})
    return data.sample(frac=0.85, random_state=0)


TRIALS = environments()


@pytest.mark.parametrize(
    ("random", "count"),
    [("rr(0 + env | gen, d = 1)", 4), ("rr(0 + env | gen)", 7), ("rr(0 + env | gen, d = 1) + diag(0 + env | gen)", 8)],
)
def test_reduced_rank(random, count):
    res, _ = assert_optimal(f"y ~ env + {random}", TRIALS)
    assert res.aic - res.deviance == pytest.approx(2 * (4 + count + 1))
    assert "rank" not in " ".join(res.notes)
    assert "diag" in random or not res.is_singular
    renamed = TRIALS.assign(env=TRIALS.env.map(dict(zip("abcd", "zyxw", strict=True))))
    assert linmix.fit(res.formula, renamed).deviance == pytest.approx(res.deviance, abs=1e-6)


def test_reduced_rank_converges_where_a_further_factor_would_gain_much():
    """The value is glmmTMB 1.1.14's."""
    res = linmix.fit("y ~ env + rr(0 + env | gen, d = 1)", TRIALS.assign(y=1 * (TRIALS.y > 0)), family="binomial")
    assert res.converged
    assert -2 * res.llf == pytest.approx(229.7727, abs=1e-3)


def test_full_rank_is_unstructured_and_a_higher_one_is_refused():
    fits = [linmix.fit(f"y ~ env + {term}", TRIALS) for term in ("rr(0 + env | gen, d = 4)", "(0 + env | gen)")]
    assert fits[0].aic == pytest.approx(fits[1].aic)
    for option, message in [("d = 5", "Lower d"), ("d = 0", "whole number"), ("hom = TRUE", "its rank")]:
        with pytest.raises(linmix.InputError, match=message):
            linmix.fit(f"y ~ env + rr(0 + env | gen, {option})", TRIALS)


def test_a_factor_that_the_data_do_not_need():
    data = TRIALS.assign(y=TRIALS.y - TRIALS.groupby(["gen", "env"]).y.transform("mean") + TRIALS.gen % 5)
    fits = [linmix.fit(f"y ~ env + rr(0 + env | gen, d = {d})", data) for d in (1, 2)]
    assert fits[1].deviance == pytest.approx(fits[0].deviance, abs=1e-6)
    assert "has rank 1, not 2" in " ".join(fits[1].notes)


def studies():
    """Studies with one to three arms, which share their control."""
    rng = np.random.default_rng(4)
    blocks = [np.diag(rng.uniform(0.02, 0.2, k)) + rng.uniform(0.02, 0.2) for k in rng.integers(1, 4, 20)]
    V, study = block_diag(*blocks), np.arange(20).repeat([len(each) for each in blocks])
    y = (
        np.linalg.cholesky(V) @ rng.normal(size=len(V))
        + 0.6 * rng.normal(size=20)[study]
        + 0.4 * rng.normal(size=len(V))
    )
    return pd.DataFrame({"study": study, "effect": np.arange(len(V)), "x": rng.normal(size=len(V)), "y": y}), V


STUDIES, V = studies()
META = "y ~ x + (1 | study) + (1 | effect)"


@pytest.mark.parametrize(("formula", "sigma"), [(META, 1), ("y ~ x + (1 | study)", None), ("y ~ x", None)])
def test_a_known_covariance(formula, sigma):
    res, dense = assert_optimal(formula, STUDIES, residual=V, sigma=sigma)
    assert_allclose(res.residual_cov(), V * res.scale, atol=1e-12)
    assert_allclose(dense.R, V * res.scale)


def test_a_common_effect():
    res = linmix.fit("y ~ 1", STUDIES, residual=V, sigma=1)
    weights = np.linalg.inv(V).sum(0)
    assert_allclose(
        res.coef_table()[["estimate", "se", "df"]],
        [[weights @ STUDIES.y / weights.sum(), weights.sum() ** -0.5, np.inf]],
    )


def test_a_known_covariance_lines_up_as_weights_do():
    kept = np.arange(len(V)) % 7 != 2
    want = linmix.fit(META, STUDIES[kept], residual=V[np.ix_(kept, kept)], sigma=1)
    order, holed = np.random.default_rng(0).permutation(len(V)), np.where(np.outer(kept, kept), V, np.nan)
    missing = STUDIES.assign(x=STUDIES.x.where(kept))
    fits = [
        linmix.fit(META, missing, residual=sparse.csr_matrix(V), sigma=1),
        linmix.fit(META, STUDIES, residual=holed, sigma=1),
        linmix.fit(META, missing.iloc[order], residual=V[np.ix_(order, order)].tolist(), sigma=1),
        linmix.fit(META, STUDIES[kept].iloc[::-1], residual=pd.DataFrame(V).iloc[order], sigma=1),
        linmix.fit(META, STUDIES, residual=V, sigma=1).refit(STUDIES.y.where(kept)),
    ]
    assert_allclose([each.deviance for each in fits], want.deviance, atol=1e-8)


def test_a_diagonal_covariance_is_weights():
    res = linmix.fit(META, STUDIES, residual=np.diag(V.diagonal()), sigma=1)
    want = linmix.fit(META, STUDIES, weights=1 / V.diagonal(), sigma=1)
    assert res.deviance == pytest.approx(want.deviance)
    assert_allclose(res.coef_table(), want.coef_table(), rtol=1e-4)


def spoiled(value, *places):
    matrix = V.copy()
    matrix[places] = value
    return matrix


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": V[1:, 1:]}, "a row and a column for each"),
        ({"residual": V.diagonal()}, "weights=1/v"),
        ({"residual": spoiled(0, 3, 3)}, "not positive and finite in row 3"),
        ({"residual": spoiled(np.nan, [0, 9], [9, 0])}, "missing or infinite covariance in rows 0, 9"),
        ({"residual": spoiled(0.01, 0, 9)}, "not symmetric in rows 0, 9"),
        ({"residual": spoiled(5, [0, 9], [9, 0])}, "not positive definite among rows 0"),
        ({"residual": pd.DataFrame(V).iloc[1:, 1:]}, "index of V"),
        ({"residual": V, "weights": V.diagonal()}, "leave out weights="),
    ],
)
def test_what_is_no_known_covariance(options, message):
    with pytest.raises(linmix.InputError, match=message):
        linmix.fit(META, STUDIES, sigma=1, **options)


def test_the_highest_peak_under_a_spherical_correlation():
    """Independent noise on a smooth field, where the first search ends on a lower peak."""
    rng, places = np.random.default_rng(15), np.c_[np.arange(120) % 8, np.arange(120) // 8]
    distances = np.linalg.norm(places[:, None] - places, axis=2)

    def spherical(reach):
        return (1 - 1.5 * distances / reach + 0.5 * (distances / reach) ** 3) * (distances < reach)

    y = np.linalg.cholesky(spherical(rng.uniform(2, 7)) + 0.2 * np.eye(120)) @ rng.normal(size=120)
    res = linmix.fit("y ~ 1", {"y": y, "a": places[:, 0], "b": places[:, 1]}, residual="sp_sph(a, b)")
    roots = [np.linalg.cholesky(spherical(reach)) for reach in np.geomspace(1, 30, 150)]
    for root, (x, z) in ((root, solve_triangular(root, np.c_[np.ones(120), y], lower=True).T) for root in roots):
        rss, logdet = z @ z - (x @ z) ** 2 / (x @ x), 2 * np.log(root.diagonal()).sum() + np.log(x @ x)
        assert res.deviance < logdet + 119 * (1 + np.log(2 * np.pi * rss / 119)) + 1e-6
