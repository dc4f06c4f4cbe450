"""A formula's variables evaluated on one model frame, and a summary of their levels that adds over partitions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.design.bound_formula import BoundFormula
from linmix.design.columns import Basis, as_factor
from linmix.design.expressions import errors_at, evaluate_finite, evaluate_numbers
from linmix.design.labels import as_factor_call
from linmix.design.levels import Cells, CodedColumn, concatenate, cross
from linmix.design.model_frame import ModelFrame
from linmix.exceptions import InputError


@dataclass(frozen=True, eq=False)
class LevelSummary:
    """The levels and types of the variables: all that a model specification needs to know of the rows."""

    nobs: int
    kinds: Mapping[str, Cells | tuple[str, ...]]  # per predictor, its levels or the suffixes of its numeric columns
    groups: Mapping[int, Cells]
    times: frozenset[str]  # the predictors that are dates or durations
    value_kinds: Mapping[str, str]  # per column, what it holds
    labels: Mapping[str, CodedColumn]  # per text column whose labels are to be checked, its levels
    meant: frozenset[str]  # the columns whose labels are taken as they are

    def __add__(self, other: LevelSummary) -> LevelSummary:
        kinds: dict[str, Cells | tuple[str, ...]] = {}
        for name, kind in self.kinds.items():
            if isinstance(kind, Cells) and isinstance(theirs := other.kinds[name], Cells):
                kinds[name] = kind + theirs
            elif kind == other.kinds[name]:
                kinds[name] = kind
            else:
                raise InputError(
                    f"{name!r} holds numbers in some partitions and something else in others. Convert it to numbers, "
                    f"or write {as_factor_call(name)} if its values are labels."
                )
        groups = {i: cells + other.groups[i] for i, cells in self.groups.items()}
        labels = {**self.labels, **other.labels}
        labels |= {name: concatenate(own, labels[name]) for name, own in self.labels.items() if name in other.labels}
        return LevelSummary(
            self.nobs + other.nobs,
            kinds,
            groups,
            self.times | other.times,
            self.value_kinds,
            labels,
            self.meant | other.meant,
        )


@dataclass(frozen=True, eq=False)
class EvaluatedVariables:
    """The variables on the rows of one model frame, with factors coded by that frame's own levels."""

    table: ModelFrame
    predictors: Mapping[str, Basis | CodedColumn]
    groups: Mapping[int, tuple[Ints, Cells]]  # by the factor's position in the bound formula
    response: Floats | None
    offset: Floats | None

    def level_summary(self) -> LevelSummary:
        kinds = {
            name: cross([value])[1] if isinstance(value, CodedColumn) else value.labels
            for name, value in self.predictors.items()
        }
        times = frozenset(
            name
            for name, column in self.table.columns.items()
            if isinstance(column, CodedColumn)
            and isinstance(kinds.get(name), tuple)
            and column.levels.dtype.kind in "Mm"
        )
        groups = {i: cells for i, (_, cells) in self.groups.items()}
        meant = frozenset(
            name for name, c in self.table.columns.items() if isinstance(c, CodedColumn) and c.labels_are_meant
        )
        return LevelSummary(
            len(self.table), kinds, groups, times, self.table.value_kinds, self.table.unchecked_labels, meant
        )


def evaluate(
    bound_formula: BoundFormula,
    table: ModelFrame,
    *,
    categorical: Mapping[str, bool] | None = None,
    factors: Iterable[int] | None = None,
    response: bool = True,
) -> EvaluatedVariables:
    """Evaluate a formula's variables on a model frame.

    `categorical` names the predictors wanted, and says which are factors; by default all, as their values suggest.
    `factors` gives the positions of the grouping factors wanted; by default all.
    """
    predictors: dict[str, Basis | CodedColumn] = {}
    for name in bound_formula.predictors if categorical is None else categorical:
        expression = bound_formula.variables[name]
        value = evaluate_finite(expression, table)
        if categorical is None:
            is_factor = value.is_factor if isinstance(value, CodedColumn) else getattr(value, "dtype", None) == np.bool_
        else:
            is_factor = categorical[name]
        if is_factor:
            predictors[name] = as_factor(value)
        elif isinstance(value, Basis):
            predictors[name] = Basis(value.values, tuple(f"[{label}]" for label in value.labels))
        else:
            column = value if isinstance(value, np.ndarray) else evaluate_numbers(expression, table)
            predictors[name] = Basis(column[None], ("",))
    groups = {
        i: cross([_grouping(bound_formula, name, table) for name in bound_formula.factors[i]])
        for i in (range(len(bound_formula.factors)) if factors is None else factors)
    }
    offsets = [evaluate_numbers(offset, table) for offset in bound_formula.offsets]
    y = evaluate_numbers(bound_formula.response, table) if response and bound_formula.response is not None else None
    return EvaluatedVariables(table, predictors, groups, y, sum(offsets[1:], offsets[0]) if offsets else None)


def _grouping(bound_formula: BoundFormula, name: str, table: ModelFrame) -> CodedColumn:
    expression = bound_formula.variables[name]
    value = evaluate_finite(expression, table)
    if isinstance(value, CodedColumn):
        return value
    with errors_at(expression.node, "group by"):
        return as_factor(value)
