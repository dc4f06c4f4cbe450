"""What each level's own rows say about it, beside its BLUP."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.levels import enclosing_levels
from linmix.fitting.fit import Fit
from linmix.inference.estimates.blups import ranef, target_of
from linmix.linalg.blocks import add_at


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
    rows, factor, target = fit.design.rows, fit.spec.factors[f], target_of(fit, f, "total")
    codes, z = rows.codes[f], fit.basis.Z(rows).columns[f]
    within = [g for g, inner in enumerate(rows.codes) if enclosing_levels(inner, codes) is not None]
    left = fit.residuals + random_part(fit, within)
    gram, cross = np.zeros((len(z), len(z), factor.size)), np.zeros((len(z), factor.size))
    for column, sums in zip(z, gram, strict=True):
        add_at(sums, codes, rows.weigh(z * column))
    add_at(cross, codes, rows.weigh(z * left))

    values, vectors = np.linalg.eigh(gram.T)  # (m, k) and (m, k, k)
    known = values > 1e-12 * values[:, -1:]
    along = target.random @ vectors  # (m, names, k)
    solved = np.einsum("mkl,km->ml", vectors, cross) / np.where(known, values, np.inf)
    unknown = np.linalg.norm(along * ~known[:, None], axis=2) > 1e-7 * np.linalg.norm(along, axis=2)
    own = np.where(unknown, np.nan, np.einsum("mil,ml->mi", along, solved))

    fixed = pd.Series(fit.params, index=fit.names)
    centre = fixed.reindex(target.names, fill_value=0.0)
    effects = ranef(fit)[factor.name]
    blups = pd.DataFrame({name: effects[[name]].sum(axis=1) + centre[name] for name in target.names})
    own_frame = pd.DataFrame(own, index=blups.index, columns=blups.columns) + centre
    return Shrinkage(factor.name, own_frame, blups, centre, np.bincount(codes, minlength=factor.size))
