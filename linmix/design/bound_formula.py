"""A formula bound to a frame's columns and the caller's names."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.covariance.forms import TERM_FORMS
from linmix.design.calls import functions
from linmix.design.calls.functions import Arithmetic, ColumnSummary
from linmix.design.calls.group_means import GroupMeans
from linmix.design.calls.stateful import FORMULAIC_TRANSFORMS, user_function
from linmix.design.calls.transforms import STATEFUL_TRANSFORMS, center
from linmix.design.calls.user_functions import SeriesAttribute, UserFunction
from linmix.design.columns import as_factor
from linmix.design.expressions import (
    Call,
    Constant,
    DataColumn,
    Expression,
    coerced_columns,
    column_uses,
    errors_at,
    evaluate_finite,
    fit_variable,
    fold_constants,
    replace_group_means,
)
from linmix.design.frames import InputFrame
from linmix.design.levels import Cells, CodedColumn, cross
from linmix.design.model_frame import ModelFrame, ModelFrames, read_model_frame
from linmix.exceptions import suggestion
from linmix.formula import Bar, Formula, Node, Term, parse_formula

_ABSENT = object()
_TAKE_NUMBERS = ("as.numeric", "as.integer", "ifelse", "ave", *STATEFUL_TRANSFORMS, *FORMULAIC_TRANSFORMS)
# The keyword arguments that are never a column, even if they happen to have one value per row.
_CONSTANT_KEYWORDS = ("knots", "boundary_knots", "levels", "labels", "contrasts", "contr", "bins", "breaks")


@dataclass(frozen=True, eq=False)
class BoundFormula:
    """The expressions that give the response, the offsets and the variables from each row."""

    formula: Formula
    response: Expression | None
    offsets: tuple[Expression, ...]
    variables: Mapping[str, Expression]  # those in X and Z, and the grouping variables
    predictors: tuple[str, ...]  # the variables in X and Z
    meant: frozenset[str]  # the columns whose text labels are taken as they are, without any check
    weights: str | None = None  # their column, if they were given by name
    trials: Expression | None = None  # of a response that was cbind(successes, failures), and is now their proportion
    response_labels: pd.Index | None = None  # of a response that was labels, and is now their positions

    @property
    def factors(self) -> tuple[Term, ...]:
        return self.formula.factors

    def columns(self) -> tuple[str, ...]:
        responses = [] if self.response is None else [self.response]
        return columns_of([*responses, *self.variables.values(), *self.offsets])

    def bare_columns(self, names: Iterable[str]) -> dict[str, str]:
        """Of some variables, those that are a column as it is, each with its name in the data: `Q("a")` is `a`."""
        return {name: self.variables[name].columns[0] for name in names if isinstance(self.variables[name], DataColumn)}

    def with_group_means(self, by: Callable[[Call], Expression]) -> BoundFormula:
        """The same, with something else in place of each `ave(x, g)` and `center(x, by = g)` on the right side."""
        variables = {name: replace_group_means(variable, by) for name, variable in self.variables.items()}
        return replace(self, variables=variables, offsets=tuple(replace_group_means(each, by) for each in self.offsets))

    def with_offsets(self, names: Iterable[str]) -> list[Expression]:
        """The expressions of some variables, and then the offsets."""
        return [*(self.variables[name] for name in names), *self.offsets]

    def read(self, frame: InputFrame, names: Iterable[str], weights: Any = None) -> ModelFrame:
        """The model frame of some columns of the data."""
        as_codes = {*(name for factor in self.factors for name in factor), *coerced_columns(self.variables.values())}
        return read_model_frame({name: frame[name] for name in names}, frame.index, frame.weights(weights), as_codes)

    def fit_transforms(self, parts: ModelFrames) -> BoundFormula:
        """The same expressions, with their means, knots and orders of levels fixed from the data."""
        fitted = replace(
            self,
            response=None if self.response is None else fit_variable(self.response, parts),
            offsets=tuple(fit_variable(offset, parts) for offset in self.offsets),
            variables={name: fit_variable(variable, parts) for name, variable in self.variables.items()},
        )
        for bar in self.formula.bars:
            _check_not_from_mmrm(fitted, bar, parts)
        return fitted


def _check_not_from_mmrm(bound_formula: BoundFormula, bar: Bar, parts: ModelFrames) -> None:
    """Refuse `cs(visit | id)` where each id has each visit at most once, and `ar1(time | id)` always.

    mmrm means a covariance of the residuals by these. As a random term they would have an intercept, and contrasts or a
    slope, which is another model.
    """
    if (call := bar.mmrm_form) is None:
        return
    (time,) = bar.left.variables
    expressions = [bound_formula.variables[name] for name in (time, *bound_formula.factors[bar.factor])]

    def rows_and_cells(model_frame: ModelFrame) -> tuple[int, Cells | None]:
        values = [evaluate_finite(expression, model_frame) for expression in expressions]
        is_factor = isinstance(values[0], CodedColumn) and values[0].is_factor
        return len(model_frame), cross(list(map(as_factor, values)))[1] if is_factor else None

    if not TERM_FORMS[bar.structure].is_series:
        nobs, cells = parts.total(rows_and_cells, lambda a, b: (a[0] + b[0], a[1] and b[1] and a[1] + b[1]))
        if cells is None or len(cells) < nobs:
            return
    raise call.error(
        f"For a covariance of the residuals, as in mmrm, move this out of the formula, to residual={call.label!r}. "
        f"For a random effect of each level, as in lme4, write {call.label.replace('(', '(0 + ', 1)} with a factor."
    )


def columns_of(expressions: Iterable[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in expressions for name in expression.columns))


def bind_formula(text: str, frame: InputFrame, context: Mapping[str, Any] | None) -> BoundFormula:
    """Bind a formula. The caller's vectors that it uses as columns are added to `frame.vectors`."""
    formula = parse_formula(text, frame.keys)
    binder = _Binder(frame, {} if context is None else context)
    response = None if formula.response is None else binder.variable(formula.response)
    bound = {label: binder.variable(node) for label, node in formula.variables.items()}
    offsets = tuple(binder.variable(node, bare=False) for node in formula.offsets)
    sides = (formula.fixed, *(bar.left for bar in formula.bars))
    predictors = tuple(dict.fromkeys(label for side in sides for label in side.variables))
    used = {label: bound[label] for labels in (predictors, *formula.factors) for label in labels}
    return BoundFormula(formula, response, offsets, used, predictors, _meant_columns([*used.values(), *offsets]))


def _meant_columns(expressions: Iterable[Expression]) -> frozenset[str]:
    """The columns that stand in factor(), and those that only the user's functions read."""
    uses = list(column_uses(expressions))
    checked = {name for name, calls in uses if not calls or not isinstance(calls[0].function, UserFunction)}
    in_factor = {name for name, calls in uses if calls and calls[0].node.value in ("factor", "as.factor")}
    return frozenset(name for name, _ in uses if name in in_factor or name not in checked)


def _check_no_factor_as_number(call: Call) -> None:
    """Refuse `as.numeric(factor(x))` and its like, where R would take the levels' positions or give NA."""
    if isinstance(call.function, Arithmetic | ColumnSummary) or call.node.value in _TAKE_NUMBERS:
        for arg in call.inputs[: 1 if isinstance(call.function, GroupMeans) else None]:  # groups may be factors
            while isinstance(arg, Call) and arg.args and (arg.node.kind == "brackets" or arg.node.value == "I"):
                arg = arg.args[0]
            is_builtin = isinstance(arg, Call) and not isinstance(arg.function, UserFunction)
            if is_builtin and arg.node.value in (*functions.FACTOR_CALLS, "cut"):
                raise arg.node.error(
                    "The levels of a factor are not numbers. Use the column itself, or make one in the data."
                )


def _pass_in_context(kind: str, name: str) -> str:
    """Advice for a name that the caller's frame does not hold, as under `DataFrame.pipe`."""
    head = name.partition(".")[0]
    return f"If it is a {kind} of yours, pass context={{{head!r}: {head}}}."


class _Binder:
    """Resolves each name of a formula to a column, an object of the caller's, or a built-in function."""

    def __init__(self, frame: InputFrame, context: Mapping[str, Any]) -> None:
        self.frame, self.context = frame, context

    def variable(self, node: Node, *, bare: bool = True) -> Expression:
        if node.kind == "name" and bare:
            if node.value not in self.frame.keys:
                is_vector = isinstance(self.context.get(node.value), np.ndarray | pd.Series | pd.Categorical | list)
                advice = f" To use your variable of that name, write I({node.text})." if is_vector else ""
                raise node.error(self.frame.lacks(node.value) + advice)
            return DataColumn(node, (node.value,))
        expression = self.bind(node)
        if not expression.columns:
            raise node.error("This uses no column of the data.")
        return expression

    def bind(self, node: Node, *, wants_constant: bool = False) -> Expression:
        """Bind a node. Where a constant is expected, such as knots, no vector of the caller's is taken for a column."""
        if node.kind in ("number", "text"):
            return Constant(node, node.value)
        if node.kind == "name":
            return self.name(node, wants_constant)
        if node.kind != "call" and node.kind not in functions.OPERATORS:
            raise node.error("This cannot stand inside a call.")
        function, args = self.function(node) if node.kind == "call" else (functions.OPERATORS[node.kind], [])
        is_builtin = not isinstance(function, UserFunction)
        takes_one_column = node.kind == "%in%" or (is_builtin and node.value in functions.ONE_COLUMN_CALLS)
        options: dict[str, Expression] = {}
        for arg in node.args:
            if arg.kind != "keyword":
                args.append(self.bind(arg, wants_constant=wants_constant or (takes_one_column and bool(args))))
                continue
            key = functions.argument_name(arg.value) if is_builtin else arg.value
            if key in options:
                raise arg.error(f"{arg.value!r} is given twice.")
            if is_builtin and key == "fun":  # ave's FUN = mean names a function
                options[key] = Constant(arg.args[0], arg.args[0].label)
            else:
                options[key] = self.bind(arg.args[0], wants_constant=wants_constant or key in _CONSTANT_KEYWORDS)
        if function is center and "by" in options:
            function, args, takes_one_column = GroupMeans(subtract=True), [*args, options.pop("by")], False
        call = Call(node, function, tuple(args), options, takes_one_column)
        _check_no_factor_as_number(call)
        return fold_constants(call)

    def name(self, node: Node, wants_constant: bool) -> Expression:
        if node.value in self.frame.keys:
            return DataColumn(node, (node.value,))
        value = self.from_caller(node, functions.CONSTANTS | (functions.CONTRASTS if wants_constant else {}))
        if value is _ABSENT:
            if (attribute := self.attribute(node, is_method=False)) is None:
                raise node.error(f"{self.frame.lacks(node.value)} {_pass_in_context('variable', node.value)}")
            return Call(node, attribute[0], tuple(attribute[1]))
        is_vector = isinstance(value, np.ndarray | pd.Series | pd.Categorical | list) and not wants_constant
        if is_vector and getattr(value, "ndim", 1) == 1 and len(value) == len(self.frame.index) > 1:
            self.frame.vectors[node.value] = self.frame.line_up(value, repr(node.value))
            return DataColumn(node, (node.value,))
        if isinstance(value, np.ndarray | list | dict | pd.Series | pd.DataFrame):
            value = value.copy()
        return Constant(node, value)

    def function(self, node: Node) -> tuple[Callable[..., Any], list[Expression]]:
        """What a call runs, and the column that it is a method of, if any."""
        name = node.value
        if name in functions.RESERVED:
            return functions.RESERVED[name], []
        if {name, name.rpartition(".")[2]}.intersection(functions.MISSING_VALUE_FUNCTIONS):
            raise node.error(
                "Rows with missing values are dropped before the formula is evaluated, so this would see none. "
                "Make it a column of the data."
            )
        function = self.from_caller(node, {"np": np})
        if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None:
            return Arithmetic(function), []
        if callable(function):
            return user_function(function), []
        if name in functions.FUNCTIONS:
            return functions.FUNCTIONS[name], []
        if method := self.attribute(node, is_method=True):
            return method
        if any(arg.kind == "|" for arg in node.args):
            raise node.error(
                f"A random term's structure is one of {', '.join(TERM_FORMS)}.{suggestion(name, TERM_FORMS)} A "
                f"covariance of the residuals, as in mmrm, goes outside the formula: residual={node.label!r}."
            )
        advice = "Q() takes the name of a column, in quotes." if name == "Q" else _pass_in_context("function", name)
        hint = suggestion(name, [*functions.RESERVED, *functions.FUNCTIONS])
        raise replace(node, stop=node.start + len(name)).error(f"There is no function {name!r}.{hint} {advice}")

    def from_caller(self, node: Node, fallback: Mapping[str, Any]) -> Any:
        """The caller's object of this name. `a.b` is looked up here, so that no module is kept: they do not pickle."""
        head, _, path = node.value.partition(".")
        for names in (self.context, fallback):
            if node.value in names:
                return names[node.value]
            if path and head in names and head not in self.frame.keys:
                with errors_at(node, "find"):
                    return operator.attrgetter(path)(names[head])
        return _ABSENT

    def attribute(self, node: Node, *, is_method: bool) -> tuple[UserFunction, list[Expression]] | None:
        """`x.mean()` or `date.dt.year`, where the start of the name is a column."""
        heads = [name for name in self.frame.keys if node.value.startswith(f"{name}.")]
        if not heads:
            return None
        head = max(heads, key=len)
        path = node.value[len(head) + 1 :]
        if not hasattr(pd.Series, path.partition(".")[0]):
            return None
        return UserFunction(SeriesAttribute(path, is_method)), [DataColumn(node, (head,))]
