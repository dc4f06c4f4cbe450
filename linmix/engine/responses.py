"""Further passes over the rows, for other responses of the same model or for more digits of the same one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from linmix.arrays import Flags, Floats, Rows, Source, add_up, probe_stream
from linmix.engine.basis import WorkingBasis
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock, NearbyFit
from linmix.linalg.batched import sparse_times


def _response_sums(basis: WorkingBasis, rows: Rows, values: Floats) -> tuple[Floats, ...]:
    """The weighted products of `values` (c, n) with Q, with Z, and each with itself."""
    weighted = rows.weigh(values)
    on_Q = rows.X.project(weighted.T).T @ basis.fixed
    return on_Q, basis.Z(rows).project(weighted), np.einsum("cn,cn->c", weighted, values)


def _block(products: CrossProducts, sums: tuple[Floats, ...], level: Floats, effects: Floats) -> FixedResponseBlock:
    on_Q, on_Z, squares = sums
    p = products.p
    QtZ = products.block.cross[0, :p]
    gram, cross = np.empty((len(squares), p + 1, p + 1)), np.empty((len(squares), p + 1, products.layout.size))
    gram[:], cross[:, :p] = np.eye(p + 1), QtZ
    gram[:, p, p], cross[:, p] = squares - (on_Q * on_Q).sum(1), on_Z - on_Q @ QtZ
    return FixedResponseBlock(gram, cross, level, effects + on_Q)


def block_of(products: CrossProducts, rows: Rows, responses: Floats) -> FixedResponseBlock:
    """The block for `responses` (B, n) on all the rows, less any offset."""
    basis = products.basis
    level = responses.mean(1) * basis.constant.any()
    residuals = responses - level[:, None] * (rows.X @ basis.constant)
    effects = rows.X.project(rows.weigh(residuals).T).T @ basis.fixed
    residuals -= (rows.X @ (basis.fixed @ effects.T)).T
    return _block(products, _response_sums(basis, rows, residuals), level, effects)


def observed_grams(basis: WorkingBasis, rows: Rows, observed: Flags) -> Floats:
    """(B, p, p): QᵀWQ on the `observed` rows (B, n)."""
    Q, weights = rows.X @ basis.fixed, rows.weigh(observed.astype(np.float64))
    grams = np.empty((len(observed), Q.shape[1], Q.shape[1]))
    for i, column in enumerate(Q.T):
        grams[:, i] = weights @ (Q * column[:, None])
    return grams


def block_with_gaps(products: CrossProducts, rows: Rows, responses: Floats) -> FixedResponseBlock:
    """As `block_of`, where each response has no weight on the rows at which it is NaN."""
    basis, p, observed = products.basis, products.p, ~np.isnan(responses)
    Q, Z, weights = rows.X @ basis.fixed, basis.Z(rows).tocsr().T, rows.weigh(observed.astype(np.float64))
    gram, cross = np.empty((len(responses), p + 1, p + 1)), np.empty((len(responses), p + 1, products.layout.size))
    gram[:, :p, :p] = observed_grams(basis, rows, observed)
    level = np.nanmean(responses, 1) * basis.constant.any()
    residuals = np.where(observed, responses - level[:, None] * (rows.X @ basis.constant), 0)
    effects = np.asarray(np.linalg.solve(gram[:, :p, :p], (weights * residuals @ Q)[..., None])[..., 0], np.float64)
    residuals -= effects @ Q.T
    gram[:, p, :p] = gram[:, :p, p] = weights * residuals @ Q
    gram[:, p, p] = np.vecdot(weights * residuals, residuals)
    for i, column in enumerate([*Q.T, residuals]):
        cross[:, i] = sparse_times(Z, weights * column)
    return FixedResponseBlock(gram, cross, level, effects)


def noise(rows: Rows, count: int) -> Floats:
    """(count, n): responses that are pure noise, and the same in every call."""
    drawn = probe_stream().standard_normal((count, len(rows.y)))
    return drawn if rows.weights is None else drawn / np.sqrt(rows.weights)


def _noise_sums(basis: WorkingBasis, count: int, rows: Rows) -> tuple[Floats, ...]:
    return _response_sums(basis, rows, noise(rows, count))


def noise_block(products: CrossProducts, source: Source, count: int) -> FixedResponseBlock:
    """The block for `noise`, read a chunk of rows at a time."""
    sums = add_up(source, partial(_noise_sums, products.basis, count))
    return _block(products, sums, np.zeros(count), np.zeros((count, products.p)))


def _nearby_sums(
    basis: WorkingBasis, level: float, effects: Floats, mix: Floats, blups: Floats, rows: Rows
) -> tuple[Floats, ...]:
    Q, Z = (rows.X @ basis.fixed).T, basis.Z(rows)
    residuals = mix @ np.vstack([Q, rows.y - level * (rows.X @ basis.constant) - effects @ Q]) - Z.times(blups)
    weighted = rows.weigh(residuals)
    return weighted @ residuals.T, Z.project(weighted)


def block_near(products: CrossProducts, source: Source, mix: Floats, U: Floats) -> FixedResponseBlock:
    """The block of the one response, formed again on the rows from the `sweep` and `U` of a nearby `PLSSolution`.

    When σ is tiny, WᵀH⁻¹W is WᵀW less nearly all of it. From the residuals of that fit, little is left to subtract.
    """
    block, blups = products.block, mix @ U
    summarise = partial(_nearby_sums, products.basis, float(block.level[0]), block.effects[0], mix, blups)
    gram, cross = add_up(source, summarise)
    return replace(block, gram=gram[None], nearby=NearbyFit(mix, blups, cross))
