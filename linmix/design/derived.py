"""Designs made from another: with a named response, or on the rows of a planned study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linmix.design.design import Design, InMemoryData, from_table
from linmix.design.expressions import Lookup, check_by_row
from linmix.design.frames import Frame
from linmix.design.make_spec import check_text
from linmix.design.plan import columns_of
from linmix.design.recipe import Recipe
from linmix.design.table import no_rows, read_table
from linmix.design.variables import evaluate
from linmix.formula import Node


def named(design: Design, name: str) -> Design:
    """The design of a formula without a response, as if its response were a column called `name`."""
    stored = design.stored
    typed = name if name.isidentifier() else f"`{name}`"
    text = f"{typed} {design.recipe.formula.strip()}"
    node = Node("name", name, source=text, stop=len(typed))
    column = f"{name} (response)" if name in stored.table.columns else name
    plan = replace(
        stored.plan, formula=replace(stored.plan.formula, text=text, response=node), response=Lookup(node, (column,))
    )
    return from_table(
        plan, replace(stored.table, columns={**stored.table.columns, column: design.response}), stored.contrasts
    )


def planned(recipe: Recipe, data: Any, weights: Any = None, extra: Sequence[str] = ()) -> Design:
    """The design of a planned study: new groups and no response, with the fit's contrasts and transforms."""
    frame, plan = Frame(data), replace(recipe.plan, response=None)
    names = list(dict.fromkeys((*plan.columns(), *extra)))
    frame.require((*names, weights) if isinstance(weights, str) else names, "The design")
    for expression in (*plan.variables.values(), *plan.offsets):
        check_by_row(expression)
    series = {name: frame[name] for name in names}
    table = read_table(series, frame.index, frame.weights(weights), plan.grouping_columns(), recipe.meant)
    if not len(table):
        raise no_rows(len(frame.index), {})
    # The groups are new, so their labels may be of any kind.
    carried = columns_of([*(plan.variables[name] for name in plan.predictors), *plan.offsets])
    recipe.check_measures(replace(table, columns={name: table.columns[name] for name in carried}))
    evaluated = evaluate(plan, table, categorical={name: each.categorical for name, each in recipe.variables.items()})
    summary = evaluated.level_summary()
    check_text(plan, summary)
    factors = tuple(replace(factor, cells=summary.groups[f]) for f, factor in enumerate(recipe.factors))
    recipe = replace(recipe, plan=plan, factors=factors)
    stored = InMemoryData(table, recipe.encode(evaluated), plan, None)
    return Design(recipe, table.n_dropped, table.n_zero_weight, summary, stored)
