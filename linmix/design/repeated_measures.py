"""The data of `residual=` and `variance=`: each row's group and time, and the design of the variance model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Ints
from linmix.design.bound_formula import bind_formula
from linmix.design.columns import as_factor, as_numbers
from linmix.design.design import Design, from_model_frame
from linmix.design.frames import InputFrame, is_partitioned
from linmix.design.labels import as_factor_call
from linmix.design.level_order import in_order
from linmix.design.levels import Cells, CodedColumn, cross
from linmix.design.model_frame import ModelFrame
from linmix.exceptions import InputError, some
from linmix.formula import StructureCall, parse_structure

# Typical lags between neighbouring rows. Past the first a lag is made longer, if the times allow. Past the second the
# correlation at one lag is too near 1 to estimate.
LONG_GAP, MAX_GAP = 1000, 1_000_000


def read_options(
    residual: object, variance: object, data: Any, context: Mapping[str, Any]
) -> tuple[StructureCall | None, tuple[str, ...]]:
    """The structure, and the columns that the two options use, as `build` takes them in `extra`."""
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
    frame, call, columns, meant = InputFrame(data), None, tuple[str, ...](), frozenset[str]()
    if isinstance(residual, str):
        call = parse_structure(residual, frame.keys)
    if isinstance(variance, str):
        bound_formula = bind_formula(variance, frame, context)
        columns, meant, formula = bound_formula.columns(), bound_formula.meant, bound_formula.formula
        if formula.response is not None or formula.bars or formula.offsets or not bound_formula.predictors:
            raise InputError(
                f"variance must be a formula of fixed terms alone, such as '~ group' or '~ log(dose)', "
                f"not {variance!r}."
            )
        if frame.vectors:
            raise InputError(f"variance uses {next(iter(frame.vectors))!r}, which must be a column of the data.")
    if call is not None:
        columns, meant = call.columns + columns, meant | call.factors
    return call, tuple(as_factor_call(name) if name in meant else name for name in columns)


def variance_design(formula: str, design: Design, context: Mapping[str, Any]) -> Design:
    """The design of `variance=`, on the rows that the model uses."""
    bound_formula = bind_formula(formula, InputFrame(design.frame), context)
    columns = {name: design.model_frame.columns[name] for name in bound_formula.columns()}
    bound_formula = replace(bound_formula, meant=design.spec.bound_formula.meant)
    return from_model_frame(bound_formula, ModelFrame(columns, design.model_frame.labels), None)


@dataclass(frozen=True, eq=False)
class RepeatedMeasures:
    """Each row's group, arm and time in a residual structure such as `ar1(time | arm/group)`."""

    call: StructureCall
    groups: Ints  # (n,)
    group_cells: Cells
    arms: Ints  # (n,)
    arm_cells: Cells | None  # None without a slash
    times: Ints  # (n,): among the distinct times, in order
    time_cells: Cells
    coordinates: Floats  # (distinct times, dimensions): what distances are measured in
    order: Ints  # (n,): the rows by group, and then by time
    time_scale: str | None  # for the summary: the order of a factor, or a lag that is not one unit or one day

    @property
    def text(self) -> str:
        return f"residual={self.call.node.text!r}"

    @property
    def group_name(self) -> str:
        return ":".join(self.call.groups)

    @property
    def time_name(self) -> str:
        return ":".join(self.call.variables)


def read_repeated_measures(call: StructureCall, design: Design) -> RepeatedMeasures:
    """Code the columns of a structure, which must be among those that the design was built with."""
    model_frame = design.model_frame
    if len(call.variables) > 1 and call.reads != "distances":
        raise call.node.error(f"{call.name} takes one time. Only sp_exp takes several coordinates.")
    coded = {name: as_factor(model_frame.columns[name]) for name in call.columns}
    text, time = f"residual={call.node.text!r}", call.variables[0]
    is_factor = time in call.factors or getattr(model_frame.columns[time], "is_factor", False)
    if is_factor and call.reads in ("order", "lags"):
        coded[time] = in_order(time, coded[time], text)
    groups, group_cells = cross([coded[name] for name in call.groups])
    times, time_cells = cross([coded[name] for name in call.variables])
    arms, arm_cells = cross([coded[name] for name in call.outer]) if call.outer else (np.zeros_like(groups), None)
    keys = groups * len(time_cells) + times
    order = keys.argsort(kind="stable")
    coordinates, time_scale = _coordinates(call, time_cells, times[order], np.diff(groups[order]) == 0)
    repeats = RepeatedMeasures(
        call, groups, group_cells, arms, arm_cells, times, time_cells, coordinates, order, time_scale
    )
    if len(twice := np.flatnonzero(np.diff(keys[order]) == 0)):
        row = order[twice[0]]
        others = len(np.unique(keys[order[twice]])) - 1
        raise InputError(
            f"{repeats.text} needs one row per {repeats.group_name} and {repeats.time_name}, but {repeats.group_name} "
            f"{group_cells.labels[groups[row]]} has {repeats.time_name} {time_cells.labels[times[row]]} in "
            f"{model_frame.where(keys == keys[row])}{f', and {others:,} more are repeated' if others else ''}. "
            f"Remove or average the repeats, or add to the right of the bar what tells them apart, as in a:b."
        )
    if len(group_cells) == len(groups):
        raise InputError(
            f"{repeats.text} has no correlation to estimate: {repeats.group_name} has one row per level. "
            "For unequal variances alone, use variance=."
        )
    return repeats


def _coordinates(call: StructureCall, cells: Cells, times: Ints, same_group: Flags) -> tuple[Floats, str | None]:
    """(distinct times, dimensions): where each time lies, and `RepeatedMeasures.time_scale`.

    `times` (n,) are the rows' positions in `cells`, by group and time. `same_group` (n − 1,) compares neighbours.
    """
    if call.reads == "distances":
        parts = zip(call.variables, cells.parts, strict=True)
        return np.transpose([_distances(name, part, name in call.factors) for name, part in parts]), None
    (factor,) = cells.parts
    if call.reads in ("order", "lags") and factor.declared is not None:
        steps = factor.declared.categories.get_indexer(factor.levels)
        spanned = factor.declared.categories[steps[0] : steps[-1] + 1]
        time_scale: str | None = f"{call.variables[0]} in the order {some(spanned.tolist(), 30)}"
        return steps[:, None].astype(np.float64), f"{time_scale}, one lag apart" if call.reads == "lags" else time_scale
    if call.reads == "lags":
        lags, time_scale = _lags(call, factor.levels, times, same_group)
        return lags[:, None], time_scale
    return np.arange(len(cells), dtype=np.float64)[:, None], None


def _distances(name: str, times: CodedColumn, is_factor: bool) -> Floats:
    """Each distinct time's distance from the least value of the column, in days if it holds dates."""
    if is_factor or times.levels.dtype.kind not in "iufMm":
        raise InputError(f"sp_exp measures distances, so {name!r} must be a number or a date. For levels, use ar1.")
    return as_numbers(replace(times, levels=times.levels - times.levels.min()))


def _lags(call: StructureCall, levels: pd.Index, times: Ints, same_group: Flags) -> tuple[Floats, str | None]:
    """Each distinct time's number of lags after the first, and the length of a lag unless it is one unit or day."""
    name, elapsed = call.variables[0], levels - levels[0]
    is_time = elapsed.dtype.kind == "m"
    ticks = elapsed.asi8 if is_time else np.round(elapsed.to_numpy())
    if not is_time and (broken := (np.abs(elapsed - ticks) > 1e-6) | (np.diff(ticks, prepend=-1) == 0)).any():
        raise InputError(
            f"{call.name} counts whole lags, but {name!r} has {levels[0]} and {levels[broken.argmax()]}. Use sp_exp "
            f"for distances, or {as_factor_call(name)} to count positions."
        )
    gap = np.median(np.diff(ticks[times])[same_group]) if same_group.any() else 0
    tick: Any = pd.Timedelta(1, unit=elapsed.unit) if is_time else 1
    unit = pd.Timedelta(days=1) // tick if is_time else 1
    if not (ticks % unit).any() and gap <= LONG_GAP * unit:
        return ticks / unit, None
    unit = math.gcd(*map(int, ticks.tolist()))
    if gap > MAX_GAP * unit:
        raise InputError(
            f"{call.name} counts whole lags. The longest step that divides the values of {name!r} is {unit * tick}, "
            f"so neighbouring rows are about {gap / unit:,.0f} lags apart. For times this fine use sp_exp, which is "
            f"AR(1) in continuous time, or round {name!r}."
        )
    return ticks / unit, f"one lag is a step of {unit * tick} in {name}"
