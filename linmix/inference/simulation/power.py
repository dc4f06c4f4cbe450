"""Power, as the share of simulated studies in which a test rejects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy

from linmix.arguments import check_alpha, check_sigma
from linmix.arrays import Floats
from linmix.covariance.residual import ResidualStructure
from linmix.design.derived import planned_design
from linmix.design.frames import check_at_hand
from linmix.exceptions import InputError
from linmix.fitting.family_model import FamilyModel
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.known_covariance import read_cov
from linmix.fitting.problem import Problem
from linmix.fitting.refits import fit_to_noise
from linmix.fitting.residual_model import ResidualModel
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.choice import model_tester
from linmix.inference.prediction.response_means import Part
from linmix.inference.simulation.assumed_parameters import stated_beta, stated_roots
from linmix.inference.simulation.row_distributions import FamilyDraws, NormalResiduals
from linmix.inference.simulation.simulate import Truth, replicate
from linmix.parallel import CLUSTER_ADVICE


def check_family(problem: Problem, sigma: float | None) -> None:
    """Refuse a generalised model whose parameters cannot all be stated."""
    if (call := problem.family) is None:
        return
    if sigma is not None:
        raise InputError(f"sigma= does not combine with {call.text}: it has no residual SD.")
    if problem.is_ordinal or "zero_inflation" in call.formulas:
        raise InputError(
            "power cannot be told the thresholds of an ordinal model, or a zero inflation. Simulate such responses "
            "yourself, and test them with linmix.fit_many."
        )


def _stated_family(template: Fit, model: FamilyModel, dispersion: Any, pilot: Fit | None) -> FamilyDraws:
    """With the stated `dispersion` for all rows, or else the pilot's model of it."""
    name, extras = model.call.form.dispersion, []
    if name is None and dispersion is not None:
        raise InputError(f"{model.call.text} has no dispersion to state.")
    if name and dispersion is None and pilot is not None and pilot.family is not None:
        (extra,) = pilot.family.model.extras
        part = Part(extra.spec, *pilot.family.coefficients(extra))
        extras = [part.values(template.design.frame, template.design.nobs)[None]]
    elif name:
        if isinstance(dispersion, bool) or not isinstance(dispersion, Real) or not 0 < float(dispersion) < np.inf:
            raise InputError(f"power needs the true {name} of {model.call.text}, as a positive number in dispersion=.")
        extras = [np.log([[float(dispersion)]])]
    return FamilyDraws(model.family, model.response, extras)


def stated_truth(
    template: Fit, params: Any, varcorr: Any, sigma: float | None, dispersion: Any, pilot: Fit | None = None
) -> Truth:
    """The model on the rows of `template`, with the stated parameters and for the rest those of any `pilot`."""
    check_sigma(sigma)
    spec = template.spec
    known = {"Intercept": 0.0} if pilot is None else dict(zip(pilot.names, pilot.params, strict=True))
    beta = stated_beta({} if params is None else params, spec.x_names, template.names, known)
    roots, scale = stated_roots({} if varcorr is None else varcorr, spec, pilot.roots if pilot else [])
    if (model := template.problem.family_model) is not None:
        if scale is not None:
            raise InputError(f"varcorr has a residual variance, and {model.call.text} has none.")
        if pilot is None and "Intercept" in template.names and isinstance(params, Mapping | pd.Series):
            stated_beta(params, spec.x_names, template.names, {})  # here the power depends on the intercept
        return Truth(template, beta, roots, _stated_family(template, model, dispersion, pilot))
    if dispersion is not None:
        raise InputError("dispersion= needs a family= that has one. For a Gaussian response, give sigma=.")
    scale = sigma**2 if sigma is not None else scale or (pilot.scale if pilot else None)
    if not scale:
        raise InputError("power needs the residual SD, as sigma=.")
    if pilot is None or pilot.problem.residual_model is None:
        return Truth(
            template, beta, roots, NormalResiduals(template.problem.residual_structure, np.empty((1, 0)), scale)
        )
    structure, shift = _pilots_structure(pilot, template)
    return Truth(template, beta, roots, NormalResiduals(structure, pilot.batch.psi, scale * np.exp(shift)))


def need_trials(weights: Any) -> None:
    if weights is None:
        raise InputError("The response is cbind(successes, failures), so power needs the planned trials as weights=.")


def planned_fit(pilot: Fit, data: Any, weights: Any, cov: Any, sigma: float | None) -> Fit:
    """The pilot's model on the planned rows, whose groups are new ones, fitted to noise."""
    check_at_hand(data, "power", CLUSTER_ADVICE)
    check_sigma(sigma)
    problem, spec, family = pilot.problem, pilot.spec, pilot.problem.family
    check_family(problem, sigma)
    if spec.bound_formula.trials is not None:
        need_trials(weights)
        spec = replace(spec, bound_formula=replace(spec.bound_formula, trials=None))
    for name, had, given in (("weights", problem.weights_name, weights), ("cov", problem.cov, cov)):
        if had and given is None:
            raise InputError(f"The pilot fit has {name}=, so power needs {name}= for the planned study too.")
    if problem.residual is not None and not problem.residual.call.form.correlation.count:
        raise InputError(
            "The pilot's residual=V is that of its own rows. power takes planned rows with weights=1/v only."
        )
    extra = () if problem.residual is None else problem.residual.call.columns
    extra += () if problem.variance is None else problem.variance.spec.bound_formula.columns()
    extra += () if family is None else tuple(n for d in family.designs.values() for n in d.spec.bound_formula.columns())
    design = planned_design(spec, data, weights, extra)
    if family is not None:
        family = replace(family, designs={k: planned_design(d.spec, design.frame) for k, d in family.designs.items()})
    problem = replace(
        problem,
        design=design,
        family=family,
        sigma=problem.sigma and float(sigma or problem.sigma),
        variance=None if problem.variance is None else planned_design(problem.variance.spec, design.frame),
        cov=read_cov(cov, design),
    )
    return fit_to_noise(problem, pilot.reml)


def _pilots_structure(pilot: Fit, template: Fit) -> tuple[ResidualStructure, float]:
    """The planned rows' residual structure, in which the pilot's ψ keeps its meaning; and the shift of log σ²."""
    old, new = pilot.problem.residual_model, template.problem.residual_model
    assert old is not None and new is not None
    if _scope(old) != _scope(new):
        raise InputError(
            f"The pilot has estimates for {old.text} only at its own times and levels, so the planned design must "
            "have the same ones."
        )
    structure = new.structure
    if structure.blocks is not None:
        structure = replace(structure, blocks=replace(structure.blocks, structures=old.structure.structures))
    if old.variance is None:
        return structure, 0.0
    moved = (new.centres - old.centres)[old.kept]
    return structure, float(pilot.batch.psi[0, structure.count - len(moved) :] @ moved)


def _scope(model: ResidualModel) -> list[Any]:
    """What the parameters of a residual model stand for."""
    scope: list[Any] = [] if model.variance is None else [model.kept.tolist()]
    if (repeats := model.repeats) is not None:
        scope += [cells.labels.tolist() for cells in (repeats.time_cells, repeats.arm_cells) if cells is not None]
        scope += [times.tolist() for times in model.arm_times] + [family.size for family in model.structure.structures]
    return scope


def power(
    truth: Truth, n: int, seed: Any, alpha: float, type: int | None, executor: Any, progress: bool | None
) -> pd.DataFrame:
    """The table of `linmix.power`. A study that could not be fitted counts as one that did not reject."""
    check_alpha(alpha)
    hypotheses = TermSpaces(truth.template).hypotheses(type)[0]
    if not hypotheses:
        raise InputError("power has no fixed term to test. For the intercept, write it as a column of ones.")
    p, singular = replicate(truth, partial(_p_values, hypotheses), n, seed, executor, progress, "Power").values
    rejected = np.where([len(L) for L in hypotheses.values()], (p < alpha).sum(0), np.nan)
    # Clopper and Pearson's interval, which keeps its coverage at a power near one.
    lower = np.where(rejected == 0, 0, scipy.special.betaincinv(rejected, n - rejected + 1, 0.025))
    upper = np.where(rejected == n, 1, scipy.special.betaincinv(rejected + 1, n - rejected, 0.975))
    columns = {"power": rejected / n, "lower": lower, "upper": upper}
    counts = {"n": n, "singular": singular.sum(), "failed": n - len(p)}
    return pd.DataFrame(columns | counts, index=pd.Index(list(hypotheses), name="term"))


def _p_values(hypotheses: dict[str, Floats], fits: Fits) -> list[Any]:
    """(B, terms): the p-values of the default F tests; and (B,): whether each fit is singular."""
    return [model_tester(fits).f_tests(list(hypotheses.values()))[..., -1], fits.is_singular]
