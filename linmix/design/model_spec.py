"""The model specification: the levels, contrasts and transforms that turn any rows, old or new, into X and Z."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints, Rows
from linmix.design.bound_formula import BoundFormula, columns_of
from linmix.design.columns import Basis
from linmix.design.contrasts import Coding
from linmix.design.expressions import check_rowwise
from linmix.design.frames import InputFrame, is_partitioned
from linmix.design.labels import as_factor_call, check_labels, is_text, to_list
from linmix.design.levels import Cells, match
from linmix.design.model_frame import ModelFrame, check_room
from linmix.design.model_matrix import ColumnLayout, FixedTerm, Values, Variable
from linmix.design.variables import EvaluatedVariables, evaluate
from linmix.exceptions import InputError, some
from linmix.pickling import PicklesWithoutCache

CHUNK_ROWS = 2**16
CHUNK_VALUES = 2**22  # fewer rows go in a chunk of very many columns
_DENSE_INDICATORS = 100  # columns, up to which setting up a sparse matrix costs more than it saves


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
    structure: str  # its name in `TERM_FORMS`
    hom: bool  # whether its columns share one variance
    variables: tuple[str, ...]  # left of the bar
    layout: ColumnLayout = field(repr=False)
    rank: int | None = None  # of its covariance, under `rr`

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

    def y(self, rows: slice) -> Floats:
        """The response less the offset, on some rows; zeros if there is no response."""
        if self.response is None:
            return np.zeros(rows.stop - rows.start)
        return self.response[rows] if self.offset is None else self.response[rows] - self.offset[rows]


@dataclass(frozen=True, eq=False)
class NewRows:
    """The arrays of rows to predict. Rows with missing values are left out, and `align` puts NaN in their place."""

    spec: ModelSpec = field(repr=False)
    encoded: EncodedVariables = field(repr=False)
    model_frame: ModelFrame = field(repr=False)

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
        return self.model_frame.index

    def align(self, values: Any) -> pd.Series:
        return self.model_frame.align(values)


@dataclass(frozen=True, eq=False)
class ModelSpec(PicklesWithoutCache):
    """A formula with its levels, contrasts and transforms fixed. It holds no rows."""

    bound_formula: BoundFormula = field(repr=False)
    variables: Mapping[str, Variable]  # those in X or Z, by name
    factors: tuple[GroupingFactor, ...]
    random: tuple[RandomTerm, ...]
    layout: ColumnLayout = field(repr=False)  # of X
    value_kinds: Mapping[str, str] = field(repr=False)  # per column of the data, what it held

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
        terms, variables = self.bound_formula.formula.fixed, {}
        spans_all_levels = True
        for name, variable in self.variables.items():
            if name in terms.variables and len(variable.suffixes) < variable.coding.size - 1:
                matrix = variable.coding.to_dense()  # with so few contrasts, indicators would change the model
                coding = Coding(variable.suffixes, len(matrix), matrix - matrix.mean(axis=0))
                variables[name], spans_all_levels = replace(variable, coding=coding), False
            else:
                variables[name] = variable.with_indicators if name in terms.variables else variable
        if spans_all_levels and any(not term.numeric for term in self.terms):
            terms = replace(terms, intercept=True)
        layout = ColumnLayout.of(terms, variables, may_be_wide=False)
        if layout.width > _DENSE_INDICATORS:
            layout = ColumnLayout.of(terms, variables, may_be_wide=True)
        return replace(self, variables=variables, layout=layout)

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
        frame, bound_formula = InputFrame(new), replace(self.bound_formula, response=None)
        wanted = list(range(len(self.factors)) if factors is None else factors)
        names = dict.fromkeys(bound_formula.formula.fixed.variables)
        for term in self.random:
            if term.factor in wanted or all(column in frame.keys for column in self.slope_columns(term)):
                names.update(dict.fromkeys(term.variables))
        fixed_columns = columns_of(bound_formula.with_offsets(bound_formula.formula.fixed.variables))
        needed = bound_formula.with_offsets([*names, *(name for i in wanted for name in bound_formula.factors[i])])
        for expression in needed:
            check_rowwise(expression)
            for column in expression.columns:
                if column not in frame.keys:
                    advice = "" if column in fixed_columns else " For the population's prediction, pass re=False."
                    raise expression.node.error(frame.lacks(column, "The new data") + advice)
        model_frame = bound_formula.read(frame, columns_of(needed))
        self.check_value_kinds(model_frame)
        kinds = {name: self.variables[name].categorical for name in names}
        evaluated = evaluate(bound_formula, model_frame, categorical=kinds, factors=wanted)
        return NewRows(self, self.encode(evaluated, allow_new_levels=allow_new_levels), model_frame)

    def check_value_kinds(self, model_frame: ModelFrame) -> None:
        """Refuse new rows that hold dates where the fit had numbers, or the like. Text is checked where it is used."""
        for name, kind in model_frame.value_kinds.items() if len(model_frame) else ():
            if kind != (known := self.value_kinds[name]) and "text" not in (kind, known):
                raise InputError(
                    f"{name!r} holds {kind} in the new data, but the model was fitted on {known}. Convert it to those."
                )

    def encode(self, evaluated: EvaluatedVariables, *, allow_new_levels: bool = False) -> EncodedVariables:
        """Recode factors from a model frame's own levels to the model's."""
        values: dict[str, Floats | Ints] = {}
        size, codes = len(evaluated.model_frame), []
        for name, value in evaluated.predictors.items():
            levels = self.variables[name].levels
            if isinstance(value, Basis):
                values[name] = value.values
            elif levels is None or value.levels is levels:
                values[name] = value.codes
            else:
                if ((positions := match(levels, value.levels)) < 0).any():
                    raise _unknown_levels(name, value.levels[positions < 0], f"It knows {some(levels.tolist(), 10)}.")
                values[name] = positions[value.codes]
        for i, factor in enumerate(self.factors):
            if i not in evaluated.groups:
                codes.append(np.full(size, -1, dtype=np.intp))
                continue
            own, cells = evaluated.groups[i]
            if cells is not factor.cells:
                if ((positions := factor.cells.find(cells)) < 0).any():
                    if not allow_new_levels:
                        advice = "Pass allow_new_levels=True to give them the population's mean."
                        raise _unknown_levels(factor.name, cells.labels[positions < 0], advice)
                    self._check_new_labels(self.bound_formula.factors[i], factor.cells + cells)
                own = positions[own]
            codes.append(own)
        weights = evaluated.model_frame.weights
        return EncodedVariables(size, values, tuple(codes), evaluated.response, evaluated.offset, weights)

    def _check_new_labels(self, names: tuple[str, ...], cells: Cells) -> None:
        """Refuse a new level that is a mark of a missing value, or a fitted level in another case."""
        columns = self.bound_formula.bare_columns(names)
        for label, part in zip(names, cells.parts, strict=True):
            if (name := columns.get(label)) and name not in self.bound_formula.meant and is_text(part.levels):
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

    def rows(self, encoded: EncodedVariables, rows: slice) -> Rows:
        size = rows.stop - rows.start
        Z = tuple(
            term.layout.dense(encoded.values, rows, size)
            if all(name in encoded.values for name in term.variables)
            else np.zeros((term.layout.width, size))
            for term in self.random
        )
        weights = None if encoded.weights is None else encoded.weights[rows]
        X = self.layout.columns(encoded.values, rows, size)
        return Rows(X, encoded.y(rows), weights, tuple(codes[rows] for codes in encoded.codes), Z)


def _unknown_levels(name: str, levels: pd.Index, advice: str) -> InputError:
    return InputError(f"{name!r} has levels that the model was not fitted on: {some(levels.tolist())}. {advice}")
