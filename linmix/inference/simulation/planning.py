"""Power, as the share of simulated studies in which a test rejects."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from linmix.arrays import Floats
from linmix.covariance.residual import Errors
from linmix.design.derived import planned
from linmix.exceptions import InputError
from linmix.inference.arguments import check_alpha, check_at_hand, check_sigma
from linmix.inference.fitted import Fitted
from linmix.inference.fixed import anova
from linmix.inference.fixed.default import model_tester
from linmix.inference.fixed.hypotheses import TermSpaces
from linmix.inference.relatives import read_cov
from linmix.inference.simulation.batch import Fits, accept
from linmix.inference.simulation.simulate import Truth, replicate
from linmix.inference.simulation.stated import stated_beta, stated_roots
from linmix.inference.structured import ErrorModel


def stated_truth(like: Fitted, params: Any, varcorr: Any, sigma: float | None, pilot: Fitted | None = None) -> Truth:
    """The model on the rows of `like`, with the stated parameters and for the rest those of any `pilot`."""
    check_sigma(sigma)
    recipe = like.recipe
    known = {"Intercept": 0.0} if pilot is None else dict(zip(pilot.names, pilot.params, strict=True))
    beta = stated_beta({} if params is None else params, recipe.x_names, like.names, known)
    roots, scale = stated_roots({} if varcorr is None else varcorr, recipe, pilot.roots if pilot else [])
    scale = sigma**2 if sigma is not None else scale or (pilot.scale if pilot else None)
    if not scale:
        raise InputError("power needs the residual SD, as sigma=.")
    if pilot is None or pilot.problem.independent_errors:
        errors = Errors(like.design.weights, np.zeros(like.design.nobs, dtype=np.intp), np.empty((0, 1)), None)
        return Truth(like, beta, roots, partial(_draw, errors, np.empty((1, 0)), scale))
    errors, shift = _pilots_errors(pilot, like)
    return Truth(like, beta, roots, partial(_draw, errors, pilot.psi, scale * np.exp(shift)))


def planned_fit(pilot: Fitted, data: Any, weights: Any, cov: Any, sigma: float | None) -> Fitted:
    """The pilot's model on the planned rows, whose groups are new ones, fitted to noise."""
    check_at_hand(data, "power")
    check_sigma(sigma)
    problem = pilot.problem
    for name, had, given in (("weights", problem.weights_name, weights), ("cov", problem.cov, cov)):
        if had and given is None:
            raise InputError(f"The pilot fit has {name}=, so power needs {name}= for the planned study too.")
    extra = () if problem.residual is None else problem.residual.columns
    extra += () if problem.variance is None else problem.variance.recipe.plan.columns()
    design = planned(pilot.recipe, data, weights, extra)
    problem = replace(
        problem,
        design=design,
        sigma=problem.sigma and float(sigma or problem.sigma),
        variance=None if problem.variance is None else planned(problem.variance.recipe, design.frame),
        cov=read_cov(cov, design),
    )
    return accept(problem, pilot.reml)


def _pilots_errors(pilot: Fitted, like: Fitted) -> tuple[Errors, float]:
    """The planned rows' errors, under which the pilot's ψ means what it did; and how far their log σ² is from its."""
    old, new = pilot.problem.error_model, like.problem.error_model
    assert old is not None and new is not None
    if _scope(old) != _scope(new):
        raise InputError(
            f"The pilot has estimates for {old.text} only at its own times and levels, so the planned design must "
            "have the same ones."
        )
    errors = new.errors
    if errors.series is not None:
        errors = replace(errors, series=replace(errors.series, families=old.errors.families))
    if old.variance is None:
        return errors, 0.0
    moved = (new.centres - old.centres)[old.kept]
    return errors, float(pilot.psi[0, errors.count - len(moved) :] @ moved)


def _scope(model: ErrorModel) -> list[Any]:
    """What the parameters of an error model stand for."""
    scope: list[Any] = [] if model.variance is None else [model.kept.tolist()]
    if (repeats := model.repeats) is not None:
        scope += [cells.labels.tolist() for cells in (repeats.time_cells, repeats.arm_cells) if cells is not None]
        scope += [times.tolist() for times in model.arm_times] + [family.size for family in model.errors.families]
    return scope


def _draw(errors: Errors, psi: Floats, scale: float, rng: np.random.Generator, count: int) -> Floats:
    drawn = np.empty((count, len(errors.cells)))
    drawn[:, errors.pattern.order] = errors.at(psi).colour(rng.standard_normal((1, *drawn.shape)))[0]
    return drawn * scale**0.5


def power(
    truth: Truth, n: int, seed: Any, alpha: float, type: int | None, executor: Any, progress: bool | None
) -> pd.DataFrame:
    check_alpha(alpha)
    hypotheses = anova.hypotheses(truth.like, TermSpaces(truth.like), type)[0]
    if not hypotheses:
        raise InputError("power has no fixed term to test. For the intercept, write it as a column of ones.")
    studies = replicate(truth, partial(_read, hypotheses=hypotheses), n, seed, executor, progress, "Power")
    if not studies.converged.any():
        raise InputError(f"No simulated study could be fitted. {next(iter(studies.refused.values()), '')}".strip())
    p, singular = (values[studies.converged] for values in studies.values)
    rejected = np.where([len(L) for L in hypotheses.values()], (p < alpha).sum(0), np.nan)
    # Clopper and Pearson's interval, which keeps its coverage at a power near one.
    lower = np.where(rejected == 0, 0, scipy.special.betaincinv(rejected, n - rejected + 1, 0.025))
    upper = np.where(rejected == n, 1, scipy.special.betaincinv(rejected + 1, n - rejected, 0.975))
    columns = {"power": rejected / n, "lower": lower, "upper": upper}
    counts = {"n": n, "singular": singular.sum(), "failed": n - len(p)}
    return pd.DataFrame(columns | counts, index=pd.Index(list(hypotheses), name="term"))


def _read(fits: Fits, hypotheses: dict[str, Floats]) -> list[Any]:
    return [model_tester(fits).f_tests(list(hypotheses.values()))[..., -1], fits.is_singular]
