"""The model specification: the levels, contrasts and transforms that turn any rows, old or new, into X and Z."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Columns, Floats, Ints, Rows
from linmix.design.bound_formula import BoundFormula, columns_of
from linmix.design.columns import Basis
from linmix.design.contrasts import Coding, indicators
from linmix.design.expressions import check_rowwise
from linmix.design.frames import InputFrame, is_partitioned
from linmix.design.labels import as_factor_call, check_labels, is_text, to_list
from linmix.design.levels import Cells, match
from linmix.design.model_frame import ModelFrame, check_room, read_model_frame
from linmix.design.model_matrix import ColumnLayout, FixedTerm, Values, Variable
from linmix.design.variables import EvaluatedVariables, evaluate
from linmix.exceptions import InputError, some
from linmix.pickling import PicklesWithoutCache

CHUNK_ROWS = 2**16
CHUNK_VALUES = 2**22  # fewer rows go in a chunk of very many columns


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """The factor on the right of the bar in a random term."""

    name: str
    columns: tuple[str, ...]  # of the data
    cells: Cells = field(repr=False)

    @property
    def size(self) -> int:
        return len(self.cells)

    @property
    def levels(self) -> pd.Index:
        return self.cells.labels


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """A random-effects term such as `(x | g)`, on one grouping factor."""

    text: str
    factor: int  # its position in `ModelSpec.factors`
    structure: str  # us, diag, cs or ar1
    hom: bool  # whether its columns share one variance
    variables: tuple[str, ...]  # left of the bar
    layout: ColumnLayout = field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names


@dataclass(frozen=True, eq=False)
class EncodedVariables:
    """The variables of a model frame, with factors coded by the model's levels: enough to build X and Z."""

    size: int
    values: Values
    codes: tuple[Ints, ...]  # per grouping factor, each row's level
    response: Floats | None
    offset: Floats | None
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class NewRows:
    """The arrays of rows to predict. Rows with missing values are left out, and `align` puts NaN in their place."""

    spec: ModelSpec = field(repr=False)
    encoded: EncodedVariables = field(repr=False)
    table: ModelFrame = field(repr=False)

    @cached_property
    def rows(self) -> Rows:
        return self.spec.all_rows(self.encoded)

    @property
    def offset(self) -> Floats | None:
        return self.encoded.offset

    def chunks(self, size: int, span: slice = slice(None)) -> Iterator[tuple[slice, Rows]]:
        """The rows of `span`, built `size` at a time, each with its place among all."""
        first, last, _ = span.indices(self.encoded.size)
        for start in range(first, last, size):
            at = slice(start, min(start + size, last))
            yield at, self.spec.rows(self.encoded, at)

    @property
    def index(self) -> pd.Index:
        return self.table.index

    @property
    def kept(self) -> Ints | None:
        return self.table.kept

    def align(self, values: Any) -> pd.Series:
        return self.table.align(values)


@dataclass(frozen=True, eq=False)
class ModelSpec(PicklesWithoutCache):
    """A formula with its levels, contrasts and transforms fixed. It holds no rows."""

    bound_formula: BoundFormula = field(repr=False)
    variables: Mapping[str, Variable]  # those in X or Z, by name
    factors: tuple[GroupingFactor, ...]
    random: tuple[RandomTerm, ...]
    layout: ColumnLayout = field(repr=False)  # of X
    value_kinds: Mapping[str, str] = field(repr=False)  # per column of the data, what it held
    meant: frozenset[str] = field(repr=False)  # the columns whose labels are taken as they are

    @property
    def formula(self) -> str:
        return self.bound_formula.formula.text

    @property
    def response(self) -> str | None:
        return None if self.bound_formula.response is None else self.bound_formula.response.node.label

    @property
    def x_names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def terms(self) -> tuple[FixedTerm, ...]:
        return self.layout.terms

    def slope_columns(self, term: RandomTerm) -> list[str]:
        """The columns of the data that stand left of a term's bar."""
        return [column for name in term.variables for column in self.variables[name].columns]

    def effect_names(self, factor: int) -> list[str]:
        """The columns of all the terms on a grouping factor. A name that two terms have comes twice."""
        return [name for term in self.random if term.factor == factor for name in term.names]

    @cached_property
    def recoded(self) -> ModelSpec:
        """The same span of X with an indicator for every level, and an intercept if a term of factors implies one."""
        terms, variables = self.bound_formula.formula.fixed, dict(self.variables)
        partial = set()
        for name in terms.variables:
            variable = variables[name]
            if variable.levels is None or variable.coding is None:
                continue
            if len(variable.coding.suffixes) == len(variable.levels) - 1:
                coding = indicators(variable.levels)
            else:  # with fewer contrasts than levels less one, indicators would change the model
                matrix = variable.coding.to_dense(len(variable.levels))
                coding = Coding(variable.coding.suffixes, matrix - matrix.mean(axis=0))
                partial.add(name)
            variables[name] = replace(variable, coding=coding)
        if not partial and any(not term.numeric for term in self.terms):
            terms = replace(terms, intercept=True)
        return replace(self, variables=variables, layout=ColumnLayout(terms, variables, may_be_wide=True))

    def apply(self, new: Any, *, factors: Iterable[int] | None = None, allow_new_levels: bool = False) -> NewRows:
        """The arrays of new rows, under the transforms and levels of the fit.

        Parameters
        ----------
        new : frame
            It needs no response.
        factors : iterable of int, optional
            The grouping factors whose codes are wanted; all by default. The others get the code -1, and their
            columns may be absent. So may the columns left of their bars, whose Z is then zero.
        allow_new_levels : bool
            Whether an unseen level of a grouping factor gets the code -1, in place of an error.

        Returns
        -------
        NewRows
        """
        if is_partitioned(new):
            raise InputError("This needs the new rows at hand, and those of a Dask frame are not. Compute it first.")
        frame, bound_formula = InputFrame(new), self.bound_formula
        wanted = list(range(len(self.factors)) if factors is None else factors)
        names = dict.fromkeys(bound_formula.formula.fixed.variables)
        for term in self.random:
            if term.factor in wanted or all(column in frame.keys for column in self.slope_columns(term)):
                names.update(dict.fromkeys(term.variables))
        groups = [name for i in wanted for name in bound_formula.factors[i]]
        needed = [*(bound_formula.variables[name] for name in (*names, *groups)), *bound_formula.offsets]
        for expression in needed:
            check_rowwise(expression)
            for column in expression.columns:
                if column not in frame.keys:
                    raise expression.node.error(frame.lacks(column, "The new data"))
        table = read_model_frame({name: frame[name] for name in columns_of(needed)}, frame.index, groups=groups)
        self.check_value_kinds(table)
        kinds = {name: self.variables[name].categorical for name in names}
        evaluated = evaluate(bound_formula, table, categorical=kinds, factors=wanted, response=False)
        encoded = self.encode(evaluated, allow_new_levels=allow_new_levels)
        return NewRows(self, encoded, table)

    def check_value_kinds(self, table: ModelFrame) -> None:
        """Refuse new rows that hold dates where the fit had numbers, or the like. Text is checked where it is used."""
        for name, kind in table.value_kinds.items() if len(table) else ():
            if kind != (known := self.value_kinds[name]) and "text" not in (kind, known):
                raise InputError(
                    f"{name!r} holds {kind} in the new data, but the model was fitted on {known}. Convert it to those."
                )

    def encode(self, evaluated: EvaluatedVariables, *, allow_new_levels: bool = False) -> EncodedVariables:
        """Recode factors from a model frame's own levels to the model's."""
        values: dict[str, Floats | Ints] = {}
        size, codes = len(evaluated.table), []
        for name, value in evaluated.predictors.items():
            levels = self.variables[name].levels
            if isinstance(value, Basis):
                values[name] = value.values
            elif levels is None or value.levels is levels:
                values[name] = value.codes
            else:
                if ((positions := match(levels, value.levels)) < 0).any():
                    raise InputError(
                        f"{name!r} has levels that the model was not fitted on: "
                        f"{some(value.levels[positions < 0].tolist())}. It knows {some(levels.tolist(), 10)}."
                    )
                values[name] = positions[value.codes]
        for i, factor in enumerate(self.factors):
            if i not in evaluated.groups:
                codes.append(np.full(size, -1, dtype=np.intp))
                continue
            own, cells = evaluated.groups[i]
            if cells is not factor.cells:
                if ((positions := factor.cells.find(cells)) < 0).any() and not allow_new_levels:
                    raise InputError(
                        f"{factor.name!r} has levels that the model was not fitted on: "
                        f"{some(cells.labels[positions < 0].tolist())}. Pass allow_new_levels=True to give them the "
                        "population's mean."
                    )
                if (positions < 0).any():
                    self._check_new_labels(self.bound_formula.factors[i], factor.cells + cells)
                own = positions[own]
            codes.append(own)
        return EncodedVariables(
            size, values, tuple(codes), evaluated.response, evaluated.offset, evaluated.table.weights
        )

    def _check_new_labels(self, names: Iterable[str], cells: Cells) -> None:
        """Refuse a new level that is a mark of a missing value, or a fitted level in another case."""
        for name, part in zip(names, cells.parts, strict=True):
            if name in self.value_kinds and name not in self.meant and is_text(part.levels):
                check_labels(name, to_list(part.levels), f"fit the model with {as_factor_call(name)}")

    @cached_property
    def _row_width(self) -> int:
        return self.layout.row_width + sum(term.layout.width for term in self.random)

    @property
    def chunk_rows(self) -> int:
        """The rows in a chunk. With very many levels there are more, since each chunk makes sums for every level."""
        width = max(self._row_width, 1)
        visits = 2 * max((factor.size for factor in self.factors), default=0)
        return max(1, min(CHUNK_ROWS, CHUNK_VALUES // width), min(visits, 2 * CHUNK_VALUES // width))

    def chunks(self, size: int) -> Iterator[slice]:
        return (slice(start, min(start + self.chunk_rows, size)) for start in range(0, size, self.chunk_rows))

    def all_rows(self, encoded: EncodedVariables) -> Rows:
        check_room(encoded.size, self._row_width)
        return self.rows(encoded, slice(0, encoded.size))

    def x(self, encoded: EncodedVariables, rows: slice) -> Columns:
        return self.layout.columns(encoded.values, rows, rows.stop - rows.start)

    def rows(self, encoded: EncodedVariables, rows: slice) -> Rows:
        size = rows.stop - rows.start
        Z = tuple(
            term.layout.dense(encoded.values, rows, size)
            if all(name in encoded.values for name in term.variables)
            else np.zeros((term.layout.width, size))
            for term in self.random
        )
        weights = None if encoded.weights is None else encoded.weights[rows]
        return Rows(self.x(encoded, rows), self.y(encoded, rows), weights, tuple(c[rows] for c in encoded.codes), Z)

    @staticmethod
    def y(encoded: EncodedVariables, rows: slice) -> Floats:
        if encoded.response is None:
            return np.zeros(rows.stop - rows.start)
        return encoded.response[rows] if encoded.offset is None else encoded.response[rows] - encoded.offset[rows]
