"""The transforms that depend on the fitted rows: `scale`, `poly`, `bs`, `ns` and `cut`, as R defines them.

Each takes a `Sample` of its column and returns a function that gives the same transform of any other rows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.columns import Basis
from linmix.design.levels import CodedColumn
from linmix.design.model_frame import ModelFrame, ModelFrames, check_room
from linmix.exceptions import InputError, some

MAX_BASIS = 100

Transform = Callable[[Floats], Floats | Basis | CodedColumn]


@dataclass(frozen=True)
class Sample:
    """A numeric column on the kept rows, which may lie in many partitions."""

    parts: ModelFrames
    read: Callable[[ModelFrame], Floats]

    def total(self, summarise: Callable[[Floats], Any], combine: Any = operator.add) -> Floats:
        """Summarise each partition, and combine the summaries."""
        read = self.read
        return self.parts.total(lambda model_frame: np.array(summarise(read(model_frame))), combine)

    def range(self) -> Floats:
        return self.total(lambda x: (-x.min(), x.max()), np.maximum) * [-1, 1]

    def values(self, alternative: str) -> Floats:
        """All the values. A Dask frame is refused, with the `alternative` that it allows."""
        if not isinstance(self.parts, ModelFrame):
            raise InputError(f"it needs all the rows at once, so on a Dask frame, {alternative}")
        return self.read(self.parts)

    def reserve(self, columns: int) -> None:
        """Refuse a basis of so many columns that it would not fit in memory."""
        if isinstance(self.parts, ModelFrame):
            check_room(len(self.parts), columns)

    def count_and_mean(self) -> tuple[float, float]:
        count, total = self.total(lambda x: (len(x), x.sum()))
        return count, total / count


def _numbered_basis(values: Floats) -> Basis:
    return Basis(np.ascontiguousarray(values), tuple(str(j + 1) for j in range(len(values))))


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, int | float | np.integer) or value % 1 != 0 or not least <= value <= MAX_BASIS:
        raise InputError(f"{name} must be a whole number from {least} to {MAX_BASIS}")
    return int(value)


def scale(x: Sample, center: bool | float = True, scale: bool | float = True, ddof: float = 1) -> Transform:
    """(x − center) / scale: by default the mean, and the root mean square about the centre on n − ddof df."""
    count, mean = x.count_and_mean()
    origin = mean if center is True else float(center)
    unit = 1.0 if scale is False else float(scale)
    if scale is True:
        unit = math.sqrt(x.total(lambda x: np.square(x - origin).sum()) / max(count - ddof, 1))
        if not unit > 1e-15 * abs(origin):
            raise InputError("a constant cannot be scaled")
    return partial(_standardise, origin, unit)


def center(x: Sample) -> Transform:
    return scale(x, scale=False)


def _standardise(origin: float, unit: float, x: Floats) -> Floats:
    return (x - origin) / unit


def poly(x: Sample, degree: int = 1, raw: bool = False) -> Transform:
    """Orthonormal polynomials, by the three-term recurrence: its coefficients are sums, which add over partitions."""
    degree = whole_number("the degree", degree)
    x.reserve(degree)
    if raw:
        return partial(_powers, degree)
    mean = x.count_and_mean()[1]
    steps: tuple[tuple[float, float], ...] = ()
    for k in range(degree + 1):
        square, moment = x.total(partial(_next_moments, mean, steps))
        norm = np.sqrt(square)
        if k and not norm > (1e-7 * steps[1][1] if k > 1 else 1e-15 * abs(mean)):
            raise InputError(f"a polynomial of degree {degree} needs at least {degree + 1} distinct values")
        steps = (*steps, (moment / square, norm))
    return partial(_orthonormal, mean, steps)


def _recurrence(u: Floats, steps: tuple[tuple[float, float], ...]) -> list[Floats]:
    """The polynomials that `steps` (each one's centre and norm) define, then the next one before it is normalised."""
    polynomials = [np.zeros_like(u), np.ones_like(u)]
    for centre, norm in steps:
        polynomials[-1] /= norm
        polynomials.append((u - centre) * polynomials[-1] - norm * polynomials[-2])
    return polynomials[1:]


def _next_moments(mean: float, steps: tuple[tuple[float, float], ...], x: Floats) -> tuple[float, float]:
    squares = np.square(_recurrence(x - mean, steps)[-1])
    return squares.sum(), (squares * (x - mean)).sum()


def _orthonormal(mean: float, steps: tuple[tuple[float, float], ...], x: Floats) -> Basis:
    return _numbered_basis(np.array(_recurrence(x - mean, steps)[1:-1]))


def _powers(degree: int, x: Floats) -> Basis:
    return _numbered_basis(x ** np.arange(1, degree + 1)[:, None])


def bs(
    x: Sample,
    df: Any = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Transform:
    """B-splines, continued beyond the boundary knots as polynomials. The bounds are patsy's way to give those."""
    if (lower_bound, upper_bound) != (None, None):
        if boundary_knots is not None:
            raise InputError("give either Boundary.knots, or lower_bound and upper_bound")
        bounds = zip((lower_bound, upper_bound), x.range(), strict=True)
        boundary_knots = [end if bound is None else bound for bound, end in bounds]
    degree = whole_number("the degree", degree)
    all_knots = _knots(x, df, degree + bool(intercept), knots, boundary_knots, degree)
    return partial(_spline, all_knots, np.eye(len(all_knots) - degree - 1)[:, not intercept :], degree)


def ns(x: Sample, df: Any = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None) -> Transform:
    """Natural cubic splines: the B-splines' combinations that have no curvature at the boundary knots."""
    from scipy.interpolate import BSpline

    all_knots = _knots(x, df, 1 + bool(intercept), knots, boundary_knots, 3)
    splines = np.eye(len(all_knots) - 4)[:, not intercept :]
    curvature = BSpline(all_knots, splines, 3)(all_knots[[0, -1]], nu=2)
    return partial(_natural_spline, all_knots, splines @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:])


def _spline(all_knots: Floats, coefficients: Floats, degree: int, x: Floats, derivative: int = 0) -> Basis:
    from scipy.interpolate import BSpline

    return _numbered_basis(BSpline(all_knots, coefficients, degree)(x, nu=derivative).T)


def _natural_spline(all_knots: Floats, coefficients: Floats, x: Floats) -> Basis:
    inside = x.clip(all_knots[0], all_knots[-1])
    value, slope = (_spline(all_knots, coefficients, 3, inside, derivative).values for derivative in (0, 1))
    return _numbered_basis(value + slope * (x - inside))


def _knots(x: Sample, df: Any, least_df: int, knots: Any, boundary: Any, degree: int) -> Floats:
    """All the knots in order, with each boundary knot `degree` + 1 times."""
    if boundary is None:
        boundary = x.range()
    ends = np.sort(np.array(boundary, dtype=float, ndmin=1))
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise InputError("a spline needs two distinct boundary knots")
    low, high = ends
    if knots is None and df is not None and (count := whole_number("df", df, least_df) - least_df):
        values = x.values("give the knots, as in knots = c(10, 20), in place of df")
        knots = np.quantile(values[(low <= values) & (values <= high)], np.linspace(0, 1, count + 2)[1:-1])
        # Where ties put a quantile on the boundary, R moves it an eighth of the way to the next knot.
        for end in ends:
            if len(others := knots[knots != end]):
                knots[knots == end] += (others[np.abs(others - end).argmin()] - end) / 8
    inner = np.sort(np.array([] if knots is None else knots, dtype=float, ndmin=1))
    if len(inner) > MAX_BASIS or not ((low < inner) & (inner < high)).all():
        raise InputError(f"there can be up to {MAX_BASIS} knots, all strictly between {low:g} and {high:g}")
    x.reserve(len(inner) + degree + 1)
    return np.pad(np.concatenate([[low], inner, [high]]), degree, mode="edge")


def cut(x: Sample, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True) -> Transform:
    """A factor of the intervals between `breaks`, or of that many intervals of equal width."""
    if np.size(breaks) == 1:
        low, high = x.range()
        edges = np.linspace(low, high, whole_number("the number of intervals", breaks, 2) + 1)
        edges[[0, -1]] += (high - low) / 1000 * np.array([-1, 1])
    else:
        edges = np.sort(np.array(breaks, dtype=float).ravel()) + 0.0  # no label shows a negative zero
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise InputError("it needs two or more breaks, all different")
    names = _interval_labels(edges, include_lowest, right) if labels is None else labels
    if np.shape(names) != (len(edges) - 1,) or len(set(names)) < len(names):
        raise InputError(f"it needs a label of its own for each of the {len(edges) - 1} intervals")
    return partial(_bin, edges, pd.CategoricalDtype(names), include_lowest, right)


def _interval_labels(edges: Floats, include_lowest: bool, right: bool) -> list[str]:
    spellings = ([f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges] for digits in range(3, 18))
    words = next(words for words in spellings if len(set(words)) == len(words))
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(words)]
    if include_lowest:
        names[0] = "[" + names[0][1:]
        names[-1] = names[-1][:-1] + "]"
    return names


def _bin(edges: Floats, declared: pd.CategoricalDtype, include_lowest: bool, right: bool, x: Floats) -> CodedColumn:
    outside = (x < edges[0]) | (x > edges[-1]) | ((x == edges[0 if right else -1]) & (not include_lowest))
    if outside.any():
        raise InputError(
            f"no interval holds {some(np.unique(x[outside]).tolist())}. Widen the breaks, or for a value on the "
            "outermost one write include.lowest = TRUE"
        )
    codes = np.searchsorted(edges[1:-1], x, side="left" if right else "right")
    return CodedColumn(codes, declared.categories, declared=declared).without_unused_levels()


STATEFUL_TRANSFORMS: dict[str, Callable[..., Transform]] = {
    each.__name__: each for each in (scale, center, poly, bs, ns, cut)
}
