"""From terms to the columns of a model matrix, in R's order and with R's choice of codings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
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
    levels: pd.Index | None = None  # None if it is numeric
    coding: Coding | None = None  # its contrasts, if it is categorical
    suffixes: tuple[str, ...] = ("",)  # of its columns, if it is numeric

    @property
    def categorical(self) -> bool:
        return self.levels is not None


@dataclass(frozen=True)
class FixedTerm:
    """A term of the fixed effects, and where its columns are in X."""

    name: str
    columns: slice
    variables: tuple[str, ...]
    numeric: tuple[str, ...]  # those of `variables` that are numeric


@dataclass(frozen=True, eq=False)
class _CodedVariable:
    """A variable as one term uses it."""

    name: str
    suffixes: tuple[str, ...]  # one per column
    size: int  # its levels, or its columns if it is numeric
    coding: Coding | None  # contrasts or indicators; None if it is numeric

    @cached_property
    def contrast_matrix(self) -> Floats:
        """The transposed contrast matrix, (columns, levels)."""
        assert self.coding is not None
        return np.ascontiguousarray(self.coding.to_dense(self.size).T)

    def dense(self, values: Values, rows: slice) -> Floats:
        """Its columns on some rows, (columns, n)."""
        value = values[self.name][..., rows]
        return self.contrast_matrix.take(value, axis=1) if self.coding else value.astype(np.float64, copy=False)

    def sparse_coding(self) -> sparse.csr_array:
        return sparse.eye_array(self.size, format="csr") if self.coding is None else self.coding.to_sparse(self.size)


@dataclass(frozen=True, eq=False)
class _TermColumns:
    """The columns of one term: every product of its variables' columns, the first variable varying fastest."""

    term: Term
    parts: tuple[_CodedVariable, ...]
    width: int
    is_wide: bool

    def names(self) -> list[str]:
        if not self.parts:
            return ["Intercept"]
        if len(self.parts) == 1:
            return [self.term[0] + suffix for suffix in self.parts[0].suffixes]
        slowest_first = [part.name for part in reversed(self.parts)]
        typed = [slowest_first.index(name) for name in self.term]
        labels = [[part.name + suffix for suffix in part.suffixes] for part in reversed(self.parts)]
        return [":".join(chosen[i] for i in typed) for chosen in itertools.product(*labels)]

    def fill(self, out: Floats, values: Values, rows: slice) -> None:
        out[:] = reduce(_interact, (part.dense(values, rows) for part in self.parts)) if self.parts else 1.0

    def nonzeros(self, values: Values, rows: slice, size: int) -> tuple[NDArray[np.intp], Floats]:
        """With an indicator for every level: each row's r nonzero columns, and their entries, both (r, n)."""
        positions, entries, stride = np.zeros((1, size), dtype=np.intp), np.ones((1, size)), 1
        for part in self.parts:
            own = values[part.name][..., rows]
            if part.coding is None:
                positions = np.concatenate([positions + j * stride for j in range(part.size)])
                entries = _interact(entries, own)
            else:
                positions += stride * own
            stride *= part.size
        return positions, entries

    def coding(self) -> sparse.csr_array:
        """The map from those indicator columns to the term's own: the Kronecker product of the contrast matrices."""
        return reduce(lambda fast, slow: sparse.kron(slow, fast, "csr"), (part.sparse_coding() for part in self.parts))


def _interact(fast: Floats, slow: Floats) -> Floats:
    """The product of each column of one set with each of the other, the first set varying fastest."""
    with np.errstate(over="call", under="ignore", call=_refuse_overflow):
        return (slow[:, None] * fast).reshape(len(slow) * len(fast), fast.shape[1])


def _refuse_overflow(*_: object) -> None:
    raise InputError("The product of the variables in an interaction is too large for floating point. Rescale them.")


class ColumnLayout:
    """How to build the columns of some terms from the values of their variables."""

    def __init__(self, terms: Terms, variables: Mapping[str, Variable], *, may_be_wide: bool) -> None:
        self.blocks = [_TermColumns((), (), 1, False)] if terms.intercept else []
        order = {name: position for position, name in enumerate(terms.variables)}
        numeric = {name for name in terms.variables if not variables[name].categorical}
        earlier: list[set[str]] = [set()]
        lacks_constant = not terms.intercept
        for term in terms.terms:
            parts = []
            for name in sorted(term, key=order.__getitem__):
                variable = variables[name]
                if variable.levels is None or variable.coding is None:
                    parts.append(_CodedVariable(name, variable.suffixes, len(variable.suffixes), None))
                    continue
                # A factor gets contrasts if an earlier term spans this term without it, and indicators if not. R also
                # counts earlier terms with further numeric variables, which makes the model depend on the coding.
                margin = set(term) - {name}
                is_spanned = any(margin <= other and not (other - margin) & numeric for other in earlier)
                if is_spanned and lacks_constant:
                    is_spanned = lacks_constant = False  # without an intercept, the first factor stands in for it
                coding = variable.coding if is_spanned else indicators(variable.levels)
                parts.append(_CodedVariable(name, coding.suffixes, len(variable.levels), coding))
            earlier.append(set(term))
            from_factors = math.prod(len(part.suffixes) for part in parts if part.coding is not None)
            width = math.prod(len(part.suffixes) for part in parts)
            self.blocks.append(_TermColumns(term, tuple(parts), width, may_be_wide and from_factors > WIDE))
        self.numeric = numeric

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
        return self.dense_width + sum(math.prod(part.size for part in parts if not part.coding) for parts in wide)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks for name in block.names())

    @cached_property
    def terms(self) -> tuple[FixedTerm, ...]:
        terms, start = [], 0
        for block in self.blocks:
            numeric = tuple(name for name in block.term if name in self.numeric)
            terms.append(
                FixedTerm(":".join(block.term) or "Intercept", slice(start, start + block.width), block.term, numeric)
            )
            start += block.width
        return tuple(terms)

    def without(self, position: int) -> ColumnLayout:
        """The columns of all the terms but one, coded as they are here."""
        layout = object.__new__(ColumnLayout)
        layout.blocks, layout.numeric = self.blocks[:position] + self.blocks[position + 1 :], self.numeric
        return layout

    def treatment_coded(self) -> list[str]:
        """The factors that some term codes by treatment contrasts."""
        parts = (part for block in self.blocks for part in block.parts)
        return list(dict.fromkeys(part.name for part in parts if part.coding and part.coding.is_treatment))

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
                start += math.prod(part.size for part in block.parts)
        data, indices = (np.concatenate(arrays).T for arrays in (entries, positions))
        pointers = np.arange(size + 1) * data.shape[1]
        wide = sparse.csr_array((data.ravel(), indices.ravel(), pointers), shape=(size, start))
        return Columns(dense, wide, self._coding)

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
        return ColumnLayout(terms, variables, may_be_wide=may_be_wide)
    return _numeric_layout(terms, tuple(variable.suffixes for variable in used))


@lru_cache(maxsize=256)
def _numeric_layout(terms: Terms, suffixes: tuple[tuple[str, ...], ...]) -> ColumnLayout:
    variables = {name: Variable(name, (), suffixes=own) for name, own in zip(terms.variables, suffixes, strict=True)}
    return ColumnLayout(terms, variables, may_be_wide=False)
