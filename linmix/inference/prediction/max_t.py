"""The largest t of a family, which Tukey's and Dunnett's methods refer to. See docs/methods/multiplicity.md.

With a known σ, P(max |z| > w) = 2Φ(−w) r(w), where r is smooth and between 1 and the size of the family. A table of
log r describes a family, and the tail probability on any df is then one short integral over the estimate of σ.
For one-sided tests, P(max z > w) = Φ(−w) r(w) in the same way. `sides` is 2 or 1.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import scipy
from numpy.polynomial import Chebyshev

from linmix.arrays import Floats
from linmix.distributions import smoothly, t_quantiles
from linmix.exceptions import InputError

MAX_SIMULATED = 300  # contrasts in a family whose correlations have no simple form
_POINTS = 2**15
_STRATA = 512
_LIMITS = {2: (0, 12), 1: (-5, 12)}  # of w, by sides. r hardly changes further out, where chances are near 0 or 1.
_TABLE_SIZE = 8193
_STEP = 0.07
_NODES = np.arange(-100, 58) * _STEP  # asinh of a distance from the peak: the tail of small σ̂ is long
_ROWS = 512  # integrals at once


def _density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _range_ratio(w: Floats, k: int) -> Floats:
    """r for all differences of k independent means. Given the largest at z, some other is below z − w√2."""
    z = np.arange(-8, 18, 0.05)
    top = scipy.special.ndtr(z)
    with np.errstate(divide="ignore"):
        some_below = -np.expm1((k - 1) * np.log1p(-scipy.special.ndtr(z - np.sqrt(2) * w[:, None]) / top))
    return some_below @ (k * _density(z) * top ** (k - 1) * 0.05) / (2 * scipy.special.ndtr(-w))


def _product_ratio(w: Floats, loadings: Floats, sides: int) -> Floats:
    """r for the correlations λᵢλⱼ. Given their common factor z, the statistics are independent."""
    loadings, counts = np.unique(loadings.round(12), return_counts=True)
    step = 0.2 * np.sqrt(1 - np.abs(loadings).max() ** 2)
    z = np.arange(step / 2 if sides == 2 else -18, 18, step)  # two-sided, the integrand is even
    none = np.zeros((len(w), len(z)))
    for loading, count in zip(loadings, counts, strict=True):
        means, sd = (loading * z, -loading * z)[:sides], np.sqrt(1 - loading**2)
        beyond = sum(scipy.special.ndtr((mean - w[:, None]) / sd) for mean in means)
        with np.errstate(divide="ignore"):
            none += count * np.log1p(-np.minimum(beyond, 1))
    return -np.expm1(none) @ (_density(z) * step) / scipy.special.ndtr(-w)


def _loadings(correlation: Floats) -> Floats | None:
    """λ, if the correlations are λᵢλⱼ, as those of independent means against one control are."""
    m, apart = len(correlation), correlation - np.eye(len(correlation))
    if m == 2 or np.abs(apart).max() < 1e-9:
        loadings = np.sqrt(np.abs(apart).max(1))
    else:
        logs = np.log(np.maximum(np.abs(correlation), 1e-12)).sum(1)
        loadings = np.exp((logs - logs.sum() / (2 * m - 2)) / (m - 2))
    signed = loadings * np.sign(correlation[0])
    misfit = (np.outer(signed, signed) - correlation) * (1 - np.eye(m))
    return signed if np.abs(misfit).max() < 1e-7 and loadings.max() < 0.9995 else None


def _sampled_ratio(w: Floats, correlation: Floats, sides: int) -> Floats:
    """r for any correlations: the sum over j of the mean of 1 / (how many pass w), given that the j-th does.

    The points are a fixed Sobol sequence, so the result is the same in every call.
    """
    from scipy.stats import qmc

    m = len(correlation)
    values, vectors = np.linalg.eigh(correlation)
    root = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1]
    points = qmc.Sobol(m + 1, scramble=False).random_base2(int(np.ceil(np.log2(_POINTS / m))))
    # The statistic that passes w stands at the middles of some strata of its tail, so it takes few normal quantiles.
    strata = min(len(points), _STRATA)
    points = points[points[:, 0].argsort(), 1:]
    own = -scipy.special.ndtri(np.outer(scipy.special.ndtr(-w), (np.arange(strata) + 0.5) / strata))
    own, limits = own.astype(np.float32).repeat(len(points) // strata, axis=1), w[:, None].astype(np.float32)
    ratio, z, passes = np.zeros(len(w)), np.empty_like(own), np.empty(own.shape, dtype=bool)
    for j, shift in enumerate(np.random.default_rng(0).random((m, m))):
        others = root @ scipy.special.ndtri(np.modf(points + shift)[0]).T
        others = (others - np.outer(correlation[j], others[j])).astype(np.float32)
        passing = np.ones(own.shape, dtype=np.uint8 if m < 256 else np.uint16)
        for i in np.delete(np.arange(m), j):
            np.multiply(own, np.float32(correlation[j, i]), out=z)
            z += others[i]
            passing += np.greater_equal(np.abs(z, out=z) if sides == 2 else z, limits, out=passes).view(np.uint8)
        ratio += np.divide(1, passing, out=z, dtype=np.float32).mean(1)
    return ratio


class MaxT:
    """The distribution of the largest of `size` statistics, |t| or one-sided t, that share one estimate of σ."""

    def __init__(self, ratio: Callable[[Floats], Floats], size: int, sides: int = 2, degree: int = 80) -> None:
        self.size, self.sides = size, sides
        self._w = w = np.linspace(*_LIMITS[sides], _TABLE_SIZE)
        v = np.arcsinh((w - 2) / 2)  # crowds the nodes about w = 2, where r bends most
        series = Chebyshev.interpolate(lambda v: np.log(ratio(2 + 2 * np.sinh(v))), degree, domain=v[[0, -1]])
        self._logs = series(v).clip(0, np.log(size))
        self._median = w[(self._tail_known_sigma(w) > 0.5).sum()]

    def _tail_known_sigma(self, w: Floats) -> Floats:
        places = np.clip((w - self._w[0]) / (self._w[1] - self._w[0]), 0, _TABLE_SIZE - 1.000001)
        below = places.astype(np.intp)
        logs = self._logs[below] + (places - below) * np.diff(self._logs)[below]
        return np.minimum(self.sides * scipy.special.ndtr(-w) * np.exp(logs), 1)

    def _tail_estimated_sigma(self, t: Floats, df: Floats) -> Floats:
        """The integral over u = log(σ̂/σ), on nodes that crowd about the peak of the integrand."""
        t, df = t[:, None], np.minimum(df, 1e12)[:, None]
        width = 0.5 / np.sqrt(2 * df + 2)
        distance = width * np.sinh(_NODES)
        weights = np.cosh(_NODES)

        def density(u: Floats) -> Floats:
            return np.exp(df * (u - np.expm1(2 * u) / 2)) * weights

        u = np.minimum(np.log((df + self._median**2) / (df + np.maximum(t, 0) ** 2)) / 2, 0) + distance
        return np.minimum((density(u) * self._tail_known_sigma(t * np.exp(u))).sum(1) / density(distance).sum(1), 1)

    def beyond(self, t: Floats, df: Floats) -> Floats:
        """The chance that the largest statistic exceeds each t: the adjusted p-values."""
        t = np.clip(t, -1e100, 1e100)
        return np.concatenate(
            [self._tail_estimated_sigma(t[i : i + _ROWS], df[i : i + _ROWS]) for i in range(0, len(t), _ROWS)]
        )

    def quantiles(self, df: Floats, alpha: float) -> Floats:
        """The upper α quantiles."""
        inverses = (
            (1 / np.minimum(df, 1e12)).astype(np.float32).astype(np.float64)
        )  # df that differ by rounding are one
        return np.sinh(smoothly(lambda inverse: np.arcsinh(self._solve(1 / inverse, alpha)), inverses, degree=24))

    def _solve(self, df: Floats, alpha: float) -> Floats:
        """The quantiles, by secant steps on the log of this tail probability against that of a single t."""
        level, slope, before = np.full(len(df), np.log(alpha / self.size)), np.ones(len(df)), None
        for _ in range(50):
            t = -scipy.special.stdtrit(df, np.exp(level) / self.sides)
            miss = np.log(self.beyond(t, df) / alpha)
            if np.abs(miss).max() < 1e-8:
                break
            if before is not None:
                moved = np.abs(level - before[0]) > 1e-10
                slope = np.divide(miss - before[1], level - before[0], out=slope, where=moved).clip(1e-3, 10)
            before, level = (level, miss), np.clip(level - miss / slope, np.log(alpha / self.size), np.log(alpha))
        return np.maximum(t, t_quantiles(df, 2 * alpha / self.sides))


@lru_cache(maxsize=64)
def of_pairs(k: int) -> MaxT:
    """All differences of k independent and equally precise means: the studentized range over √2."""
    return MaxT(partial(_range_ratio, k=k), k * (k - 1) // 2)


def of_correlated(correlation: Floats, sides: int = 2) -> MaxT:
    """Two or more statistics with these correlations: the multivariate t."""
    size, loadings = len(correlation), _loadings(correlation)
    if loadings is not None:
        return MaxT(
            partial(_product_ratio, loadings=np.abs(loadings) if sides == 2 else loadings, sides=sides), size, sides
        )
    if size > MAX_SIMULATED:
        raise InputError(
            f"The multivariate t takes at most {MAX_SIMULATED} contrasts in a family, unless they are of independent "
            f"means against a control, and this family has {size:,}. Use adjust='holm'."
        )
    return MaxT(
        partial(_sampled_ratio, correlation=correlation, sides=sides), size, sides, degree=32 if sides == 2 else 44
    )
