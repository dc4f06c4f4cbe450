"""The search for a generalised model's optimum, on data where it is hard."""

import pytest

import linmix


def test_a_descent_that_few_nodes_stall_goes_on_with_more(load):
    data, formula = load("simulated/trials_with_crossed_slopes"), "cbind(y, n - y) ~ x + arm + (x | g) + (z | h)"
    res, finer = (linmix.fit(formula, data, family="binomial", quadrature=nodes) for nodes in (None, 17))
    assert res.converged
    assert res.deviance == pytest.approx(finer.deviance, abs=0.002)
    assert res.bse.to_numpy() == pytest.approx(finer.bse.to_numpy(), rel=0.005)


def test_a_variance_that_runs_off_is_no_convergence(load):
    data = load("simulated/two_events_with_slopes")
    with pytest.warns(linmix.FitWarning):
        res = linmix.fit("y ~ x + arm + (x | g)", data, family="binomial", quadrature=1)
    assert res.varcorr.sdcor[0] > 1000
    assert not res.converged
