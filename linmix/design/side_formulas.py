"""The formulas beside the main one: `variance=`, `dispersion=` and `zero_inflation=`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from linmix.design.bound_formula import BoundFormula, bind_formula
from linmix.design.design import Design, from_model_frame
from linmix.design.frames import InputFrame
from linmix.design.model_frame import ModelFrame
from linmix.exceptions import InputError


def bind_side_formula(argument: str, text: object, data: Any, context: Mapping[str, Any], example: str) -> BoundFormula:
    """Refuse one that is not made of fixed terms in the data's own columns."""
    if isinstance(text, str):
        bound_formula = bind_formula(text, frame := InputFrame(data), context)
        if frame.vectors:
            raise InputError(f"{argument} uses {next(iter(frame.vectors))!r}, which must be a column of the data.")
        formula = bound_formula.formula
        if formula.response is None and not formula.bars and (bound_formula.predictors or formula.fixed.intercept):
            return bound_formula
    raise InputError(
        f"{argument} must be a formula of fixed terms alone, such as {example!r} or '~ group', not {text!r}."
    )


def side_design(formula: str, design: Design, context: Mapping[str, Any]) -> Design:
    """Its design, on the rows that the model uses."""
    bound_formula = bind_formula(formula, InputFrame(design.frame), context)
    columns = {name: design.model_frame.columns[name] for name in bound_formula.columns()}
    bound_formula = replace(bound_formula, meant=design.spec.bound_formula.meant)
    return from_model_frame(bound_formula, ModelFrame(columns, design.model_frame.labels), None)
