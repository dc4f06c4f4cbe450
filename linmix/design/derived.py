"""Designs made from another: with a named response, or on the rows of a planned study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linmix.design.design import Design, _Held, _in_memory
from linmix.design.expressions import Lookup, check_by_row
from linmix.design.frames import Frame
from linmix.design.plan import missing_column
from linmix.design.recipe import Recipe
from linmix.design.survey import evaluate
from linmix.design.table import no_rows, read_table
from linmix.errors import InputError
from linmix.formula import Node


def named(design: Design, name: str) -> Design:
    """The design that the formula gives with `name` left of its ~, were its response a column of that name."""
    held = design._held
    typed = name if name.isidentifier() else f"`{name}`"
    text = f"{typed} {design.recipe.formula.strip()}"
    node = Node("name", name, source=text, stop=len(typed))
    column = f"{name} (response)" if name in held.table.columns else name
    plan = replace(
        held.plan, formula=replace(held.plan.formula, text=text, response=node), response=Lookup(node, (column,))
    )
    return _in_memory(
        plan, replace(held.table, columns={**held.table.columns, column: design.response}), held.contrasts
    )


def planned(recipe: Recipe, data: Any, weights: Any = None, extra: Sequence[str] = ()) -> Design:
    """New rows with groups of their own and no response, on which the recipe's coefficients mean what they did."""
    frame, plan = Frame(data), replace(recipe.plan, response=None)
    names = list(dict.fromkeys((*plan.columns(), *extra)))
    for name in (*names, weights) if isinstance(weights, str) else names:
        if name not in frame.keys:
            raise InputError(missing_column(name, frame, "The design"))
    for expression in (*plan.variables.values(), *plan.offsets):
        check_by_row(expression)
    if weights is not None:
        weights = frame[weights] if isinstance(weights, str) else frame.line_up(weights, "weights").rename("weights")
    table = read_table({name: frame[name] for name in names}, frame.index, weights, plan.grouping_columns())
    if not len(table):
        raise no_rows(len(frame.index), {})
    evaluated = evaluate(plan, table, categorical={name: each.categorical for name, each in recipe.variables.items()})
    survey = evaluated.survey()
    factors = tuple(replace(factor, cells=survey.groups[f]) for f, factor in enumerate(recipe.factors))
    recipe = replace(recipe, plan=plan, factors=factors)
    held = _Held(table, recipe.encode(evaluated), plan, None)
    return Design(recipe, table.n_dropped, table.n_zero_weight, survey, held)
