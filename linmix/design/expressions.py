"""The variables of a formula as small programs: bound to columns, learnt from rows, and run on any table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.columns import Basis, Column, all_finite, as_numbers, to_series
from linmix.design.functions import Arithmetic, Foreign, exported, imported
from linmix.design.levels import Coded
from linmix.design.table import Parts, Table
from linmix.design.transforms import LEARNERS, Sample
from linmix.exceptions import InputError
from linmix.formula import Node

_NO_ROWS = Table({}, pd.RangeIndex(0))
_NOT_ROWS = "it does not give one value for each row"


class _Located(InputError):
    """An error that already has its carets."""


@contextmanager
def located(node: Node, doing: str = "evaluate") -> Iterator[None]:
    """Put carets under whatever goes wrong in a piece of the formula, which may run the caller's own code."""
    try:
        with np.errstate(all="ignore"):
            yield
    except _Located:
        raise
    except Exception as error:
        reason = str(error).rstrip(".") or type(error).__name__
        raise _Located(*node.error(f"Cannot {doing} {node.label[:80]}: {reason}.").args) from error


@dataclass(frozen=True, eq=False)
class Constant:
    node: Node
    value: Any
    columns: tuple[str, ...] = ()

    def __call__(self, table: Table) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class Lookup:
    node: Node
    columns: tuple[str]

    def __call__(self, table: Table) -> Column:
        return table.columns[self.columns[0]]


@dataclass(frozen=True, eq=False)
class Call:
    node: Node
    function: Callable[..., Any]
    args: tuple[Expression, ...]
    options: Mapping[str, Expression] = field(default_factory=dict)
    by_row: bool = True  # False if a row's value depends on the other rows, in a way that cannot be learnt

    @property
    def inputs(self) -> tuple[Expression, ...]:
        return *self.args, *self.options.values()

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for arg in self.inputs for name in arg.columns))

    def raw(self, table: Table) -> Any:
        args = [self._input(arg, table) for arg in self.args]
        options = {key: self._input(arg, table) for key, arg in self.options.items()}
        with located(self.node):
            return self.function(*args, **options)

    def _input(self, arg: Expression, table: Table) -> Any:
        if isinstance(self.function, Foreign):
            return exported(arg(table)) if arg.columns else arg(table)
        return arg(table) if self.passes_gaps_on else finite(arg, table)

    def __call__(self, table: Table) -> Column | Basis:
        result = self.raw(table)
        with located(self.node):
            if not _is_rows(result, len(table)):
                raise InputError(_NOT_ROWS)
            is_own = isinstance(result, np.ndarray | Coded | Basis) and not isinstance(self.function, Foreign)
            return result if is_own else imported(result)

    @property
    def passes_gaps_on(self) -> bool:
        """Undefined values are refused only where they would be used: `ifelse(x > 0, log(x), 0)` is sound."""
        return isinstance(self.function, Arithmetic) or self.node.kind == "brackets"


Expression = Constant | Lookup | Call


def finite(expression: Expression, table: Table) -> Any:
    """Evaluate, and refuse infinite and undefined values."""
    value = expression(table)
    values = value.values if isinstance(value, Basis) else value
    if isinstance(expression, Call) and isinstance(values, np.ndarray) and not all_finite(values):
        rows, node = table.where(~np.isfinite(np.atleast_2d(values)).all(axis=0)), expression.node
        message = f"{node.label[:80]} is infinite or undefined in {rows}. Change it, or leave those rows out."
        raise _Located(*node.error(message).args)
    return value


def numbers(expression: Expression, table: Table) -> Floats:
    """Evaluate to one finite number per row."""
    value = finite(expression, table)
    if isinstance(value, np.ndarray):
        return value.astype(np.float64, copy=False)
    with located(expression.node, "use"):
        return as_numbers(value.values[0] if isinstance(value, Basis) and len(value.labels) == 1 else value)


def _is_rows(value: Any, size: int) -> bool:
    if isinstance(value, Coded | Basis):
        return True
    return np.shape(value)[:1] == (size,) and np.ndim(value) <= 2


def fold_constants(call: Call) -> Expression:
    """A call that reads no column is worked out once."""
    if call.columns or call.function in LEARNERS.values():
        return call
    value = call.raw(_NO_ROWS)
    return Constant(call.node, value.item() if isinstance(value, np.number | np.bool_) else value)


def learn_variable(expression: Expression, parts: Parts) -> Expression:
    learnt = learn(expression, parts)
    if not learnt.columns:
        raise learnt.node.error(f"Cannot use {learnt.node.label[:80]}: {_NOT_ROWS}.")
    return learnt


def learn(expression: Expression, parts: Parts) -> Expression:
    """Fix whatever depends on the rows as a whole, so that the result treats each row, old or new, alike."""
    if not isinstance(expression, Call):
        return expression
    args = tuple(learn(arg, parts) for arg in expression.args)
    call = replace(expression, args=args, options={key: learn(arg, parts) for key, arg in expression.options.items()})
    if call.function in LEARNERS.values():
        return _learn_transform(call, parts)
    if not call.columns:
        return fold_constants(call)
    if not isinstance(call.function, Foreign) or call.function.by_row:
        _check_single_constants(call)
        return call
    if parts.total(partial(_works_by_row, call), operator.and_):
        return call
    if not isinstance(parts, Table):
        raise call.node.error("This needs all the rows at once, which a Dask frame does not give. Compute it first.")
    result = call.raw(parts)
    return replace(call, by_row=False) if _is_rows(result, len(parts)) else Constant(call.node, result)


def _check_single_constants(call: Call) -> None:
    """A vector in arithmetic would be paired with whichever rows happened to be at hand."""
    if isinstance(call.function, Arithmetic | Foreign):
        for arg in call.inputs:
            with located(arg.node, "use"):
                if isinstance(arg, Constant) and np.ndim(arg.value) and np.size(arg.value) != 1:
                    raise InputError(f"it has {np.size(arg.value):,} values, which is not one per row of the data")


def _learn_transform(call: Call, parts: Parts) -> Call:
    with located(call.node):
        if not call.args or not call.args[0].columns or any(arg.columns for arg in call.inputs[1:]):
            raise InputError("it takes one column, and then constants")
        column, *args = call.args
        sample = Sample(parts, partial(numbers, column))
        options = {key.lower().replace(".", "_"): arg(_NO_ROWS) for key, arg in call.options.items()}
        transform = call.function(sample, *(arg(_NO_ROWS) for arg in args), **options)
    return Call(call.node, partial(_of_numbers, transform), (column,))


def _of_numbers(transform: Callable[[Floats], Any], column: Column) -> Any:
    return transform(as_numbers(column))


def _works_by_row(call: Call, table: Table) -> bool:
    """Whether some rows, each on its own, get the values that they get among all the others."""
    result = call.raw(table)
    with located(call.node):
        if not _is_rows(result, len(table)):
            return False
        whole = imported(result)
    for row in np.linspace(0, len(table) - 1, 5).astype(np.intp)[:, None]:
        try:
            alone, among = (
                value.values if isinstance(value, Basis) else to_series(value).to_numpy()
                for value in (call(table.take(row)), whole[row])
            )
        except InputError:
            return False
        is_float = alone.dtype.kind == among.dtype.kind == "f" and alone.shape == among.shape
        same = partial(np.allclose, rtol=1e-9, atol=0, equal_nan=True) if is_float else np.array_equal
        if not same(alone, among):
            return False
    return True


def check_by_row(expression: Expression) -> None:
    """Refuse to evaluate on new rows what would mean something else there."""
    if isinstance(expression, Call):
        if not expression.by_row:
            raise expression.node.error(
                "A row's value of this depends on the other rows, so it cannot be carried over to new ones. "
                "Make it a column of the data, or use scale(), poly() or a spline, which remember the fitted rows."
            )
        for arg in expression.inputs:
            check_by_row(arg)
