"""Profile intervals beside closed forms, dense likelihoods and lme4. tests/reference/comparisons.R made R's values."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import linalg, optimize, special, stats

import linmix
from benchmarks import awkward
from linmix.fitting import profile
from tests.inference.studies import MODELS, study
from tests.insides import moved, optimum
from tests.oracle import DenseProfile
from tests.reference.values import cases, key
from tests.structured import kinship, trial

CUTOFF = special.chdtri(1, 0.05)


def ends(res, alpha=0.05):
    """Of the coefficients, and of the rows of `varcorr`."""
    ends = res.varcorr_int(alpha).head(len(res.varcorr))
    return res.conf_int(alpha, "profile").to_numpy(), ends[["lower", "upper"]].to_numpy()


def scale_ends(n, room=CUTOFF):
    """The variances of n normal errors, over the ML estimate, at which the deviance has risen by `room`."""
    return [-1 / special.lambertw(-np.exp(-1 - room / n), branch).real for branch in (-1, 0)]


@pytest.mark.parametrize(
    "case", [case for case in cases("comparisons") if case["kind"] == "profile"], ids=lambda case: case["formula"]
)
def test_against_lme4(case, load):
    res = linmix.fit(case["formula"], load(case["data"]), weights=next(iter(case["weights"]), None), reml=False)
    labels = [*res.params.index]
    for group, first, second in res.varcorr[["group", "term1", "term2"]].to_numpy():
        name = f"sd_{first}" if pd.isna(second) else f"cor_{second}.{first}"
        labels.append("sigma" if group == "Residual" else f"{name}|{group}")
    theirs = dict(zip(map(key, case["label"]), np.c_[case["lower"], case["upper"]], strict=True))
    assert len(theirs) == len(labels)
    # With weights, lme4's intervals of the fixed effects have next to no width. The dense profile checks those.
    first = len(res.params) if case["weights"] else 0
    for label, ours in zip(labels[first:], np.vstack(ends(res, case["alpha"]))[first:], strict=True):
        assert ours == approx(theirs[key(label)], abs=5e-4 * np.ptp(ours)), label  # lme4 interpolates a spline


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-6])
def test_least_squares_has_exact_intervals(alpha, reml):
    data = study()
    fixed, random = ends(linmix.fit("y ~ x + I(2 * x) + z", data, weights="w", reml=reml), alpha)
    X, df = np.c_[np.ones(len(data)), data.x, data.z] * data[["w"]].to_numpy() ** 0.5, len(data) - 3
    beta, (rss,), *_ = np.linalg.lstsq(X, data.y * data.w**0.5, rcond=None)
    se = np.sqrt(np.linalg.inv(X.T @ X).diagonal() * rss / df)
    assert fixed == approx(np.column_stack(stats.t.interval(1 - alpha, df, beta, se)))
    assert rss / random[0, ::-1] ** 2 == approx(stats.chi2.interval(1 - alpha, df))


def test_many_fixed_effects_do_not_shrink_the_intervals():
    """A simulated trial of 60 varieties in three blocks, where ML's σ² is two thirds of the truth."""
    rng, (variety, block) = np.random.default_rng(0), np.divmod(np.arange(180), 3)
    data = {"y": 3 * block + rng.normal(size=180), "variety": variety, "block": block}
    res = linmix.fit("y ~ factor(variety) + (1 | block)", data)
    (fixed, random), df = ends(res), 59 * 2
    assert random[-1] == approx(res.sigma * np.sqrt(scale_ends(df)), rel=1e-5)
    assert np.diff(fixed)[1:, 0] / 2 == approx(res.bse.to_numpy()[1:] * np.sqrt(df * np.expm1(CUTOFF / df)), rel=1e-5)


def test_a_known_sigma_gives_normal_intervals():
    res = linmix.fit("y ~ x", study(), sigma=2.0)
    fixed, random = ends(res)
    assert fixed == approx(res.conf_int().to_numpy(), rel=1e-6)
    assert random.tolist() == [[2, 2]]


@pytest.mark.parametrize("reml", [True, False])
def test_the_mean_of_equal_groups_is_profiled_as_that_of_their_means(load, reml):
    data = load("Dyestuff")
    means = data.groupby("Batch").Yield.mean()
    half = means.std(ddof=0) * np.sqrt(np.expm1(CUTOFF / (len(means) - reml)))
    res = linmix.fit("Yield ~ (1 | Batch)", data, reml=reml)
    assert ends(res)[0][0] - means.mean() == approx([-half, half], rel=1e-6)


def check_against_dense(formula, data, starts=2, **options):
    """Returns the ends of the rows of `varcorr`."""
    res = linmix.fit(formula, data, **options)
    dense, (fixed, random) = DenseProfile(res, data, starts, **options), ends(res)
    for (j, _), end in np.ndenumerate(fixed):
        assert dense.at_coefficient(j, end) - res.deviance == approx(CUTOFF, abs=2e-3)
    for (row, _), end in np.ndenumerate(random[: len(random) - (dense.sigma is not None)]):
        rise = dense.at_component(row, end) - res.deviance
        assert rise < CUTOFF if end in (0, -1, 1) else rise == approx(CUTOFF, abs=2e-3)
    return random


@pytest.mark.parametrize("name", ["diagonal", "crossed", "weights", "known sigma", "collinear", "singular slopes"])
@pytest.mark.parametrize("reml", [True, False])
def test_the_dense_deviance_has_risen_by_the_cutoff_at_each_end(name, reml):
    formula, options = MODELS[name]
    check_against_dense(formula.replace(" + arm", ""), study(groups=6), reml=reml, **options)


def one_steep_group(groups, slope):
    """Simulated groups. The first has a narrow range of x and a steep slope, either noise or a random slope."""
    rng, g = np.random.default_rng(1), np.repeat(np.arange(groups), 5)
    x = np.tile(np.linspace(-2, 2, 5), groups) * np.where(g == 0, 0.1, 1)
    return {"y": rng.normal(size=groups)[g] + rng.normal(size=len(g)) + slope * x * (g == 0), "x": x, "g": g}


@pytest.mark.parametrize(("groups", "slope", "reml"), [(30, 82, False), (30, 77, True)])
def test_a_second_peak_is_followed_with_many_groups(groups, slope, reml):
    random = check_against_dense("y ~ x + (x || g)", pd.DataFrame(one_steep_group(groups, slope)), starts=6, reml=reml)
    assert random[1, 0] < 0.5 and random[1, 1] > 5  # the slopes' SD is small at one peak, and large at the other


@pytest.mark.parametrize(
    ("name", "random"), [("three_by_five_crossed_groups", "(1 | g) + (1 | h)"), ("four_groups_with_slopes", "(x | g)")]
)
def test_the_furthest_lobe_of_the_region_is_found(name, random, load):
    data = load(f"simulated/{name}")
    res = linmix.fit(f"y ~ x + {random}", data, reml=False)
    rise = DenseProfile(res, data, starts=8, reml=False).at_coefficient(0, ends(res)[0][0, 1]) - res.deviance
    assert rise == approx(CUTOFF, abs=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_awkward_problems_have_ends_on_either_side_of_the_estimate(seed):
    problem = awkward.draw(seed)
    res = linmix.fit(problem.formula, problem.data, reml=problem.reml)
    bounds, estimates = np.vstack(ends(res)), np.r_[res.params, res.varcorr.sdcor.fillna(0)]
    assert np.isfinite(bounds).all()
    assert ((bounds[:, 0] <= estimates) & (estimates <= bounds[:, 1]) & (bounds[:, 0] < bounds[:, 1])).all()


def two_variances(y, K, R, reml):
    """The ends for μ, τ and σ where Var(y) = τ²K + σ²R, from a fine grid of the share of τ² that includes 0 and 1."""
    values, vectors = linalg.eigh(K, R)
    z, ones, n = vectors.T @ y, vectors.sum(0), len(y) - reml
    share = np.r_[0, special.expit(np.linspace(-14, 14, 20_001)), 1]
    v = 1 + np.outer(share, values - 1)
    precision = (ones**2 / v).sum(1)
    mean = (ones * z / v).sum(1) / precision
    rss = ((z - np.outer(mean, ones)) ** 2 / v).sum(1)
    deviance = np.log(v).sum(1) + n * np.log(rss) + reml * np.log(precision)
    room = CUTOFF - deviance + deviance.min()
    share, precision, mean, rss, room = (each[room > 0] for each in (share, precision, mean, rss, room))
    half, scales = np.sqrt(rss * np.expm1(room / n) / precision), rss / n * np.array(scale_ends(n, room))
    reached = [np.r_[mean - half, mean + half], np.sqrt(scales * share), np.sqrt(scales * (1 - share))]
    return np.array([[each.min(), each.max()] for each in reached])


@pytest.mark.filterwarnings("ignore:Profiling found a better optimum")
@pytest.mark.parametrize(
    "name",
    [
        "forty_relatives_sigma_zero",
        "six_relatives_sigma_zero",
        "weighted_studies_sigma_zero",
        "weighted_studies_sigma_small",
        "weighted_studies_sigma_moderate",
    ],
)
@pytest.mark.parametrize("reml", [True, False])
def test_a_row_per_level_where_sigma_may_be_zero(name, reml, load):
    """Animal models and meta-analyses. Next to σ = 0, rounding offers false optima."""
    data = load(f"simulated/{name}").assign(g=lambda rows: rows.index)
    K = data.filter(like="K").set_axis(data.index, axis=1) if "relatives" in name else None
    res = linmix.fit("y ~ (1 | g)", data, weights="w", cov=None if K is None else {"g": K}, reml=reml)
    expected = two_variances(data.y.to_numpy(), np.eye(len(data)) if K is None else K, np.diag(1 / data.w), reml)
    bounds = np.vstack(ends(res))
    assert bounds == approx(expected, abs=5e-3)
    assert bounds[-1, 0] == 0


STRUCTURED = {
    "ar1": ("y ~ x + (1 | id)", {"residual": "ar1(t | id)"}),
    "us": ("y ~ x", {"residual": "us(t | id)"}),
    "variance": ("y ~ x + (1 | id)", {"variance": "~ arm"}),
    "cov": ("y ~ x + (1 | id)", {"cov": {"id": kinship(np.arange(24))}}),
    "cs term": ("y ~ x + cs(0 + arm | site, hom = TRUE)", {}),
    "ar1 term": ("y ~ x + ar1(0 + factor(t) | id)", {}),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_a_structured_fit_with_a_parameter_held_at_its_end_is_worse_by_the_cutoff(name):
    (formula, options), data = STRUCTURED[name], trial()
    res = linmix.fit(formula, data, reml=False, **options)
    fixed, random = ends(res)
    held = [
        linmix.fit(formula.replace("~ x", f"~ offset({end} * x)"), data, reml=False, **options) for end in fixed[1]
    ] + [linmix.fit(formula, data, reml=False, sigma=end, **options) for end in random[-1] if end > 0]
    assert [each.deviance - res.deviance for each in held] == approx([CUTOFF] * len(held), abs=1e-4)


@pytest.mark.parametrize("name", STRUCTURED)
def test_a_structured_reml_fit_with_sigma_held_at_its_end_is_worse_by_the_cutoff(name):
    (formula, options), data = STRUCTURED[name], trial()
    res = linmix.fit(formula, data, **options)
    held = linmix.fit(formula, data, sigma=ends(res)[1][-1, 1], **options)
    assert held.deviance - res.deviance == approx(CUTOFF, abs=1e-4)


def test_a_structures_sd_and_correlation():
    data = trial()
    res = linmix.fit("y ~ 1 + ar1(0 + factor(t) | site)", data, reml=False)
    lags, same = (np.abs(np.subtract.outer(*[data[name].to_numpy()] * 2)) for name in ("t", "site"))

    def deviance(sd, angle, sigma):
        L = np.linalg.cholesky(sd**2 * np.sin(angle) ** lags * (same == 0) + sigma**2 * np.eye(len(data)))
        white = linalg.solve_triangular(L, np.c_[np.ones(len(data)), data.y], lower=True)
        return 2 * np.log(L.diagonal()).sum() + np.linalg.qr(white, "r")[1, 1] ** 2 + len(data) * np.log(2 * np.pi)

    random = ends(res)[1]
    held = [lambda x, sd=sd: deviance(sd, *x) for sd in random[0]]
    held.append(lambda x: deviance(x[0], np.arcsin(random[4, 0]), x[1]))
    assert [optimize.minimize(each, [1, 1]).fun - res.deviance for each in held] == approx([CUTOFF] * 3, abs=1e-3)


def test_ends_on_the_boundary_are_exact():
    random = ends(linmix.fit("flat ~ x + (x | g)", study()))[1]
    assert random[:3, 0].tolist() == [0, 0, -1] and random[2, 1] == 1
    assert (random[:2, 1] > 0.1).all()


def test_a_better_optimum_is_not_hidden():
    res = linmix.fit("y ~ x + (1 | g)", study(), reml=False)
    worse = moved(res, 3 * optimum(res))
    with pytest.warns(UserWarning, match=f"better optimum: its criterion is {res.deviance:.4f}"):
        assert np.vstack(ends(worse)) == approx(np.vstack(ends(res)), rel=1e-5)


def test_units_weights_and_order_change_no_interval():
    data, formula = study(), "y ~ x + (x | g)"
    fixed, random = ends(linmix.fit(formula, data, weights="w"))
    other = data.assign(y=data.y * 1e-9, x=data.x * 1e6, w=data.w * 100).sample(frac=1, random_state=0)
    rescaled = ends(linmix.fit(formula, other, weights="w"))
    assert rescaled[0] / [[1e-9], [1e-15]] == approx(fixed, rel=1e-5)
    assert rescaled[1] / [[1e-9], [1e-15], [1], [1e-8]] == approx(random, rel=1e-5)


def test_a_slope_on_a_calendar_year_has_the_same_intervals(load):
    data, formula = load("sleepstudy"), "Reaction ~ Days + (Days | Subject)"
    near, far = (np.vstack(ends(linmix.fit(formula, data.assign(Days=data.Days + shift)))) for shift in (0, 2000))
    assert far[[1, 3, 5]] == approx(near[[1, 3, 5]], rel=1e-5)
    assert -1 < far[4, 0] < far[4, 1] < -0.9999


def test_the_looser_search_of_large_models_agrees(monkeypatch):
    res = linmix.fit("y ~ x + (x | g) + (1 | c)", study())
    exact = np.vstack(ends(res))
    monkeypatch.setattr(profile, "SMALL_MODEL", 0)
    assert np.abs((np.vstack(ends(res)) - exact) / np.diff(exact)).max() < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.varcorr_int(), "its column zero is zero or collinear"),
        (lambda res: res.varcorr_int(method="exact"), "method must be"),
        (lambda res: res.conf_int(95, "profile"), "alpha must be"),
        (lambda res: res.conf_int(method="profile", robust="CR2"), "are for method='wald'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(linmix.InputError, match=message):
        call(linmix.fit("y ~ x + (zero | g)", study().assign(zero=0.0)))
