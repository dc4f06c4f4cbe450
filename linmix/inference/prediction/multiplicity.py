"""P-values and critical values that are adjusted within families of t tests. See docs/methods/multiplicity.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from linmix.arrays import Floats, Ints
from linmix.inference.prediction import max_t
from linmix.inference.prediction.linear_functions import LinearFunctions


def holm(p: Floats) -> Floats:
    """Holm's step-down adjustment of a family's p-values."""
    order, adjusted = np.argsort(p, kind="stable"), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def benjamini_hochberg(p: Floats) -> Floats:
    """The step-up adjustment that controls the false discovery rate."""
    order, adjusted = np.argsort(-p, kind="stable"), np.empty(len(p))
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted


def _sidak(p: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return -np.expm1(len(p) * np.log1p(-p))


class Adjustment(NamedTuple):
    """A method. Tukey's and the multivariate t refer to the largest t of a family, and have no `of_p`."""

    name: str
    of_p: Callable[[Floats], Floats] | None = None  # a family's adjusted p-values from its plain ones
    level: Callable[[float, int], float] | None = None  # the α of each of m intervals, if it is not Bonferroni's α/m
    has_intervals: bool = True

    @property
    def note(self) -> str:
        if self.has_intervals:
            return f"P-values and intervals are adjusted by {self.name}"
        return f"P-values are adjusted by {self.name} and intervals by Bonferroni's"


ADJUSTMENTS = {
    "tukey": Adjustment("Tukey's method"),
    "dunnett": Adjustment("Dunnett's method (the multivariate t)"),
    "mvt": Adjustment("the multivariate t"),
    "sidak": Adjustment("Šidák's method", _sidak, lambda alpha, m: -np.expm1(np.log1p(-alpha) / m)),
    "holm": Adjustment("Holm's method", holm, has_intervals=False),
    "fdr": Adjustment("Benjamini and Hochberg's method (false discovery rate)", benjamini_hochberg, None, False),
    "bonferroni": Adjustment("Bonferroni's method", lambda p: np.minimum(p * len(p), 1)),
    "none": Adjustment("no method", lambda p: p, lambda alpha, m: alpha),
}


def are_all_pairs(ends: Ints | None, families: Sequence[Ints]) -> bool:
    """Whether each family is one full set of pairs. `ends` (c, 2) holds the two means of each difference."""
    if ends is None:
        return False
    counts = (len(np.unique(ends[rows])) for rows in families)
    return all(k * (k - 1) // 2 == len(rows) for k, rows in zip(counts, families, strict=True))


@dataclass(frozen=True)
class Families:
    """Some t tests in families, under one of the `ADJUSTMENTS`."""

    functions: LinearFunctions
    df: Floats
    tested: Sequence[Ints]  # per family of two or more, the rows that have a test
    adjust: str
    sides: int  # 1 if the tests and intervals are one-sided, and otherwise 2
    ends: Ints | None  # (c, 2): for Tukey's method, the two means of each difference

    @cached_property
    def _largest_t(self) -> list[tuple[max_t.MaxT, Ints]]:
        """The distributions of the families' largest t, each with the rows of all the families that share it."""
        shared: dict[max_t.MaxT, list[Ints]] = {}
        correlated: dict[bytes, max_t.MaxT] = {}
        for rows in self.tested:
            if self.adjust == "tukey" and self.ends is not None:
                distribution = max_t.of_pairs(len(np.unique(self.ends[rows])))
            else:
                correlation = self.functions.correlation(rows)
                if (key := (correlation.round(10) + 0.0).tobytes()) not in correlated:
                    correlated[key] = max_t.of_correlated(correlation, self.sides)
                distribution = correlated[key]
            shared.setdefault(distribution, []).append(rows)
        return [(distribution, np.concatenate(members)) for distribution, members in shared.items()]

    def pvalues(self, evidence: Floats, tails: int) -> Floats:
        """`evidence` holds the t statistics, signed so that large ones speak against the null hypothesis."""
        p = tails * scipy.special.stdtr(self.df, -evidence)
        if of_p := ADJUSTMENTS[self.adjust].of_p:
            for rows in self.tested:
                p[rows] = of_p(p[rows])
        else:
            for distribution, rows in self._largest_t:
                p[rows] = distribution.beyond(evidence[rows], self.df[rows])
        return p

    def quantiles(self, alpha: float) -> Floats:
        """The distances from the estimates to their simultaneous limits, in standard errors."""
        adjustment, levels = ADJUSTMENTS[self.adjust], np.full(len(self.df), alpha)
        for rows in self.tested:
            levels[rows] = adjustment.level(alpha, len(rows)) if adjustment.level else alpha / len(rows)
        quantiles, is_plain = np.empty(len(levels)), np.ones(len(levels), dtype=bool)
        for distribution, rows in () if adjustment.of_p else self._largest_t:
            quantiles[rows], is_plain[rows] = distribution.quantiles(self.df[rows], alpha), False
        quantiles[is_plain] = -scipy.special.stdtrit(self.df[is_plain], levels[is_plain] / self.sides)
        return quantiles
