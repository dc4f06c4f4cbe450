"""The coding of a factor's levels as columns. The matrices and their labels are formulaic's."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arrays import Floats
from linmix.design.levels import match, spell
from linmix.exceptions import InputError, some

NAMES = ("treatment", "sum", "helmert", "poly", "diff", "SAS")


@dataclass(frozen=True, eq=False)
class Coding:
    """Columns for a factor of m levels."""

    suffixes: tuple[str, ...]  # per column, what follows the factor's name: `[T.b]`
    matrix: Floats | sparse.csr_array | None = None  # (m, c); None for the indicators of the last c levels
    is_treatment: bool = False

    def to_sparse(self, size: int) -> sparse.csr_array:
        if self.matrix is not None:
            return sparse.csr_array(self.matrix)
        return sparse.eye_array(size, len(self.suffixes), k=len(self.suffixes) - size, format="csr")

    def to_dense(self, size: int) -> Floats:
        if self.matrix is None:
            return np.eye(size, len(self.suffixes), k=len(self.suffixes) - size)
        return self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()


@dataclass(frozen=True)
class Named:
    """A contrast as a formula names it: `contr.sum`, or with arguments, `contr.treatment(base = "b")`."""

    name: str
    base: Any = None
    size: int | None = None  # the number of levels, if the formula states it
    counts: bool = True  # whether a number is R's count or position, or patsy's label

    def __call__(self, first: Any = None, *, base: Any = None, reference: Any = None, **options: Any) -> Any:
        size = first if self.counts and isinstance(first, int) else None
        label = reference if first is None or size is not None else first
        if options:
            return getattr(_formulaic().ContrastsRegistry, self.name)(**options)
        if (base, label) != (None, None) and self.name not in ("treatment", "SAS"):
            raise InputError("only treatment coding has a base level")
        return Named(self.name, base if label is None else str(label), size)


def _formulaic() -> Any:
    """Its contrasts, imported late: treatment coding, the default, does without them."""
    return importlib.import_module("formulaic.transforms.contrasts")


def indicators(levels: pd.Index) -> Coding:
    return Coding(tuple(f"[{label}]" for label in spell(levels)))


def find_level(levels: pd.Index, wanted: Any) -> int:
    """The position of a reference level. As in R, a number may also count the levels from 1."""
    position = int(match(levels, pd.Index([wanted]))[0])
    if isinstance(wanted, int) and not isinstance(wanted, bool) and 1 <= wanted <= len(levels):
        if position not in (-1, wanted - 1):
            raise InputError(
                f"{wanted} could mean the level labelled {wanted} or, as in R, level number {wanted}. "
                f'Put the label in quotes, as in "{wanted}"'
            )
        return wanted - 1
    if position < 0:
        raise InputError(f"{wanted!r} is not among its levels: {some(levels.tolist(), 10)}")
    return position


def code_levels(levels: pd.Index, contrast: Any) -> Coding:
    """The reduced coding that a name, a formulaic contrast or a matrix gives. None is treatment coding."""
    labels = spell(levels)
    if contrast is None:
        return Coding(tuple(f"[T.{label}]" for label in labels[1:]), is_treatment=True)
    contrasts = _formulaic()
    if isinstance(contrast, str):
        names = {name.lower(): name for name in NAMES}
        if (name := names.get(contrast.lower().removeprefix("contr."))) is None:
            raise InputError(f"{contrast!r} is no contrast. Choose from {some(NAMES, len(NAMES))}, or give a matrix")
        contrast = Named(name)
    if isinstance(contrast, Named):
        if contrast.size not in (None, len(levels)):
            raise InputError(f"it has {len(levels)} levels, not {contrast.size}. Name a reference level with base =")
        kind = getattr(contrasts.ContrastsRegistry, contrast.name)
        contrast = kind if contrast.base is None else kind(labels[find_level(levels, contrast.base)])
    if isinstance(contrast, type) and issubclass(contrast, contrasts.Contrasts):
        contrast = contrast()
    if isinstance(contrast, contrasts.CustomContrasts):
        contrast = pd.DataFrame(contrast.contrasts, columns=contrast.get_coding_column_names(labels))
    if not isinstance(contrast, contrasts.Contrasts):
        return _custom(levels, contrast)
    is_treatment = isinstance(contrast, contrasts.TreatmentContrasts)
    if is_treatment and contrast.base is not contrasts.UNSET:
        contrast = contrasts.TreatmentContrasts(labels[find_level(levels, str(contrast.base))])
    template = contrast.get_factor_format(labels, reduced_rank=True)
    suffixes = tuple(template.format(name="", field=field) for field in contrast.get_coding_column_names(labels))
    return Coding(suffixes, sparse.csr_array(contrast.get_coding_matrix(labels, sparse=True)), is_treatment)


def _custom(levels: pd.Index, contrast: Any) -> Coding:
    """A matrix with a row per level. A frame's own index says which level each row is for."""
    if isinstance(contrast, Mapping):
        contrast = pd.DataFrame(dict(contrast))
    if not np.ndim(contrast):
        raise InputError(f"a contrast is one of {some(NAMES, len(NAMES))}, a formulaic contrast or a matrix")
    names = spell(contrast.columns) if isinstance(contrast, pd.DataFrame) else None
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
    return Coding(tuple(f"[{name}]" for name in names or range(1, matrix.shape[1] + 1)), matrix)
