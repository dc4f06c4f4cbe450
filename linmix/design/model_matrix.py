"""From terms to the columns of a model matrix, in R's order and with R's choice of codings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from linmix.arrays import Columns, Floats
from linmix.design.contrasts import Coding, indicators
from linmix.exceptions import InputError
from linmix.formula import Term, Terms

WIDE = 12  # a term is wide, and stored sparsely, if its factors give it more columns than this

# Per variable, (n,) codes if it is categorical and (k, n) numbers if not.
Values = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Variable:
    """Something that terms multiply: a column, or a call such as `factor(k)` or `poly(x, 2)`."""

    name: str
    columns: tuple[str, ...]  # of the data
    coding: Coding  # its contrasts; if it is numeric, the identity matrix on its columns
    levels: pd.Index | None = None  # None if it is numeric

    @classmethod
    def numeric(cls, name: str, columns: tuple[str, ...], suffixes: tuple[str, ...]) -> Variable:
        return cls(name, columns, Coding(suffixes, len(suffixes)))

    @property
    def categorical(self) -> bool:
        return self.levels is not None

    @property
    def suffixes(self) -> tuple[str, ...]:
        return self.coding.suffixes

    @cached_property
    def with_indicators(self) -> Variable:
        """The variable with a column for each level."""
        return self if self.levels is None else replace(self, coding=indicators(self.levels))

    @cached_property
    def _by_level(self) -> Floats:
        return np.ascontiguousarray(self.coding.to_dense().T)

    def dense(self, values: Values, rows: slice) -> Floats:
        """Its columns on some rows, (columns, n)."""
        value = values[self.name][..., rows]
        return self._by_level.take(value, axis=1) if self.categorical else value.astype(np.float64, copy=False)


@dataclass(frozen=True)
class FixedTerm:
    """A term of the fixed effects, and where its columns are in X."""

    name: str
    columns: slice
    variables: tuple[str, ...]
    numeric: tuple[str, ...]  # those of `variables` that are numeric


@dataclass(frozen=True, eq=False)
class _TermColumns:
    """The columns of one term: every product of its variables' columns, the first variable varying fastest."""

    term: Term
    parts: tuple[Variable, ...]  # each with contrasts or indicators, as this term codes it
    width: int
    is_wide: bool

    def names(self) -> list[str]:
        if len(self.parts) == 1:
            return [self.term[0] + suffix for suffix in self.parts[0].suffixes]
        slowest_first = [part.name for part in reversed(self.parts)]
        typed = [slowest_first.index(name) for name in self.term]
        labels = [[part.name + suffix for suffix in part.suffixes] for part in reversed(self.parts)]
        return [":".join(chosen[i] for i in typed) or "Intercept" for chosen in itertools.product(*labels)]

    def fill(self, out: Floats, values: Values, rows: slice) -> None:
        out[:] = reduce(_interact, (part.dense(values, rows) for part in self.parts)) if self.parts else 1.0

    def nonzeros(self, values: Values, rows: slice, size: int) -> tuple[NDArray[np.intp], Floats]:
        """With an indicator for every level: each row's r nonzero columns, and their entries, both (r, n)."""
        positions, entries, stride = np.zeros((1, size), dtype=np.intp), np.ones((1, size)), 1
        for part in self.parts:
            own = values[part.name][..., rows]
            if part.categorical:
                positions += stride * own
            else:
                positions = np.concatenate([positions + j * stride for j in range(len(own))])
                entries = _interact(entries, own)
            stride *= part.coding.size
        return positions, entries

    def coding(self) -> sparse.csr_array:
        """The map from those indicator columns to the term's own: the Kronecker product of the contrast matrices."""
        codings = (part.coding.to_sparse() for part in self.parts)
        return reduce(lambda fast, slow: sparse.kron(slow, fast, "csr"), codings)

    def coded(self, indicators: Floats) -> Floats:
        """`indicators @ coding()`, one variable at a time, so that no Kronecker product is formed."""
        rows = len(indicators)
        values = indicators.T
        for part in reversed(self.parts):  # each turn takes the slowest axis, and leaves its contrasts as the fastest
            values, matrix = values.reshape(part.coding.size, -1).T, part.coding.matrix
            values = values[:, part.coding.size - len(part.suffixes) :] if matrix is None else values @ matrix
        return values.reshape(rows, self.width)


def _interact(fast: Floats, slow: Floats) -> Floats:
    """The product of each column of one set with each of the other, the first set varying fastest."""
    with np.errstate(over="call", under="ignore", call=_refuse_overflow):
        return (slow[:, None] * fast).reshape(len(slow) * len(fast), fast.shape[1])


def _refuse_overflow(*_: object) -> None:
    raise InputError("The product of the variables in an interaction is too large for floating point. Rescale them.")


def indicator_rows(positions: NDArray[np.intp], entries: Floats, width: int) -> sparse.csr_array:
    """The (n, width) matrix whose nonzeros `_TermColumns.nonzeros` gives."""
    per_row, size = positions.shape
    return sparse.csr_array((entries.T.ravel(), positions.T.ravel(), np.arange(size + 1) * per_row), (size, width))


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """How to build the columns of some terms from the values of their variables."""

    blocks: tuple[_TermColumns, ...]

    @classmethod
    def of(cls, terms: Terms, variables: Mapping[str, Variable], *, may_be_wide: bool) -> ColumnLayout:
        blocks = [_TermColumns((), (), 1, False)] if terms.intercept else []
        order = {name: position for position, name in enumerate(terms.variables)}
        numeric = {name for name in terms.variables if not variables[name].categorical}
        earlier: list[set[str]] = [set()]
        lacks_constant = not terms.intercept
        for term in terms.terms:
            parts = {name: variables[name] for name in sorted(term, key=order.__getitem__)}
            factors = [name for name in parts if name not in numeric]
            for name in factors:
                # A factor gets contrasts if an earlier term spans this term without it, and indicators if not. R also
                # counts earlier terms with further numeric variables, which makes the model depend on the coding.
                margin = set(term) - {name}
                is_spanned = any(margin <= other and not (other - margin) & numeric for other in earlier)
                if is_spanned and lacks_constant:
                    is_spanned = lacks_constant = False  # without an intercept, the first factor stands in for it
                if not is_spanned:
                    parts[name] = parts[name].with_indicators
            earlier.append(set(term))
            is_wide = may_be_wide and math.prod(len(parts[name].suffixes) for name in factors) > WIDE
            width = math.prod(len(part.suffixes) for part in parts.values())
            blocks.append(_TermColumns(term, tuple(parts.values()), width, is_wide))
        return cls(tuple(blocks))

    @cached_property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    @cached_property
    def dense_width(self) -> int:
        return sum(block.width for block in self.blocks if not block.is_wide)

    @cached_property
    def row_width(self) -> int:
        """How many numbers are stored for each row."""
        wide = (block.parts for block in self.blocks if block.is_wide)
        return self.dense_width + sum(math.prod(len(p.suffixes) for p in parts if not p.categorical) for parts in wide)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks for name in block.names())

    @cached_property
    def terms(self) -> tuple[FixedTerm, ...]:
        terms, start = [], 0
        for block in self.blocks:
            factors = {part.name for part in block.parts if part.categorical}
            columns, numeric = slice(start, start + block.width), tuple(v for v in block.term if v not in factors)
            terms.append(FixedTerm(":".join(block.term) or "Intercept", columns, block.term, numeric))
            start = columns.stop
        return tuple(terms)

    def treatment_coded(self) -> list[str]:
        """The factors that some term codes by treatment contrasts."""
        parts = (part for block in self.blocks for part in block.parts)
        return list(dict.fromkeys(part.name for part in parts if part.coding.is_treatment))

    def dense(self, values: Values, rows: slice, size: int) -> Floats:
        """The columns that are not wide, (d, n)."""
        out, start = np.empty((self.dense_width, size)), 0
        for block in self.blocks:
            if not block.is_wide:
                block.fill(out[start : start + block.width], values, rows)
                start += block.width
        return out

    def columns(self, values: Values, rows: slice, size: int) -> Columns:
        """The model matrix on some rows, with its wide terms as sparse indicators and their coding."""
        dense = self.dense(values, rows, size)
        if self.dense_width == self.width:
            return Columns(dense)
        positions, entries, start = [], [], 0
        for block in self.blocks:
            if block.is_wide:
                position, entry = block.nonzeros(values, rows, size)
                positions.append(position + start)
                entries.append(entry)
                start += math.prod(part.coding.size for part in block.parts)
        return Columns(dense, indicator_rows(np.concatenate(positions), np.concatenate(entries), start), self._coding)

    @cached_property
    def _coding(self) -> sparse.csr_array:
        """The map from the stored columns, dense ones first, to those of the model matrix."""
        codings = [block.coding() if block.is_wide else sparse.eye_array(block.width) for block in self.blocks]
        is_wide = np.repeat([block.is_wide for block in self.blocks], [coding.shape[0] for coding in codings])
        coding = sparse.csr_array(sparse.block_diag(codings, format="csr"))[is_wide.argsort(kind="stable")]
        coding.eliminate_zeros()
        return coding


def column_layout(terms: Terms, variables: Mapping[str, Variable], *, may_be_wide: bool) -> ColumnLayout:
    """The layout of some terms. Without factors it does not depend on the data, so small fits need not remake it."""
    used = [variables[name] for name in terms.variables]
    if any(variable.categorical for variable in used):
        return ColumnLayout.of(terms, variables, may_be_wide=may_be_wide)
    return _numeric_layout(terms, tuple(variable.suffixes for variable in used))


@lru_cache(maxsize=256)
def _numeric_layout(terms: Terms, suffixes: tuple[tuple[str, ...], ...]) -> ColumnLayout:
    variables = {name: Variable.numeric(name, (), own) for name, own in zip(terms.variables, suffixes, strict=True)}
    return ColumnLayout.of(terms, variables, may_be_wide=False)
