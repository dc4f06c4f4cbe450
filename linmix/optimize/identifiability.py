"""Which covariance parameters the design can tell apart, whatever the response."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from linmix.arrays import Flags, Floats, Source
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel
from linmix.linalg.limits import RESIDUAL


class UnidentifiedError(Exception):
    """One term has no effect on the likelihood, or some `terms` have the same effect as the `RESIDUAL` among them."""

    def __init__(self, terms: tuple[int, ...]) -> None:
        self.terms = terms
        super().__init__(terms)


@dataclass(frozen=True)
class FlatDirections:
    """The changes of the covariances that leave the restricted likelihood as it is, for every response."""

    count: int = 0
    terms: dict[int, Floats] = field(default_factory=dict)  # for each term that they move, (count, k, k): of its Σ
    residual: int = 0  # how many of them move the residuals' covariance
    confounded: tuple[int, ...] = ()  # the terms, or the `RESIDUAL`, that trade variance with another


def informs_all(model: QuadraticModel, nobs: int) -> Flags:
    """(B,): whether the data inform every direction at each point, which proves that the design does."""
    scaled = model.information * model.units[:, None] * model.units[:, :, None]
    scaled[~np.isfinite(scaled).all((1, 2))] = 0
    return np.linalg.eigvalsh(scaled)[:, 0] > 1e-7 + 1e-10 * nobs


def flat_directions(objective: GaussianObjective, source: Source) -> FlatDirections:
    """The null space of the expected information, here the average information of some noise at a typical point.

    Variances that cannot be told apart are accepted, since Var(y) is all that the fixed effects need. Refused are a
    term that the fixed effects absorb, and random terms that can stand in for the whole residual.
    """
    layout, parameters, n = objective.products.layout, objective.parameters, objective.nobs
    residual, own = parameters.residual, parameters.residual_span
    n_angles, phi = 0 if residual is None else residual.n_angles, np.empty((1, parameters.count))
    levels = [layout.levels[term.factor] for term in layout.terms]
    if residual is not None:
        phi[:, own] = residual.typical()
    phi = parameters.with_term_covs(
        phi, [m / n * _typical(t.size) for m, t in zip(levels, parameters.terms, strict=True)]
    )
    directions = [
        each * (m / n) / np.linalg.norm(each, axis=(2, 3), keepdims=True)
        for each, m in zip(parameters.jacobians(phi), levels, strict=True)
    ]
    # Each response adds to the information's rank until that is full, and k of them span a level's k effects.
    count = 4 + max([min(n_angles, 32), *(min(k, parameters.count) for k in layout.widths)])
    noisy, information = objective.with_noise(source, count), np.zeros((parameters.count + 1,) * 2)
    for member in range(count):
        solution = noisy.at(phi, np.array([member]), np.ones(1))
        among, with_scale = solution.weighted.information(solution, directions)
        information += np.block([[among[0], with_scale.T], [with_scale, solution.rss[:, None]]])
    # σ² scales the random terms too. Take their part out, so that the last direction is the residual's alone.
    alone = np.eye(len(information))
    for span, each, cov in zip(parameters.spans, directions, parameters.term_covs(phi), strict=True):
        alone[-1, span] = -np.linalg.lstsq(each[0].reshape(each.shape[1], -1).T, cov.ravel())[0]
    information = alone @ information @ alone.T
    if objective.known_scale is not None:
        information[-1, :-1] = information[:-1, -1] = 0

    owners = np.repeat(
        [*range(len(levels)), RESIDUAL], [*(t.count for t in parameters.terms), own.stop - own.start + 1]
    )
    scale = np.sqrt(count * np.array([*levels, n]))[owners]
    if residual is not None:
        scale[own] /= residual.units(phi[:, own])[0]
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    null = vectors[:, values < 1e-12]
    projector = null @ null.T
    confounded = tuple(
        dict.fromkeys(owners[((np.abs(projector) > 1e-6) & (owners != owners[:, None])).any(1)].tolist())
    )
    for t, span in enumerate(parameters.spans):
        if projector[span, span].trace() > span.stop - span.start - 1e-3:
            raise UnidentifiedError((t,))
    if n_angles and projector[own, own][:n_angles, :n_angles].trace() > n_angles - 1e-3:
        raise UnidentifiedError((RESIDUAL,))
    of_residual = int((np.linalg.svd(null[own.start :], compute_uv=False) > 1e-4).sum()) if null.size else 0
    if RESIDUAL in confounded:
        by_row = [
            t for t in confounded if t != RESIDUAL and levels[t] == n and layout.terms[t].factor not in layout.related
        ]
        if by_row or of_residual == len(null) - own.start:
            raise UnidentifiedError((*by_row, RESIDUAL) if by_row else confounded)
    if confounded and parameters.count > n:  # so many that the data do not determine Var(y) either
        raise UnidentifiedError((int(np.argmax([term.count for term in parameters.terms])), RESIDUAL))
    terms = {
        t: np.tensordot(null[span].T, directions[t][0], 1)
        for t, span in enumerate(parameters.spans)
        if t in confounded or projector[span, span].trace() > 0.5
    }
    return FlatDirections(null.shape[1], terms, of_residual, confounded)


def _typical(size: int) -> Floats:
    """(1, k, k): a covariance with nothing special about it."""
    sds = np.linspace(1, 1.3, size)
    return (0.7 * np.eye(size) + 0.3 * np.outer(sds, sds))[None]
