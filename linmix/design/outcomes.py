"""Responses that are not plain numbers: successes out of trials, two labels, and ordered categories."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.bound_formula import BoundFormula
from linmix.design.calls.functions import Arithmetic, cbind
from linmix.design.columns import Column, as_factor
from linmix.design.expressions import Call, Expression, evaluate_finite, evaluate_numbers, fit_variable
from linmix.design.level_order import in_order
from linmix.design.levels import CodedColumn, match
from linmix.design.model_frame import ModelFrame
from linmix.exceptions import InputError, some

Reading = tuple[BoundFormula, ModelFrame]  # with a response that gives numbers, on the rows that have one
ResponseReader = Callable[[BoundFormula, ModelFrame], Reading]


@dataclass(frozen=True, eq=False)
class LabelPositions:
    """Each row's position among some labels."""

    labels: pd.Index

    def __call__(self, column: Column) -> Floats:
        factor = as_factor(column)
        return match(self.labels, factor.levels)[factor.codes].astype(np.float64)


def _proportion(successes: Floats, failures: Floats) -> Floats:
    return successes / (1.0 * successes + failures)


def _labelled(bound_formula: BoundFormula, response: Expression, labels: pd.Index) -> BoundFormula:
    numbered = Call(response.node, LabelPositions(labels), (response,))
    return replace(bound_formula, response=numbered, response_labels=labels)


def _as_labels(response: Expression, model_frame: ModelFrame) -> CodedColumn | None:
    value = evaluate_finite(fit_variable(response, model_frame), model_frame)
    if isinstance(value, CodedColumn) and value.is_factor:
        return value
    return as_factor(value) if getattr(value, "dtype", None) == np.bool_ else None


def read_plain(bound_formula: BoundFormula, model_frame: ModelFrame) -> Reading:
    """The response as it is."""
    return bound_formula, model_frame


def read_successes(bound_formula: BoundFormula, model_frame: ModelFrame) -> Reading:
    """The response as a proportion. Of two labels the later is the success, and a row of no trials is left out."""
    response = bound_formula.response
    if response is None:
        return bound_formula, model_frame
    if isinstance(response, Call) and response.function is cbind:
        return _read_pair(bound_formula, response, model_frame)
    factor = _as_labels(response, model_frame)
    if factor is None or factor.levels.tolist() in ([0], [1]):
        return bound_formula, model_frame
    if len(factor.levels) != 2:
        _refuse_labels(response, factor, model_frame)
    return _labelled(bound_formula, response, factor.levels), model_frame


def _refuse_labels(response: Expression, factor: CodedColumn, model_frame: ModelFrame) -> NoReturn:
    name, labels = response.node.label, factor.levels.tolist()
    if len(labels) == 1:
        raise InputError(f"{name} is {labels[0]!r} in every row used, so there is nothing to explain.")
    rarest = int(np.bincount(factor.codes).argmin())
    raise InputError(
        f"A yes/no response has two labels, and {name} has {len(labels):,}: {some(labels)}. The rarest, "
        f"{labels[rarest]!r}, is in {model_frame.where(factor.codes == rarest)}. Merge or correct them, or for ordered "
        "categories use family='ordinal'."
    )


def _read_pair(bound_formula: BoundFormula, call: Call, model_frame: ModelFrame) -> Reading:
    if len(call.inputs) != 2:
        raise call.node.error("A binomial response has two columns, as in cbind(successes, failures).")
    pair = tuple(fit_variable(each, model_frame) if each.columns else each for each in call.inputs)
    counts = [
        evaluate_numbers(each, model_frame) if each.columns else np.full(len(model_frame), each(model_frame))
        for each in pair
    ]
    for each, values, hint in zip(pair, counts, ("", " They are the trials less the successes."), strict=True):
        if (bad := (values < 0) | (np.abs(values - np.round(values)) > 1e-6)).any():
            raise each.node.error(
                f"The {'failures' if hint else 'successes'} must be whole numbers that are not negative, but "
                f"{each.node.label} is {some(values[bad].tolist())} in {model_frame.where(bad)}.{hint}"
            )
    if (is_empty := counts[0] + counts[1] < 0.5).all():
        raise call.node.error("No row has any trials.")
    if is_empty.any():
        model_frame = replace(
            model_frame.take(np.flatnonzero(~is_empty)), n_zero_weight=model_frame.n_zero_weight + int(is_empty.sum())
        )
    proportion, trials = (Call(call.node, Arithmetic(function), pair) for function in (_proportion, np.add))
    return replace(bound_formula, response=proportion, trials=trials), model_frame


def read_categories(bound_formula: BoundFormula, model_frame: ModelFrame) -> Reading:
    """Labels as their positions in order, among which any category without rows keeps its place. Numbers stay."""
    response = bound_formula.response
    if response is None or (factor := _as_labels(response, model_frame)) is None:
        return bound_formula, model_frame
    factor = in_order(response.node.label, factor, "family='ordinal'", is_scale=True)
    return _labelled(
        bound_formula, response, factor.levels if factor.declared is None else factor.declared.categories
    ), model_frame
