"""The only place, apart from tests/engine, where tests reach inside a result."""

import numpy as np

from linmix.fitting.fit import Fit
from linmix.optimize.trust_region import minimise
from linmix.results import Results


def fitted_state(res):
    """What the methods of inference start from, for a test of one of their steps."""
    return res._fit


def optimum(res):
    """(P,): the parameters φ that the optimiser works on."""
    return res._fit.batch.phi[0]


def moved(res, phi):
    """The result as it would be if the optimiser had stopped at `phi` (P,)."""
    return Results(Fit(res._fit.batch.at(phi[None], np.zeros(1, dtype=int))))


def local_minima(res, count=60):
    """The deviances that the optimiser reaches from random starts."""
    objective, rng = res._fit.batch.objective, np.random.default_rng(0)
    starts = rng.normal(size=(count, objective.parameters.count)) * 10 ** rng.uniform(-1.5, 1.5, size=(count, 1))
    members = np.zeros(count, dtype=int)
    with np.errstate(all="ignore"):
        return minimise(
            objective.quadratic_model, starts, objective.quadratic_model(starts, members), members, 1e-9
        ).value
