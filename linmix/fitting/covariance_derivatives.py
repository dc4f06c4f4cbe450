"""How the fixed effects' covariance depends on the variances: what Kenward and Roger's formulas need of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.objectives.protocols import in_batches
from linmix.engine.pls import PLSSolution
from linmix.fitting.fits import Fits
from linmix.fitting.parameter_covariance import CENTRAL_WORK, delta_method, difference_step
from linmix.linalg.roots import matrix_roots, sampling_root
from linmix.linalg.threads import one_thread


class VarianceErrors(NamedTuple):
    """The sampling error of the variances, as independent errors of one SD along D directions."""

    directions: list[Floats]  # per term, (B, D, k, k): the change of its covariance; the last D are those of ψ
    moves: Floats  # (B, errors, D + 1): each error as multiples of the directions, and last of V itself


@one_thread()
def covariance_derivatives(fits: Fits, errors: VarianceErrors) -> tuple[Floats, Floats]:
    """The derivatives Pᵢ, (B, parameters, p, p), and the bias of the covariance, Σᵢ (Qᵢ − PᵢPᵢ), (B, p, p).

    The coefficients are those of `Fits.gamma_root`, whose covariance is I. The parameters θ are the variances'
    `errors`. With Vᵢ = ∂V/∂θᵢ, Pᵢ = XᵀV⁻¹VᵢV⁻¹X and Qᵢ = XᵀV⁻¹VᵢV⁻¹VᵢV⁻¹X. Like that root, they are condensed
    to `Fits.core`.
    """
    solution, layout, p, (directions, moves) = fits.pls, fits.problem.layout, fits.pls.cov_root.shape[1], errors
    scores, on_rows = solution.scores[:, :p], solution.weighted.on_rows
    solved = None if on_rows is None else on_rows.R.solve(on_rows.residuals(solution, slice(p)))  # V⁻¹X
    derivatives, bias = np.empty((len(fits), moves.shape[1], p, p)), np.zeros((len(fits), p, p))
    for derivative, move in zip(derivatives.swapaxes(0, 1), moves.swapaxes(0, 1), strict=True):
        moved = np.zeros(scores.shape)  # GᵢZᵀV⁻¹X, where Gᵢ is the change of the random effects' covariance
        for term, columns, each in zip(layout.terms, layout.columns, directions, strict=True):
            change, level_cov = np.einsum("bi,bikl->bkl", move[:, :-1], each)[:, None], layout.level_covs[term.factor]
            related = level_cov.root_times(level_cov.root_project(layout.part(scores, term.factor)[:, :, columns]))
            layout.part(moved, term.factor)[:, :, columns] = change @ related
        if on_rows is None or solved is None:
            derivative[...], square = moved @ scores.mT, moved @ solution.factorization.project(moved).mT
        else:
            of_residual = on_rows.R.derivative_along(move[:, -1 - fits.psi.shape[1] : -1], solved)
            square, _, on_scores = on_rows.products_of(solution, of_residual + on_rows.rows.z_times(moved))
            derivative[...] = on_scores[..., :p]
        bias += square - derivative @ derivative
        derivative += move[:, -1, None, None] * np.eye(p)  # V itself has P = I, and adds nothing to the bias
    return derivatives, (bias + bias.mT) / 2


def _among_all(own: Sequence[Floats], fits: Fits) -> list[Floats]:
    """Per term, (B, D, k, k): its `own` directions, with zeros for the other terms' and the residual parameters'."""
    ends = np.cumsum([each.shape[1] for each in own])
    padded = [np.zeros((len(each), ends[-1] + fits.psi.shape[1], *each.shape[2:])) for each in own]
    for whole, each, end in zip(padded, own, ends, strict=True):
        whole[:, end - each.shape[1] : end] = each
    return padded


def level_count_errors(fits: Fits, variance: float) -> VarianceErrors:
    """Were each term's covariance `variance` times I, and a Wishart matrix on its levels less the fixed effects."""
    layout = fits.problem.layout
    df = [max(layout.observed[term.factor] - fits.problem.p, 1) for term in layout.terms]
    own = [term.structure.span()[None] * variance * (2 / nu) ** 0.5 for term, nu in zip(layout.terms, df, strict=True)]
    size = sum(each.shape[1] for each in own)
    return VarianceErrors(_among_all(own, fits), np.eye(size, size + 1)[None])


def observed_errors(fits: Fits) -> VarianceErrors:
    """By the observed information, with the parameters φ as the directions."""
    parameters, log_scale = fits.problem.parameters, delta_method(fits, lambda each: [np.log(each.scale)])
    moves = np.zeros((len(fits), parameters.count + 1, parameters.count + 1))
    moves[:, :-1, :-1], moves[:, :-1, -1] = log_scale.moves, log_scale.changes[0]
    moves[:, -1, -1] = (2 / fits.scale_df) ** 0.5
    return VarianceErrors(_among_all(parameters.jacobians(fits.phi), fits), moves)


@one_thread()
def expected_errors(fits: Fits) -> VarianceErrors:
    """By the expected information. The residuals must be uncorrelated."""
    parameters, layout, own, rising, falling = fits.problem.parameters, fits.problem.layout, [], [], []
    traces = layout.split_terms(fits.pls.factorization.traces)
    for term, tangents, trace in zip(layout.terms, parameters.jacobians(fits.phi), traces, strict=True):
        # Between two of these roots, a change of the term's covariance is about its size in standard errors.
        root, inverse = matrix_roots(trace[:, None] / layout.levels[term.factor] ** 0.5)
        span = term.structure.span()  # unlike the tangents, it keeps every direction at a singular fit
        scaled = root @ (span if len(span) == term.structure.count else tangents) @ root
        flat = scaled.reshape(*scaled.shape[:2], -1)
        lengths = np.linalg.norm(flat, axis=2, keepdims=True)
        _, sizes, rows = np.linalg.svd(flat / np.where(lengths > 0, lengths, 1), full_matrices=False)
        # A singular covariance can only grow, so each direction is split into two that are positive semi-definite.
        values, vectors = np.linalg.eigh((rows * (sizes > 1e-13)[..., None]).reshape(scaled.shape))
        vectors = inverse @ vectors
        rising.append((vectors * np.maximum(values, 0)[:, :, None]) @ vectors.mT)
        falling.append((vectors * np.maximum(-values, 0)[:, :, None]) @ vectors.mT)
        own.append(rising[-1] - falling[-1])
    directions = _among_all(own, fits)
    parts = [np.hstack(pair) for pair in zip(_among_all(rising, fits), _among_all(falling, fits), strict=True)]
    units = np.ones(parameters.count + 1)  # about a standard error of each direction, and of V
    units[-1] = fits.pls.df**-0.5
    if parameters.residual is not None:
        units[parameters.residual_span] = 1 / np.linalg.norm(parameters.residual.variance_columns, axis=1)
    return VarianceErrors(directions, sampling_root(_information(fits, directions, parts, units)) * units)


def _information(fits: Fits, directions: Sequence[Floats], parts: Sequence[Floats], units: Floats) -> Floats:
    """(B, D + 1, D + 1): tr(PVᵢPVⱼ), where P is the REML projection and Vᵢ is `units` of a direction, or of V.

    It is minus the derivative of tr(PVᵢ) as P moves along Vⱼ, which is differenced along the directions' rising and
    falling `parts`, (B, 2D, k, k) for each term.
    """
    objective, (count, size), of_psi = fits.linear_objective, fits.phi.shape, fits.problem.parameters.residual_span
    psi_steps, step = (np.eye(2 * size, size) * units[:-1])[:, of_psi], difference_step(fits)

    def traces(solution: PLSSolution, fit: Ints) -> Floats:
        """tr(PVᵢ), with P of a `solution` and the Vᵢ of the fits numbered `fit`."""
        values = np.zeros((len(fit), size))
        for each, by_cov in zip(directions, solution.logdet_gradient_wrt_cov(), strict=True):
            values += np.einsum("bikl,bkl->bi", each[fit], by_cov)
        if (on_rows := solution.weighted.on_rows) is not None:
            columns = on_rows.rows.structure.variance_columns
            diagonal = 1 - on_rows.gradient_wrt_precision(solution, slice(-1)) * on_rows.R.precision  # of PR
            values[:, of_psi] = diagonal * np.exp((fits.psi[fit] - on_rows.R.psi) @ columns) @ columns.T * units[of_psi]
        return values

    def after_steps(lengths: Floats, places: Ints) -> list[Floats]:
        """Each of the `places` numbers a fit and one of its parts."""
        fit, part = np.divmod(places, 2 * size)
        pairs = zip(fits.working_covs, parts, strict=True)
        covs = [cov[fit] + lengths[:, None, None] * each[fit, part] for cov, each in pairs]
        psi = fits.psi[fit] + lengths[:, None] * psi_steps[part]
        return [traces(objective.at_covariances(covs, psi, fits.members[fit]), fit)]

    here = traces(fits.pls, np.arange(count))
    used = np.flatnonzero(sum(each.any((2, 3)) for each in parts) + np.tile(psi_steps.any(1), (count, 1)))
    fit, falls = used // (2 * size), np.zeros((count * 2 * size, size))
    # One-sided differences, of second order where that costs little or the step is long.
    stencil = {1: 2.0, 2: -0.5} if objective.work < CENTRAL_WORK or step.max() > 1e-3 else {1: 1.0}
    if len(used):
        lengths = np.outer(list(stencil), step[fit]).ravel()
        with fits.pls.factorization.differencing():
            (there,) = in_batches(objective, after_steps, lengths, np.tile(used, len(stencil)))
        changes = there.reshape(-1, len(used), size) - here[fit]
        falls[used] = -np.tensordot(list(stencil.values()), changes, 1) / step[fit, None]
    information = np.zeros((count, size + 1, size + 1))
    information[:, :-1, :-1] = np.subtract(*falls.reshape(count, 2, size, size).swapaxes(0, 1))
    if objective.known_scale is None:
        information[:, -1] = information[:, :, -1] = np.c_[here * units[-1], np.ones(count)]
    return information
