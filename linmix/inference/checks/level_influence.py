"""What leaving out all the rows of a level would do, with the variances held. See docs/methods/checking.md."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Ints
from linmix.design.columns import as_factor
from linmix.design.labels import column_name
from linmix.design.levels import enclosing_levels, renumber
from linmix.exceptions import InputError, some
from linmix.fitting.fit import Fit
from linmix.inference.checks.row_influence import EXACT, leverages, row_loadings, studentised

MAX_DIRECT_EFFECTS = 600  # random effects in a level's rows, up to which their covariance is formed
MAX_WORK = 500_000_000  # rows times the levels that each need passes over all of them
_BATCH_FLOATS = 2**23  # floats in the levels that are worked on at once


def _levels(fit: Fit, name: Any) -> tuple[Ints, pd.Index]:
    """The rows' codes and the labels of a grouping factor, of the groups of `residual=`, or of a column."""
    design, groups = fit.design, fit.problem.groups
    known = list(dict.fromkeys([*groups, *design.model_frame.columns]))
    if not isinstance(name, str) or (name := column_name(name, known)) not in known:
        raise InputError(
            f"groups must name a grouping factor or a column of the model ({some(known, 10)}), not {name!r}."
        )
    if name not in groups:
        coded = as_factor(design.model_frame.columns[name])
        return coded.codes, coded.levels.rename(name)
    codes, labels = groups[name]
    codes, used = renumber(codes, len(labels))
    return codes, labels[used].rename(name)


def _indispensable(fit: Fit, codes: Ints) -> Flags:
    """Per level, whether some fixed effect has nothing but its rows to be estimated from."""
    rows = fit.design.rows
    Q = (rows.X @ fit.basis.fixed) * (1 if rows.weights is None else np.sqrt(rows.weights)[:, None])
    needed = np.bincount(codes, np.einsum("np,np->n", Q, Q)) > 1 - 1e-8  # at most p levels
    for level in np.flatnonzero(needed):
        needed[level] = np.linalg.norm(Q[codes == level], 2) ** 2 > 1 - 1e-8
    return needed


class _LevelsWithin(NamedTuple):
    """The levels of a grouping factor that the rows of each left-out level have."""

    levels: Ints  # those of the first left-out level, then of the second, and so on
    starts: Ints  # per left-out level, within `levels`
    counts: Ints
    places: Ints  # (n,): each row's, among those of its left-out level


class _Deletion:
    """Leaves out each level in turn. With V = Var(y)/σ², P = V⁻¹ − V⁻¹X(XᵀV⁻¹X)⁻¹XᵀV⁻¹ is the REML projection.

    `directly` and `iteratively` give two numbers for a level: the squared shift of β in its standard errors, times σ²;
    and 1ᵀP1 for the level's indicator 1, which is the variance over σ² of the sum of its scores.
    """

    def __init__(self, fit: Fit, codes: Ints) -> None:
        self.fit, self.codes, self.sizes = fit, codes, np.bincount(codes)
        self.conditional, self.Z = fit.batch.conditional, fit.basis.Z(fit.design.rows).columns
        self.loadings = row_loadings(fit)
        self.order, self.starts = np.argsort(codes, kind="stable"), np.cumsum(self.sizes) - self.sizes
        self.within = [
            self._levels_within(own, count) for own, count in zip(fit.design.rows.codes, fit.layout.levels, strict=True)
        ]
        self.widths = np.array([each.counts * k for each, k in zip(self.within, fit.layout.widths, strict=True)])
        self.widths = self.widths.reshape(-1, len(self.sizes))

    def _levels_within(self, own: Ints, count: int) -> _LevelsWithin:
        pairs, keys = renumber(self.codes * count + own, len(self.sizes) * count)
        counts = np.bincount(keys // count)
        starts = np.cumsum(counts) - counts
        return _LevelsWithin(keys % count, starts, counts, pairs - starts[self.codes])

    def small(self) -> Flags:
        """The levels that `directly` takes. Their residuals must be independent of the other rows'."""
        model, widths = self.fit.problem.residual_model, self.widths.sum(0)
        blocks = None if model is None else model.blocks
        if model and blocks and (model.coupled_factors() or enclosing_levels(blocks.groups, self.codes) is None):
            return np.zeros(len(self.sizes), dtype=bool)
        return (widths <= MAX_DIRECT_EFFECTS) & (self.sizes * (widths + self.fit.p) <= _BATCH_FLOATS)

    def batches(self, levels: Ints) -> Iterator[Ints]:
        """Levels of about one shape, since each is padded to the largest."""
        levels = levels[np.lexsort((self.sizes[levels], self.widths[:, levels].sum(0)))[::-1]]
        while len(levels):
            width = np.maximum.accumulate(self.widths[:, levels], axis=1).sum(0)
            each = np.maximum.accumulate(self.sizes[levels]) * (width + self.fit.p + 2) + width**2
            count = max(1, int((each * np.arange(1, len(levels) + 1)).searchsorted(_BATCH_FLOATS)))
            yield levels[:count]
            levels = levels[count:]

    @cached_property
    def _whitened(self) -> tuple[list[Floats], Floats]:
        """The columns of Z by factor; and (n, p + 2), the loadings, the residuals and ones."""
        fit = self.fit
        values = fit.whiten(np.vstack([*self.Z, self.loadings, fit.residuals, np.ones(len(self.codes))]))
        *Z, rest = np.split(values, np.cumsum(fit.layout.widths, dtype=np.intp))
        return Z, rest.T

    def _covariance(self, levels: Ints, edges: Ints) -> Floats:
        """(levels, c, c): K among the effects that each level's rows have. A factor's start at its edge."""
        widths, K = self.fit.layout.widths, np.zeros((len(levels), edges[-1], edges[-1]))
        for f, g in combinations_with_replacement(self.fit.layout.order, 2):
            left, right = self.within[f], self.within[g]
            rows, columns = (np.arange(each.counts[levels].max()) < each.counts[levels, None] for each in (left, right))
            wanted = rows[:, :, None] & columns[:, None]
            at, i, j = np.nonzero(np.triu(wanted) if f == g else wanted)
            ends = left.levels[left.starts[levels][at] + i], right.levels[right.starts[levels][at] + j]
            i = edges[f] + i * widths[f] + np.arange(widths[f])[:, None, None]
            j = edges[g] + j * widths[g] + np.arange(widths[g])[:, None]
            K[at, i, j] = K[at, j, i] = self.conditional.blocks(f, g, *ends)[0]
        return K

    def directly(self, levels: Ints) -> tuple[Floats, Floats]:
        """With T = [Z loadings] on a level's rows and D = diag(K, I), their block of P is I − TDTᵀ."""
        edges, (Z, rest) = np.cumsum([0, *self.widths[:, levels].max(1)]), self._whitened
        height, c, width = self.sizes[levels].max(), edges[-1], edges[-1] + self.fit.p
        level, place = np.nonzero(np.arange(height) < self.sizes[levels, None])
        at = self.order[self.starts[levels][level] + place]
        block = np.zeros((len(levels), height, width + 2))
        for z, within, edge in zip(Z, self.within, edges, strict=False):
            block[level, place, edge + within.places[at] * len(z) + np.arange(len(z))[:, None]] = z[:, at]
        block[level, place, c:] = rest[at]
        K, T, residuals, ones = self._covariance(levels, edges), block[..., :-2], block[..., -2:-1], block[..., -1:]

        def by_D(vectors: Floats) -> Floats:
            return np.concatenate([K @ vectors[:, :c], vectors[:, c:]], axis=1)

        if height <= width:
            shifts = T.mT @ np.linalg.solve(np.eye(height) - T @ by_D(T.mT), residuals)
        else:
            shifts = np.linalg.solve(np.eye(width) - by_D(T.mT @ T), by_D(T.mT @ residuals))
        sums = T.mT @ ones
        return np.square(shifts[:, c:]).sum((1, 2)), np.square(ones).sum((1, 2)) - (sums * by_D(sums)).sum((1, 2))

    def _project(self, at: Ints, values: Floats) -> Floats:
        """The block of P among the rows `at`, applied to `values`."""
        fit, vector = self.fit, np.zeros((1, len(self.codes)))
        Z = fit.basis.Z(fit.design.rows)
        vector[0, at] = values
        weighted = fit.by_precision(vector)
        effects = self.conditional.times(Z.project(weighted)[None])[0]
        left = vector - Z.times(effects) - weighted @ self.loadings.T @ self.loadings
        return fit.by_precision(left)[0, at]

    def iteratively(self, level: int, scores: Floats) -> tuple[float, float]:
        """By conjugate gradients, each step of which is one solve with the fit's Cholesky factor."""
        from scipy.sparse.linalg import LinearOperator, cg

        at, deleted_residuals = np.flatnonzero(self.codes == level), np.zeros((1, len(self.codes)))
        sds = np.sqrt(self.fit.residual_variances[at] / self.fit.scale)
        block = LinearOperator((len(at), len(at)), lambda x: sds * self._project(at, sds * x), dtype=float)
        solution, failed = cg(block, sds * scores[at], rtol=1e-10)
        deleted_residuals[0, at] = sds * solution
        shift = self.loadings @ self.fit.by_precision(deleted_residuals)[0]
        return np.nan if failed else float(shift @ shift), float(self._project(at, np.ones(len(at))).sum())


def of_levels(fit: Fit, name: Any) -> pd.DataFrame:
    """The table of `Results.influence` with `groups=`."""
    codes, labels = _levels(fit, name)
    fit = fit.exactly(f"influence(groups={name!r})", "Sum influence() by level instead.")
    deletion, possible = _Deletion(fit, codes), ~_indispensable(fit, codes)
    small = deletion.small()
    large = np.flatnonzero(possible & ~small)
    if len(large) * len(codes) > MAX_WORK:
        raise InputError(
            f"influence(groups={name!r}) would need passes over all {len(codes):,} rows for each of {len(large):,} "
            f"levels, and the limit is {MAX_WORK // len(codes):,} levels. Sum influence() by level instead."
        )
    hat, precision, scores = leverages(fit)
    shifts, variances = measures = np.full((2, len(labels)), np.nan)
    for levels in deletion.batches(np.flatnonzero(possible & small)):
        measures[:, levels] = deletion.directly(levels)
    for level in large.tolist():
        measures[:, level] = deletion.iteratively(level, scores)
    measures[:, variances <= EXACT * np.bincount(codes, precision)] = np.nan  # fitted exactly, up to rounding
    columns = {
        "n": deletion.sizes,
        "hat": np.bincount(codes, hat),
        "student_resid": studentised(fit, np.bincount(codes, scores) / np.sqrt(variances * fit.scale)),
        "cooks_d": shifts / (fit.scale * (fit.p or np.nan)),
    }
    return pd.DataFrame(columns, index=labels)
