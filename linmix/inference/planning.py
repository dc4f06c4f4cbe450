"""Power, as the share of simulated studies in which a test rejects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linmix.arrays import Floats
from linmix.design.derived import planned
from linmix.errors import InputError
from linmix.inference import batch_tests
from linmix.inference.arguments import check_alpha, check_at_hand, check_sigma
from linmix.inference.batch import Fits, accept
from linmix.inference.fitted import Fitted
from linmix.inference.simulate import Truth, replicate
from linmix.inference.stated import stated_beta, stated_roots


def stated_truth(like: Fitted, params: Any, varcorr: Any, sigma: float | None, pilot: Fitted | None = None) -> Truth:
    """The model on the rows of `like`, with the stated parameters and for the rest those of any `pilot`."""
    check_sigma(sigma)
    recipe = like.recipe
    known = {"Intercept": 0.0} if pilot is None else dict(zip(pilot.names, pilot.beta[pilot.basis.kept], strict=True))
    beta = stated_beta({} if params is None else params, recipe.x_names, like.names, known)
    roots, scale = stated_roots({} if varcorr is None else varcorr, recipe, Truth.of(pilot).roots if pilot else [])
    scale = sigma**2 if sigma is not None else scale or (pilot.scale if pilot else None)
    if not scale:
        raise InputError("power needs the residual SD, as sigma=.")
    return Truth(like, beta, roots, partial(_rescaled, like.draw_errors, (scale / like.scale) ** 0.5))


def pilot_truth(pilot: Fitted, design: Any, weights: Any, params: Any, varcorr: Any, sigma: float | None) -> Truth:
    """The pilot's model on the rows of `design`, with new groups."""
    check_at_hand(design, "power")
    if weights is None and pilot.criterion.products.logdet:
        raise InputError("The pilot fit has weights, so power needs those of the planned rows too, as weights=.")
    check_sigma(sigma)
    problem = replace(pilot.problem, design=planned(pilot.recipe, design, weights))
    if problem.sigma is not None and sigma is not None:
        problem = replace(problem, sigma=float(sigma))
    return stated_truth(accept(problem, pilot.reml), params, varcorr, sigma, pilot)


def _rescaled(
    draw: Callable[[np.random.Generator, int], Floats], factor: float, rng: np.random.Generator, count: int
) -> Floats:
    return draw(rng, count) * factor


def power(
    truth: Truth, n: int, seed: Any, alpha: float, type: int | None, executor: Any, progress: bool | None
) -> pd.DataFrame:
    check_alpha(alpha)
    hypotheses = batch_tests.term_hypotheses(truth.like, type)
    if not hypotheses:
        raise InputError("The formula has no fixed term to test. For the intercept, write it as a column of ones.")
    found = replicate(truth, partial(_read, hypotheses=hypotheses), n, seed, executor, progress, "Power")
    if not found.converged.any():
        raise InputError(f"No simulated study could be fitted. {next(iter(found.refused.values()), '')}".strip())
    p, singular = (values[found.converged] for values in found.values)
    rejected = np.where([len(L) for L in hypotheses.values()], (p < alpha).sum(0), np.nan)
    # Clopper and Pearson's interval, which keeps its coverage at a power near one.
    lower = np.where(rejected == 0, 0, special.betaincinv(rejected, n - rejected + 1, 0.025))
    upper = np.where(rejected == n, 1, special.betaincinv(rejected + 1, n - rejected, 0.975))
    columns = {"power": rejected / n, "lower": lower, "upper": upper}
    counts = {"n": n, "singular": singular.sum(), "failed": n - len(p)}
    return pd.DataFrame(columns | counts, index=pd.Index(list(hypotheses), name="term"))


def _read(fits: Fits, hypotheses: dict[str, Floats]) -> list[Any]:
    return [batch_tests.terms(fits, hypotheses)[..., -1], fits.is_singular]
