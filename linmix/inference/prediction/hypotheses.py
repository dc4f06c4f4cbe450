"""What is tested of each mean or contrast: a difference from a value, non-inferiority, or equivalence."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np

from linmix.arguments import check_choice
from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.inference.prediction.back_transforms import BackTransform

_DIRECTIONS = {"two-sided": 0, "greater": 1, "less": -1}


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


@dataclass(frozen=True)
class Hypothesis:
    """The arguments of `Means.test`, on the scale of the fit."""

    null: float = 0
    side: str = "two-sided"
    margin: float | None = None

    def __post_init__(self) -> None:
        check_choice("side", self.side, tuple(_DIRECTIONS))
        if not _is_finite(self.null):
            raise InputError(f"null must be a finite number, not {self.null!r}.")
        if self.margin is not None and not (_is_finite(self.margin) and self.margin > 0):
            raise InputError(
                f"margin must be a positive number, not {self.margin!r}. For limits that are not symmetric about zero, "
                "pass their centre as null= and half their distance as margin=."
            )

    @property
    def direction(self) -> int:
        """1 if the alternative lies above the null, −1 if below, and 0 if it is two-sided."""
        return _DIRECTIONS[self.side]

    @property
    def is_equivalence(self) -> bool:
        return self.margin is not None and not self.direction

    @property
    def tails(self) -> int:
        """How many tails of t a p-value has. That of equivalence is the larger of two one-sided ones."""
        return 1 if self.direction or self.is_equivalence else 2

    @property
    def _bound(self) -> float:
        return self.null - self.direction * (self.margin or 0)

    def statistics(self, estimate: Floats, se: Floats) -> tuple[Floats, Floats]:
        """t, and the same signed so that large values speak against the null. Without a finite standard error, NaN."""
        se = np.where((se > 0) & (se < np.inf), se, np.nan)
        if self.is_equivalence:
            t = (np.abs(estimate - self.null) - (self.margin or 0)) / se
            return t, -t
        t = (estimate - self._bound) / se
        return t, self.direction * t if self.direction else np.abs(t)

    def bounds(self, back: BackTransform) -> Floats:
        """On the scale of the table, the value that is tested against, or the two limits of equivalence."""
        places = self._bound + np.array([-1.0, 1.0]) * (self.margin or 0) * self.is_equivalence
        with np.errstate(divide="ignore", over="ignore"):
            return np.unique(back.value(places))

    def note(self, back: BackTransform) -> str:
        """The alternative in words, with its values on the scale of the table. Empty for a plain test of zero."""
        low, high = self.bounds(back)[[0, -1]]
        with np.errstate(divide="ignore", over="ignore"):
            rises = back.slope(np.array([self._bound], dtype=np.float64))[0] >= 0
        if self.is_equivalence:
            return f"Two one-sided tests of equivalence: a small p says that the value is between {low:g} and {high:g}."
        if self.direction:
            kind = "One-sided tests" if self.margin is None else "One-sided tests of non-inferiority"
            where = "above" if rises == (self.direction > 0) else "below"
            return f"{kind}: a small p says that the value is {where} {low:g}."
        return f"Tested against {low:g}." if self.null or low else ""
