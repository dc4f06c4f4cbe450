"""The columns that `residual=` and `variance=` read: groups and times as codes, and the variance's own design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.columns import as_factor, as_numbers, check_time_order
from linmix.design.design import Design, build
from linmix.design.frames import Frame, is_partitioned
from linmix.design.levels import Cells, Coded, cross
from linmix.design.plan import make_plan
from linmix.exceptions import InputError
from linmix.formula import StructureCall, parse_structure

FORMS = ("us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh", "sp_exp")
OWN_VARIANCES = ("us", "csh", "ar1h", "toeph", "adh")  # the forms with a variance for each time
_BY_LAG = ("ar1", "ar1h", "toep", "toeph")


def read_options(
    residual: object, variance: object, data: Any, context: Mapping[str, Any]
) -> tuple[StructureCall | None, tuple[str, ...]]:
    """The structure, and the columns that the two options use."""
    if residual is None and variance is None:
        return None, ()
    if is_partitioned(data):
        raise InputError(
            "residual= and variance= need all the rows, and those of a Dask frame are not at hand. "
            "Fit data.compute() if memory allows."
        )
    for name, value, example in (("residual", residual, "ar1(time | subject)"), ("variance", variance, "~ group")):
        if not isinstance(value, str | None):
            raise InputError(f"{name} must be text such as {example!r}, not {value!r}.")
    frame, call, columns = Frame(data), None, tuple[str, ...]()
    if isinstance(residual, str):
        call = parse_structure(residual, FORMS, frame.keys)
    if isinstance(variance, str):
        plan, vectors = make_plan(variance, frame, context)
        columns = plan.columns()
        if plan.response is not None or plan.formula.bars or plan.offsets or not plan.predictors:
            raise InputError(
                f"variance must be a formula of fixed terms alone, such as '~ group' or '~ log(dose)', "
                f"not {variance!r}."
            )
        if vectors:
            raise InputError(f"variance uses {next(iter(vectors))!r}, which must be a column of the data.")
    return call, columns if call is None else call.columns + columns


def variance_design(formula: str, design: Design, context: Mapping[str, Any]) -> Design:
    """That of `variance=`, on the rows that the model uses."""
    found = build(formula, design.frame.set_axis(design.table.labels), context=context)
    if found.nobs < design.nobs:
        raise InputError(f"variance={formula!r} is missing in some rows that the model uses. Leave them out.")
    return found


@dataclass(frozen=True, eq=False)
class Repeats:
    """Where each kept row stands: its group, that group's arm, and its time."""

    call: StructureCall
    groups: Ints  # (n,)
    group_cells: Cells
    arms: Ints  # (n,)
    arm_cells: Cells | None  # None without a slash
    times: Ints  # (n,): among the distinct times, in order
    time_cells: Cells
    coordinates: Floats  # (distinct times, dimensions): what distances are measured in
    order: Ints  # (n,): the rows by group, and then by time

    @property
    def text(self) -> str:
        return f"residual={self.call.node.text!r}"

    @property
    def group_name(self) -> str:
        return ":".join(self.call.groups)

    @property
    def time_name(self) -> str:
        return ":".join(self.call.variables)


def read_repeats(call: StructureCall, design: Design) -> Repeats:
    """Code the columns of a structure, which must be among those that the design was built with."""
    table = design.table
    if len(call.variables) > 1 and call.name != "sp_exp":
        raise call.node.error(f"{call.name} takes one time. Only sp_exp takes several coordinates.")
    coded = {name: as_factor(table.columns[name]) for name in call.columns}
    groups, group_cells = cross([coded[name] for name in call.groups])
    times, time_cells = cross([coded[name] for name in call.variables])
    arms, arm_cells = cross([coded[name] for name in call.outer]) if call.outer else (np.zeros_like(groups), None)
    coordinates = [_coordinates(call, name, part) for name, part in zip(call.variables, time_cells.parts, strict=True)]
    keys = groups * len(time_cells) + times
    order = keys.argsort(kind="stable")
    found = Repeats(call, groups, group_cells, arms, arm_cells, times, time_cells, np.transpose(coordinates), order)
    if len(twice := np.flatnonzero(np.diff(keys[order]) == 0)):
        row = order[twice[0]]
        others = len(np.unique(keys[order[twice]])) - 1
        raise InputError(
            f"{found.text} needs one row per {found.group_name} and {found.time_name}, but {found.group_name} "
            f"{group_cells.labels[groups[row]]} has {found.time_name} {time_cells.labels[times[row]]} in "
            f"{table.where(keys == keys[row])}{f', and {others:,} more are repeated' if others else ''}. "
            f"Remove or average the repeats, or add to the right of the bar what tells them apart, as in a:b."
        )
    if len(group_cells) == len(groups):
        raise InputError(
            f"{found.text} has no correlation to estimate: {found.group_name} has one row per level. "
            "For unequal variances alone, use variance=."
        )
    return found


def _coordinates(call: StructureCall, name: str, times: Coded) -> Floats:
    """Of each distinct time: a number as it is, and a factor's level by its position."""
    levels, declared = times.levels, times.declared
    numeric = levels.dtype.kind in "iufMm"
    if call.name == "sp_exp":
        if not numeric:
            raise InputError(f"sp_exp measures distances, so {name!r} must be a number or a date. For levels, use ar1.")
        return as_numbers(times)
    if declared is not None:
        return declared.categories.get_indexer(levels)[times.codes].astype(np.float64)
    if call.name not in ("us", "cs", "csh"):
        check_time_order(name, levels)
    if not (numeric and call.name in _BY_LAG):
        return times.codes.astype(np.float64)
    values = as_numbers(times)
    lags = values - values[0]
    if (broken := np.abs(lags - np.round(lags)) > 1e-6).any():
        first, other = pd.Index(levels)[[0, broken.argmax()]]
        raise InputError(
            f"{call.name} counts whole lags, but {name!r} has {first} and {other}. Use sp_exp for distances, or make "
            f"{name!r} a Categorical to count positions."
        )
    return np.round(lags)
