"""The ways back from the scale of the fit to that of the response."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linmix.arrays import Floats
from linmix.design import ModelSpec
from linmix.exceptions import InputError
from linmix.families.links import Link
from linmix.formula import Node

_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0, "log1p": math.e}


class BackTransform(Protocol):
    """A function that is monotone apart from any pole, and through which estimates and limits are shown."""

    @property
    def response(self) -> str:
        """What its values are, as a label."""

    @property
    def scale(self) -> str:
        """The scale of the fit, as a label."""

    @property
    def note(self) -> str:
        """A sentence for under a table, or nothing."""

    @property
    def operator(self) -> str:
        """What stands between two levels in the label of their contrast: "-", or "/" for a ratio."""

    def value(self, x: Floats) -> Floats:
        """The function, at values on the scale of the fit."""

    def slope(self, x: Floats) -> Floats:
        """Its derivative."""

    def of_contrasts(self) -> BackTransform:
        """The function through which contrasts of such estimates are shown."""


def back_transformed(back: BackTransform, columns: dict[str, Floats]) -> dict[str, Floats]:
    """Transform `estimate`, `lower` and `upper`, and `se` by the delta method. Other columns stay as they are."""
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        estimate, lower, upper = (back.value(columns[name]) for name in ("estimate", "lower", "upper"))
        slope = back.slope(columns["estimate"])
        se = columns["se"] * np.abs(slope)
    lower, upper = np.where(slope < 0, [upper, lower], [lower, upper])
    # A limit that lands on the wrong side of the estimate has passed a pole, so the interval has no end there.
    lower, upper = np.where(lower > estimate, -np.inf, lower), np.where(upper < estimate, np.inf, upper)
    return columns | {"estimate": estimate, "se": se, "lower": lower, "upper": upper}


@dataclass(frozen=True)
class Unchanged:
    """The scale of the fit itself."""

    response: str
    note: str = ""
    operator = "-"

    @property
    def scale(self) -> str:
        return self.response

    def value(self, x: Floats) -> Floats:
        return x

    def slope(self, x: Floats) -> Floats:
        return np.ones_like(x)

    def of_contrasts(self) -> BackTransform:
        return self


@dataclass(frozen=True)
class Ratios:
    """Differences on a logarithmic `scale`, as `kind`: "ratios", or for logits "odds ratios"."""

    response: str
    scale: str
    base: float = math.e
    kind: str = "ratios"
    operator = "/"

    @property
    def note(self) -> str:
        return f"Estimates are {self.kind}, tested on the scale of {self.scale}."

    def value(self, x: Floats) -> Floats:
        return self.base**x

    def slope(self, x: Floats) -> Floats:
        return self.base**x * np.log(self.base)

    def of_contrasts(self) -> BackTransform:
        return self


@dataclass(frozen=True)
class _Inverse:
    """What undoes the transform `scale` of `response` + `shift`."""

    response: str
    scale: str
    shift: float
    operator = "-"

    @property
    def note(self) -> str:
        return f"Back-transformed from {self.scale} to {self.response}."

    def _differences(self) -> BackTransform:
        return Unchanged(self.scale, f"Contrasts are on the scale of {self.scale}.")


@dataclass(frozen=True)
class Antilog(_Inverse):
    """Undoes a logarithm. Without a shift, contrasts become ratios."""

    base: float = math.e

    def value(self, x: Floats) -> Floats:
        return self.base**x - self.shift

    def slope(self, x: Floats) -> Floats:
        return self.base**x * np.log(self.base)

    def of_contrasts(self) -> BackTransform:
        return self._differences() if self.shift else Ratios(self.response, self.scale, self.base)


@dataclass(frozen=True)
class Square(_Inverse):
    """Undoes a square root."""

    def value(self, x: Floats) -> Floats:
        return np.maximum(x, 0) ** 2 - self.shift

    def slope(self, x: Floats) -> Floats:
        return 2 * np.maximum(x, 0)

    def of_contrasts(self) -> BackTransform:
        return self._differences()


@dataclass(frozen=True)
class Reciprocal(_Inverse):
    """Undoes `numerator` / y."""

    numerator: float

    def value(self, x: Floats) -> Floats:
        return self.numerator / x - self.shift

    def slope(self, x: Floats) -> Floats:
        return -self.numerator / x**2

    def of_contrasts(self) -> BackTransform:
        return self._differences()


@dataclass(frozen=True)
class InverseLink:
    """Undoes a family's link. Contrasts of logarithms become ratios, and those of logits odds ratios."""

    response: str
    scale: str
    link: Link
    operator = "-"

    @property
    def note(self) -> str:
        return f"Back-transformed from {self.scale}."

    def value(self, x: Floats) -> Floats:
        return self.link.inverse(x)

    def slope(self, x: Floats) -> Floats:
        return self.link.slope(x)

    def of_contrasts(self) -> BackTransform:
        if self.link.name == "log":
            return Ratios(self.response, self.scale)
        if self.link.name == "logit":
            return Ratios(f"odds of {self.response}", self.scale, kind="odds ratios")
        return Unchanged(self.scale, f"Contrasts are on the scale of {self.scale}.")


def of_combinations(back: BackTransform, sums: Floats) -> BackTransform:
    """The function through which combinations of estimates are shown, if their coefficients have these `sums`.

    Only a sum of zero makes a ratio of logarithms. A sum of one makes another mean, and any other has no way back.
    """
    contrasts = back.of_contrasts()
    if contrasts is back or np.allclose(sums, 0):
        return contrasts
    if np.allclose(sums, 1, rtol=0):
        return back
    scale = back.scale
    return Unchanged(scale, f"The coefficients do not all sum to zero, so the estimates are on the scale of {scale}.")


def _bare(node: Node) -> Node:
    """Without any brackets or `I()` around it."""
    is_wrapped = node.kind == "brackets" or (node.kind == "call" and node.value == "I")
    return _bare(node.args[0]) if is_wrapped and len(node.args) == 1 else node


def _number(node: Node) -> float | None:
    """The value of a number with or without a minus sign, and otherwise None."""
    node = _bare(node)
    if node.kind == "-" and len(node.args) == 1 and (value := _number(node.args[0])) is not None:
        return -value
    return float(node.value) if node.kind == "number" else None


def _shifted(node: Node) -> tuple[str, float]:
    """y and c, from `y + c`. Anything else is itself the response."""
    node = _bare(node)
    if node.kind == "sum" and len(node.args) == 2:
        for column, constant in (node.args, node.args[::-1]):
            if column.kind == "name" and (shift := _number(constant)) is not None:
                return column.label, shift
    return node.label, 0.0


def back_transform(spec: ModelSpec, type: str | None) -> BackTransform:
    """The way to the scale that the user's `type` names. Only "response" leaves that of the formula's left side."""
    scale, node = str(spec.response), spec.bound_formula.formula.response
    if type != "response" or node is None:
        return Unchanged(scale)
    node = _bare(node)
    if node.kind == "name":
        return Unchanged(
            scale,
            f"The formula has no transform of {scale} to undo, so contrasts are differences, not ratios. If the column "
            "holds logarithms, fit log() of the original one.",
        )
    if node.kind in ("/", "^") and len(node.args) == 2:
        left, right = node.args
        numerator, denominator = (_number(left), right) if node.kind == "/" else (float(_number(right) == -1), left)
        if numerator:
            response, shift = _shifted(denominator)
            return Reciprocal(response, scale, shift, numerator)
    name = node.value.removeprefix("np.") if node.kind == "call" and len(node.args) == 1 else None
    if name not in (*_BASES, "sqrt"):
        raise InputError(
            f"type='response' can undo log, log2, log10, log1p, sqrt and 1/y, but not {scale}. "
            "Transform the estimates and limits yourself."
        )
    response, shift = _shifted(node.args[0])
    if name == "sqrt":
        return Square(response, scale, shift)
    return Antilog(response, scale, shift + (name == "log1p"), _BASES[name])
