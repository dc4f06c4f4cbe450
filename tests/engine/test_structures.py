"""Every structure's criterion, gradient and average information, against the dense likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix.covariance.correlations import Autoregressive, Exchangeable, GeneralCorrelation
from linmix.covariance.terms import CompoundSymmetry, scaled_correlation
from linmix.engine.objectives.pattern_sums import PatternSums
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.optimize.identifiability import FlatDirections
from linmix.optimize.moments import first_start
from linmix.results import Results
from tests.insides import moved, optimum
from tests.oracle import DenseFit
from tests.structured import FORMS, kinship, trial

DATA = trial(subjects=12)
RANDOM = {"alone": "", "nested": "+ (x | id) + (1 | site)", "crossed": "+ (0 + x | id) + (x | rater)"}


def cov_derivatives(res, oracle):
    """(P + 1, n, n): the derivatives of V by φ at a fixed σ, and by log σ²."""

    def relative(phi):
        there = moved(res, phi)
        return oracle.at(oracle.estimates_of(there)).V / there.scale

    phi = optimum(res)
    steps = 1e-5 * np.eye(len(phi))
    return res.scale * np.array(
        [*((relative(phi + step) - relative(phi - step)) / 2e-5 for step in steps), relative(phi)]
    )


def check(formula, reml=True, data=DATA, **options):
    """At a point that is no optimum, and as one member of a batch."""
    problem = linmix.Model(formula, data, **options)._problem
    objective, members, no = problem.gaussian_model.objective(reml), np.zeros(2, dtype=int), np.zeros(1, dtype=bool)
    points = first_start(objective) + 0.15 * np.random.default_rng(1).normal(size=(2, objective.parameters.count))
    res = Results(Fit(Fits(problem, reml, points[1:], members[1:], None, no, no, FlatDirections(), None)))
    oracle = DenseFit(res, data, **options)
    slopes = cov_derivatives(res, oracle)
    model, solution = objective.quadratic_model(points, members), objective.at(points)
    assert_allclose([model.value[1], res.deviance], oracle.deviance(reml), rtol=1e-10)
    assert_allclose(res.params, oracle.beta, atol=1e-9)
    assert_allclose(res.cov_params(), oracle.cov_beta, atol=1e-9)
    gradient = [oracle.slope(change, reml) for change in slopes[:-1]]
    assert_allclose([model.gradient[1], objective.gradient(points, solution)[1]], [gradient] * 2, rtol=1e-6, atol=1e-6)
    moves = slopes @ oracle.P @ oracle.y
    information = moves @ oracle.P @ moves.T
    if "sigma" not in options:
        information -= np.outer(information[-1], information[-1]) / information[-1, -1]
    assert_allclose(model.information[1], information[:-1, :-1], rtol=1e-4, atol=1e-4)
    if len(oracle.b):
        assert_allclose(res.fittedvalues, oracle.X @ oracle.beta + oracle.Z @ oracle.b, atol=1e-9)
    return objective


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("random", RANDOM)
@pytest.mark.parametrize("form", FORMS)
def test_residual_structures(form, random, weights):
    reml = (FORMS.index(form) + bool(weights)) % 2 == 0
    objective = check(f"y ~ x + t {RANDOM[random]}", reml, residual=f"{form}(t | id)", weights=weights)
    assert isinstance(objective.weighting, PatternSums) == (random == "alone")


@pytest.mark.parametrize("form", FORMS)
def test_arms_with_times_of_their_own(form):
    data = DATA[(DATA.arm == "a") | (DATA.t > 0)]
    check("y ~ x", data=data, residual=f"{form}(t | arm/id)")
    check("y ~ x", data=data, residual=f"{form}(t | arm/id)", variance="~ u")


@pytest.mark.parametrize("random", RANDOM)
@pytest.mark.parametrize("residual", [None, "ar1(t | id)", "csh(t | id)", "sp_exp(t, u | site)"])
def test_variance_models(residual, random):
    check(f"y ~ x {RANDOM[random]}", residual=residual, variance="~ arm + log(w)", weights="w")


@pytest.mark.parametrize("options", [{}, {"residual": "toeph(t | id)"}, {"variance": "~ u"}])
@pytest.mark.parametrize("formula", ["y ~ x + (1 | rater)", "y ~ 0 + (1 | id)"])
def test_known_sigma(formula, options):
    check(formula, sigma=1.7, weights="w", **options)


@pytest.mark.parametrize("options", [{"residual": "us(t | id)"}, {"residual": "ad(t | id)", "sigma": 2.0}])
def test_no_fixed_effects(options):
    check("y ~ 0", **options)


def test_a_factor_inside_the_correlated_groups():
    check("y ~ x + (x | id:half)", data=DATA.assign(half=DATA.t // 2), residual="ar1(t | id)")


@pytest.mark.parametrize("hom", ["TRUE", "FALSE"])
@pytest.mark.parametrize("form", ["diag", "cs", "ar1"])
def test_random_structures(form, hom):
    formula = f"y ~ x + {form}(0 + factor(t) | site, hom = {hom})"
    check(formula, hom == "TRUE")
    check(f"{formula} + (1 | rater)", weights="w", residual="ar1(t | id)")


@pytest.mark.parametrize("rank", [None, 5])
@pytest.mark.parametrize("options", [{}, {"residual": "ar1(t | id)"}, {"variance": "~ u", "sigma": 1.0}])
@pytest.mark.parametrize(
    ("random", "related"),
    [
        ("(1 | id)", ["id"]),
        ("(x | id)", ["id"]),
        ("(1 | id) + (x | rater) + (1 | site)", ["id"]),
        ("(1 | id) + (x || rater) + (1 | site)", ["rater"]),
        ("(1 | id) + (1 | rater)", ["id", "rater"]),
    ],
)
def test_related_levels(random, related, options, rank):
    cov = {name: 30 * kinship(range(DATA[name].max() + 4), rank) for name in related}
    check(f"y ~ x + {random}", cov=cov, weights="w", **options)


@pytest.mark.parametrize(
    "structure",
    [
        CompoundSymmetry(4),
        *(scaled_correlation(family, 4, hom) for family in (Exchangeable, Autoregressive) for hom in (True, False)),
    ],
)
def test_curvature_and_nearest(structure):
    rng = np.random.default_rng(0)
    phi, slope = rng.uniform(0.3, 1, (1, structure.count)), rng.normal(size=(4, 4))
    slope, steps = (slope + slope.T)[None], 1e-5 * np.eye(structure.count)
    differences = (structure.jacobian(phi + steps) - structure.jacobian(phi - steps)) / 2e-5
    assert_allclose(structure.curvature(phi, slope)[0], (differences * slope).sum((2, 3)), atol=1e-7)
    assert_allclose(structure.cov(structure.nearest(structure.cov(phi))), structure.cov(phi), atol=1e-12)


def test_the_gradient_of_a_general_correlation_is_that_of_its_derivatives():
    rng, structure = np.random.default_rng(0), GeneralCorrelation(np.arange(7.0)[:, None])
    r, keys = rng.uniform(-0.99, 0.99, (3, structure.count)), np.delete(np.unique(structure.all_keys), [4, 9])
    weights = rng.normal(size=(3, len(keys)))
    expected = np.einsum("bik,bk->bi", structure.derivatives(r, keys), weights)
    assert_allclose(structure.gradient(r, keys, weights), expected, atol=1e-12)
