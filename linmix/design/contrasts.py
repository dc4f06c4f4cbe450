"""The coding of a factor's levels as columns. The matrices and their labels are formulaic's."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arrays import Floats
from linmix.design.levels import CodedColumn, as_text, match
from linmix.exceptions import InputError, some

CONTRAST_NAMES = ("treatment", "sum", "helmert", "poly", "diff", "SAS")
# What each contrast may be called. MASS's successive differences are formulaic's backward differences.
CONTRAST_SPELLINGS = {**{name: name for name in CONTRAST_NAMES}, "sdif": "diff"}
MAX_STATED_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Coding:
    """The contrast matrix of a factor of m levels, and the labels of its c columns."""

    suffixes: tuple[str, ...]  # per column, what follows the factor's name: `[T.b]`
    size: int  # m
    matrix: Floats | sparse.csr_array | None = None  # (m, c); None for the indicators of the last c levels
    is_treatment: bool = False

    def to_sparse(self) -> sparse.csr_array:
        if self.matrix is not None:
            return sparse.csr_array(self.matrix)
        return sparse.eye_array(self.size, len(self.suffixes), k=len(self.suffixes) - self.size, format="csr")

    def to_dense(self) -> Floats:
        if self.matrix is None:
            return np.eye(self.size, len(self.suffixes), k=len(self.suffixes) - self.size)
        return self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()


@dataclass(frozen=True)
class NamedContrast:
    """A contrast as a formula names it: `contr.sum`, or with arguments, `contr.treatment(base = "b")`."""

    name: str
    base: Any = None
    size: int | None = None  # the number of levels, if the formula states it
    from_patsy: bool = False  # a number in patsy's Treatment(2) is a label, and in R's contr.treatment(2) the size

    def __call__(self, first: Any = None, *, base: Any = None, reference: Any = None, **options: Any) -> Any:
        size = first if not self.from_patsy and isinstance(first, int) else None
        label = reference if first is None or size is not None else first
        if options:
            kind = getattr(_formulaic().ContrastsRegistry, self.name)
            if unknown := sorted(options.keys() - (known := [each.name for each in fields(kind)])):
                raise InputError(f"it has no option {some(unknown)}. Its options are {some(known) or 'none'}")
            return kind(**options)
        if (base, label) != (None, None) and self.name not in ("treatment", "SAS"):
            raise InputError("only treatment coding has a base level")
        return NamedContrast(self.name, base if label is None else str(label), size)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        """Its matrix, for arithmetic such as `contr.sum(2) / 2`."""
        if self.size is None or not 2 <= self.size <= MAX_STATED_LEVELS:
            raise InputError(f"to compute with a contrast, give its number of levels, as in contr.{self.name}(2)")
        levels = pd.Index(np.arange(1, self.size + 1))
        return _coding(CodedColumn(np.arange(self.size), levels), self).to_dense()

    def __repr__(self) -> str:
        return f"contr.{self.name}"


@dataclass(frozen=True, eq=False)
class CompletedContrast:
    """A contrast as `C()` sets it: a matrix of too few columns is completed, and then `how_many` are kept."""

    contrast: Any
    how_many: int | None  # None for all


ORDERED = NamedContrast("poly")  # the contrast of an ordered factor


def named_contrast(text: str) -> NamedContrast:
    """The contrast that text such as "sum" or "contr.sum" names."""
    names = {spelling.lower(): name for spelling, name in CONTRAST_SPELLINGS.items()}
    if (name := names.get(text.lower().removeprefix("contr."))) is None:
        raise InputError(f"{text!r} is no contrast. Choose from {some(CONTRAST_NAMES, 10)}, or give a matrix")
    return NamedContrast(name)


def _formulaic() -> Any:
    """formulaic's contrasts, imported late: treatment coding, the default, does without them."""
    return importlib.import_module("formulaic.transforms.contrasts")


def indicators(levels: pd.Index) -> Coding:
    """A column for each level."""
    return Coding(tuple(f"[{label}]" for label in as_text(levels)), len(levels))


def find_level(factor: CodedColumn, wanted: Any) -> int:
    """The position of a reference level. As in R, a number may also count the levels from 1.

    R counts the levels that have no rows in some calls and not in others, so a number that they shift is refused.
    """
    levels, declared = factor.levels, factor.all_levels
    position = int(match(levels, pd.Index([wanted]))[0])
    if isinstance(wanted, Real) and not isinstance(wanted, bool) and wanted in range(1, len(declared) + 1):
        number = int(float(wanted))
        if factor.has_lost_levels or number > len(levels) or levels[number - 1] != declared[number - 1]:
            raise InputError(f"level number {number} is ambiguous if levels have no rows. Give its label, in quotes")
        if position not in (-1, number - 1):
            raise InputError(
                f"{number} could mean the level labelled {number} or, as in R, level number {number}. "
                f'Put the label in quotes, as in "{number}"'
            )
        return number - 1
    if position < 0:
        raise InputError(f"{wanted!r} is not among its levels: {some(levels.tolist(), 10)}")
    return position


def code_levels(factor: CodedColumn, contrast: Any) -> Coding:
    """The contrasts that a name, a formulaic contrast or a matrix gives a factor. None is treatment coding."""
    levels = factor.levels
    if levels.dtype == np.float64:  # R would merge the levels that agree to 15 digits
        values = np.sort(levels.to_numpy())
        if (is_close := np.diff(values) < np.minimum(1e-14 * np.abs(values[1:]), 0.5)).any():
            pair = some(values[is_close.argmax() :][:2].tolist())
            raise InputError(f"its levels {pair} differ only by rounding error. Round the column first")
    if not isinstance(contrast, CompletedContrast):
        is_vector = isinstance(contrast, list | tuple | np.ndarray | pd.Series) and np.ndim(contrast) == 1
        coding = _coding(factor, contrast)
        return _complete(coding) if is_vector else coding  # as R's contrasts.arg
    coding = _complete(_coding(factor, contrast.contrast))
    if (count := contrast.how_many) is None:
        return coding
    if count not in range(1, len(levels)):
        raise InputError(f"how.many must be a whole number from 1 to {len(levels) - 1}")
    return replace(coding, suffixes=coding.suffixes[: int(count)], matrix=coding.to_dense()[:, : int(count)])


def _complete(coding: Coding) -> Coding:
    """Add orthonormal columns, orthogonal to a constant and to those given, until there are m − 1."""
    if (given := len(coding.suffixes)) >= (size := coding.size) - 1:
        return coding
    matrix = coding.to_dense()
    rest = np.linalg.qr(np.column_stack([np.ones(size), matrix]), mode="complete").Q[:, given + 1 :]
    return Coding((*coding.suffixes, *(f"[{j}]" for j in range(given + 1, size))), size, np.hstack([matrix, rest]))


def _coding(factor: CodedColumn, contrast: Any) -> Coding:
    levels = factor.levels
    labels = as_text(levels)
    if contrast is None:
        return Coding(tuple(f"[T.{label}]" for label in labels[1:]), len(labels), is_treatment=True)
    contrasts = _formulaic()
    if isinstance(contrast, str):
        contrast = named_contrast(contrast)
    if isinstance(contrast, NamedContrast):
        if contrast.size not in (None, len(levels)):
            raise InputError(f"it has {len(levels)} levels, not {contrast.size}. Name a reference level with base =")
        kind = getattr(contrasts.ContrastsRegistry, contrast.name)
        contrast = kind if contrast.base is None else kind(labels[find_level(factor, contrast.base)])
    if isinstance(contrast, type) and issubclass(contrast, contrasts.Contrasts):
        contrast = contrast()
    if isinstance(contrast, contrasts.CustomContrasts):
        contrast = pd.DataFrame(contrast.contrasts, columns=contrast.get_coding_column_names(labels))
    if not isinstance(contrast, contrasts.Contrasts):
        return _from_matrix(levels, contrast)
    is_treatment = isinstance(contrast, contrasts.TreatmentContrasts)
    if is_treatment and contrast.base is not contrasts.UNSET:
        contrast = contrasts.TreatmentContrasts(labels[find_level(factor, str(contrast.base))])
    template = contrast.get_factor_format(labels, reduced_rank=True)
    suffixes = tuple(template.format(name="", field=field) for field in contrast.get_coding_column_names(labels))
    matrix = sparse.csr_array(contrast.get_coding_matrix(labels, sparse=True))
    return Coding(suffixes, len(labels), matrix, is_treatment)


def _from_matrix(levels: pd.Index, contrast: Any) -> Coding:
    """A matrix with a row per level. A frame's own index says which level each row is for."""
    if isinstance(contrast, Mapping):
        contrast = pd.DataFrame(dict(contrast))
    if not np.ndim(contrast):
        raise InputError(f"a contrast is one of {some(CONTRAST_NAMES, 10)}, a formulaic contrast or a matrix")
    names = as_text(contrast.columns) if isinstance(contrast, pd.DataFrame) else None
    if isinstance(contrast, pd.DataFrame | pd.Series) and not isinstance(contrast.index, pd.RangeIndex):
        if ((rows := match(contrast.index, levels)) < 0).any():
            raise InputError(f"its contrast matrix has no row for {some(levels[rows < 0].tolist())}")
        contrast = contrast.iloc[rows]
    matrix = np.array(contrast, dtype=float)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != len(levels) or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(f"a contrast matrix needs a row of finite numbers for each of its {len(levels)} levels")
    if np.linalg.matrix_rank(np.column_stack([np.ones(len(levels)), matrix])) <= matrix.shape[1]:
        raise InputError("the columns of a contrast matrix must be independent of each other and of a constant")
    return Coding(tuple(f"[{name}]" for name in names or range(1, matrix.shape[1] + 1)), len(levels), matrix)
