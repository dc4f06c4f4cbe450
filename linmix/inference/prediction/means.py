"""Linear functions of the fixed effects in families, with adjusted tests. See docs/methods/multiplicity.md."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmix.arrays import Flags, Floats, Ints
from linmix.design import ModelSpec
from linmix.distributions import t_pvalues, t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.formula import Node
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction import max_t
from linmix.inference.prediction.estimable import Gaps

ADJUSTMENTS = ("tukey", "dunnett", "holm", "bonferroni", "none")
_BATCH_FLOATS = 2**17  # floats in the rows that are tested at once


class LinearEstimates(NamedTuple):
    """(c,) each, with NaN for what is not estimable."""

    estimate: Floats
    se: Floats
    df: Floats


@dataclass(frozen=True)
class LinearFunctions:
    """The values X @ β + offset. A row of X that holds NaN is not estimable, nor is one with `gaps`."""

    X: Floats  # (c, columns of X)
    offset: Floats
    gaps: Gaps

    @property
    def estimable(self) -> Flags:
        return self.gaps.estimable & ~np.isnan(self.X).any(1) & ~np.isnan(self.offset)

    def combined(self, C: sparse.csr_array) -> LinearFunctions:
        """A contrast of means that are not estimable may be so itself."""

        def exactly(values: Floats) -> Floats:
            # What the means have in common must cancel, or a contrast that is zero would get a t made of rounding.
            sums = C @ values
            sums[np.abs(sums) <= 1e-14 * (abs(C) @ np.abs(values))] = 0
            return sums

        return LinearFunctions(
            exactly(self.X), exactly(self.offset), Gaps(C @ self.gaps.distance, abs(C) @ self.gaps.allowed)
        )

    def estimates(self, tester: Tester) -> LinearEstimates:
        fit, table = Fit(tester.fits), np.full((3, len(self.X)), np.nan)
        rows, step = np.flatnonzero(self.estimable), max(_BATCH_FLOATS // max(fit.p, 1), fit.p)
        for at in np.split(rows, range(step, len(rows), step)) if len(rows) else ():
            se, df = tester.method.t_test(self.X[at] @ fit.basis.fixed)
            table[:, at] = self.X[at] @ fit.beta + self.offset[at], se[0], df[0]
        return LinearEstimates(*table)

    def correlation(self, tester: Tester, rows: Ints) -> Floats:
        cov = tester.method.cov(self.X[rows] @ tester.fits.problem.basis.fixed)[0]
        return cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))


def holm(p: Floats) -> Floats:
    """Holm's step-down adjustment of a family's p-values."""
    order, adjusted = np.argsort(p, kind="stable"), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def adjusted_tests(
    functions: LinearFunctions, C: sparse.csr_array, tester: Tester, families: Iterable[Ints], adjust: str, alpha: float
) -> tuple[LinearEstimates, dict[str, Floats]]:
    """The contrasts C of some means, and their `lower`, `upper`, `t` and `p`, adjusted within each family of rows.

    A contrast that is not estimable, or that the model makes exactly zero, has no test and does not count.
    """
    contrasts = functions.combined(C)
    estimate, se, df = estimates = contrasts.estimates(tester)
    t = estimate / np.where(se > 0, se, np.nan)
    p, quantiles = t_pvalues(t, df), t_quantiles(df, alpha)
    shared: dict[max_t.MaxT, list[Ints]] = {}  # families of one distribution are worked out together
    correlated: dict[bytes, max_t.MaxT] = {}
    for family in families if adjust != "none" else ():
        rows = family[~np.isnan(p[family])]
        if len(rows) < 2:
            continue
        if adjust == "tukey":
            shared.setdefault(max_t.of_pairs(len(np.unique(C[rows].indices))), []).append(rows)
        elif adjust == "dunnett":
            correlation = contrasts.correlation(tester, rows)
            if (key := correlation.round(10).tobytes()) not in correlated:
                correlated[key] = max_t.of_correlated(correlation)
            shared.setdefault(correlated[key], []).append(rows)
        else:
            p[rows] = holm(p[rows]) if adjust == "holm" else np.minimum(p[rows] * len(rows), 1)
            quantiles[rows] = t_quantiles(df[rows], alpha / len(rows))
    for distribution, members in shared.items():
        rows = np.concatenate(members)
        p[rows], quantiles[rows] = distribution.beyond(t[rows], df[rows]), distribution.quantiles(df[rows], alpha)
    return estimates, {"lower": estimate - quantiles * se, "upper": estimate + quantiles * se, "t": t, "p": p}


class BackTransform(NamedTuple):
    """The way back from the scale of the fit to that of the response."""

    response: str
    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    gives_ratios: bool

    def __call__(self, columns: dict[str, Floats]) -> dict[str, Floats]:
        """The limits are transformed, and the standard error is the delta method's. Tests stay as they are."""
        with np.errstate(over="ignore"):
            back = {name: self.value(columns[name]) for name in ("estimate", "lower", "upper")}
            return columns | back | {"se": columns["se"] * self.slope(columns["estimate"])}


_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0, "log1p": np.e}


def _shifted(node: Node) -> tuple[str, float]:
    """y and c, from `y + c`. Anything else is itself the response."""
    if node.kind == "sum" and len(node.args) == 2:
        for column, constant in (node.args, node.args[::-1]):
            is_negated = constant.kind == "-" and len(constant.args) == 1
            number = constant.args[0] if is_negated else constant
            if column.kind == "name" and number.kind == "number":
                return column.label, (-1 if is_negated else 1) * float(number.value)
    return node.label, 0.0


def inverse_of(spec: ModelSpec) -> BackTransform | None:
    """None for a response that is a plain column."""
    node = spec.bound_formula.formula.response
    if node is None or node.kind == "name":
        return None
    name = node.value.removeprefix("np.") if node.kind == "call" and len(node.args) == 1 else None
    if name not in (*_BASES, "sqrt"):
        raise InputError(
            f"type='response' can undo log, log2, log10, log1p and sqrt, but not {node.label}. "
            "Transform the estimates and limits of the table yourself."
        )
    response, shift = _shifted(node.args[0])
    if name == "sqrt":
        return BackTransform(response, lambda x: np.maximum(x, 0) ** 2 - shift, lambda x: 2 * np.maximum(x, 0), False)
    base, shift = _BASES[name], shift + (name == "log1p")
    return BackTransform(response, lambda x: base**x - shift, lambda x: base**x * np.log(base), not shift)
