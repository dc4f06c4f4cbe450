"""Designs made from another: with a named response, with group means as columns, or on a planned study's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from linmix.design.bound_formula import columns_of
from linmix.design.design import Design, InMemoryData, from_model_frame
from linmix.design.expressions import Call, DataColumn, check_rowwise, evaluate_numbers, fit_group_means
from linmix.design.frames import InputFrame
from linmix.design.make_spec import check_text
from linmix.design.model_frame import ModelFrame, no_rows
from linmix.design.model_spec import ModelSpec
from linmix.design.variables import evaluate
from linmix.formula import Node


def with_named_response(design: Design, name: str, labels: pd.Index | None = None) -> Design:
    """The design of a formula without a response, as if its response were a column called `name`.

    With `labels`, the response holds positions among them.
    """
    stored = design.stored
    typed = name if name.isidentifier() else f"`{name}`"
    text = f"{typed} {design.spec.formula.strip()}"
    node = Node("name", name, source=text, stop=len(typed))
    column = f"{name} (response)" if name in stored.model_frame.columns else name
    formula = replace(stored.bound_formula.formula, text=text, response=node)
    bound_formula = replace(
        stored.bound_formula, formula=formula, response=DataColumn(node, (column,)), response_labels=labels
    )
    columns = {**stored.model_frame.columns, column: design.response}
    return from_model_frame(bound_formula, replace(stored.model_frame, columns=columns), stored.contrasts)


def with_group_means_as_columns(design: Design) -> Design:
    """The design as if each `ave(x, g)` and `center(x, by = g)` were a column of the data, named as it was typed.

    A reference grid or a plot can then vary a group's mean and a deviation from it apart, without choosing a group.
    """
    calls: dict[Node, Call] = {}

    def as_column(call: Call) -> DataColumn:
        return DataColumn(call.node, (calls.setdefault(call.node, call).node.label,))

    def extended(model_frame: ModelFrame) -> ModelFrame:
        for call in calls.values():
            columns = {**model_frame.columns, call.node.label: evaluate_numbers(call, model_frame)}
            model_frame = replace(model_frame, columns=columns)
        return model_frame

    bound_formula, data = design.spec.bound_formula.with_group_means(as_column), design.data
    if not calls:
        return design
    spec, added = design.spec, {call.node.label: "numbers" for call in calls.values()}
    variables = {name: replace(v, columns=bound_formula.variables[name].columns) for name, v in spec.variables.items()}
    spec = replace(spec, bound_formula=bound_formula, variables=variables, value_kinds={**spec.value_kinds, **added})
    return replace(design, spec=spec, data=data.map(extended))


def planned_design(spec: ModelSpec, data: Any, weights: Any = None, extra: Sequence[str] = ()) -> Design:
    """The design of a planned study: new groups and no response, with the fit's contrasts and transforms."""
    frame, bound_formula = InputFrame(data), replace(spec.bound_formula, response=None)
    names = list(dict.fromkeys((*bound_formula.columns(), *extra)))
    frame.require((*names, weights) if isinstance(weights, str) else names, "The design")
    for expression in bound_formula.with_offsets(bound_formula.variables):
        check_rowwise(expression)
    model_frame = bound_formula.read(frame, names, weights)
    if not len(model_frame):
        raise no_rows(len(frame.index), {})
    # The groups are new, so they have means of their own, and their labels may be of any kind.
    carried = columns_of(bound_formula.with_offsets(bound_formula.predictors))
    bound_formula = bound_formula.with_group_means(lambda call: fit_group_means(call, model_frame))
    spec.check_value_kinds(replace(model_frame, columns={name: model_frame.columns[name] for name in carried}))
    categorical = {name: variable.categorical for name, variable in spec.variables.items()}
    evaluated = evaluate(bound_formula, model_frame, categorical=categorical)
    summary = evaluated.level_summary()
    check_text(bound_formula, summary)
    factors = tuple(replace(factor, cells=summary.groups[f]) for f, factor in enumerate(spec.factors))
    spec = replace(spec, bound_formula=bound_formula, factors=factors)
    stored = InMemoryData(model_frame, spec.encode(evaluated), bound_formula, None)
    return Design(spec, len(model_frame), model_frame.n_dropped, model_frame.n_zero_weight, stored)
