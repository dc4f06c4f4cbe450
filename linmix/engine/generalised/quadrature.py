"""The correction of Laplace's approximation by adaptive Gauss-Hermite quadrature, with its exact derivatives.

Each level's effects are integrated with all others held at the joint mode, and the logarithms of the integrals' ratios
to Laplace's values are added. With one grouping factor that is the exact likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.generalised.mode import Mode
from linmix.engine.generalised.rows import RowDensities
from linmix.engine.layout import RandomLayout
from linmix.families.derivatives import Derivatives
from linmix.linalg.blocks import invert_roots, product, sandwich, sum_by
from linmix.linalg.roots import matrix_roots

MAX_NODES = {1: 201, 2: 41, 3: 17}  # along each axis, by the number of a level's effects; more stay with Laplace
NEGLIGIBLE_WEIGHT = 1e-9  # of a node in a corner of a grid
VALUES_AT_ONCE = 2**14  # rows times nodes, which spreads Python's cost in a small model


def node_limits(layout: RandomLayout) -> list[int]:
    """Per grouping factor, the most nodes along an axis. Related levels cannot be integrated one by one."""
    return [1 if f in layout.related else MAX_NODES.get(k, 1) for f, k in enumerate(layout.widths)]


@cache
def _grid(count: int, size: int) -> tuple[Floats, Floats]:
    """The nodes (G, size) for a standard normal distribution, and the logarithms of their weights (G,).

    A node at zero is left out, since the mode is at hand. It has the rest of the weight.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    places = np.indices((count,) * size).reshape(size, -1).T
    logs = np.log(weights / weights.sum())[places].sum(1)
    # The integrand's tails can be far heavier than the normal's, so a node is kept as far out as the axes reach.
    kept = logs >= min(np.log(NEGLIGIBLE_WEIGHT), np.log(weights.min() / weights.sum())) - 1
    logs -= np.log(np.exp(logs[kept]).sum())
    kept &= (2 * places != count - 1).any(1)
    return nodes[places[kept]], logs[kept]


@dataclass
class Correction:
    """What is added to the criterion, with its derivatives while the other arguments stand still."""

    value: Floats  # (B,)
    by_eta: Floats  # (B, n)
    by_weight: Floats  # (B, n)
    by_extras: list[Floats]  # for each, (B, n)
    by_cov: list[Floats]  # per grouping factor, (B, k, k)


def correct(
    densities: RowDensities, mode: Mode, by_extras: list[Derivatives], covs: list[Floats], nodes: Ints
) -> Correction:
    """The correction with `nodes` (B,) along each axis, where `by_extras` holds the densities' own at the mode."""
    shape, layout = mode.eta.shape, densities.rows.products.layout
    by_eta, by_weight, *of_extras = (np.zeros(shape) for _ in range(2 + len(by_extras)))
    total = Correction(np.zeros(len(nodes)), by_eta, by_weight, of_extras, [np.zeros(cov.shape) for cov in covs])
    for f, limit in enumerate(node_limits(layout)):
        if min(limit, nodes.max()) > 1:
            _add_factor(total, densities, mode, by_extras, f, covs[f], np.minimum(nodes, limit))
    return total


def _nodes_of_members(counts: Ints, size: int) -> tuple[Floats, Floats]:
    """Each member's own grid: the nodes (G, B, size), and their log weights (G, B), which are −∞ past its end."""
    distinct, places = np.unique(counts, return_inverse=True)
    grids = [_grid(count, size) for count in distinct.tolist()]
    longest = max(len(logs) for _, logs in grids)
    nodes, all_logs = np.zeros((longest, len(grids), size)), np.full((longest, len(grids)), -np.inf)
    for i, (own, logs) in enumerate(grids):
        nodes[: len(logs), i], all_logs[: len(logs), i] = own, logs
    return nodes[:, places], all_logs[:, places]


def _conditional_roots(cov: Floats, blocks: Floats) -> tuple[Floats, Floats, Floats]:
    """(B, k, k, m) each: Kⱼ = (Σ⁻¹ + Aⱼ)⁻¹ for the `blocks` Aⱼ, its Cholesky factor R, and R⁻¹."""
    root, identity = matrix_roots(cov)[0], np.eye(cov.shape[1])[:, :, None]
    inverse = invert_roots(sandwich(root, blocks, root) + identity)
    K = sandwich(root, product(inverse.swapaxes(1, 2), inverse), root)
    regular = K + identity * (1e-11 * K.trace(0, 1, 2) + 1e-16 / (1 + np.abs(blocks.trace(0, 1, 2))))[:, None, None]
    inverse = invert_roots(regular.copy())
    return K, product(regular, inverse.swapaxes(1, 2)), inverse


def _add_factor(
    total: Correction,
    densities: RowDensities,
    mode: Mode,
    by_extras: list[Derivatives],
    f: int,
    cov: Floats,
    counts: Ints,
) -> None:
    """A level's ratio is the mean of e^Δ over standard normal x, where its rows' η move by d = zᵀRx.

    Δ = Σ [ℓ(η + d) − ℓ(η) − s d + w d²/2] is the error of the quadratic approximation.
    """
    Z, blocks = densities.rows.products.Z, mode.solver.ztz.diagonal[f]
    codes, z, (count, k, _, m) = Z.codes[f], Z.columns[f], blocks.shape

    def by_level(values: Floats) -> Floats:
        return sum_by(values.reshape(-1, Z.size), codes, m).reshape(*values.shape[:-1], m)

    K, R, inverse = _conditional_roots(cov, blocks)
    loadings = np.einsum("bijn,in->bjn", R.take(codes, 3), z)  # Rᵀz
    at_mode = by_level(mode.kernel)
    linear = by_level(loadings * mode.score[:, None])
    quadratic = product(R.swapaxes(1, 2), product(blocks, R))

    # Sums over the nodes, under the weights times e^Δ: of 1, x and xxᵀ by level, and of the rows' derivatives there.
    nodes, logs = _nodes_of_members(counts, k)
    centre = (1 - np.exp(logs).sum(0))[:, None] * (counts[:, None] % 2)
    mass, first, second = centre + np.zeros(m), np.zeros((count, k, m)), np.zeros((count, k, k, m))
    scores, moments = centre * mode.score, np.zeros(loadings.shape)
    of_kernel = [own[0] - rest for own, rest in zip(by_extras, densities.constant[1:], strict=True)]
    of_extras = [centre * each for each in of_kernel]
    width = max(1, VALUES_AT_ONCE // mode.eta.size)
    for start in range(0, len(nodes), width):
        x = nodes[start : start + width]
        squares = x[..., None] * x[:, :, None]
        eta = mode.eta + np.einsum("gbk,bkn->gbn", x, loadings)
        kernel, score = densities.kernel(eta, 1)
        exponent = by_level(kernel) - at_mode - np.einsum("gbk,bkm->gbm", x, linear)
        exponent += np.einsum("gbkl,bklm->gbm", squares / 2, quadratic) + logs[start : start + width, :, None]
        weights = np.exp(exponent)
        mass += weights.sum(0)
        first += np.einsum("gbk,gbm->bkm", x, weights)
        second += np.einsum("gbkl,gbm->bklm", squares, weights)
        on_rows = weights.take(codes, 2)
        score = score * on_rows
        scores += score[0] if width == 1 else score.sum(0)
        moments += np.einsum("gbk,gbn->bkn", x, score)
        for summed, (at_nodes,) in zip(of_extras, densities.kernel_by_extras(eta, 0), strict=True):
            summed += (at_nodes * on_rows).sum(0)

    first, second, share = first / mass[:, None], second / mass[:, None, None], (1 / mass).take(codes, 1)
    shift = np.einsum("bkn,bkn->bn", loadings, first.take(codes, 2))  # the mean of d
    # ∂ log ratio / ∂R, times Rᵀ; then through the Cholesky factor to K, and through K to Σ and to the weights.
    by_root = by_level(loadings[:, :, None] * moments[:, None]) / mass[:, None, None]
    by_root += product(quadratic, second) - linear[:, :, None] * first[:, None]
    lower = by_root * (np.tri(k) - np.eye(k) / 2)[:, :, None]
    by_K = product(inverse.swapaxes(1, 2), product((lower + lower.swapaxes(1, 2)) / 2, inverse))
    shrinkage = np.eye(k)[:, :, None] - product(K, blocks)
    by_blocks = product(R, product(second, R.swapaxes(1, 2))) / 2 - product(K, product(by_K, K))

    total.value -= 2 * np.log(mass).sum(1)
    total.by_cov[f] -= 2 * product(shrinkage.swapaxes(1, 2), product(by_K, shrinkage)).sum(3)
    total.by_eta -= 2 * (scores * share - mode.score + mode.weight * shift)
    total.by_weight -= 2 * np.einsum("bkln,kln->bn", by_blocks.take(codes, 3), z[:, None] * z)
    for into, summed, centred, own in zip(total.by_extras, of_extras, of_kernel, by_extras, strict=True):
        into -= 2 * (summed * share - centred - own[1] * shift)
