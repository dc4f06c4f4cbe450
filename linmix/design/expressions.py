"""The variables of a formula as expressions: bound to columns, fitted to the data, and evaluated on any rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.calls.factors import STATEFUL_FACTORS
from linmix.design.calls.functions import FACTOR_CALLS, LABEL_CALLS, Arithmetic, ColumnSummary, call_builtin, ifelse
from linmix.design.calls.group_means import GroupMeans
from linmix.design.calls.stateful import FORMULAIC_TRANSFORMS, StatefulTransform
from linmix.design.calls.transforms import STATEFUL_TRANSFORMS, Sample
from linmix.design.calls.user_functions import (
    UserFunction,
    check_row_order,
    extreme_rows,
    from_pandas,
    same_values,
    to_pandas,
    trial_samples,
)
from linmix.design.columns import Basis, Column, all_finite, as_factor, as_numbers
from linmix.design.levels import Cells, CodedColumn, cross, factorise
from linmix.design.model_frame import ModelFrame, ModelFrames
from linmix.exceptions import InputError
from linmix.formula.parser import Node, has_carets

_STATEFUL = (*STATEFUL_TRANSFORMS.values(), *FORMULAIC_TRANSFORMS.values(), *STATEFUL_FACTORS.values())
_NO_ROWS = ModelFrame({}, pd.RangeIndex(0))
_NOT_A_COLUMN = "it does not give one value for each row"
_NEEDS_ALL_ROWS = "This needs all the rows at once, which a Dask frame does not give. Compute it first."
# Python's own messages may name the class of a value, which the user knows by other words.
_CLASS_WORDS = {"CodedColumn": "factor", "Basis": "several columns", "NamedContrast": "contrast"}


@contextmanager
def errors_at(node: Node, doing: str = "evaluate") -> Iterator[None]:
    """Put carets under whatever goes wrong in a piece of the formula, which may run the caller's own code."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        if has_carets(error):
            raise
        reason = str(error).rstrip(".") or type(error).__name__
        for name, words in _CLASS_WORDS.items():
            reason = reason.replace(f"'{name}'", f"'{words}'")
        raise node.error(f"Cannot {doing} {node.label[:80]}: {reason}.") from error


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that is the same for all rows: typed, taken from the caller, or a summary of the fitted rows."""

    node: Node
    value: Any
    columns: tuple[str, ...] = ()

    def __call__(self, model_frame: ModelFrame) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class DataColumn:
    """A column of the data."""

    node: Node
    columns: tuple[str]

    def __call__(self, model_frame: ModelFrame) -> Column:
        return model_frame.columns[self.columns[0]]


@dataclass(frozen=True, eq=False)
class Call:
    """A function or an operator with its arguments."""

    node: Node
    function: Callable[..., Any]
    args: tuple[Expression, ...]
    options: Mapping[str, Expression] = field(default_factory=dict)
    takes_one_column: bool = False  # whether all its arguments but the first must be constants
    is_rowwise: bool = True  # False if a row's value depends on the other rows
    # For a user's function, a few fitted rows and their values.
    example: tuple[ModelFrame, Column | Basis] | None = None

    @property
    def inputs(self) -> tuple[Expression, ...]:
        return *self.args, *self.options.values()

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for arg in self.inputs for name in arg.columns))

    def run(self, model_frame: ModelFrame) -> Any:
        """Whatever the function returns, which may be a summary and not a column."""
        args = [self._argument(arg, model_frame) for arg in self.args]
        options = {key: self._argument(arg, model_frame) for key, arg in self.options.items()}
        with errors_at(self.node):
            return call_builtin(self.function, *args, **options)

    def _argument(self, arg: Expression, model_frame: ModelFrame) -> Any:
        value = arg(model_frame) if self._accepts_nan else evaluate_finite(arg, model_frame)
        return to_pandas(value) if isinstance(self.function, UserFunction) and arg.columns else value

    @property
    def _accepts_nan(self) -> bool:
        """Undefined values are refused only where they would be used: `ifelse(x > 0, log(x), 0)` is sound."""
        if isinstance(self.function, Arithmetic):
            return self.function.propagates_nan
        if isinstance(self.function, UserFunction):
            return not isinstance(self.function, ColumnSummary)
        return self.function is ifelse or self.node.kind == "brackets"

    def __call__(self, model_frame: ModelFrame) -> Column | Basis:
        result = self.run(model_frame)
        with errors_at(self.node):
            if not _is_column(result, len(model_frame)):
                raise InputError(_NOT_A_COLUMN)
            if isinstance(self.function, UserFunction) or not isinstance(result, np.ndarray | CodedColumn | Basis):
                result = from_pandas(result)
        if model_frame.kept is None or not isinstance(result, CodedColumn) or result.declared is not None:
            return result
        # Levels that are computed here might have been more, had no rows been left out.
        is_computed = all(getattr(each, "levels", None) is not result.levels for each in model_frame.columns.values())
        return replace(result, has_lost_levels=True) if is_computed else result


Expression = Constant | DataColumn | Call


def evaluate_finite(expression: Expression, model_frame: ModelFrame) -> Any:
    """Evaluate, and refuse infinite and undefined values."""
    value = expression(model_frame)
    values = value.values if isinstance(value, Basis) else value
    if isinstance(expression, Call) and isinstance(values, np.ndarray) and not all_finite(values):
        rows, node = model_frame.where(~np.isfinite(np.atleast_2d(values)).all(axis=0)), expression.node
        raise node.error(f"{node.label[:80]} is infinite or undefined in {rows}. Change it, or leave those rows out.")
    return value


def evaluate_numbers(expression: Expression, model_frame: ModelFrame) -> Floats:
    """Evaluate to one finite number per row."""
    value = evaluate_finite(expression, model_frame)
    if isinstance(value, np.ndarray):
        return value.astype(np.float64, copy=False)
    with errors_at(expression.node, "use"):
        return as_numbers(value.values[0] if isinstance(value, Basis) and len(value.labels) == 1 else value)


def _is_column(value: Any, size: int) -> bool:
    return isinstance(value, CodedColumn | Basis) or (np.shape(value)[:1] == (size,) and np.ndim(value) <= 2)


def column_uses(expressions: Iterable[Expression], *calls: Call) -> Iterator[tuple[str, tuple[Call, ...]]]:
    """Each mention of a column, with the calls that it stands in, the innermost first."""
    for expression in expressions:
        if isinstance(expression, Call):
            yield from column_uses(expression.inputs, expression, *calls)
        elif isinstance(expression, DataColumn):
            yield expression.columns[0], calls


def coerced_columns(expressions: Iterable[Expression]) -> list[str]:
    """The columns whose own values `factor()` or the like takes as categories."""
    names = (*FACTOR_CALLS, *LABEL_CALLS)
    return [name for name, calls in column_uses(expressions) if calls and all(c.node.value in names for c in calls)]


def may_read_other_rows(expression: Expression) -> bool:
    """Whether a row's value may change when other rows are left out, for an expression that is not yet fitted."""
    if not isinstance(expression, Call):
        return False
    own = expression.function in _STATEFUL or isinstance(expression.function, GroupMeans | UserFunction)
    return own or any(map(may_read_other_rows, expression.inputs))


def fold_constants(call: Call) -> Expression:
    """Replace a call that reads no column by its value."""
    if call.columns or call.function in _STATEFUL or isinstance(call.function, GroupMeans | StatefulTransform):
        return call
    value = call.run(_NO_ROWS)
    return Constant(call.node, value.item() if isinstance(value, np.number | np.bool_) else value)


def fit_variable(expression: Expression, parts: ModelFrames) -> Expression:
    """Fix what depends on all the rows, such as a mean or knots, so that old and new rows are treated alike."""
    fitted = _fit(expression, parts)
    if not fitted.columns:
        raise fitted.node.error(f"Cannot use {fitted.node.label[:80]}: {_NOT_A_COLUMN}.")
    return fitted


def _fit(expression: Expression, parts: ModelFrames) -> Expression:
    if not isinstance(expression, Call):
        return expression
    args = tuple(_fit(arg, parts) for arg in expression.args)
    call = replace(expression, args=args, options={key: _fit(arg, parts) for key, arg in expression.options.items()})
    if call.takes_one_column and any(arg.columns for arg in call.inputs[1:]):
        raise call.node.error(f"Cannot evaluate {call.node.label[:80]}: it takes one column, and then constants.")
    if call.function in _STATEFUL:
        return _fit_stateful(call, parts)
    if isinstance(call.function, GroupMeans):
        return fit_group_means(call, parts)
    if isinstance(call.function, StatefulTransform):
        if not isinstance(parts, ModelFrame):
            raise call.node.error(_NEEDS_ALL_ROWS)
        call = replace(call, function=call.run(parts))
    if not call.columns:
        return fold_constants(call)
    if isinstance(call.function, UserFunction):
        return _fit_user_function(call, parts)
    if isinstance(call.function, Arithmetic) or call.function is ifelse:
        for arg in call.inputs:  # a vector would be paired with whichever rows happened to be at hand
            with errors_at(arg.node, "use"):
                if isinstance(arg, Constant) and np.ndim(arg.value) and np.size(arg.value) != 1:
                    raise InputError(f"it has {np.size(arg.value):,} values, which is not one per row of the data")
    return call


def _fit_stateful(call: Call, parts: ModelFrames) -> Call:
    """Replace a call such as `scale(x)` or `relevel(f, "b")` by the function of single rows that the data give."""
    with errors_at(call.node):
        columns = tuple(arg for arg in call.args if arg.columns)
        if not columns:
            raise InputError("its first argument must be a column, without a name")
        constants = [arg(_NO_ROWS) for arg in call.args[len(columns) :]]
        options = {key: arg(_NO_ROWS) for key, arg in call.options.items()}
        if call.function in STATEFUL_FACTORS.values():
            cells = parts.total(lambda part: cross([as_factor(evaluate_finite(arg, part)) for arg in columns])[1])
            return Call(call.node, call_builtin(call.function, *cells.parts, *constants, **options), columns)
        sample = Sample(parts, partial(_numbers_of_no_factor, columns[0]))
        transform = call_builtin(call.function, sample, *constants, **options)
        return Call(call.node, Arithmetic(transform, propagates_nan=False), columns)


def fit_group_means(call: Call, parts: ModelFrames) -> Call:
    """Give `ave(x, g)` or `center(x, by = g)` the means of the groups in the data."""
    assert isinstance(call.function, GroupMeans)

    def read(model_frame: ModelFrame) -> list[Any]:
        x, *groups = call.args
        return [_numbers_of_no_factor(x, model_frame), *(evaluate_finite(group, model_frame) for group in groups)]

    with errors_at(call.node):
        if len(call.args) < 2 or not all(arg.columns for arg in call.args):
            raise InputError("it takes a column and its groups, without quotes, as in ave(x, g) or center(x, by = g)")
        if any(key != "fun" or arg.node.value not in ("mean", "np.mean") for key, arg in call.options.items()):
            raise InputError("it takes no options, and gives means. Make any other summary a column of the data")
        return Call(call.node, call.function.fit(parts, read), call.args)


def replace_group_means(expression: Expression, by: Callable[[Call], Expression]) -> Expression:
    """An expression with something else in place of each `ave(x, g)` and `center(x, by = g)`, the innermost first."""
    if not isinstance(expression, Call):
        return expression
    args = tuple(replace_group_means(arg, by) for arg in expression.args)
    options = {key: replace_group_means(arg, by) for key, arg in expression.options.items()}
    if isinstance(expression.function, GroupMeans):
        return by(replace(expression, args=args))
    # The example rows of a user's function hold the columns and the means of the fit.
    is_changed = (*args, *options.values()) != expression.inputs
    return replace(expression, args=args, options=options, example=None) if is_changed else expression


def _numbers_of_no_factor(expression: Expression, model_frame: ModelFrame) -> Floats:
    if isinstance(expression, DataColumn) and getattr(expression(model_frame), "declared", None) is not None:
        raise InputError("it takes numbers, and the column is categorical")  # R's poly() would number the levels
    return evaluate_numbers(expression, model_frame)


def _fit_user_function(call: Call, parts: ModelFrames) -> Expression:
    """Tell a summary, which becomes a constant, from a function of single rows and from one of all the rows."""
    is_rowwise, extremes = parts.total(partial(_try_rowwise, call), lambda a, b: (a[0] and b[0], a[1] + b[1]))
    rows = ModelFrame(dict(zip(call.columns, extremes.parts, strict=True)), pd.RangeIndex(len(extremes)))
    # Rows from different partitions must be tried together too: within each, the column may be constant.
    if is_rowwise and (isinstance(parts, ModelFrame) or _try_rowwise(call, rows)[0]):
        return replace(call, example=(rows, call(rows)))
    if not isinstance(parts, ModelFrame):
        raise call.node.error(_NEEDS_ALL_ROWS)
    result = call.run(parts)
    if not _is_column(result, len(parts)):
        return Constant(call.node, result)
    with errors_at(call.node):
        check_row_order(result)
    return replace(call, is_rowwise=False)


def _try_rowwise(call: Call, model_frame: ModelFrame) -> tuple[bool, Cells]:
    """Whether rows keep their values among other rows, and the columns that the call reads on a few extreme rows."""
    model_frame = replace(model_frame, columns={name: model_frame.columns[name] for name in call.columns})
    result, extremes, is_rowwise = call.run(model_frame), np.zeros(1, dtype=np.intp), False
    with errors_at(call.node):
        values = from_pandas(result) if _is_column(result, len(model_frame)) else None
    if values is not None:
        arguments = [arg(model_frame) for arg in call.inputs if arg.columns]
        extremes = extreme_rows([*arguments, values])
        is_rowwise = all(
            _reproduces(call, model_frame.take(rows), values[rows]) for rows in trial_samples(arguments, extremes)
        )
    coded = [c if isinstance(c, CodedColumn) else factorise(c) for c in model_frame.take(extremes).columns.values()]
    return is_rowwise, cross(coded)[1]


def _reproduces(call: Call, model_frame: ModelFrame, values: Column | Basis) -> bool:
    try:
        return same_values(call(model_frame), values)
    except InputError:
        return False


def check_rowwise(expression: Expression) -> None:
    """Refuse to evaluate on new rows what would mean something else there than in the fit."""
    if isinstance(expression, Call):
        for arg in expression.inputs:
            check_rowwise(arg)
        if not expression.is_rowwise:
            raise expression.node.error(
                "A row's value of this depends on the other rows, so it cannot be carried over to new ones. "
                "Make it a column of the data, or use scale(), poly() or a spline, which remember the fitted rows."
            )
        if expression.example is not None and not _reproduces(expression, *expression.example):
            raise expression.node.error(
                "This no longer gives the values that it gave in the fit. Has a variable that it reads changed?"
            )
