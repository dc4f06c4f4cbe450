"""The arguments `residual=` and `variance=`, as they are read before the design is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from linmix.arrays import Floats
from linmix.covariance.correlations import CorrelationStructure
from linmix.design.bound_formula import bind_formula
from linmix.design.design import Design, from_model_frame
from linmix.design.frames import InputFrame, check_at_hand
from linmix.design.known_residual import KnownResidual
from linmix.design.labels import as_factor_call
from linmix.design.model_frame import ModelFrame
from linmix.design.repeated_measures import RepeatedMeasures, read_repeated_measures
from linmix.exceptions import InputError
from linmix.formula import StructureCall, parse_structure


class ResidualArgument(Protocol):
    """What `residual=` says of any rows of the input."""

    @property
    def call(self) -> StructureCall: ...

    def repeats(self, design: Design) -> RepeatedMeasures:
        """The groups and times of a design's rows."""

    def structure(self, coordinates: Floats, gap: float) -> CorrelationStructure:
        """For an arm whose times have some of those coordinates, and whose neighbours are usually `gap` apart."""


@dataclass(frozen=True)
class NamedResidual:
    """A `ResidualArgument` such as `ar1(time | subject)`."""

    call: StructureCall

    def repeats(self, design: Design) -> RepeatedMeasures:
        return read_repeated_measures(self.call, design)

    def structure(self, coordinates: Floats, gap: float) -> CorrelationStructure:
        return self.call.form.correlation(coordinates, gap)


class ResidualOptions(NamedTuple):
    residual: ResidualArgument | None
    columns: tuple[str, ...]  # those that the two arguments use, as `build` takes them in `extra`
    weights: Any  # the user's, or those that a known covariance gives


def read_options(
    residual: object, variance: object, weights: Any, data: Any, context: Mapping[str, Any]
) -> ResidualOptions:
    if residual is None and variance is None:
        return ResidualOptions(None, (), weights)
    check_at_hand(data, "residual=" if variance is None else "variance=")
    if not isinstance(variance, str | None):
        raise InputError(f"variance must be text such as '~ group', not {variance!r}.")
    if not isinstance(residual, str | None):
        known = KnownResidual.read(residual, InputFrame(data))
        if weights is not None or variance is not None:
            raise InputError("residual=V holds the rows' variances already, so leave out weights= and variance=.")
        return ResidualOptions(known, (), known.weights)
    frame, call, columns, meant = InputFrame(data), None, tuple[str, ...](), frozenset[str]()
    if residual is not None:
        call = parse_structure(residual, frame.keys)
    if variance is not None:
        bound_formula = bind_formula(variance, frame, context)
        columns, meant, formula = bound_formula.columns(), bound_formula.meant, bound_formula.formula
        if formula.response is not None or formula.bars or formula.offsets or not bound_formula.predictors:
            raise InputError(
                f"variance must be a formula of fixed terms alone, such as '~ group' or '~ log(dose)', "
                f"not {variance!r}."
            )
        if frame.vectors:
            raise InputError(f"variance uses {next(iter(frame.vectors))!r}, which must be a column of the data.")
    if call is not None:
        columns, meant = call.columns + columns, meant | call.factors
    columns = tuple(as_factor_call(name) if name in meant else name for name in columns)
    return ResidualOptions(None if call is None else NamedResidual(call), columns, weights)


def variance_design(formula: str, design: Design, context: Mapping[str, Any]) -> Design:
    """The design of `variance=`, on the rows that the model uses."""
    bound_formula = bind_formula(formula, InputFrame(design.frame), context)
    columns = {name: design.model_frame.columns[name] for name in bound_formula.columns()}
    bound_formula = replace(bound_formula, meant=design.spec.bound_formula.meant)
    return from_model_frame(bound_formula, ModelFrame(columns, design.model_frame.labels), None)
