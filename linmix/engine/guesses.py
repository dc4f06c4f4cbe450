"""Where the search starts in the parameters of the errors, and of terms whose levels are related."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.correlations import General
from linmix.covariance.residual import Errors
from linmix.covariance.row_correlation import totals
from linmix.covariance.terms import Scaled
from linmix.engine.correlated import Correlated
from linmix.engine.criterion import Criterion
from linmix.engine.saturated import Saturated

NEIGHBOURS = (0.0, 0.85, -0.6, 0.4, 0.97)  # the correlations between neighbours from which further searches start
SCALED = (0.97, 0.0, -1.1, 0.85, -0.6, 1.15, 0.4)  # likewise in a random term, whose optimum is often at a bound


def completed(criterion: Criterion, terms: Floats) -> Floats:
    """(responses, P): a first start, from that of the random terms' parameters under independent levels and errors."""
    layout = criterion.products.layout
    for term, span in zip(layout.terms, criterion.spans, strict=True):
        alone = term.factor in layout.related or layout.levels[term.factor] == criterion.products.n
        if alone and criterion.known_scale is None:
            # With a row per level, only relations or weights tell the term from the residual, and moments miss them.
            terms[:, span] = term.structure.nearest(np.eye(term.structure.size)[None])
    if not isinstance(criterion, Correlated):
        return terms
    errors = criterion.errors
    left = criterion.left if errors.weights is None else criterion.left * np.sqrt(errors.weights)
    left = np.nan_to_num(left / np.sqrt((left * left).mean(1, keepdims=True)))
    logs = _log_variances(errors, left)
    left = left * np.exp(-logs @ errors.columns / 2).take(errors.cells, 1)
    return np.hstack([terms, errors.sine.angles(_correlations(errors, left, alone=not layout.terms)), logs])


def _log_variances(errors: Errors, left: Floats) -> Floats:
    """(B, d): by regressing the logs of the cells' mean squares."""
    if not len(errors.columns):
        return left[:, :0]
    size = errors.columns.shape[1]
    counts = np.bincount(errors.cells, minlength=size)
    logs = np.log((totals(left * left, errors.cells, size) + 0.05) / np.maximum(counts, 1))
    centred = errors.columns - (errors.columns @ counts / counts.sum())[:, None]
    return np.linalg.solve((centred * counts) @ centred.T, (centred * counts) @ logs.T).T


def _correlations(errors: Errors, left: Floats, alone: bool) -> Floats:
    """(B, angles): from the standardised residuals `left`. Random terms are left half of their correlation."""
    series, found = errors.series, [left[:, :0]]
    if series is None:
        return found[0]
    if alone and isinstance(series.families[0], General):
        grid = np.zeros((len(left) + 1, len(series.sizes), series.width))
        grid[:-1, series.groups, series.times], grid[-1, series.groups, series.times] = left, 1
        for arm, family in enumerate(series.families):
            part = grid[:, np.unique(series.groups[series.arms == arm]) if len(series.families) > 1 else slice(None)]
            sums = (part.mT @ part)[:, : family.size, : family.size]
            values, vectors = np.linalg.eigh(sums[:-1] / np.maximum(sums[-1], 1))
            matrix = (vectors * np.maximum(values, 0.02 - 2 * np.minimum(values[:, :1], 0))[:, None]) @ vectors.mT
            sds = np.sqrt(matrix.diagonal(0, 1, 2))
            found.append(family.nearest(matrix / sds[:, None] / sds[:, :, None]))
        return np.hstack(found)
    after, before = left[:, series.order[series.later]], left[:, series.order[series.later - 1]]
    rho = 2 * (after * before).sum(1) / ((after * after + before * before).sum(1) + 1e-9)
    rho = np.where(np.abs(rho) < 0.05, 0.05, rho) * (1 if alone else 0.5)
    return np.hstack([each.guess(np.clip(rho, 0.8 * max(each.low, -1), 0.98)) for each in series.families])


def has_correlations(criterion: Criterion) -> bool:
    """Whether it has parameters that often give several optima, and that the levels' mean squares do not show."""
    layout = criterion.products.layout
    if layout.related or isinstance(criterion, Saturated) or any(isinstance(t.structure, Scaled) for t in layout.terms):
        return True
    if not isinstance(criterion, Correlated):
        return False
    errors, series = criterion.errors, criterion.errors.series
    if layout.terms or series is None or series.cells is not errors.cells:
        return True
    few = len(series.sizes) < 30 * len(series.families) or series.width >= len(series.sizes) / 4
    # Under one variance for all times, a correlation of either sign can explain away a time that varies little.
    return few or len(errors.columns) < len(series.families)


def varied(criterion: Criterion, points: Floats) -> Floats:
    """Further starts (S, responses, P), spread also over the correlations, and from equal variances."""
    layout, rng = criterion.products.layout, np.random.default_rng(0)
    pairs = zip(layout.terms, criterion.spans, strict=True)
    scaled = [span for term, span in pairs if isinstance(term.structure, Scaled)]
    if (layout.terms and len(points) == 1) or not (scaled or isinstance(criterion, Correlated)):
        return points
    points = points[np.arange(max(len(points), len(NEIGHBOURS)) * (1 + bool(scaled))) % len(points)]
    rho = np.resize(NEIGHBOURS, len(points))
    for span in scaled:
        points[..., span.stop - 1] = 1.3 * np.resize(SCALED, len(points))[:, None]
        # An optimum with a correlation near a bound is often one of little variance, which a large start passes by.
        points[-2:, :, span] = points[1, :, span]
        points[-2:, :, span.stop - 1] = [[-1.4], [1.4]]
    if not isinstance(criterion, Correlated):
        return points
    errors, psi = criterion.errors, points[..., criterion.tail]
    guesses = [each.guess(np.where(rho < 0, -rho * max(each.low, -1), rho) + 0.02) for each in errors.families]
    psi[..., : errors.angles] = errors.sine.angles(np.hstack([np.empty((len(rho), 0)), *guesses]))[:, None]
    psi[..., errors.angles :] = 0
    wobble = rng.normal(size=(len(points) - 2, 1, len(errors.columns)))
    psi[2:, :, errors.angles :] = wobble * errors.units(psi[0])[:, errors.angles :]
    if len(errors.columns) < len(errors.families) < errors.angles:
        # With one variance for all times, each correlation may have an optimum of either sign.
        signed = points[np.arange(min(2**errors.angles, 12)) % len(points)]
        signs = rng.choice([-1.0, 1.0], size=(len(signed), 1, errors.angles))
        signed[..., criterion.tail][..., : errors.angles] = 0.9 * signs
        points = np.concatenate([points, signed])
    return points
