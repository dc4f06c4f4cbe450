"""Leverages, studentised residuals and Cook's distances of rows. See docs/methods/checking.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.levels import ranks_within
from linmix.design.model_frame import check_room
from linmix.exceptions import InputError
from linmix.fitting.conditional import bilinear
from linmix.fitting.fit import Fit

EXACT = 1e-10  # a leverage this near one leaves no residual
MAX_NEIGHBOURS = 40  # rows correlated with one row, where a grouping factor crosses them


def row_loadings(fit: Fit) -> Floats:
    """(p, n): `ConditionalCovariance.row_loadings` of all the fitted rows."""
    check_room(fit.design.nobs, 3 * fit.p)
    return fit.batch.conditional.row_loadings(fit.design.rows.X, fit.basis.Z(fit.design.rows))[0]


def _independent(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """`leverages` where R is diagonal."""
    conditional = fit.batch.conditional
    chunks = (rows for _, rows in fit.design.as_new.chunks(conditional.chunk_rows))
    hat, residuals = conditional.row_variances(chunks)[0], fit.residuals
    if fit.problem.residual_model is None and fit.design.weights is None:
        return hat, np.broadcast_to(1.0, hat.shape), residuals
    precision = fit.scale / fit.residual_variances
    return hat * precision, precision, residuals * precision


def _precision_times_z(
    fit: Fit, Z: Sequence[Floats], pairs: tuple[Ints, Ints, Floats]
) -> Iterator[tuple[int, Ints, Floats]]:
    """R⁻¹Z as a sum of parts with one level in a row: each part's factor, its codes (n,) and its columns (k, n)."""
    model, (first, second, entries) = fit.problem.residual_model, pairs
    assert model is not None
    coupled = model.coupled_factors()
    for f in fit.layout.order:
        codes = fit.design.rows.codes[f]
        if f not in coupled:
            yield f, codes, fit.by_precision(Z[f])
            continue
        places = ranks_within(first)
        if places.max() >= MAX_NEIGHBOURS:
            raise InputError(
                f"influence is not available where {fit.spec.factors[f].name} crosses the groups of {model.text} and "
                f"those have more than {MAX_NEIGHBOURS} rows."
            )
        for place in range(places.max() + 1):
            at, levels, z = places == place, codes.copy(), np.zeros(Z[f].shape)
            levels[first[at]], z[:, first[at]] = codes[second[at]], Z[f][:, second[at]] * entries[at]
            yield f, levels, z


def _correlated(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """`leverages` for any R. A row of R⁻¹[Z X] is what is left of that row, given the others of its group."""
    structure, conditional = fit.problem.residual_structure, fit.batch.conditional
    pattern, Z = structure.pattern, fit.basis.Z(fit.design.rows).columns
    order, entries = np.arange(fit.design.nobs)[pattern.order], structure.at(fit.batch.psi).precision[0]
    first, second = order[pattern.first], order[pattern.second]
    precision = np.bincount(first, entries * (first == second)).astype(np.float64)
    explained = np.square(fit.by_precision(row_loadings(fit))).sum(0)
    for one, other in combinations_with_replacement(list(_precision_times_z(fit, Z, (first, second, entries))), 2):
        blocks = conditional.blocks(one[0], other[0], one[1], other[1])
        explained += (1 if one is other else 2) * bilinear(one[2], blocks, other[2])[0]
    return explained / precision, precision, fit.by_precision(fit.residuals[None])[0]


def leverages(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """(n,) each: the leverages, the diagonal of R⁻¹, and the scores, which are R⁻¹ times the residuals."""
    hat, precision, scores = _independent(fit) if fit.problem.residual is None else _correlated(fit)
    hat[hat > 1 - EXACT] = 1
    return hat, precision, scores


def studentised(fit: Fit, z: Floats) -> Floats:
    """From residuals over their SDs. For least squares, σ is estimated without what each residual explains."""
    if not fit.problem.least_squares:
        return z
    df = fit.batch.scale_df
    with np.errstate(divide="ignore"):
        return z * np.sqrt((df - 1) / np.maximum(df - z * z, 0)) if df > 1 else z * np.nan


def of_rows(fit: Fit) -> pd.DataFrame:
    """The table of `Results.influence`: what leaving out each row would do, with the variances held fixed."""
    hat, precision, scores = leverages(fit)
    student, cooks = np.empty((2, len(hat)))
    for at in fit.spec.chunks(len(hat)):  # which stay in the cache
        left = np.where(hat[at] < 1, 1 - hat[at], np.nan)
        z = scores[at] / np.sqrt(left * precision[at] * fit.scale)
        student[at], cooks[at] = studentised(fit, z), z * z * hat[at] / (left * (fit.p or np.nan))
    return fit.design.model_frame.align_all({"hat": hat, "student_resid": student, "cooks_d": cooks})
