"""When the likelihoods of generalised fits can be compared, and when one family is a special case of another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.exceptions import InputError, warn
from linmix.fitting.family_model import FamilyModel
from linmix.fitting.fit import Fit


def check_same_measure(first: Fit, other: Fit, order: Ints | slice, names: str) -> None:
    """Refuse fits to the same values whose likelihoods are not of the same thing."""
    calls = first.problem.family, other.problem.family
    texts = ["family='gaussian'" if call is None else call.text for call in calls]
    if len({call is not None and call.form.is_discrete for call in calls}) > 1:
        raise InputError(
            f"{names} have {texts[0]} and {texts[1]}. The likelihood of one is a probability and that of the other a "
            "density, so neither they nor their AICs can be compared."
        )
    (trials, weights), (other_trials, other_weights) = _trials_and_weights(first), _trials_and_weights(other)
    if not np.array_equal(trials[order], other_trials):
        raise InputError(f"{names} have different numbers of trials, and so are not fits of the same data.")
    if not np.allclose(weights[order], other_weights, rtol=1e-12, atol=0):
        raise InputError(f"{names} have different weights. Fit both with the same.")
    if (calls[0] is None) != (calls[1] is None) and (weights != 1).any():
        raise InputError(f"{names} have {texts[0]} and {texts[1]}, under which weights mean different things.")


def _trials_and_weights(fit: Fit) -> tuple[Floats, Floats]:
    model, ones = fit.problem.family_model, np.ones(fit.design.nobs)
    trials, weights = (None, fit.design.weights) if model is None else (model.response.trials, model.response.weights)
    return ones if trials is None else trials, ones if weights is None else weights


def shared_quadrature(fits: Sequence[Fit]) -> int | None:
    """The `quadrature=` under which generalised fits have one approximation.

    It is the finest that any has, unless some grouping factor can be integrated in one model and not in another.
    """
    is_integrated: dict[str, set[bool]] = {}
    asked = set()
    for fit in fits:
        if (model := fit.problem.family_model) is not None and fit.spec.random:
            asked.add(model.call.quadrature)
            for f, factor in enumerate(fit.spec.factors):
                is_integrated.setdefault(factor.name, set()).add(f not in model.laplace_factors)
    if any(len(each) > 1 for each in is_integrated.values()):
        return 1
    return None if None in asked else max(filter(None, asked), default=None)


def with_quadrature(fit: Fit, nodes: int | None, progress: bool | None) -> Fit:
    """The fit itself, or its refit if it has another approximation."""
    call = fit.problem.family
    if call is None or not fit.spec.random or call.quadrature == nodes:
        return fit
    refitted = Fit.of(replace(fit.problem, family=replace(call, quadrature=nodes)), False, progress)
    if not refitted.converged:
        warn(f"The refit of {fit.spec.formula!r} with quadrature={nodes} did not converge: the table may be wrong.")
    return refitted


def parts_lost(small: Fit, large: Fit, order: Ints | slice) -> int | None:
    """None unless the family of `small` is a special case of that of `large`.

    Otherwise the number of parts, a dispersion or a zero inflation, that `small` lacks and so has on their boundary.
    """
    inner, outer = small.problem.family_model, large.problem.family_model
    if inner is None or outer is None:
        return 0 if inner is outer else None
    if inner.call.name not in (outer.call.name, outer.call.form.limit) or inner.call.link.name != outer.call.link.name:
        return None
    own, wider = _part_columns(inner), _part_columns(outer)
    for part, (columns, offset) in own.items():
        if part not in wider:
            return None
        span, other_offset = wider[part]
        wanted = np.vstack([columns[:, order], offset[order] - other_offset])
        if np.abs(wanted - wanted @ span.T @ span / span.shape[1]).max() > 1e-7:
            return None
    return len(wider) - len(own)


def _part_columns(model: FamilyModel) -> dict[str, tuple[Floats, Floats]]:
    """By part: its orthogonal columns (c, n), each with a mean square of one, and its offset (n,)."""
    zeros = np.zeros(model.design.nobs)
    predictors = {each.part: each.predictor for each in model.extras if each.part != "thresholds"}
    return {
        part: (each.columns + zeros, zeros if each.offset is None else each.offset) for part, each in predictors.items()
    }
