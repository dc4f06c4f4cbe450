"""Which covariance parameters the design can tell apart, whatever the response."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Source
from linmix.engine.correlated import Correlated
from linmix.engine.criterion import Criterion
from linmix.optimize.trust_region import Local

RESIDUAL = -1  # stands for the residual variance, and any parameters of the errors, among the numbers of terms


class UnidentifiedError(Exception):
    """One term has no effect on the likelihood, or several have the same."""

    def __init__(self, terms: tuple[int, ...]) -> None:
        self.terms = terms
        super().__init__(terms)


def informative(local: Local, n: int) -> bool:
    """Whether the data inform every direction at this point, which proves that the design does."""
    units = local.units[0]
    scaled = local.information[0] * units * units[:, None]
    return bool(np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > 1e-7 + 1e-10 * n)


def flat_directions(criterion: Criterion, source: Source) -> dict[int, Floats]:
    """Per term that has them, (d, k, k): the changes of Σ that leave the restricted likelihood as it is.

    Under `RESIDUAL` are any such changes of the errors' parameters, as rows.

    They are the null space of the expected information, here the average information of some noise at a typical point.
    """
    products = criterion.products
    layout = products.layout
    errors = criterion.errors if isinstance(criterion, Correlated) else None
    psi = np.empty((1, 0)) if errors is None else errors.typical()
    angles = 0 if errors is None else errors.angles
    count = 4 + max([min(angles, 32), *layout.widths])
    noisy = criterion.with_noise(source, count)
    sizes = [layout.levels[term.factor] / products.n for term in layout.terms]
    typical = [size * _typical(term.structure.size) for size, term in zip(sizes, layout.terms, strict=True)]
    phi = np.hstack([*(term.structure.nearest(cov) for term, cov in zip(layout.terms, typical, strict=True)), psi])
    directions = criterion.directions(phi)
    directions = [
        each * size / np.linalg.norm(each, axis=(2, 3), keepdims=True)
        for each, size in zip(directions, sizes, strict=True)
    ]
    covs = criterion.term_covs(phi)
    information = np.zeros((criterion.count + 1,) * 2)
    for member in range(count):
        state = noisy.at(phi, np.array([member]), np.ones(1))
        among, with_scale = noisy.information(directions, state)
        information += np.block([[among[0], with_scale.T], [with_scale, state.rss[:, None]]])
    # σ² scales the random terms too. Take their part out, so that the last direction is the residual's alone.
    alone = np.eye(len(information))
    for span, each, cov in zip(criterion.spans, directions, covs, strict=True):
        alone[-1, span] = -np.linalg.lstsq(each[0].reshape(each.shape[1], -1).T, cov.ravel())[0]
    information = alone @ information @ alone.T
    if criterion.known_scale is not None:
        information[-1, :-1] = information[:-1, -1] = 0
    owners = np.repeat([*range(len(sizes)), RESIDUAL], [*(each.shape[1] for each in directions), psi.size + 1])
    tail = slice(criterion.count - psi.size, criterion.count)
    scale = np.sqrt(count * np.array([*(layout.levels[term.factor] for term in layout.terms), products.n]))[owners]
    if errors is not None:
        scale[tail] /= errors.units(psi)[0]
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    null = vectors[:, values < 1e-12]
    projector = null @ null.T
    shared = (np.abs(projector) > 1e-6) & (owners != owners[:, None])
    flat = {}
    for t, span in enumerate(criterion.spans):
        if projector[span, span].trace() > span.stop - span.start - 1e-3:
            raise UnidentifiedError((t,))
    if shared.any():
        first = int(shared.any(1).argmax())
        raise UnidentifiedError(tuple(dict.fromkeys(owners[np.r_[first, np.flatnonzero(shared[first])]].tolist())))
    for t, span in enumerate(criterion.spans):
        if projector[span, span].trace() > 0.5:
            flat[t] = np.tensordot(null[span].T, directions[t][0], 1)
    if psi.size and null.size:
        _, shares, changes = np.linalg.svd(null[tail].T, full_matrices=False)
        if angles and np.linalg.matrix_rank(null[tail][:angles], 1e-4) == angles:
            raise UnidentifiedError((RESIDUAL,))
        if (shares > 1e-4).any():
            flat[RESIDUAL] = changes[shares > 1e-4]
    return flat


def _typical(size: int) -> Floats:
    """A covariance with nothing special about it."""
    sds = np.linspace(1, 1.3, size)
    return (0.7 * np.eye(size) + 0.3 * np.outer(sds, sds))[None]
