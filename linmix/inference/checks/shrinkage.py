"""What each level's own rows say about it, beside its BLUP."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.levels import enclosing
from linmix.engine.responses import weigh
from linmix.inference.estimates.blups import ranef, target_of
from linmix.inference.fitted import Fitted
from linmix.linalg.blocks import add_at


@dataclass(frozen=True)
class Shrinkage:
    """Of one grouping factor. Each value has the fixed effect of the same name in it, as in `coef`."""

    group: str
    own: pd.DataFrame  # levels by terms; NaN where a level's rows are too few to say
    blups: pd.DataFrame
    centre: pd.Series  # per term: what the levels are shrunk towards
    sizes: Ints


def random_part(fit: Fitted, factors: Collection[int]) -> Floats:
    """(n,): what some grouping factors add to the fitted values."""
    rows, total = fit.design.rows, np.zeros(fit.design.nobs)
    for t, term in enumerate(fit.recipe.random):
        if term.factor in factors:
            effects = fit.term_part(t, fit.state.b[0]).take(rows.codes[term.factor], 1)
            total += np.einsum("kn,kn->n", effects, rows.Z[t])
    return total


def shrinkage(fit: Fitted, f: int) -> Shrinkage:
    """A level's own estimate is by least squares on its rows, with the rest of the model held at its estimates.

    The effects of factors nested in this one stay in the rows, since they are part of what the level shows.
    """
    rows, factor, target = fit.design.rows, fit.recipe.factors[f], target_of(fit, f, "total")
    codes, z = rows.codes[f], fit.basis.columns(fit.layout, rows)[f]
    within = [g for g, inner in enumerate(rows.codes) if enclosing(inner, codes) is not None]
    left = fit.residuals + random_part(fit, within)
    gram, cross = np.zeros((len(z), len(z), factor.size)), np.zeros((len(z), factor.size))
    for column, sums in zip(z, gram, strict=True):
        add_at(sums, codes, weigh(rows, z * column))
    add_at(cross, codes, weigh(rows, z * left))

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
