"""Whether two fits are of the same data, and whether one model is a special case of the other.

Names play no part. A few random vectors, the same in every call, stand in for the n × n matrices.
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Ints, probe_stream
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.likelihood.families import check_same_measure, parts_lost

RowOrder = Ints | slice

_TOLERANCE = 1e-8  # the relative error within which one covariance matrix is another
_BLOCK = 64  # columns of length n that are formed at once


def _alike(first: Floats, second: Floats) -> bool:
    """Equal but for rounding, as after a round trip through text."""
    return bool((np.abs(first - second) <= 1e-9 * np.ptp(first) + 1e-14 * np.abs(first)).all())


def row_order(first: Fit, other: Fit, names: str = "The fits") -> RowOrder:
    """Where `first` has each of the rows of `other`. Raises unless rows, response and weights are the same."""
    a, b = first.design, other.design
    advice = "If a column has missing values, drop those rows from the data before fitting either."
    if a.nobs != b.nobs:
        raise InputError(f"{names} use different rows, {a.nobs:,} and {b.nobs:,}. {advice}")
    mine, theirs = a.model_frame.labels, b.model_frame.labels
    if not mine.equals(theirs) and a.index.equals(b.index):
        raise InputError(f"{names} use different rows, though as many. {advice}")
    orders: list[RowOrder] = [slice(None)]
    if not mine.equals(theirs) and mine.is_unique and theirs.is_unique and mine.nlevels == theirs.nlevels:
        matched = mine.get_indexer(theirs)
        orders = [matched, *orders] if matched.min() >= 0 else orders
    orders = [order for order in orders if _alike(a.response[order], b.response)]
    if not orders and _alike(np.sort(a.response), np.sort(b.response)):
        raise InputError(f"{names} have their rows in different orders, and no index to match them by. Use one frame.")
    if not orders:
        responses = " and ".join(dict.fromkeys(str(each.spec.response) for each in (a, b)))
        raise InputError(f"{names} have different responses or rows: the values of {responses} differ.")
    check_same_measure(first, other, orders[0], names)
    return orders[0]


def _offset(fit: Fit) -> Floats:
    return np.zeros(fit.design.nobs) if fit.design.offset is None else fit.design.offset


def same_columns(first: Fit, other: Fit, order: RowOrder) -> bool:
    """Whether X and the offset are the same, in any order of the columns, so that REML criteria can be compared."""
    if first.p != other.p or not _alike(_offset(first)[order], _offset(other)):
        return False
    a, b = first.design.rows.X, other.design.rows.X
    if a.wide is None and b.wide is None and np.array_equal(a.dense[:, order], b.dense):
        return True
    probe = probe_stream().standard_normal(first.design.nobs)
    mine = np.sort(first.design.rows.X.project(probe)[first.basis.kept])
    theirs = np.sort(other.design.rows.X.project(probe[order])[other.basis.kept])
    return np.allclose(mine, theirs, rtol=1e-9, atol=0) and _means_nested(first, other, order)


def _means_nested(small: Fit, large: Fit, order: RowOrder) -> bool:
    """Whether `large` can have every mean Xβ + offset that `small` can."""
    rows, fixed = large.design.rows, large.problem.span.fixed
    typical = small.design.rows.X @ (small.problem.span.fixed @ probe_stream().standard_normal((small.p, 2)))
    means = np.vstack([typical[order].T, _offset(small)[order] - _offset(large)])
    left = means
    for _ in range(2):
        left = left - (rows.X @ (fixed @ (fixed.T @ rows.X.project(rows.weigh(left).T)))).T
    beyond, sizes = ((each * rows.weigh(each)).sum(1) for each in (left, means))
    # An offset is judged by its own size or by the noise. A column is like any in the orthonormal Q.
    return bool((beyond <= 1e-12 * np.r_[1, 1, large.scale] + 1e-20 * sizes).all())


def restriction(small: Fit, large: Fit, order: RowOrder) -> tuple[Floats, Floats]:
    """The hypothesis Lγ = c under which the means of `large` are those that the nested `small` can have.

    Returns the orthonormal rows L (large.p − small.p, large.p) and c, for the larger fit's coefficients γ.
    """
    rows = large.design.rows

    def coefficients(means: Floats) -> Floats:
        return large.problem.span.fixed.T @ rows.X.project(rows.weigh(means.T).T)

    blocks = np.split(small.problem.span.fixed, range(_BLOCK, small.p, _BLOCK), axis=1)
    shared = np.hstack([coefficients((small.design.rows.X @ block)[order]) for block in blocks])
    L = np.linalg.qr(shared, mode="complete")[0][:, small.p :].T
    return L, L @ coefficients((_offset(small)[order] - _offset(large))[:, None])[:, 0]


class _Sketch:
    """The lower triangle of U V Uᵀ / σ², with V = Var(y) as a function of φ, for some `probes` U (c, n)."""

    def __init__(self, fit: Fit, probes: Floats) -> None:
        self.fit, self.probes, layout, weights = fit, probes, fit.layout, None if fit.family else fit.design.weights
        self._independent = (probes if weights is None else probes / weights) @ probes.T
        # Per term, a variance at which it counts about as much as the residuals do.
        self.sizes = np.sqrt([layout.levels[term.factor] / fit.design.nobs for term in layout.terms])
        # Per term, (k², c²): the linear map from its covariance to its part of U V Uᵀ.
        self._pieces, totals = [], fit.basis.Z(fit.design.rows).project(probes)
        for term, columns in zip(layout.terms, layout.columns, strict=True):
            part = layout.level_covs[term.factor].root_project(layout.part(totals, term.factor)[:, columns])
            self._pieces.append(np.tensordot(part, part, (2, 2)).transpose(1, 3, 0, 2).reshape(-1, len(probes) ** 2))

    def _residual_part(self, phi: Floats) -> Floats:
        """(c, c): U R Uᵀ."""
        model = self.fit.problem.residual_model
        if model is None:
            return self._independent
        probes = self.probes[None, :, model.structure.pattern.order]
        return model.structure.at(phi[None, self.fit.problem.parameters.residual_span]).times(probes)[0] @ probes[0].T

    def __call__(self, phi: Floats) -> Floats:
        covs = self.fit.problem.parameters.term_covs(phi[None])
        total = self._residual_part(phi).ravel() + sum(map(np.dot, map(np.ravel, covs), self._pieces))
        return total[np.tri(len(self.probes), dtype=bool).ravel()]

    def typical(self, sign: int, rng: np.random.Generator) -> Floats:
        """(P,): parameters with nothing special about them but the `sign` of their correlations."""
        parts = [np.empty(0)]
        for term, size in zip(self.fit.layout.terms, self.sizes, strict=True):
            k = term.structure.size
            noise, sds = rng.uniform(0.2, 0.4, (k, k)), np.sqrt(size * rng.uniform(0.5, 1.5, k))
            correlations = (noise + noise.T) * (0.5 if sign > 0 else -1 / k) / (1 + (k > 9))
            np.fill_diagonal(correlations, 1)
            correlations += np.eye(k) * max(0.2 - np.linalg.eigvalsh(correlations)[0], 0)
            parts.append(term.structure.nearest((correlations * np.outer(sds, sds))[None])[0])
        if (model := self.fit.problem.residual_model) is not None:
            structure, psi = model.structure, np.zeros((1, model.structure.count))
            if structure.n_angles:
                angles = structure.angles_from_neighbours(
                    lambda each: np.array([0.4 if sign > 0 else -0.4 / each.size])
                )
                psi[:, : structure.n_angles] = angles
            parts.append((psi + rng.uniform(0.02, 0.08, psi.size) * structure.units(psi))[0])
        return np.concatenate(parts)


def nested(small: Fit, large: Fit, order: RowOrder) -> list[int] | None:
    """None unless `small` is a special case of `large`.

    Otherwise the rank that each term of `large` loses in `small`, and last whether its residual correlation does, or
    how many parts its family loses.
    """
    if (parts := parts_lost(small, large, order)) is None:
        return None
    known, wanted = (1.0, 1.0) if large.family else (large.problem.sigma, small.problem.sigma)
    if small.p > large.p or (known is not None and wanted is None) or not _means_nested(small, large, order):
        return None
    rng = probe_stream()
    count = int(np.sqrt(2 * (small.problem.parameters.count + large.problem.parameters.count)) + 4)
    probes = rng.standard_normal((count, small.design.nobs))
    probes *= 1 if small.design.weights is None or small.family else np.sqrt(small.design.weights)
    inner, outer = _Sketch(small, probes), _Sketch(large, probes[:, order])
    scale = None if known is None or wanted is None else (known / wanted) ** 2
    ranks = np.zeros(len(large.layout.terms), dtype=np.intp)
    for sign in (1, -1):
        given = inner.typical(sign, rng)
        # Models that differ only in their fixed effects need no search.
        starts = [outer.typical(each, rng) for each in (sign, -sign)]
        starts = [given, *starts] if len(given) == large.problem.parameters.count else starts
        phi = _reproduce(inner(given), outer, scale, starts)
        if phi is None:
            return None
        pairs = zip(large.problem.parameters.term_covs(phi[None]), outer.sizes, strict=True)
        ranks = np.maximum(ranks, [(np.linalg.eigvalsh(cov) > 1e-6 * size).sum() for cov, size in pairs])
    # Nearly collinear columns, as in (year || g), look short of rank. No more can be lost than a factor has to spare.
    widths = dict(zip((factor.name for factor in small.spec.factors), small.layout.widths, strict=True))
    spare = [k - widths.get(factor.name, 0) for factor, k in zip(large.spec.factors, large.layout.widths, strict=True)]
    reached = zip(large.layout.terms, ranks.tolist(), strict=True)
    lost = [max(min(term.structure.size - int(rank), spare[term.factor]), 0) for term, rank in reached]
    residual = large.problem.residual
    has_boundary = residual is not None and residual.call.form.correlation.low_is_independence
    return [*lost, parts + int(has_boundary and small.problem.residual is None)]


def _reproduce(target: Floats, sketch: _Sketch, scale: float | None, starts: list[Floats]) -> Floats | None:
    """Parameters at which the `sketch` times `scale`, or else times any number, is the `target`; None if none are."""

    def miss(phi: Floats) -> Floats:
        sketched = sketch(phi)
        return (sketched * (scale or sketched @ target / (sketched @ sketched)) - target) / np.linalg.norm(target)

    for phi in starts:
        if len(phi) and np.linalg.norm(miss(phi)) > _TOLERANCE:
            from scipy.optimize import least_squares

            sizes = np.abs(phi) + np.abs(phi).mean()
            phi = least_squares(miss, phi, x_scale=sizes, gtol=1e-15, xtol=1e-12, ftol=1e-4, max_nfev=100).x
        if np.linalg.norm(miss(phi)) <= _TOLERANCE:
            return phi
    return None
