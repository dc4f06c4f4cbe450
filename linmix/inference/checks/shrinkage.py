"""Each level's least-squares estimate from its own rows, beside its BLUP."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.levels import enclosing_levels
from linmix.fitting.fit import Fit
from linmix.inference.estimates.blups import coef, level_effects


@dataclass(frozen=True)
class Shrinkage:
    """Of one grouping factor. Each value has the fixed effect of the same name in it, as in `coef`."""

    group: str
    own: pd.DataFrame  # levels by terms; NaN where a level's rows are too few to say
    blups: pd.DataFrame
    centre: pd.Series  # per term: what the levels are shrunk towards
    sizes: Ints


def random_part(fit: Fit, factors: Collection[int]) -> Floats:
    """(n,): what some grouping factors add to the fitted values."""
    rows = fit.design.rows
    codes = tuple(each if f in factors else np.full_like(each, -1) for f, each in enumerate(rows.codes))
    return fit.basis.Z(replace(rows, codes=codes)).times(fit.batch.working_blups)[0]


def shrinkage(fit: Fit, f: int) -> Shrinkage:
    """A level's own estimate is by least squares on its rows, with the rest of the model held at its estimates.

    The effects of factors nested in this one stay in the rows, since they are part of what the level shows.
    """
    rows, factor, target = fit.design.rows, fit.spec.factors[f], level_effects(fit, f, "total")
    codes, z = rows.codes[f], fit.basis.Z(rows).columns[f]
    within = [g for g, inner in enumerate(rows.codes) if enclosing_levels(inner, codes) is not None]
    if fit.family is None:
        weighted, gram = rows.weigh(fit.residuals + random_part(fit, within)), fit.problem.level_crossproducts(f)
    else:  # one step of Newton's method from the modes, which is finite even in a level of only zeros
        (scores,), (weights,) = fit.family.scores_and_weights
        weighted = scores + np.maximum(weights, 0) * random_part(fit, within)
        gram = np.array([[np.bincount(codes, a * b * np.maximum(weights, 0), factor.size) for a in z] for b in z])
    cross = np.array([np.bincount(codes, each, factor.size) for each in z * weighted])
    values, vectors = np.linalg.eigh(gram.T)  # (m, k) and (m, k, k)
    determined = values > 1e-12 * values[:, -1:]
    along = target.random @ vectors  # (m, names, k)
    solved = np.einsum("mkl,km->ml", vectors, cross) / np.where(determined, values, np.inf)
    undetermined = np.linalg.norm(along * ~determined[:, None], axis=2) > 1e-7 * np.linalg.norm(along, axis=2)
    own = np.where(undetermined, np.nan, np.einsum("mil,ml->mi", along, solved))

    centre = pd.Series(fit.params, index=fit.names).reindex(target.names, fill_value=0.0)
    blups = coef(fit)[factor.name][target.names]
    own_frame = pd.DataFrame(own, index=blups.index, columns=blups.columns) + centre
    return Shrinkage(factor.name, own_frame, blups, centre, np.bincount(codes, minlength=factor.size))
