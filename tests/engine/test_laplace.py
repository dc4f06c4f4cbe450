"""The families' derivatives and the gradient of Laplace's approximation, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix.engine.objectives.laplace import LaplaceObjective
from linmix.families.derivatives import log_rising
from linmix.families.protocols import Outcomes
from linmix.fitting.refits import fit_batch, fit_to_noise, refit
from linmix.optimize.laplace_start import first_start
from tests.generalised.simulated import KINDS, response_of, simulated
from tests.oracle.generalised import distribution


def problem_of(kind, random="(x | g) + (1 | h)", **options):
    return linmix.Model(f"{response_of(kind)} ~ x + {random}", simulated(kind), **KINDS[kind], **options)._problem


@pytest.mark.parametrize("nodes", [1, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_that_of_the_value(kind, nodes):
    problem = problem_of(kind)
    x, working = first_start(problem.family_model.rows, problem.parameters)
    x = x + np.random.default_rng(0).uniform(0.05, 0.2, x.shape)
    objective = LaplaceObjective(problem.family_model.rows, problem.parameters, working, np.array([nodes]))
    steps = 1e-5 * np.eye(x.shape[1])
    point = objective.at(np.vstack([x, x + steps, x - steps]), np.zeros(1 + 2 * len(steps), dtype=np.intp))
    up, down = point.value[1:].reshape(2, -1)
    assert_allclose(point.gradient[0], (up - down) / 2e-5, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_familys_draws_have_its_mean_variance_and_distribution(kind):
    model = problem_of(kind).family_model
    family, trials = model.family, None if model.response.trials is None else np.array([7.0])
    extras = [np.array([[0.8 + i]]) * (-1 if part == "zero_inflation" else 1) for i, part in enumerate(family.extras)]
    eta = np.array([[0.4]])
    drawn = family.draw(np.random.default_rng(0), np.full((1, 100_000), 0.4), extras, trials)
    scaled = drawn if trials is None else drawn / trials
    assert_allclose(scaled.mean(), family.mean(eta, extras), rtol=0.015)
    assert_allclose(scaled.var(), family.variance(eta, extras, trials), rtol=0.04)
    at = np.r_[np.quantile(drawn, [0.2, 0.5, 0.9], method="lower"), [-1.0] * model.call.form.is_discrete]
    assert_allclose(family.cdf(Outcomes(at[None], trials), eta, extras)[0], (drawn <= at[:, None]).mean(1), atol=0.006)


def test_the_negative_binomial_keeps_its_digits_as_it_nears_the_poisson():
    family, y = problem_of("negative binomial").family_model.family, Outcomes(np.array([[0.0, 3, 40]]))
    for log_theta, name in ((4.0, "negative_binomial"), (6.0, "negative_binomial"), (40.0, "poisson")):
        extras = [np.array([[log_theta]])]
        value = family.kernel(y, np.full((1, 3), 2.0), extras, 0)[0] + family.constant(y, extras)[0]
        assert_allclose(value, distribution(name, "log", 2.0, dispersion=log_theta).logpmf(y.values), atol=1e-10)


def test_the_rising_factorials_series_joins_its_exact_form():
    below, above = np.transpose(log_rising(np.array([100 - 1e-11, 100]), np.array([37.0]), 3))
    assert_allclose(below, above, rtol=1e-10)


@pytest.mark.parametrize("kind", ["binary", "beta-binomial", "inflated negative binomial", "ordinal"])
def test_a_batch_of_responses_gives_their_single_fits(kind):
    problem = problem_of(kind, "(1 | g) + (1 | h)")
    template, family = fit_to_noise(problem, False), problem.family_model.family
    own = refit(problem, False, problem.design.response).family
    drawn = family.draw(np.random.default_rng(0), own.eta.repeat(4, 0), own.extras, own.model.response.trials)
    responses = np.vstack([own.model.response.responses(drawn), np.zeros(problem.design.nobs)])

    def read(fits):
        return [fits.deviance, fits.params, np.linalg.norm(fits.gamma_root, axis=1), fits.family.nodes]

    readings = fit_batch(template, responses, read)
    assert list(readings.refused) == [4]
    for i in range(4):
        for batched, single in zip(readings.values, read(refit(problem, False, responses[i]).batch), strict=True):
            assert_allclose(batched[i], single[0], rtol=1e-4, atol=1e-5)
