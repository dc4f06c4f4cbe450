"""Robust covariances of the fixed effects: CR2 with its df, and HC3. See docs/methods/robust.md.

Rows are whitened, which for independent residuals scales them by the roots of their weights and by 1/σ,
and X is in the coefficients that have the covariance I.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.design.levels import enclosing_levels, ranks_within
from linmix.design.model_frame import check_room
from linmix.exceptions import InputError, warn
from linmix.fitting.fit import Fit
from linmix.inference.fixed.wald import Wald
from linmix.linalg.core_space import WHOLE_SPACE
from linmix.linalg.roots import matrix_roots

MAX_EFFECTS = 3000  # random effects in one cluster
_BATCH_FLOATS = 2**21  # floats in the rows that are formed at once
_EXACT = 1e-9  # a leverage this near one leaves no residual
_NEGLIGIBLE = 0.01  # the share of an estimate's variance that a robust test may take from the model


def _whitened_rows(fit: Fit) -> Floats:
    """(n, p + 1): X, and the residuals y − Xβ."""
    rows = fit.design.rows
    check_room(len(rows.y), 3 * fit.p)
    scaled = np.c_[rows.X @ fit.batch.conditional.beta_loadings[0], (rows.y - rows.X @ fit.beta) / fit.scale**0.5]
    return fit.whiten(scaled.T).T


class Sandwich(Wald, ABC):
    """A sandwich covariance, with no test of an estimate that rests on a single cluster.

    What one cluster alone determines leaves no trace in the residuals, so its variance has no robust estimate.
    `meat` (p, p) sums the clusters' squared scores, and `unseen` (p, p) is that part of the model's covariance I.
    """

    _unit: str  # what a message calls a cluster

    def __init__(self, fit: Fit, meat: Floats, unseen: Floats) -> None:
        super().__init__(WHOLE_SPACE, fit.batch.loadings(np.eye(fit.p)).mT, (meat + unseen)[None])
        self._unseen = unseen

    @abstractmethod
    def _df(self, rows: Floats) -> tuple[float, float]:
        """The factor that scales the Wald F of orthonormal `rows`, and its denominator df."""

    def describe(self, L: Floats) -> str:
        return f"{type(self).__name__} robust standard errors"

    def _warn(self) -> None:
        warn(
            f"NaN marks an estimate that has no robust standard error or test, because it rests on a single "
            f"{self._unit}, whose residuals say nothing of its variance. This happens where a level of a factor, "
            f"perhaps the reference level, occurs in one {self._unit} only. Merge or drop that level, or leave out "
            "robust= for these estimates."
        )

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        rows = L @ self.root[0].T
        is_robust = np.vecdot(rows @ self._unseen, rows) <= _NEGLIGIBLE * np.vecdot(rows, rows)
        if not is_robust.all():
            self._warn()
        df = np.where(is_robust, np.inf, np.nan)
        for i in np.flatnonzero(is_robust & rows.any(1)):
            df[i] = self._df(rows[i, None] / np.linalg.norm(rows[i]))[1]
        return np.where(is_robust, self.se(L), np.nan), df[None]

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        """There is no test if any combination of the rows rests on a single cluster."""
        rows = self.orthonormal(L)[0]
        if (np.linalg.eigvalsh(rows @ self._unseen @ rows.T) > _NEGLIGIBLE).any():
            self._warn()
            return np.full(1, np.nan), np.full(1, np.nan), np.full(1, np.nan)
        (scale, df), wald = self._df(rows), self.statistic(L, values)
        return wald, scale * wald, np.array([df])


class HC3(Sandwich):
    """For independent rows with any variances, on n − p df."""

    _unit = "row"

    def __init__(self, fit: Fit) -> None:
        scaled = _whitened_rows(fit)
        X, residuals = scaled[:, :-1], scaled[:, -1]
        left = 1 - (X * X).sum(1)
        seen = left > _EXACT
        scores = X[seen] * (residuals[seen] / left[seen])[:, None]
        super().__init__(fit, scores.T @ scores, X[~seen].T @ X[~seen])
        self._residual_df = float(len(X) - fit.p)

    def _df(self, rows: Floats) -> tuple[float, float]:
        return 1.0, self._residual_df


class _Clusters(NamedTuple):
    """Some clusters, each in r coordinates of its own in which the model gives it the covariance I."""

    X: Floats  # (clusters, r, p)
    adjusted: Floats  # (clusters, r, p): a cluster's share of the estimates is adjustedᵀ residuals


class CR2(Sandwich):
    """For independent clusters, `codes` (n,), with any covariances within them."""

    _unit = "cluster"

    def __init__(self, fit: Fit, codes: Ints) -> None:
        self._batches, self._count = [], int(codes.max()) + 1
        all_unseen, meat = np.zeros((2, fit.p, fit.p))
        for rows in _cluster_rows(fit, codes) if fit.p else ():
            batch, scores, unseen = _adjust(rows, fit.p)
            self._batches.append(batch)
            meat += scores.T @ scores
            all_unseen += unseen.T @ unseen
        super().__init__(fit, meat, all_unseen)

    def _df(self, rows: Floats) -> tuple[float, float]:
        q = len(rows)
        nu = self._wishart_df(rows) if q < self._count else 0
        if nu <= q - 1:
            raise InputError(
                f"The {self._count:,} clusters are too few, or too unlike each other, for a robust test of {q} rows at "
                "once. Test fewer rows, or leave out robust=."
            )
        return (nu - q + 1) / nu, nu - q + 1

    def _wishart_df(self, rows: Floats) -> float:
        """The df of the Wishart matrix that varies as much as the robust covariance of the orthonormal `rows`.

        They are at most the clusters less one.
        """
        total, shares = 0.0, []
        for X, adjusted in self._batches:
            weights = (adjusted.reshape(-1, X.shape[2]) @ rows.T).reshape(*X.shape[:2], -1).mT
            shares.append(weights @ X)
            total += _wishart_variance(weights @ weights.mT - shares[-1] @ shares[-1].mT)
        total += _between_clusters(np.concatenate(shares))
        return min(len(rows) * (len(rows) + 1) / total, self._count - 1.0)


def _between_clusters(shares: Floats) -> float:
    """The sum of tr(K²) + tr(K)² over ordered pairs of different clusters, where K = sharesⱼ sharesₖᵀ."""
    total = 0.0
    # A leverage near one makes a share so large that its pair with itself could not be taken out again.
    while np.square(shares[largest := np.square(shares).sum((1, 2)).argmax()]).sum() > 100 * shares.shape[1]:
        own, shares = shares[largest], shares * (np.arange(len(shares)) != largest)[:, None, None]
        total += 2 * _wishart_variance(shares @ own.T)
    for s in range(shares.shape[1]):
        sums = np.tensordot(shares, shares[:, s], (0, 0))
        total += float(np.vdot(sums, sums + sums.mT))
    return total - _wishart_variance(shares @ shares.mT)


def _wishart_variance(matrices: Floats) -> float:
    """The sum of tr(K²) + tr(K)² over `matrices`: for a covariance K, the total variance of a Wishart of one df."""
    return float(np.vdot(matrices, matrices.mT) + np.square(matrices.trace(0, -2, -1)).sum())


def _adjust(rows: Floats, p: int) -> tuple[_Clusters, Floats, Floats]:
    """From clusters' [ZΛ X e], (clusters, r, columns): their batch, their scores, and a root of the unseen variance."""
    effects, rest = rows[..., : -p - 1], rows[..., -p - 1 :]
    if effects.size:
        values, vectors = np.linalg.eigh(effects @ effects.mT)
        variances = 1 + np.maximum(values, 0)[..., None]  # V, which is diagonal in these coordinates
        rest = vectors.mT @ rest / np.sqrt(variances)
    X, residuals = rest[..., :-1], rest[..., -1:]
    leverages, vectors = np.linalg.eigh(X @ X.mT)
    seen = leverages < 1 - _EXACT  # these come first, as do the singular values that are not zero
    sizes = np.sqrt((1 - leverages) * seen)
    if effects.size:
        # The root of V(I − XXᵀ)V comes from a factor of it, whose condition number is not yet squared.
        _, sizes, right = np.linalg.svd(sizes[..., None] * (vectors * variances).mT)
        vectors = right.mT
    rotated = vectors.mT @ X
    adjusted = vectors @ (rotated * (seen / np.where(seen, sizes, 1))[..., None])
    if effects.size:
        adjusted *= variances
    return _Clusters(X, adjusted), (adjusted * residuals).sum(1), rotated[~seen]


def _z_lambda(fit: Fit, codes: Ints) -> tuple[Floats, Ints, Ints]:
    """Each row's entries of ZΛ and their columns within its cluster, (n, entries); and each cluster's width."""
    rows, layout = fit.design.rows, fit.layout
    widths = np.zeros(codes.max() + 1, dtype=np.intp)
    values, columns = [np.empty((len(codes), 0))], [np.empty((len(codes), 0), dtype=np.intp)]
    covs = layout.join(fit.batch.working_covs)
    for own, z, cov in zip(rows.codes, fit.basis.Z(rows).columns, covs, strict=True):
        outer = enclosing_levels(own, codes)
        assert outer is not None
        places, counts = ranks_within(outer), np.bincount(outer, minlength=len(widths))
        values.append(fit.whiten(z).T @ matrix_roots(cov[0])[0])
        columns.append((widths[outer] + len(z) * places)[own, None] + np.arange(len(z)))
        widths += len(z) * counts
    return np.hstack(values), np.hstack(columns), widths


def _cluster_rows(fit: Fit, codes: Ints) -> Iterator[Floats]:
    """Batches (clusters, r, columns) of [ZΛ X e], padded with zeros, and rotated so that r is at most the columns."""
    values, columns, widths = _z_lambda(fit, codes)
    if widths.max() > MAX_EFFECTS:
        raise InputError(
            f"CR2 takes at most {MAX_EFFECTS:,} random effects in a cluster, and the largest has {widths.max():,}. "
            "Leave the inner random terms out: robust standard errors allow for any correlation within a cluster."
        )
    scaled = _whitened_rows(fit)
    sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    starts = np.cumsum(sizes) - sizes
    kinds = np.ceil(3 * np.log2(sizes)) * 1000 + np.ceil(3 * np.log2(widths + 1))  # of nearly one shape
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        height, width = sizes[alike].max(), widths[alike].max() + fit.p + 1
        count, step = max(1, _BATCH_FLOATS // (height * width)), max(_BATCH_FLOATS // width, 2 * width)
        for chosen in np.split(alike, range(count, len(alike), count)):
            stacked = np.empty((len(chosen), 0, width))
            for top in range(0, height, step):
                block = np.zeros((len(chosen), min(step, height - top), width))
                cluster, place = np.nonzero(top + np.arange(block.shape[1]) < sizes[chosen, None])
                at = order[starts[chosen][cluster] + top + place]
                block[cluster[:, None], place[:, None], columns[at]] = values[at]
                block[cluster, place, -fit.p - 1 :] = scaled[at]
                stacked = np.concatenate([stacked, block], axis=1)
                if stacked.shape[1] > width:
                    stacked = np.asarray(np.linalg.qr(stacked, mode="r"))
            yield stacked
