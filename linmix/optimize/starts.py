"""When the criterion may have a better optimum than the first, and where further searches start."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import in_batches
from linmix.optimize.moments import first_start, variance_scales

CHEAP_WORK = 3e7  # operations per evaluation, below which a few more evaluations cost next to nothing
EXCESS = 1.2  # the ratio of mean squares beyond which levels are taken to disagree
IMBALANCE = 0.25  # the spread of the levels' cross-products, over their mean, beyond which a design is unbalanced
RESIDUAL_RHOS = (0.0, 0.85, -0.6, 0.4, 0.97)  # correlations between neighbouring residuals, at the further starts
SCANNED_RHOS = 1 - np.geomspace(0.95, 0.02, 60)  # likewise, where there are many optima
TERM_ANGLES = (0.97, 0.0, -1.1, 0.85, -0.6, 1.15, 0.4)  # likewise in a random term, whose optimum is often at a bound


def may_have_another(objective: GaussianObjective, phi: Floats, rss: Floats) -> Flags:
    """Which responses may have a better optimum than `phi`, where they have this `rss`.

    Several optima need levels that disagree. Either there are few of them, unlike in what they show. Or an outlying
    level, or a covariate that acts differently between levels and within them, has been left in the residual. Then the
    part of the rss that huge variances would remove is more than its share, which in a balanced design it equals.
    """
    products, parameters, is_cheap = objective.products, objective.parameters, objective.work < CHEAP_WORK
    layout, doubtful = products.layout, np.zeros(len(phi), dtype=bool)
    if _is_rough(parameters) or (is_cheap and _has_correlations(objective)):
        return ~doubtful
    if not layout.terms:
        return doubtful
    if parameters.count > 1 and is_cheap and (few := _has_few_levels(objective, phi)).any():
        spreads = (own.std(2).max() > IMBALANCE * own.trace().mean() / len(own) for (own,) in products.ztz.diagonal)
        doubtful = few & any(spreads)
    df, columns = products.n - products.p * objective.reml, sum(layout.observed_columns)
    if doubtful.all() or (layout.related and columns >= df):  # an animal model leaves no mean square within levels
        return doubtful

    def evaluate(points: Floats, members: Ints) -> list[Floats]:
        huge = [points[:, :1, None] * np.eye(term.size) for term in parameters.terms]
        solution = objective.at_covariances(huge, points[:, 1:], members)
        return [solution.rss, solution.logdet] if is_cheap else [solution.rss]

    # The share is the rank of Z, which is how fast logdet grows. A costly model makes do with the number of columns.
    count = len(phi)
    members = np.arange(count + is_cheap) % count
    points = np.full((len(members), 1 + parameters.count - parameters.residual_span.start), 1e4)  # a variance, and ψ
    points[count:, 0], points[:, 1:] = 1e5, phi[members, parameters.residual_span]
    within, *logdets = in_batches(objective, evaluate, points, members)
    share = min((logdets[0][-1] - logdets[0][0]) / np.log(10) if is_cheap else columns, df - 0.5)
    return doubtful | (rss - within[:count] > EXCESS * share * (objective.known_scale or within[:count] / (df - share)))


def _is_rough(parameters: CovarianceParameters) -> bool:
    return parameters.residual is not None and any(each.is_rough for each in parameters.residual.structures)


def _has_correlations(objective: GaussianObjective) -> bool:
    """Whether it has parameters that often give several optima, and that the levels' mean squares do not show."""
    layout, parameters = objective.products.layout, objective.parameters
    several = any(term.ends_with_angle or term.has_several_optima for term in parameters.terms)
    if layout.related or objective.ceilings is not None or several:
        return True
    if (residual := parameters.residual) is None or not residual.count:
        return False
    blocks = residual.blocks
    if layout.terms or blocks is None or blocks.cells is not residual.cells:
        return True
    groups, arms = len(blocks.group_sizes), len(blocks.structures)
    # Under one variance for all times, a correlation of either sign can explain away a time that varies little.
    return groups < 30 * arms or groups <= 4 * blocks.most_times or len(residual.variance_columns) < arms


def _has_few_levels(objective: GaussianObjective, phi: Floats) -> Flags:
    """(responses,): few for a factor's width. A wide term can be short of rank in many ways, and then needs more."""
    layout = objective.products.layout
    few = np.full(len(phi), any(m < max(8, k * (k + 2)) for k, m in zip(layout.widths, layout.observed, strict=True)))
    for term, (structure, span) in zip(layout.terms, objective.parameters, strict=True):
        if (k := structure.size) > 2 and layout.observed[term.factor] < 5 * k * (k + 2):
            few |= structure.rank(phi[:, span]) < k
    return few


def _with_covs(parameters: CovarianceParameters, phi: Floats, covs: list[Floats]) -> Floats:
    """(S, responses, P): `phi` with the random terms' parameters set to match each of `covs`, per term (S, k, k)."""
    of_terms = parameters.with_term_covs(phi[:1], covs)[:, None, : parameters.residual_span.start]
    points = np.tile(phi, (len(of_terms), 1, 1))
    points[..., : parameters.residual_span.start] = of_terms
    return points


def further_starts(objective: GaussianObjective, phi: Floats, members: Ints) -> Floats:
    """(S, responses, P): for the `members` whose first optimum is `phi`."""
    if not _is_rough(objective.parameters):
        return _spread_starts(objective, phi, members)
    spread = [_spread_starts(objective, phi, members)] if objective.work < CHEAP_WORK else []
    return np.concatenate([_scanned_starts(objective, phi, members), *spread])


def _scanned_starts(objective: GaussianObjective, phi: Floats, members: Ints) -> Floats:
    """(S, responses, P): `phi` at the lowest troughs of the criterion along a scan of the residuals' correlation."""
    residual, start = objective.parameters.residual, objective.parameters.residual_span.start
    assert residual is not None
    points = np.tile(phi, (len(SCANNED_RHOS), 1, 1))
    points[..., start : start + residual.n_angles] = residual.angles_from_neighbours(lambda _: SCANNED_RHOS)[:, None]
    flat = points.reshape(-1, phi.shape[1]), np.tile(members, len(points))
    (values,) = in_batches(objective, lambda phi, members: [objective.at(phi, members).value], *flat)
    values = np.pad(np.nan_to_num(values.reshape(len(points), -1), nan=np.inf), [(1, 1), (0, 0)], "edge")
    troughs = np.where(values[1:-1] <= np.minimum(values[:-2], values[2:]), values[1:-1], np.inf)
    return np.take_along_axis(points, troughs.argsort(0)[:3, :, None], 0)


def _spread_starts(objective: GaussianObjective, phi: Floats, members: Ints) -> Floats:
    """(S, responses, P): large variances; and unless the model is costly, small ones and some in fixed random axes."""
    layout, parameters = objective.products.layout, objective.parameters
    count = min(2 * parameters.count + 2 * (parameters.count > 1), 14)
    if objective.work >= CHEAP_WORK:
        # Where one residual variance has vanished its correlations are stuck, so that optimum is often a false one.
        count = 3 if parameters.residual_is_singular(phi).any() else 1
    rng, covs = np.random.default_rng(0), []
    for term in layout.terms:
        k = term.structure.size
        axes = np.linalg.qr(rng.normal(size=(count, k, k)))[0]
        values = 10 ** rng.uniform(-3, 2.5, size=(count, 1, k))
        values[:1], values[1:2] = 100, 0.3 * layout.levels[term.factor] / objective.nobs
        covs.append((axes * values) @ axes.mT)
    points = _with_covs(parameters, phi, covs)
    if layout.terms and count == 1:
        return points
    points = _over_correlations(parameters, points)
    return _in_own_units(objective, points, members) if layout.terms and parameters.residual is not None else points


def _in_own_units(objective: GaussianObjective, points: Floats, members: Ints) -> Floats:
    """The starts `points`, which suppose equal residual variances, moved to those that least squares leaves."""
    parameters, residual = objective.parameters, objective.parameters.residual
    assert residual is not None
    first, logs = first_start(objective)[members], parameters.residual_span.start + residual.n_angles
    points[..., logs:] += first[:, logs:]
    scales = variance_scales(objective, first[:, parameters.residual_span])
    for each in points:
        each[:] = parameters.with_term_covs(each, list(map(np.multiply, parameters.term_covs(each), scales)))
    return points


def _over_correlations(parameters: CovarianceParameters, points: Floats) -> Floats:
    """More of the starts `points`, spread also over any correlations, and from equal residual variances."""
    residual, angled = parameters.residual, [span for term, span in parameters if term.ends_with_angle]
    if not angled and residual is None:
        return points
    points = points[np.arange(max(len(points), len(RESIDUAL_RHOS)) * (1 + bool(angled))) % len(points)]
    for span in angled:
        points[..., span.stop - 1] = 1.3 * np.resize(TERM_ANGLES, len(points))[:, None]
        # An optimum with a correlation near a bound is often one of little variance, which a large start passes by.
        points[-2:, :, span] = points[1, :, span]
        points[-2:, :, span.stop - 1] = [[-1.4], [1.4]]
    if residual is None:
        return points
    rng, rho = np.random.default_rng(0), np.resize(RESIDUAL_RHOS, len(points))
    psi, n_angles = points[..., parameters.residual_span], residual.n_angles
    if n_angles:
        angles = residual.angles_from_neighbours(lambda each: np.where(rho < 0, -rho * max(each.low, -1), rho) + 0.02)
        psi[..., :n_angles] = angles[:, None]
    psi[..., n_angles:] = 0
    scatter = rng.normal(size=(len(points) - 2, 1, len(residual.variance_columns)))
    psi[2:, :, n_angles:] = scatter * residual.units(psi[0])[:, n_angles:]
    if len(residual.variance_columns) < len(residual.structures) < n_angles:
        # With one variance for all times, each correlation may have an optimum of either sign.
        signed = points[np.arange(min(2**n_angles, 12)) % len(points)]
        signs = rng.choice([-1.0, 1.0], size=(len(signed), 1, n_angles))
        signed[..., parameters.residual_span][..., :n_angles] = 0.9 * signs
        points = np.concatenate([points, signed])
    return points
