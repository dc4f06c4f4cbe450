"""The first start of the search: moment estimates from the least-squares residuals."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.residual import ResidualStructure
from linmix.engine.cross_products import CrossProducts
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.linalg.blocks import sum_by
from linmix.linalg.tiny import eigh

MAX_WIDTH = 12  # columns of a grouping factor, beyond which the moment equations cost more than they save
MAX_RESCALINGS = 10


def first_start(objective: GaussianObjective) -> Floats:
    """(responses, P): near the covariances under which the residuals' sums and products are as expected."""
    products, parameters = objective.products, objective.parameters
    layout, count = products.layout, len(products.block)
    phi, by_moments = np.empty((count, parameters.count)), 0 < max(layout.widths, default=0) <= MAX_WIDTH
    # A related factor with an effect for every row looks to the moments like the residual, and is given half of that.
    shared = [f for f in layout.related if layout.observed_columns[f] >= products.n and objective.known_scale is None]
    covs = _henderson(products, objective.known_scale, shared) if by_moments else None
    if (residual := parameters.residual) is not None:
        phi[:, parameters.residual_span] = _residual_start(residual, objective.weighting.residuals, not layout.terms)
    scales = variance_scales(objective, phi[:, parameters.residual_span]) if layout.terms else []
    for t, (structure, span) in enumerate(parameters):
        f = layout.terms[t].factor
        # With a row per level, only relations or weights tell the term from the residual, and moments miss them.
        hidden = objective.known_scale is None and (f in layout.related or layout.levels[f] == products.n)
        cov = np.eye(structure.size) * scales[t] if covs is None or hidden else covs[t] * (1 + len(shared))
        cov = cov / layout.widths[f] if f in shared else cov
        if not hidden:
            values, vectors = eigh(cov)
            values = np.maximum(values, 0.02 * layout.levels[f] / products.n + 0.1 * np.abs(values))
            cov = (vectors * values[:, None]) @ vectors.mT
        phi[:, span] = structure.nearest(cov)
    return phi


def variance_scales(objective: GaussianObjective, psi: Floats) -> list[Floats]:
    """Per term, (B, k, k): the factors that give Σ the units of each column's own residuals, as for several traits."""
    if objective.parameters.residual is None:
        return [np.ones((1, 1, 1))] * len(objective.parameters.terms)
    pairs = zip(objective.products.ztz.diagonal, objective.weighting.level_blocks(psi), strict=True)
    sds = (np.sqrt(np.nan_to_num(np.einsum("bkkm->bk", a) / np.einsum("bkkm->bk", b), nan=1)) for a, b in pairs)
    return objective.products.layout.split_terms([each[:, None] * each[..., None] for each in sds])


def _henderson(products: CrossProducts, known_scale: float | None, left_out: list[int]) -> list[Floats]:
    """Henderson's first method, for slopes too: equate Σⱼ aⱼaⱼᵀ/nⱼ and eᵀe, with a = Zᵀe, to their expectations."""
    layout, block = products.layout, products.block
    ends = np.cumsum([0] + [k * k for k in layout.widths])
    at = [slice(start, stop) for start, stop in pairwise(ends)]
    # The unknowns are the entries of each factor's covariance and then σ², and there is an equation for each.
    expected, observed = np.zeros((ends[-1] + 1,) * 2), np.empty((len(block), ends[-1] + 1))
    weights = [1 / (1e-3 + own[0].trace()) for own in products.ztz.diagonal]

    def add(f: int, g: int, blocks: Floats, weight: Floats) -> None:
        k, width, _ = blocks.shape
        flat = blocks.reshape(k * width, -1)
        squares = ((flat * weight) @ flat.T).reshape(k, width, k, width)
        expected[at[f], at[g]] += squares.swapaxes(1, 2).reshape(k * k, -1)

    for f, (own,) in enumerate(products.ztz.diagonal):
        add(f, f, own, weights[f])
        expected[at[f], -1], expected[-1, at[f]] = (own @ weights[f]).ravel(), own.sum(2).ravel()
        totals = layout.part(block.cross[:, -1], f)
        observed[:, at[f]] = ((totals * weights[f]) @ totals.mT).reshape(len(block), -1)
    for (f, g), links in products.ztz.off_diagonal.items():
        add(f, g, links.values[0], weights[f][links.rows])
        add(g, f, links.values[0].swapaxes(0, 1), weights[g][links.columns])
    expected[-1, -1], observed[:, -1] = products.n - products.p, block.gram[:, -1, -1]

    spans = [term.structure.span() for term in layout.terms]
    stops = np.cumsum([len(span) for span in spans])
    allowed = np.zeros((stops[-1] + 1, ends[-1] + 1))
    for term, columns, span, stop in zip(layout.terms, layout.columns, spans, stops, strict=True):
        k = layout.widths[term.factor]
        allowed[stop - len(span) : stop, at[term.factor]].reshape(-1, k, k)[:, columns, columns] = span * (
            term.factor not in left_out
        )
    allowed[-1, -1] = 1
    system, sides = allowed @ expected @ allowed.T, observed @ allowed.T
    if known_scale is not None:
        system[-1], sides[:, -1] = allowed[:, -1], known_scale
    system.flat[:: len(system) + 1] += 1e-9 * system.diagonal() + 1e-12
    solved = np.linalg.solve(system, sides.T).T @ allowed
    scale = np.maximum(solved[:, -1], 0.01 * observed[:, -1] / products.n) if known_scale is None else solved[:, -1]
    solved = np.nan_to_num(solved / scale[:, None], posinf=0, neginf=0)
    return layout.split_terms([solved[:, part].reshape(-1, k, k) for part, k in zip(at, layout.widths, strict=True)])


def _residual_start(residual: ResidualStructure, e: Floats, alone: bool) -> Floats:
    """(responses, length of ψ), from the least-squares residuals `e`. `alone` says that there are no random terms."""
    e = e if residual.weights is None else e * np.sqrt(residual.weights)
    e = np.nan_to_num(e / np.sqrt((e * e).mean(1, keepdims=True)))
    psi, columns = np.empty((len(e), residual.count)), residual.variance_columns
    psi[:, residual.n_angles :] = 0
    # Regress the logs of the cells' mean squares. Their floor hides a large ratio of variances, so then do it again.
    for _ in range(MAX_RESCALINGS if len(columns) else 0):
        counts = np.bincount(residual.cells, minlength=columns.shape[1])
        logs = np.log((sum_by(e * e, residual.cells, len(counts)) + 0.05) / np.maximum(counts, 1))
        centred = columns - (columns @ counts / counts.sum())[:, None]
        change = np.linalg.solve((centred * counts) @ centred.T, (centred * counts) @ logs.T).T
        psi[:, residual.n_angles :] += change
        e = e * np.exp(-change @ columns / 2).take(residual.cells, 1)
        e = np.nan_to_num(e / np.sqrt((e * e).mean(1, keepdims=True)))
        if np.ptp(change @ columns, axis=1).max() < 2:
            break
    if residual.n_angles:
        psi[:, : residual.n_angles] = _correlation_start(residual, e, alone)
    return psi


def _correlation_start(residual: ResidualStructure, e: Floats, alone: bool) -> Floats:
    """(responses, angles), from standardised residuals. Random terms are left half of the neighbours' correlation."""
    blocks = residual.blocks
    assert blocks is not None
    if not (alone and blocks.structures[0].is_general):
        after, before = (e[:, rows] for rows in blocks.neighbours)
        rho = 2 * (after * before).sum(1) / ((after * after + before * before).sum(1) + 1e-9)
        rho = np.where(np.abs(rho) < 0.05, 0.05, rho) * (1 if alone else 0.5)
        return residual.angles_from_neighbours(lambda each: np.clip(rho, 0.8 * max(each.low, -1), 0.98))
    grid, by_arm = np.zeros((len(e) + 1, len(blocks.group_sizes), blocks.most_times)), []
    grid[:-1, blocks.groups, blocks.times], grid[-1, blocks.groups, blocks.times] = e, 1
    for arm, structure in enumerate(blocks.structures):
        part = grid[:, np.unique(blocks.groups[blocks.arms == arm]) if blocks.arms.any() else slice(None)]
        sums = (part.mT @ part)[:, : structure.size, : structure.size]
        values, vectors = np.linalg.eigh(sums[:-1] / np.maximum(sums[-1], 1))
        matrix = (vectors * np.maximum(values, 0.02 - 2 * np.minimum(values[:, :1], 0))[:, None]) @ vectors.mT
        sds = np.sqrt(matrix.diagonal(0, 1, 2))
        by_arm.append(structure.nearest(matrix / sds[:, None] / sds[:, :, None]))
    return residual.sine.angles(np.hstack(by_arm))
