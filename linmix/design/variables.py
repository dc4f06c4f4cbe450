"""A formula's variables evaluated on one model frame, and a summary of their levels that adds over partitions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.design.bound_formula import BoundFormula
from linmix.design.columns import Basis, as_factor
from linmix.design.expressions import Expression, errors_at, evaluate_finite, evaluate_numbers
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
    value_kinds: Mapping[str, str]  # per column, what it holds
    labels: Mapping[str, CodedColumn]  # per text column, its levels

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
        return LevelSummary(self.nobs + other.nobs, kinds, groups, self.value_kinds, labels)


@dataclass(frozen=True, eq=False)
class EvaluatedVariables:
    """The variables on the rows of one model frame, with factors coded by that frame's own levels."""

    model_frame: ModelFrame
    predictors: Mapping[str, Basis | CodedColumn]
    groups: Mapping[int, tuple[Ints, Cells]]  # by the factor's position in the bound formula
    response: Floats | None
    offset: Floats | None

    def level_summary(self) -> LevelSummary:
        kinds = {name: cross([v])[1] if isinstance(v, CodedColumn) else v.labels for name, v in self.predictors.items()}
        groups, rows = {i: cells for i, (_, cells) in self.groups.items()}, self.model_frame
        return LevelSummary(len(rows), kinds, groups, rows.value_kinds, rows.text_levels)


def evaluate(
    bound_formula: BoundFormula,
    model_frame: ModelFrame,
    *,
    categorical: Mapping[str, bool] | None = None,
    factors: Iterable[int] | None = None,
) -> EvaluatedVariables:
    """Evaluate a formula's variables on a model frame.

    `categorical` names the predictors wanted, and says which are factors; by default all, as their values suggest.
    `factors` gives the positions of the grouping factors wanted; by default all.
    """
    predictors: dict[str, Basis | CodedColumn] = {}
    for name in bound_formula.predictors if categorical is None else categorical:
        expression = bound_formula.variables[name]
        value = evaluate_finite(expression, model_frame)
        holds_categories = getattr(value, "is_factor", False) or getattr(value, "dtype", None) == np.bool_
        if holds_categories if categorical is None else categorical[name]:
            predictors[name] = as_factor(value)
        elif isinstance(value, Basis):
            predictors[name] = Basis(value.values, tuple(f"[{label}]" for label in value.labels))
        else:
            column = value if isinstance(value, np.ndarray) else evaluate_numbers(expression, model_frame)
            predictors[name] = Basis(column[None], ("",))
    groups = {
        i: cross([_grouping(bound_formula.variables[name], model_frame) for name in bound_formula.factors[i]])
        for i in (range(len(bound_formula.factors)) if factors is None else factors)
    }
    offsets = [evaluate_numbers(offset, model_frame) for offset in bound_formula.offsets]
    y = None if bound_formula.response is None else evaluate_numbers(bound_formula.response, model_frame)
    return EvaluatedVariables(model_frame, predictors, groups, y, sum(offsets[1:], offsets[0]) if offsets else None)


def _grouping(expression: Expression, model_frame: ModelFrame) -> CodedColumn:
    value = evaluate_finite(expression, model_frame)
    if isinstance(value, CodedColumn):
        return value
    with errors_at(expression.node, "group by"):
        return as_factor(value)
