"""A formula's variables evaluated on one model frame, and a summary of their levels that adds over partitions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.design.columns import Basis, as_factor
from linmix.design.expressions import finite, located, numbers
from linmix.design.labels import as_factor_call
from linmix.design.levels import Cells, Coded, concatenate, cross
from linmix.design.plan import Plan
from linmix.design.table import Table
from linmix.exceptions import InputError


@dataclass(frozen=True, eq=False)
class LevelSummary:
    """The levels and types of the variables: all that a model specification needs to know of the rows."""

    nobs: int
    kinds: Mapping[str, Cells | tuple[str, ...]]  # per predictor, its levels or the suffixes of its numeric columns
    groups: Mapping[int, Cells]
    times: frozenset[str]  # the predictors that are dates or durations
    measures: Mapping[str, str]  # per column, what it holds
    labels: Mapping[str, Coded]  # per text column whose labels are to be checked, its levels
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
            self.measures,
            labels,
            self.meant | other.meant,
        )


@dataclass(frozen=True, eq=False)
class EvaluatedVariables:
    """The variables on the rows of one model frame, with factors coded by that frame's own levels."""

    table: Table
    predictors: Mapping[str, Basis | Coded]
    groups: Mapping[int, tuple[Ints, Cells]]  # by the factor's position in the plan
    response: Floats | None
    offset: Floats | None

    def level_summary(self) -> LevelSummary:
        kinds = {
            name: cross([value])[1] if isinstance(value, Coded) else value.labels
            for name, value in self.predictors.items()
        }
        times = frozenset(
            name
            for name, column in self.table.columns.items()
            if isinstance(column, Coded) and isinstance(kinds.get(name), tuple) and column.levels.dtype.kind in "Mm"
        )
        groups = {i: cells for i, (_, cells) in self.groups.items()}
        meant = frozenset(name for name, c in self.table.columns.items() if isinstance(c, Coded) and c.labels_are_meant)
        return LevelSummary(
            len(self.table), kinds, groups, times, self.table.measures, self.table.unchecked_labels, meant
        )


def evaluate(
    plan: Plan,
    table: Table,
    *,
    categorical: Mapping[str, bool] | None = None,
    factors: Iterable[int] | None = None,
    response: bool = True,
) -> EvaluatedVariables:
    """Evaluate a formula's variables on a model frame.

    `categorical` names the predictors wanted, and says which are factors; by default all, as their values suggest.
    `factors` gives the positions of the grouping factors wanted; by default all.
    """
    predictors: dict[str, Basis | Coded] = {}
    for name in plan.predictors if categorical is None else categorical:
        expression = plan.variables[name]
        value = finite(expression, table)
        if categorical is None:
            is_factor = value.is_factor if isinstance(value, Coded) else getattr(value, "dtype", None) == np.bool_
        else:
            is_factor = categorical[name]
        if is_factor:
            predictors[name] = as_factor(value)
        elif isinstance(value, Basis):
            predictors[name] = Basis(value.values, tuple(f"[{label}]" for label in value.labels))
        else:
            column = value if isinstance(value, np.ndarray) else numbers(expression, table)
            predictors[name] = Basis(column[None], ("",))
    groups = {
        i: cross([_grouping(plan, name, table) for name in plan.factors[i]])
        for i in (range(len(plan.factors)) if factors is None else factors)
    }
    offsets = [numbers(offset, table) for offset in plan.offsets]
    y = numbers(plan.response, table) if response and plan.response is not None else None
    return EvaluatedVariables(table, predictors, groups, y, sum(offsets[1:], offsets[0]) if offsets else None)


def _grouping(plan: Plan, name: str, table: Table) -> Coded:
    expression = plan.variables[name]
    value = finite(expression, table)
    if isinstance(value, Coded):
        return value
    with located(expression.node, "group by"):
        return as_factor(value)
