"""From a survey of the rows to a recipe, with the checks and notes that need all the levels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linmix.design.columns import check_not_measurement, check_time_order
from linmix.design.contrasts import code_levels, find_level
from linmix.design.expressions import Expression, Lookup, located
from linmix.design.levels import Cells, Coded
from linmix.design.matrix import Layout, Variable, lay_out
from linmix.design.plan import Plan, columns_of
from linmix.design.recipe import GroupingFactor, RandomTerm, Recipe
from linmix.design.survey import Survey
from linmix.exceptions import InputError, some, suggestion
from linmix.formula import Bar, Terms

MAX_COLUMNS = 10_000
MAX_RANDOM_COLUMNS = 200
MAX_UNSTRUCTURED = 60  # columns; a Newton step costs their sixth power


def make_recipe(plan: Plan, survey: Survey, contrasts: Mapping[str, Any] | None) -> Recipe:
    chosen = _assign_contrasts(plan, survey, contrasts)
    variables = {}
    for name, kind in survey.kinds.items():
        expression = plan.variables[name]
        if isinstance(kind, Cells):
            variables[name] = _categorical(name, expression, kind.parts[0], chosen.get(name))
        else:
            variables[name] = Variable(name, expression.columns, suffixes=kind)
    factors = tuple(
        GroupingFactor(":".join(names), columns_of(plan.variables[name] for name in names), survey.groups[i])
        for i, names in enumerate(plan.factors)
    )
    _check_distinct("grouping factors", [factor.name for factor in factors])
    _check_distinct("terms", [":".join(term) for term in plan.formula.fixed.terms])
    layout = _layout(plan, plan.formula.fixed, variables, is_fixed=True)
    random = tuple(_random(plan, bar, variables, survey) for bar in plan.formula.bars)
    return Recipe(plan, variables, factors, random, layout, survey.measures)


def _assign_contrasts(plan: Plan, survey: Survey, contrasts: Mapping[str, Any] | None) -> dict[str, Any]:
    """Contrasts by variable. A key is a variable, or the column that a call such as `factor(k)` wraps."""
    if contrasts is None:
        return {}
    if not isinstance(contrasts, Mapping):
        raise InputError("contrasts must be a dict from factor to coding, such as {'group': 'sum'}.")
    factors = [name for name, kind in survey.kinds.items() if isinstance(kind, Cells)]
    chosen = {}
    for key, contrast in contrasts.items():
        names = [key] if key in factors else [name for name in factors if plan.variables[name].columns == (key,)]
        if not names:
            hint = f" It is numeric: write factor({key})." if key in survey.kinds else suggestion(str(key), factors)
            raise InputError(f"contrasts names {key!r}, which is not a factor among the predictors.{hint}")
        chosen.update(dict.fromkeys(names, contrast))
    return chosen


def _categorical(name: str, expression: Expression, coded: Coded, contrast: Any) -> Variable:
    levels, node = coded.levels, expression.node
    if isinstance(expression, Lookup) and coded.declared is None:
        check_not_measurement(name, levels)
    if len(levels) < 2:
        raise node.error(
            f"{name!r} has the one level {some(levels.tolist())} in the rows used, so it has no effect to estimate."
        )
    if len(levels) > MAX_COLUMNS:
        raise node.error(
            f"{name!r} has {len(levels):,} levels, and a model can have at most {MAX_COLUMNS:,} fixed columns. "
            f"A random term, (1 | {node.text}), has no such limit."
        )
    with located(node, "code"):
        if contrast is not None and coded.contrast is not None:
            raise InputError("it has a coding both in the formula and in contrasts=")
        if coded.reference is not None:
            first = find_level(levels, coded.reference)
            levels = levels[np.argsort(np.arange(len(levels)) != first, kind="stable")]
        return Variable(
            name, expression.columns, levels, code_levels(levels, coded.contrast if contrast is None else contrast)
        )


def _layout(plan: Plan, terms: Terms, variables: Mapping[str, Variable], *, is_fixed: bool) -> Layout:
    layout = lay_out(terms, variables, may_be_wide=is_fixed)
    limit, what = (MAX_COLUMNS, "the fixed part") if is_fixed else (MAX_RANDOM_COLUMNS, "a random term")
    if layout.width > limit:
        widest = max(layout.blocks, key=lambda block: block.width)
        raise plan.variables[widest.term[-1]].node.error(
            f"The term {':'.join(widest.term)} has {widest.width:,} of {layout.width:,} columns, whose cross-products "
            f"would take {layout.width**2 // 2**17:,} MiB. The limit for {what} is {limit:,} columns."
        )
    _check_distinct(f"columns of {what}", layout.names)
    return layout


def _check_distinct(what: str, labels: Sequence[str]) -> None:
    if len(set(labels)) < len(labels):
        label = Counter(labels).most_common(1)[0][0]
        raise InputError(f"Two {what} would both be labelled {label!r}. Rename the data's column.")


def _random(plan: Plan, bar: Bar, variables: Mapping[str, Variable], survey: Survey) -> RandomTerm:
    if bar.structure == "ar1":
        for name in bar.left.variables:
            if isinstance(kind := survey.kinds[name], Cells) and kind.parts[0].declared is None:
                check_time_order(name, kind.labels)
    layout = _layout(plan, bar.left, variables, is_fixed=False)
    if bar.structure == "us" and (k := layout.width) > MAX_UNSTRUCTURED:
        raise InputError(
            f"{bar.text} has {k} columns, and so {k * (k + 1) // 2:,} variances and covariances. The limit is "
            f"{MAX_UNSTRUCTURED} columns. Is a number in it read as text? If not, use diag(), cs() or ar1()."
        )
    return RandomTerm(bar.text, bar.factor, bar.structure, bar.hom, bar.left.variables, layout)


def _alike(levels: pd.Index) -> list[str]:
    if levels.inferred_type != "string":
        return []
    labels = levels.tolist()
    folded = [label.strip().lower() for label in labels]
    counts = Counter(folded)
    return [label for _, label in sorted(pair for pair in zip(folded, labels, strict=True) if counts[pair[0]] > 1)]


def write_notes(recipe: Recipe, survey: Survey) -> Iterator[str]:
    """What the reader of a summary should know about the data and its coding."""
    labelled = {name: kind.labels for name, kind in survey.kinds.items() if isinstance(kind, Cells)}
    for names, factor in zip(recipe.plan.factors, recipe.factors, strict=True):
        labelled.update((name, part.levels) for name, part in zip(names, factor.cells.parts, strict=True))
    for name, levels in labelled.items():
        if alike := _alike(levels):
            yield (
                f"Some labels of {name} differ only in case or surrounding spaces, and count as distinct: "
                f"{some(alike, 6)}."
            )
    for name in sorted(survey.times):
        yield f"{name} is a time, so it is counted in days; dates count from 1970-01-01."
    for term in recipe.random:
        if term.structure != "us":
            for name in term.layout.treatment_coded():
                yield (
                    f"In {term.text}, {name} is treatment-coded. Under another coding or reference level, "
                    "this term is a different model."
                )
