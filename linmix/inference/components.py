"""Variance components, and what they imply for the groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Rows
from linmix.design import Recipe
from linmix.design.levels import match
from linmix.engine.responses import Totals
from linmix.errors import InputError
from linmix.inference.fitted import Fitted


class Component(NamedTuple):
    """A row of `varcorr`: the covariance of columns i and j of a random term, or with `term` −1 the residual's."""

    term: int
    i: int
    j: int


def components(recipe: Recipe) -> list[Component]:
    """Each term's variances and then its covariances, and last the residual variance."""
    rows = []
    for t, term in enumerate(recipe.random):
        size = len(term.names)
        rows += [Component(t, i, i) for i in range(size)]
        rows += [Component(t, i, j) for i, j in combinations(range(size), 2) if term.structure != "diag"]
    return [*rows, Component(-1, 0, 0)]


def component_keys(recipe: Recipe) -> dict[str, list[Any]]:
    """The columns `group`, `term1` and `term2` of `varcorr`."""
    keys: list[tuple[str, str | None, str | None]] = []
    for t, i, j in components(recipe)[:-1]:
        term = recipe.random[t]
        keys.append((recipe.factors[term.factor].name, term.names[i], None if i == j else term.names[j]))
    keys.append(("Residual", None, None))
    return dict(zip(("group", "term1", "term2"), map(list, zip(*keys, strict=True)), strict=True))


def component_values(recipe: Recipe, covs: Sequence[Floats], scale: Floats) -> tuple[Floats, Floats]:
    """The columns `vcov` and `sdcor` of `varcorr`, (B, rows) each, from the terms' (B, k, k) and σ² (B,).

    A correlation with a variable that has no variance is NaN.
    """
    matrices = [*covs, scale[:, None, None]]
    rows = components(recipe)
    vcov, first, second = np.array(
        [(m[:, i, j], m[:, i, i], m[:, j, j]) for t, i, j in rows for m in [matrices[t]]]
    ).transpose(1, 2, 0)
    sds = np.sqrt(first)
    both = sds * np.sqrt(second)
    correlation = vcov / np.where(both > 0, both, np.nan)
    correlation = np.where(np.abs(correlation) > 1 - 1e-14, np.sign(correlation), correlation)
    return vcov, np.where([i == j for _, i, j in rows], sds, correlation)


def varcorr(fit: Fitted, scale: float) -> pd.DataFrame:
    vcov, sdcor = component_values(fit.recipe, [cov[None] for cov in fit.covs], np.array([scale]))
    return pd.DataFrame({**component_keys(fit.recipe), "vcov": vcov[0], "sdcor": sdcor[0]})


def factor_named(recipe: Recipe, name: str) -> int:
    """The position of a grouping factor."""
    names = [factor.name for factor in recipe.factors]
    if name not in names:
        known = f"its grouping factors are {', '.join(names)}" if names else "it has no random terms"
        raise InputError(f"{name!r} is not a grouping factor of the model: {known}.")
    return names.index(name)


def marginal_cov(fit: Fitted, level: Any, group: str | None) -> pd.DataFrame:
    recipe, design = fit.recipe, fit.design
    if not recipe.factors:
        raise InputError("marginal_cov needs a level of a grouping factor, and the model has no random terms.")
    asked = range(len(recipe.factors)) if group is None else [factor_named(recipe, group)]
    codes = {f: int(match(recipe.factors[f].levels, pd.Index([level]))[0]) for f in asked}
    found = [f for f in asked if codes[f] >= 0]
    if len(found) != 1:
        names = [recipe.factors[f].name for f in found or asked]
        if found:
            raise InputError(f"{level!r} is a level of both {' and '.join(names)}. Say which with group=.")
        raise InputError(f"{level!r} is not a level of {' or '.join(names)}.")
    rows = design.rows
    at = np.flatnonzero(rows.codes[found[0]] == codes[found[0]])
    if len(at) > 10_000:
        raise InputError(f"Level {level!r} has {len(at):,} rows, and marginal_cov shows at most 10,000.")
    matrix = np.diag(fit.scale / (np.ones(len(at)) if rows.weights is None else rows.weights[at]))
    for term, z, cov in zip(recipe.random, rows.Z, fit.covs, strict=True):
        levels = rows.codes[term.factor][at]
        matrix += (z[:, at].T @ cov @ z[:, at]) * (levels[:, None] == levels)
    labels = design.index[at if design.kept is None else design.kept[at]]
    return pd.DataFrame(matrix, index=labels, columns=labels)


def _count_rows(chunks: Iterable[Rows], sizes: Sequence[int]) -> Totals:
    counts = tuple(np.zeros(size) for size in sizes)
    for rows in chunks:
        for count, codes in zip(counts, rows.codes, strict=True):
            np.add.at(count, codes, 1.0)
    return Totals(counts)


def level_sizes(fit: Fitted) -> list[Any]:
    """Per grouping factor, (m,): the number of rows in each level."""
    totals = fit.design.fold(partial(_count_rows, sizes=[factor.size for factor in fit.recipe.factors]))
    return [counts.astype(np.int64) for counts in totals.arrays]


def _level_means(chunks: Iterable[Rows], sizes: Sequence[int], fixed: Floats) -> Totals:
    weights = tuple(np.zeros(size) for size in sizes)
    totals = tuple(np.zeros((size, fixed.shape[1])) for size in sizes)
    for rows in chunks:
        w = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        weighted = (rows.X @ fixed) * w[:, None]
        for weight, total, codes in zip(weights, totals, rows.codes, strict=True):
            np.add.at(weight, codes, w)
            np.add.at(total, codes, weighted)
    return Totals(weights + totals)


def group_sizes(fit: Fitted) -> pd.DataFrame:
    factors = fit.recipe.factors
    sums = fit.design.fold(partial(_level_means, sizes=[factor.size for factor in factors], fixed=fit.basis.fixed))
    rows = []
    for f, counts in enumerate(level_sizes(fit)):
        weights, totals = sums.arrays[f], sums.arrays[len(factors) + f]
        # Q is orthonormal, so the combinations of it that are constant within levels have the eigenvalue one here.
        constant = (np.linalg.eigvalsh(totals.T @ (totals / weights[:, None])) > 1 - 1e-9).sum()
        absorbs = constant > (fit.basis.ones is not None)
        m, smallest, largest = len(counts), counts.min(), counts.max()
        rule = "random" if absorbs or m > largest else "fixed" if m < smallest else "either"
        rows.append((m, smallest, largest, rule))
    index = pd.Index([factor.name for factor in factors], name="group")
    return pd.DataFrame(rows, index=index, columns=["levels", "smallest", "largest", "rule"])
