"""The first start of a generalised model: from the linear model that matches its likelihood near the responses."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.generalised.mode import WorkingModels
from linmix.engine.generalised.rows import FamilyRows, RowDensities
from linmix.engine.layout import RandomLayout
from linmix.engine.ztz import ZtZ

LARGEST_VARIANCE = 9.0  # of a working column's effects


def first_start(rows: FamilyRows, parameters: CovarianceParameters) -> tuple[Floats, WorkingModels]:
    """(responses, P + C), and the working models from which the first modes are sought."""
    products, fixed, count = rows.products, rows.fixed, len(rows.outcomes.values)
    eta, extras = rows.family.start(rows.outcomes)
    theta = np.zeros((count, rows.count))
    for predictor, value in zip(rows.extras, extras, strict=True):
        target = np.broadcast_to(value - predictor.at(theta), (count, rows.size))
        theta[:, predictor.span] = predictor.project(target) / rows.size
    _, score, curvature = RowDensities(rows, rows.outcomes, extras).kernel(eta, 2)
    weight = np.abs(curvature) + score * score / 16  # so that no row's working response is far from its η
    weighted = weight * (eta if fixed.offset is None else eta - fixed.offset) + score
    cross, response = np.zeros((count, rows.count, products.layout.size)), products.project(weighted)
    cross[:, fixed.span], gram = rows.cross_products(fixed, weight)
    on_fixed, solver = fixed.project(weighted)[..., None], products.solver(weight)

    ordinary = _solve(gram, on_fixed)
    covs = _moment_estimates(products.layout, solver.ztz, response - (ordinary.mT @ cross[:, fixed.span])[:, 0])
    phi = parameters.with_term_covs(np.empty((count, parameters.count)), covs)
    blups = solver.factorize(products.layout.join(parameters.term_covs(phi))).solve(cross[:, fixed.span])[0]
    theta[:, fixed.span] = _solve(gram - blups @ cross[:, fixed.span].mT, on_fixed - blups @ response[..., None])[
        ..., 0
    ]
    working = WorkingModels(response, cross, solver.ztz, np.full(count, np.inf), solver if count == 1 else None)
    return np.hstack([phi, theta]), working


def _solve(gram: Floats, sides: Floats) -> Floats:
    return np.linalg.pinv(np.nan_to_num(gram), hermitian=True) @ sides


def _moment_estimates(layout: RandomLayout, ztz: ZtZ, scores: Floats) -> list[Floats]:
    """Per term, a diagonal (B, k, k): DerSimonian and Laird's estimate for each column as if it were alone."""
    covs = []
    for f, blocks in enumerate(ztz.diagonal):
        information, level_cov = blocks.diagonal(0, 1, 2).mT, layout.level_covs[f]
        total = np.maximum((information * level_cov.variances).sum(2), 1e-100)
        noise = (information > 0).sum(2) / total
        excess = (np.square(layout.part(scores, f)) / np.maximum(information, 1e-100)).sum(2) / total - noise
        variances = np.minimum(np.maximum(excess, 0.1 * noise), LARGEST_VARIANCE)
        covs.append(variances[:, None] * np.eye(layout.widths[f]))
    return layout.split_terms(covs)
