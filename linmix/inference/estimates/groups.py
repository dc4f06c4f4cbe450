"""The levels of the grouping factors: how many there are, their sizes, and the covariance within one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints, Rows, Totals
from linmix.design.levels import match
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.estimates.residual_covariance import among_rows
from linmix.linalg.blocks import add_at


def groupings(fit: Fit) -> dict[str, int]:
    """The number of levels with rows, for each grouping factor and for the groups of `residual=`."""
    counts = {factor.name: factor.size for factor in fit.spec.factors}
    if fit.problem.cov:
        counts = {name: int(np.count_nonzero(sizes)) for name, sizes in zip(counts, level_sizes(fit), strict=True)}
    if (repeats := fit.problem.repeats) is not None and repeats.call.groups:
        counts.setdefault(repeats.group_name, len(repeats.group_cells))
    return counts


def _level_rows(fit: Fit, level: Any, group: str | None) -> Ints:
    """The rows of one level, of `group` or else of the only grouping factor that has such a level."""
    groups = fit.problem.groups
    if not groups:
        raise InputError("marginal_cov needs a level of a grouping factor, and the model has no random terms.")
    if group is not None and not (isinstance(group, str) and group in groups):
        raise InputError(f"{group!r} is not a grouping factor of the model: those are {', '.join(groups)}.")
    codes = {name: int(match(groups[name][1], pd.Index([level]))[0]) for name in (groups if group is None else [group])}
    holders = [name for name, code in codes.items() if code >= 0]
    if len(holders) > 1:
        raise InputError(f"{level!r} is a level of both {' and '.join(holders)}. Say which with group=.")
    if not holders:
        raise InputError(f"{level!r} is not a level of {' or '.join(codes)}.")
    return np.flatnonzero(groups[holders[0]][0] == codes[holders[0]])


def marginal_cov(fit: Fit, level: Any, group: str | None) -> pd.DataFrame:
    """ZΣZᵀ + R among the rows of one level."""
    rows, at = fit.design.rows, _level_rows(fit, level, group)
    if len(at) > 10_000:
        raise InputError(f"Level {level!r} has {len(at):,} rows, and marginal_cov shows at most 10,000.")
    matrix = among_rows(fit, at)
    for term, z, root in zip(fit.spec.random, rows.Z, fit.roots, strict=True):
        shared = fit.layout.level_covs[term.factor].among(rows.codes[term.factor][at])
        loadings = root.T @ z[:, at]
        matrix += (loadings.T @ loadings) * shared
    labels = fit.design.model_frame.labels[at]
    return pd.DataFrame(matrix, index=labels, columns=labels)


def _level_sums(fit: Fit, count: int, columns: Callable[[Rows], Floats]) -> tuple[Floats, ...]:
    """Per grouping factor, (count, m): the sums within each level of the `columns` (count, n) of the rows."""
    sizes = fit.layout.levels

    def add(chunks: Iterable[Rows]) -> Totals:
        totals = tuple(np.zeros((count, size)) for size in sizes)
        for rows in chunks:
            values = columns(rows)
            for total, codes in zip(totals, rows.codes, strict=True):
                add_at(total, codes, values)
        return Totals(totals)

    return fit.design.fold(add).arrays


def level_sizes(fit: Fit) -> list[Any]:
    """Per grouping factor, (m,): the number of rows in each level."""
    return [sums[0].astype(np.int64) for sums in _level_sums(fit, 1, lambda rows: np.ones((1, len(rows.y))))]


def group_sizes(fit: Fit) -> pd.DataFrame:
    """The table of `Results.group_sizes`."""
    fixed, rows = fit.problem.span.fixed, []
    sums = _level_sums(fit, fit.p + 1, lambda rows: rows.weigh(np.vstack([np.ones(len(rows.y)), (rows.X @ fixed).T])))
    for own, sizes in zip(sums, level_sizes(fit), strict=True):
        weights, totals, counts = own[0, sizes > 0], own[1:, sizes > 0].T, sizes[sizes > 0]
        # Q is orthonormal, so the combinations of it that are constant within levels have the eigenvalue one here.
        constant = (np.linalg.eigvalsh(totals.T @ (totals / weights[:, None])) > 1 - 1e-9).sum()
        absorbs = constant > (fit.basis.ones is not None)
        m, smallest, largest = len(counts), counts.min(), counts.max()
        rule = "random" if absorbs or m > largest else "fixed" if m < smallest else "either"
        rows.append((m, smallest, largest, rule))
    index = pd.Index([factor.name for factor in fit.spec.factors], name="group")
    return pd.DataFrame(rows, index=index, columns=["levels", "smallest", "largest", "rule"])
