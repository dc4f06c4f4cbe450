"""The levels of the grouping factors: how many there are, their sizes, and the covariance within one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints, Rows, Totals
from linmix.design.levels import match
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.estimates.residual_covariance import among_rows


def groupings(fit: Fit) -> dict[str, int]:
    """The number of levels with rows, for each grouping factor and for the groups of `residual=`."""
    found = {factor.name: factor.size for factor in fit.spec.factors}
    if fit.problem.cov:
        found = {name: int(np.count_nonzero(sizes)) for name, sizes in zip(found, level_sizes(fit), strict=True)}
    if (repeats := fit.problem.repeats) is not None:
        found.setdefault(repeats.group_name, len(repeats.group_cells))
    return found


def _level_rows(fit: Fit, level: Any, group: str | None) -> Ints:
    groups = fit.problem.groups
    if not groups:
        raise InputError("marginal_cov needs a level of a grouping factor, and the model has no random terms.")
    if group is not None and not (isinstance(group, str) and group in groups):
        raise InputError(f"{group!r} is not a grouping factor of the model: those are {', '.join(groups)}.")
    codes = {name: int(match(groups[name][1], pd.Index([level]))[0]) for name in (groups if group is None else [group])}
    found = [name for name, code in codes.items() if code >= 0]
    if len(found) > 1:
        raise InputError(f"{level!r} is a level of both {' and '.join(found)}. Say which with group=.")
    if not found:
        raise InputError(f"{level!r} is not a level of {' or '.join(codes)}.")
    return np.flatnonzero(groups[found[0]][0] == codes[found[0]])


def marginal_cov(fit: Fit, level: Any, group: str | None) -> pd.DataFrame:
    rows, at = fit.design.rows, _level_rows(fit, level, group)
    if len(at) > 10_000:
        raise InputError(f"Level {level!r} has {len(at):,} rows, and marginal_cov shows at most 10,000.")
    matrix = among_rows(fit, at)
    for term, z, root in zip(fit.spec.random, rows.Z, fit.roots, strict=True):
        shared = fit.layout.level_covs[term.factor].among(rows.codes[term.factor][at])
        loadings = root.T @ z[:, at]
        matrix += (loadings.T @ loadings) * shared
    labels = fit.design.table.labels[at]
    return pd.DataFrame(matrix, index=labels, columns=labels)


def _count_rows(chunks: Iterable[Rows], sizes: Sequence[int]) -> Totals:
    counts = tuple(np.zeros(size) for size in sizes)
    for rows in chunks:
        for count, codes in zip(counts, rows.codes, strict=True):
            np.add.at(count, codes, 1.0)
    return Totals(counts)


def level_sizes(fit: Fit) -> list[Any]:
    """Per grouping factor, (m,): the number of rows in each level."""
    totals = fit.design.fold(partial(_count_rows, sizes=[factor.size for factor in fit.spec.factors]))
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


def group_sizes(fit: Fit) -> pd.DataFrame:
    factors = fit.spec.factors
    sums = fit.design.fold(partial(_level_means, sizes=[factor.size for factor in factors], fixed=fit.basis.fixed))
    rows = []
    for f, sizes in enumerate(level_sizes(fit)):
        weights, totals, counts = (each[sizes > 0] for each in (sums.arrays[f], sums.arrays[len(factors) + f], sizes))
        # Q is orthonormal, so the combinations of it that are constant within levels have the eigenvalue one here.
        constant = (np.linalg.eigvalsh(totals.T @ (totals / weights[:, None])) > 1 - 1e-9).sum()
        absorbs = constant > (fit.basis.ones is not None)
        m, smallest, largest = len(counts), counts.min(), counts.max()
        rule = "random" if absorbs or m > largest else "fixed" if m < smallest else "either"
        rows.append((m, smallest, largest, rule))
    index = pd.Index([factor.name for factor in factors], name="group")
    return pd.DataFrame(rows, index=index, columns=["levels", "smallest", "largest", "rule"])
