"""`cov=`: known covariances among a grouping factor's levels, checked and matched by label."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import factor_named
from linmix.arrays import Floats
from linmix.covariance.levels import DenseLevels
from linmix.design import Design, GroupingFactor
from linmix.design.labels import tidy
from linmix.design.levels import Cells, CodedColumn, match
from linmix.exceptions import InputError, some

MAX_LEVELS = 10_000
TOLERANCE = 1e-6  # of the largest entry or eigenvalue: what single precision may have done to the matrix


@dataclass(frozen=True, eq=False)
class KnownCovariance:
    """One factor's matrix, in the order that the user gave it."""

    labels: pd.Index
    root: Floats  # as in `DenseLevels`

    def among(self, levels: pd.Index) -> DenseLevels:
        """The covariance among some of the levels, in their order."""
        root = self.root[match(self.labels, levels)]
        return DenseLevels(root if len(root) == len(self.root) else _root(*np.linalg.eigh(root @ root.T)))


def _root(values: Floats, vectors: Floats) -> Floats:
    """A root of the matrix with these eigenvalues and eigenvectors, without directions that are only rounding."""
    kept = values > max(1e-12 * values[-1], -2 * values[0])
    return vectors[:, kept] * np.sqrt(values[kept])


def read_cov(cov: Any, design: Design) -> dict[str, KnownCovariance]:
    """The user's argument, by the name of the factor."""
    if cov is None:
        return {}
    if not isinstance(cov, Mapping):
        raise InputError("cov must be a dict from grouping factor to a labelled matrix, such as {'animal': K}.")
    factors = design.spec.factors
    return {name: _read(matrix, factors[factor_named(design.spec, name)]) for name, matrix in cov.items()}


def _read(frame: Any, factor: GroupingFactor) -> KnownCovariance:
    """One factor's matrix, checked to be a covariance that has all the factor's levels."""
    what = f"cov[{factor.name!r}]"
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"{what} must be a pandas frame with the levels of {factor.name} as its index and columns, so that they "
            "are matched by label: pd.DataFrame(K, index=levels, columns=levels)."
        )
    labels, columns = (
        each if each.dtype.kind == "f" else pd.Index(tidy(each.tolist()), tupleize_cols=False)
        for each in (frame.index, frame.columns)
    )
    for each in (labels, columns):
        if not each.is_unique:
            raise InputError(f"{what} has some labels twice: {some(each[each.duplicated()].unique().tolist())}.")
    if len(labels) != len(columns) or ((places := match(columns, labels)) < 0).any():
        odd = [*labels[match(columns, labels) < 0].tolist(), *columns[match(labels, columns) < 0].tolist()]
        raise InputError(f"{what} must have the same labels on its rows and columns, but only one has {some(odd)}.")
    if (missing := match(labels, factor.levels) < 0).any():
        raise InputError(
            f"{what} lacks some levels of {factor.name}: {some(factor.levels[missing].tolist())}. Its labels are "
            f"{some(labels.tolist())}. Add those levels to it, or leave their rows out."
        )
    if len(labels) > MAX_LEVELS:
        raise InputError(
            f"{what} has {len(labels):,} levels, and the limit is {MAX_LEVELS:,}. Leave out levels that have no rows."
        )
    try:
        matrix = frame.to_numpy(dtype=float, na_value=np.nan)[:, places]
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers: {error}.") from error
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"{what} is missing or infinite at {labels[i]}, {labels[j]}. Unrelated levels have a zero.")
    i, j = np.unravel_index(np.abs(matrix - matrix.T).argmax(), matrix.shape)
    if abs(matrix[i, j] - matrix[j, i]) > TOLERANCE * np.abs(matrix).max():
        raise InputError(
            f"{what} is not symmetric: it has {matrix[i, j]:g} at {labels[i]}, {labels[j]} and {matrix[j, i]:g} at "
            f"{labels[j]}, {labels[i]}. Give both triangles."
        )
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    if values[0] < -TOLERANCE * values[-1] or values[-1] <= 0:
        raise InputError(
            f"{what} is not a covariance matrix: it must be positive semi-definite and not zero, but its eigenvalues "
            f"run from {values[0]:.3g} to {values[-1]:.3g}. If rounding did that, give it with more digits."
        )
    return KnownCovariance(labels, _root(values, vectors))


def with_unobserved_levels(design: Design, cov: Mapping[str, KnownCovariance]) -> Design:
    """The design with each matrix's other labels as further levels, which have no rows, after those that have."""
    factors = list(design.spec.factors)
    for f, factor in enumerate(factors):
        if factor.name in cov and len(factor.cells.parts) == 1 and factor.size < len(labels := cov[factor.name].labels):
            seen = match(labels, factor.levels)
            levels = labels[np.r_[seen, np.setdiff1d(np.arange(len(labels)), seen)]]
            factors[f] = replace(factor, cells=Cells((CodedColumn(np.arange(len(levels)), levels),)))
    if tuple(factors) == design.spec.factors:
        return design
    return replace(design, spec=replace(design.spec, factors=tuple(factors)))
