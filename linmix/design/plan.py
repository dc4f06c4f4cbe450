"""A formula bound to a frame's columns and the caller's names."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.design.expressions import Call, Constant, Expression, Lookup, fold_constants, learn_variable, located
from linmix.design.frames import Frame
from linmix.design.functions import (
    CONSTANTS,
    CONTRASTS,
    FUNCTIONS,
    OPERATORS,
    RESERVED,
    SEEK_MISSING,
    Arithmetic,
    Attribute,
    Foreign,
)
from linmix.design.table import Parts
from linmix.design.transforms import LEARNERS
from linmix.exceptions import suggestion
from linmix.formula import Formula, Node, Term, parse_formula

_ABSENT = object()
_SETTINGS = ("knots", "Boundary.knots", "boundary_knots", "levels", "labels", "contrasts", "contr", "bins", "breaks")


@dataclass(frozen=True, eq=False)
class Plan:
    """What to compute from each row."""

    formula: Formula
    response: Expression | None
    offsets: tuple[Expression, ...]
    variables: Mapping[str, Expression]  # those in X and Z, and the grouping variables
    predictors: tuple[str, ...]  # the variables in X and Z
    weights: str | None = None  # their column, if they were given by name

    @property
    def factors(self) -> tuple[Term, ...]:
        return self.formula.factors

    def columns(self) -> tuple[str, ...]:
        responses = [] if self.response is None else [self.response]
        return columns_of([*responses, *self.variables.values(), *self.offsets])

    def grouping_columns(self) -> set[str]:
        return {name for factor in self.factors for name in factor}

    def learn(self, parts: Parts) -> Plan:
        return replace(
            self,
            response=None if self.response is None else learn_variable(self.response, parts),
            offsets=tuple(learn_variable(offset, parts) for offset in self.offsets),
            variables={name: learn_variable(variable, parts) for name, variable in self.variables.items()},
        )


def columns_of(found: Iterable[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in found for name in expression.columns))


def make_plan(text: str, frame: Frame, context: Mapping[str, Any] | None) -> tuple[Plan, dict[str, pd.Series]]:
    """Bind a formula. Also returns the caller's vectors that it uses as columns."""
    formula = parse_formula(text, frame.keys)
    binder = _Binder(frame, {} if context is None else context)
    response = None if formula.response is None else binder.variable(formula.response)
    bound = {label: binder.variable(node) for label, node in formula.variables.items()}
    offsets = tuple(binder.variable(node, bare=False) for node in formula.offsets)
    sides = (formula.fixed, *(bar.left for bar in formula.bars))
    predictors = tuple(dict.fromkeys(label for side in sides for label in side.variables))
    used = {label: bound[label] for labels in (predictors, *formula.factors) for label in labels}
    return Plan(formula, response, offsets, used, predictors), binder.vectors


class _Binder:
    def __init__(self, frame: Frame, context: Mapping[str, Any]) -> None:
        self.frame, self.context = frame, context
        self.vectors: dict[str, pd.Series] = {}

    def variable(self, node: Node, *, bare: bool = True) -> Expression:
        if node.kind == "name" and bare:
            if node.value not in self.frame.keys:
                raise node.error(self.frame.lacks(node.value))
            return Lookup(node, (node.value,))
        expression = self.bind(node)
        if not expression.columns:
            raise node.error("This uses no column of the data.")
        return expression

    def bind(self, node: Node, *, setting: bool = False) -> Expression:
        """Bind a node. In a `setting`, such as a list of knots, no vector is taken for a column."""
        if node.kind in ("number", "text"):
            return Constant(node, node.value)
        if node.kind == "name":
            return self.name(node, setting)
        if node.kind != "call" and node.kind not in OPERATORS:
            raise node.error("This cannot stand inside a call.")
        function, args = self.function(node) if node.kind == "call" else (OPERATORS[node.kind], [])
        has_settings = node.kind == "%in%" or node.value in (*LEARNERS, "factor", "ordered", "C", "relevel")
        options = {}
        for arg in node.args:
            if arg.kind != "keyword":
                args.append(self.bind(arg, setting=setting or (has_settings and bool(args))))
            elif arg.value in options:
                raise arg.error(f"{arg.value!r} is given twice.")
            else:
                options[arg.value] = self.bind(arg.args[0], setting=setting or arg.value in _SETTINGS)
        return fold_constants(Call(node, function, tuple(args), options))

    def name(self, node: Node, setting: bool) -> Expression:
        if node.value in self.frame.keys:
            return Lookup(node, (node.value,))
        value = self.outside(node, {**CONSTANTS, **CONTRASTS} if setting else CONSTANTS)
        if value is _ABSENT:
            if (found := self.attribute(node, called=False)) is None:
                raise node.error(self.frame.lacks(node.value))
            return Call(node, found[0], tuple(found[1]))
        is_vector = isinstance(value, np.ndarray | pd.Series | pd.Categorical | list) and not setting
        if is_vector and getattr(value, "ndim", 1) == 1 and len(value) == len(self.frame.index) > 1:
            self.vectors[node.value] = self.frame.line_up(value, repr(node.value))
            return Lookup(node, (node.value,))
        if isinstance(value, np.ndarray | list | dict | pd.Series | pd.DataFrame):
            value = value.copy()
        return Constant(node, value)

    def function(self, node: Node) -> tuple[Callable[..., Any], list[Expression]]:
        """What a call runs, and the column that it is a method of, if any."""
        name = node.value
        if name in RESERVED or name in LEARNERS:
            return RESERVED.get(name) or LEARNERS[name], []
        if name in SEEK_MISSING or name.rpartition(".")[2] in SEEK_MISSING:
            raise node.error(
                "Rows with missing values are dropped before the formula is evaluated, so this would see none. "
                "Make it a column of the data."
            )
        function = self.outside(node, {"np": np})
        if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None:
            return Arithmetic(function), []
        if callable(function):
            return Foreign(function), []
        if name in FUNCTIONS:
            return FUNCTIONS[name], []
        if found := self.attribute(node, called=True):
            return found
        place = replace(node, stop=node.start + len(name))
        raise place.error(f"There is no function {name!r}.{suggestion(name, [*RESERVED, *LEARNERS, *FUNCTIONS])}")

    def outside(self, node: Node, fallback: Mapping[str, Any]) -> Any:
        """The caller's object of this name. `a.b` is looked up here, so that no module is kept: they do not pickle."""
        head, _, path = node.value.partition(".")
        for names in (self.context, fallback):
            if node.value in names:
                return names[node.value]
            if path and head in names and head not in self.frame.keys:
                with located(node, "find"):
                    return operator.attrgetter(path)(names[head])
        return _ABSENT

    def attribute(self, node: Node, *, called: bool) -> tuple[Foreign, list[Expression]] | None:
        """`x.mean()` or `date.dt.year`, where the start of the name is a column."""
        heads = [name for name in self.frame.keys if node.value.startswith(f"{name}.")]
        if not heads:
            return None
        head = max(heads, key=len)
        path = node.value[len(head) + 1 :]
        if not hasattr(pd.Series, path.partition(".")[0]):
            return None
        return Foreign(Attribute(path, called)), [Lookup(node, (head,))]
