"""`cov=`: known covariances among a grouping factor's levels, checked and matched by label."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from linmix.arguments import factor_named
from linmix.arrays import Floats, Rows, add_up
from linmix.covariance.levels import DenseLevels, LevelCovariance
from linmix.design import Design, GroupingFactor
from linmix.design.labels import tidy
from linmix.design.levels import Cells, CodedColumn, match
from linmix.exceptions import InputError, some
from linmix.fitting.pedigree import TOO_LARGE_ADVICE, Pedigree, pedigree_levels

MAX_LEVELS = 10_000  # with rows, of a dense matrix
CHECKED_LEVELS = 2000  # up to which the whole of a matrix is checked, and not only its part among the levels with rows
TOLERANCE = 1e-6  # of the largest entry or eigenvalue: what single precision may have done to the matrix
STRIP = 256  # rows of a matrix that are compared with its columns at a time


@dataclass(frozen=True, eq=False)
class KnownCovariance:
    """One factor's matrix or pedigree."""

    labels: pd.Index
    among: Callable[[pd.Index, int], LevelCovariance]  # from the factor's levels, and how many of the first have rows
    advice: str = "Fit fewer traits or levels. A Pedigree is far cheaper than its matrix."  # if a model is too large


def level_covariances(design: Design, cov: Mapping[str, KnownCovariance]) -> dict[int, LevelCovariance]:
    """By the number of the factor, for a design that `with_unobserved_levels` has returned."""
    factors = design.spec.factors
    counts = add_up(design, partial(_count_rows, [factor.size for factor in factors])) if cov else ()
    return {
        f: cov[factor.name].among(factor.levels, int(np.flatnonzero(counts[f])[-1]) + 1)
        for f, factor in enumerate(factors)
        if factor.name in cov
    }


def _count_rows(sizes: list[int], rows: Rows) -> tuple[Floats, ...]:
    pairs = zip(rows.codes, sizes, strict=True)
    return tuple(np.bincount(codes, minlength=size).astype(np.float64) for codes, size in pairs)


def _dense_levels(what: str, labels: pd.Index, matrix: Floats, levels: pd.Index, observed: int) -> DenseLevels:
    if observed > MAX_LEVELS:
        raise InputError(
            f"{what} has {observed:,} levels with rows, and the limit is {MAX_LEVELS:,}. If it comes from a pedigree, "
            "pass linmix.Pedigree(frame) in its place."
        )
    places = match(labels, levels)
    part = matrix[np.ix_(places[:observed], places[:observed])]
    values, vectors = np.linalg.eigh((part + part.T) / 2)
    _check_spectrum(what, values)
    kept = values > max(1e-12 * values[-1], -2 * values[0])  # without the directions that only rounding has
    return DenseLevels(matrix, places, vectors[:, kept] * np.sqrt(values[kept]))


def _check_spectrum(what: str, values: Floats) -> None:
    if values[0] < -TOLERANCE * values[-1] or values[-1] <= 0:
        raise InputError(
            f"{what} is not a covariance matrix: it must be positive semi-definite and not zero, but it has "
            f"eigenvalues from {values[0]:.3g} to {values[-1]:.3g}. If rounding did that, give it with more digits."
        )


def read_cov(cov: Any, design: Design) -> dict[str, KnownCovariance]:
    """The user's argument, by the name of the factor."""
    if cov is None:
        return {}
    if not isinstance(cov, Mapping):
        raise InputError(
            "cov must be a dict from grouping factor to a labelled matrix or a Pedigree, such as {'animal': K}."
        )
    known = {}
    for name, given in cov.items():
        factor = design.spec.factors[factor_named(design.spec, name)]
        known[name] = (_read_pedigree if isinstance(given, Pedigree) else _read_matrix)(given, factor)
    return known


def _read_pedigree(pedigree: Pedigree, factor: GroupingFactor) -> KnownCovariance:
    if len(factor.cells.parts) > 1:
        raise InputError(f"A pedigree is for a single column of animals, and {factor.name} is an interaction.")
    places = match(pedigree.labels, factor.levels)
    if (places < 0).any():
        raise InputError(
            f"Some levels of {factor.name} are not in the pedigree: {some(factor.levels[places < 0].tolist())}. Its "
            f"animals are {some(pedigree.labels[:6].tolist())}. Give each a row, with blanks for unknown parents, or "
            "leave out its records. Where the column names a parent, make an unknown one a missing value."
        )
    return KnownCovariance(pedigree.labels, partial(pedigree_levels, pedigree), TOO_LARGE_ADVICE)


def _read_matrix(frame: Any, factor: GroupingFactor) -> KnownCovariance:
    what = f"cov[{factor.name!r}]"
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"{what} must be a pandas frame with the levels of {factor.name} as its index and columns, so that they "
            "are matched by label: pd.DataFrame(K, index=levels, columns=levels). "
            "For a pedigree, pass linmix.Pedigree(frame)."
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
        raise InputError(
            f"{what} must have the same labels on its rows and columns, but only one has {some(odd)}. For a table of "
            "animals and their parents, pass linmix.Pedigree(frame)."
        )
    if (missing := match(labels, factor.levels) < 0).any():
        raise InputError(
            f"{what} lacks some levels of {factor.name}: {some(factor.levels[missing].tolist())}. Its labels are "
            f"{some(labels.tolist())}. Add those levels to it, or leave their rows out."
        )
    try:
        matrix = frame.to_numpy(dtype=float, na_value=np.nan).T[places]  # pandas keeps a frame column by column
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers: {error}.") from error
    _check_entries(what, matrix.T, labels)
    if factor.size < len(labels) <= CHECKED_LEVELS:
        shifted = matrix + TOLERANCE * matrix.diagonal().max() * np.eye(len(matrix))
        if lapack.dpotrf(shifted, overwrite_a=True)[1]:
            _check_spectrum(what, np.asarray(np.linalg.eigvalsh(matrix), np.float64))
    return KnownCovariance(labels, partial(_dense_levels, what, labels, matrix))


def _check_entries(what: str, matrix: Floats, labels: pd.Index) -> None:
    """Refuse a matrix that is not finite and symmetric, or that has a correlation beyond one."""
    largest = max(matrix.max(), -matrix.min())
    if not np.isfinite(largest):
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"{what} is missing or infinite at {labels[i]}, {labels[j]}. Unrelated levels have a zero.")
    sds = np.sqrt(np.maximum(matrix.diagonal(), 0))
    for start in range(0, len(matrix), STRIP):
        own, earlier = slice(start, start + STRIP), slice(start + STRIP)
        strip = matrix[earlier, own]
        if (wrong := np.abs(strip - matrix[own, earlier].T) > TOLERANCE * largest).any():
            i, j = np.argwhere(wrong)[0] + [0, start]
            raise InputError(
                f"{what} is not symmetric: it has {matrix[i, j]:g} at {labels[i]}, {labels[j]} and {matrix[j, i]:g} "
                f"at {labels[j]}, {labels[i]}. Give both triangles."
            )
        if (wrong := np.abs(strip) > np.outer(sds[earlier], sds[own]) + 1e-3 * largest).any():
            i, j = np.argwhere(wrong)[0] + [0, start]
            raise InputError(
                f"{what} is not a covariance matrix: it must be positive semi-definite, but it has {matrix[i, j]:g} "
                f"at {labels[i]}, {labels[j]}, whose variances are {matrix[i, i]:g} and {matrix[j, j]:g}."
            )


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
