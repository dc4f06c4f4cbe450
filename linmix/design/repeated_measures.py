"""The data of `residual=`: each row's group and time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.correlations import LAG_LIMIT
from linmix.design.columns import as_factor, as_numbers
from linmix.design.design import Design
from linmix.design.labels import as_factor_call
from linmix.design.level_order import in_order
from linmix.design.levels import Cells, CodedColumn, cross
from linmix.exceptions import InputError, some
from linmix.formula import StructureCall

# Typical lags between neighbouring rows. Past the first a lag is made longer, if the times allow. Past the second the
# correlation at one lag is too near 1 to estimate.
LONG_GAP, MAX_GAP = 1000, 1_000_000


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
        return ":".join(self.call.groups) or "block"

    @property
    def time_name(self) -> str:
        return ":".join(self.call.variables)


def read_repeated_measures(call: StructureCall, design: Design) -> RepeatedMeasures:
    """Code the columns of a structure, which must be among those that the design was built with."""
    model_frame = design.model_frame
    coded = {name: as_factor(model_frame.columns[name]) for name in call.columns}
    for time in call.variables if call.reads in ("order", "lags") else ():
        if time in call.factors or getattr(model_frame.columns[time], "is_factor", False):
            coded[time] = in_order(time, coded[time], f"residual={call.node.text!r}")
    one_group = CodedColumn(np.zeros(len(model_frame), dtype=np.intp), pd.RangeIndex(1))
    groups, group_cells = cross([coded[name] for name in call.groups] or [one_group])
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
        per = f"{repeats.group_name} and {repeats.time_name}" if call.groups else repeats.time_name
        owner = f"{repeats.group_name} {group_cells.labels[groups[row]]}" if call.groups else "the data"
        raise InputError(
            f"{repeats.text} needs one row per {per}, but {owner} has {repeats.time_name} "
            f"{time_cells.labels[times[row]]} in {model_frame.where(keys == keys[row])}"
            f"{f', and {others:,} more are repeated' if others else ''}. Remove or average the repeats, or "
            + (
                "add to the right of the bar what tells them apart, as in a:b."
                if call.groups
                else "name after a bar the group that tells them apart, as in ar1(time | subject)."
            )
        )
    if len(group_cells) == len(groups):
        raise InputError(
            f"{repeats.text} has no correlation to estimate: {repeats.group_name} has one row per level. "
            "For unequal variances alone, use variance=."
        )
    if call.form.correlation.sparsity == "grid":
        _check_axes(repeats)
    return repeats


def _check_axes(repeats: RepeatedMeasures) -> None:
    """Refuse a grid along one of whose axes no group of some arm extends."""
    after, before = repeats.order[1:], repeats.order[:-1]
    for name, axis in zip(repeats.call.variables, repeats.coordinates[repeats.times].T, strict=True):
        steps = (axis[after] != axis[before]) & (repeats.groups[after] == repeats.groups[before])
        if (flat := np.bincount(repeats.arms[after], steps, repeats.arms.max() + 1) == 0).any():
            where = "" if repeats.arm_cells is None else f" of {repeats.arm_cells.labels[flat.argmax()]}"
            raise InputError(
                f"{repeats.text} has no correlation to estimate along {name}, which has one value in each "
                f"field{where}. Leave that part out."
            )
        if np.ptp(axis) >= LAG_LIMIT:
            raise InputError(f"{repeats.text} spans too many lags of {name}. Number its positions from one.")


def _coordinates(call: StructureCall, cells: Cells, times: Ints, same_group: Flags) -> tuple[Floats, str | None]:
    """(distinct times, dimensions): where each time lies, and `RepeatedMeasures.time_scale`.

    `times` (n,) are the rows' positions in `cells`, by group and time. `same_group` (n − 1,) compares neighbours.
    """
    if call.reads == "distances":
        parts = zip(call.variables, cells.parts, strict=True)
        return np.transpose([_distances(call, name, part) for name, part in parts]), None
    if call.reads == "labels":
        return np.arange(len(cells), dtype=np.float64)[:, None], None
    pairs = list(zip(call.variables, cells.parts, strict=True))
    axes = [_positions(call, name, part, part.codes[times], same_group) for name, part in pairs]
    coordinates = [positions[part.codes] for (positions, _), part in zip(axes, cells.parts, strict=True)]
    return np.transpose(coordinates), "; ".join(scale for _, scale in axes if scale) or None


def _positions(
    call: StructureCall, name: str, factor: CodedColumn, times: Ints, same_group: Flags
) -> tuple[Floats, str | None]:
    """As `_coordinates`, for the levels of one column whose order or lags count."""
    if factor.declared is not None:
        steps = factor.declared.categories.get_indexer(factor.levels)
        spanned = factor.declared.categories[steps[0] : steps[-1] + 1]
        time_scale = f"{name} in the order {some(spanned.tolist(), 30)}"
        return steps.astype(np.float64), f"{time_scale}, one lag apart" if call.reads == "lags" else time_scale
    if call.reads == "lags":
        return _lags(call, name, factor.levels, times, same_group)
    return np.arange(len(factor.levels), dtype=np.float64), None


def _distances(call: StructureCall, name: str, times: CodedColumn) -> Floats:
    """Each distinct time's distance from the least value of the column, in days if it holds dates."""
    if name in call.factors or times.levels.dtype.kind not in "iufMm":
        raise InputError(
            f"{call.name} measures distances, so {name!r} must be a number or a date. For levels, use ar1."
        )
    return as_numbers(replace(times, levels=times.levels - times.levels.min()))


def _lags(
    call: StructureCall, name: str, levels: pd.Index, times: Ints, same_group: Flags
) -> tuple[Floats, str | None]:
    """Each distinct time's number of lags after the first, and the length of a lag unless it is one unit or day."""
    elapsed = levels - levels[0]
    is_time = elapsed.dtype.kind == "m"
    ticks = elapsed.asi8 if is_time else np.round(elapsed.to_numpy())
    if not is_time and (broken := (np.abs(elapsed - ticks) > 1e-6) | (np.diff(ticks, prepend=-1) == 0)).any():
        raise InputError(
            f"{call.name} counts whole lags, but {name!r} has {levels[0]} and {levels[broken.argmax()]}. Use sp_exp "
            f"for distances, or {as_factor_call(name)} to count positions."
        )
    steps = np.diff(ticks[times])[same_group]
    gap = np.median(steps[steps > 0]) if (steps > 0).any() else 0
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
