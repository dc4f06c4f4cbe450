"""The numbers behind the plots that check a fit's assumptions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from linmix.arrays import Floats, Ints
from linmix.fitting.fit import Fit
from linmix.inference.checks.shrinkage import random_part
from linmix.inference.estimates.blups import level_effects, predictions

MAX_BINS = 20
_TAIL = 300  # a long Q-Q plot keeps this many points at each end, and as many between


@dataclass(frozen=True)
class Quantiles:
    """Sorted values against those of a normal sample of the same size."""

    normal: Floats
    observed: Floats
    line: tuple[float, float]  # the intercept and slope through the quartiles


def evenly(size: int, count: int) -> Ints:
    """At most `count` positions among `size`, evenly spaced, with the first and the last."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(np.intp)


def quantiles(values: Floats) -> Quantiles:
    """The plotting positions and the line are those of R's qqnorm and qqline."""
    n, ordered = len(values), np.sort(values)
    shift = 3 / 8 if n <= 10 else 1 / 2
    normal = scipy.special.ndtri((np.arange(1, n + 1) - shift) / (n + 1 - 2 * shift))
    shown = np.arange(n)
    if n > 3 * _TAIL:
        between = np.searchsorted(normal, np.linspace(normal[_TAIL], normal[-_TAIL], _TAIL))
        shown = np.unique(np.concatenate([shown[:_TAIL], between, shown[-_TAIL:]]))
    lower, upper = np.quantile(ordered, [0.25, 0.75])
    return Quantiles(
        normal[shown], ordered[shown], ((lower + upper) / 2, (upper - lower) / 2 / scipy.special.ndtri(0.75))
    )


def trend(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The means of x and y in bins of x that hold about equally many rows. Ties share a bin."""
    count = int(np.clip(len(x) ** 0.5 / 3, 5, MAX_BINS))
    # Rounding joins fitted values that differ only in their last bits.
    keys = ((x - x.min()) / (np.ptp(x) or 1)).round(9)
    edges = np.unique(np.quantile(keys, np.linspace(0, 1, count + 1), method="nearest"))
    if np.isin(keys[:1000], edges).all() and np.isin(keys, edges).all():  # a few values, each with a bin of its own
        bins = np.searchsorted(edges, keys)
    else:
        bins = np.searchsorted(edges[1:-1], keys)
    sizes, sum_x, sum_y = (np.bincount(bins, values) for values in (None, x, y))
    return sum_x[sizes > 0] / sizes[sizes > 0], sum_y[sizes > 0] / sizes[sizes > 0]


def tilt(fit: Fit, fitted: Floats, residuals: Floats) -> float:
    """The slope of the scaled residuals on the fitted values that comes from shrinkage, and so shows no fault.

    A BLUP falls short of its level's rows, so what is left of them has its sign even when the model is right.
    """
    shrunk, spread = random_part(fit, range(len(fit.spec.factors))), fitted.var()
    return float(np.mean(residuals * (shrunk - shrunk.mean())) / spread) if shrunk.any() else 0.0


def standardised_effects(fit: Fit) -> dict[str, Floats]:
    """Per column of each random term, its BLUPs over their SDs under the model.

    Raw BLUPs would not look normal even if the effects were: those of small groups are shrunk further. A BLUP that
    cannot vary, as when its variance is estimated as zero, is left out. Under a family, the SD comes from the observed
    information, which can be near zero by chance, as in a level of mostly inflated zeros. Dividing by it would make
    an outlier of an ordinary BLUP, so such a level is left out too.
    """
    by_name = {}
    for f, factor in enumerate(fit.spec.factors):
        target = level_effects(fit, f, "deviation")
        values, error_variances = (part.reshape(len(target.names), -1) for part in predictions(fit.batch, [target]))
        for name, prior, value, error_variance in zip(target.names, target.prior, values, error_variances, strict=True):
            variance = prior - error_variance
            least = 0 if fit.family is None else np.median(variance) / 10
            if (varies := variance > np.maximum(1e-9 * prior, least)).any():
                by_name[f"{factor.name}: {name}"] = value[varies] / np.sqrt(variance[varies])
    return by_name
