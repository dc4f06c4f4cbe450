"""The arguments `residual=` and `variance=`, as they are read before the design is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from linmix.arrays import Floats
from linmix.covariance.correlations import CorrelationStructure
from linmix.design.design import Design
from linmix.design.frames import InputFrame, check_at_hand
from linmix.design.known_residual import KnownResidual
from linmix.design.labels import as_factor_call
from linmix.design.repeated_measures import RepeatedMeasures, read_repeated_measures
from linmix.design.side_formulas import bind_side_formula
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
        bound_formula = bind_side_formula("variance", variance, data, context, "~ log(dose)")
        columns, meant = bound_formula.columns(), bound_formula.meant
        if bound_formula.formula.offsets or not bound_formula.predictors:
            raise InputError(f"variance must be a formula of fixed terms alone, such as '~ group', not {variance!r}.")
    if call is not None:
        columns, meant = call.columns + columns, meant | call.factors
    columns = tuple(as_factor_call(name) if name in meant else name for name in columns)
    return ResidualOptions(None if call is None else NamedResidual(call), columns, weights)
