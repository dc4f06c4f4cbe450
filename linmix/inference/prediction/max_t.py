"""The largest t of a family, which Tukey's and Dunnett's methods refer to. See docs/methods/multiplicity.md.

With a known σ, P(max |z| > w) = 2Φ(−w) r(w), where r is smooth and between 1 and the size of the family. A table of
log r describes a family, and the tail probability on any df is then one short integral over the estimate of σ.
For one-sided tests, P(max z > w) = Φ(−w) r(w) in the same way. `sides` is 2 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np
import scipy
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebfit, chebpts1, chebvander
from numpy.typing import NDArray

from linmix.arrays import Floats
from linmix.distributions import smoothly, t_quantiles
from linmix.exceptions import InputError

MAX_SIMULATED = 300  # contrasts in a family whose correlations have no simple form
_POINTS, _MULTIPLIER = 16381, 2531  # a Korobov lattice: a prime, and a multiplier that spreads the points evenly
_BLOCK = 8  # statistics whose values at all the points stay in the processor's cache
_LIMITS = {2: (0, 12), 1: (-5, 12)}  # of w, by sides. r hardly changes further out, where chances are near 0 or 1.
_TABLE_SIZE = 8193
_STEP = 0.07
_NODES = np.arange(-100, 58) * _STEP  # asinh of a distance from the peak: the tail of small σ̂ is long
_ROWS = 400  # integrals at once; more are interpolated
_DEGREES = (19, 4)  # of that interpolation, in asinh t and in 1/df
_TOLERANCE = 1e-7  # of the series for log p
_TINY = 1e-300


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


@lru_cache(maxsize=8)
def _normal_points(dimension: int) -> NDArray[np.float32]:
    """(dimension, points): a fixed lattice as standard normal deviates, so that every call gives the same result."""
    steps = np.arange(_POINTS)
    quantiles = scipy.special.ndtri((steps + 0.5) / _POINTS).astype(np.float32)
    shifts = np.random.default_rng(0).integers(_POINTS, size=dimension)
    return np.array([quantiles[(pow(_MULTIPLIER, i, _POINTS) * steps + s) % _POINTS] for i, s in enumerate(shifts)])


def _thresholds(correlation: Floats, sides: int) -> Iterator[NDArray[np.float32]]:
    """For each statistic j, at each point: the value above which it is the largest of the family.

    Given zⱼ = x, another is ρx + e, where e does not depend on x. That is below x if x > e / (1 − ρ), and above −x if
    x > −e / (1 + ρ). Of statistics that are copies of each other, only the first counts.
    """
    is_copy = (np.abs(correlation) if sides == 2 else correlation) > 1 - 1e-9
    distinct = ~np.tril(is_copy, -1).any(1)
    correlation = correlation[np.ix_(distinct, distinct)]
    values, vectors = np.linalg.eigh(correlation)
    root = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-12][:, ::-1]
    z = root.astype(np.float32) @ _normal_points(root.shape[1])
    for j, row in enumerate(correlation):
        threshold, others = np.full(_POINTS, -np.inf, dtype=np.float32), np.delete(np.arange(len(z)), j)
        for start in range(0, len(others), _BLOCK):
            block = others[start : start + _BLOCK]
            e, rho = z[block], row[block, None]
            e -= rho.astype(np.float32) * z[j]
            for sign in (1, -1)[:sides]:
                np.maximum(threshold, (e * (1 / (sign - rho)).astype(np.float32)).max(0), out=threshold)
        yield threshold


def _sampled_logs(w: Floats, correlation: Floats, sides: int) -> Floats:
    """log r for any correlations. The largest statistic has the density φ(x) Σⱼ P(the j-th threshold is below x)."""
    counts, step = np.zeros(len(w) + 1), np.float32(w[1] - w[0])
    for threshold in _thresholds(correlation, sides):
        nearest = ((threshold - np.float32(w[0])) / step + 0.5).clip(0, len(w))
        counts += np.bincount(nearest.astype(np.intp), minlength=len(counts))
    single = sides * scipy.special.ndtr(-w)
    between = -np.diff(single, append=0) * counts[:-1].cumsum() / _POINTS
    tail = between[::-1].cumsum()[::-1]
    # The whole distribution must add up to one. Its excess is an error that the large chances share, and not the small.
    return np.log(tail / (1 + (1 - 1 / tail[0]) * tail) / single)


def _interpolated_logs(w: Floats, ratio: Callable[[Floats], Floats]) -> Floats:
    """log r from its values at a few w."""
    v = np.arcsinh((w - 2) / 2)  # crowds the nodes about w = 2, where r bends most
    return Chebyshev.interpolate(lambda v: np.log(ratio(2 + 2 * np.sinh(v))), 80, domain=v[[0, -1]])(v)


class MaxT:
    """The distribution of the largest of `size` statistics, |t| or one-sided t, that share one estimate of σ.

    `logs` gives log r at equally spaced w.
    """

    def __init__(self, logs: Callable[[Floats], Floats], size: int, sides: int = 2) -> None:
        self.size, self.sides = size, sides
        self._w = w = np.linspace(*_LIMITS[sides], _TABLE_SIZE)
        self._logs = logs(w).clip(0, np.log(size))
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
        if len(t) <= _ROWS:
            return self._tail_estimated_sigma(t, df)
        # Many are read from a Chebyshev series for log p. Where that does not converge, each half gets its own.
        x = np.array([np.arcsinh(t), 1 / np.minimum(df, 1e12)])
        low, span = x.min(1), np.ptp(x, axis=1)
        degrees = np.where(span > 1e-9 * np.abs(low), _DEGREES, 0)
        nodes = [chebpts1(degree + 1) for degree in degrees]
        v, inverse = np.meshgrid(*(low[i] + span[i] * (nodes[i] + 1) / 2 for i in (0, 1)), indexing="ij")
        logs = np.log(self._tail_estimated_sigma(np.sinh(v.ravel()), 1 / inverse.ravel()) + _TINY).reshape(v.shape)
        series = chebfit(nodes[0], chebfit(nodes[1], logs.T, degrees[1]).T, degrees[0])
        last = np.array([np.abs(series[-2:]).max(), np.abs(series[:, -1]).max()]) * (degrees > 0)
        if last.max() < _TOLERANCE:
            along, across = 2 * (x - low[:, None]) / np.where(span > 0, span, 1)[:, None] - 1
            logs = np.vecdot(chebvander(along, degrees[0]) @ series, chebvander(across, degrees[1]))
            return np.where(logs > np.log(2 * _TINY), np.exp(logs).clip(max=1), 0)
        p = np.empty(len(t))
        for half in np.array_split(x[last.argmax()].argsort(), 2):
            p[half] = self.beyond(t[half], df[half])
        return p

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
    return MaxT(partial(_interpolated_logs, ratio=partial(_range_ratio, k=k)), k * (k - 1) // 2)


def of_correlated(correlation: Floats, sides: int = 2) -> MaxT:
    """Two or more statistics with these correlations: the multivariate t."""
    size, loadings = len(correlation), _loadings(correlation)
    if loadings is not None:
        ratio = partial(_product_ratio, loadings=np.abs(loadings) if sides == 2 else loadings, sides=sides)
        return MaxT(partial(_interpolated_logs, ratio=ratio), size, sides)
    if size > MAX_SIMULATED:
        raise InputError(
            f"The multivariate t takes at most {MAX_SIMULATED} contrasts in a family, unless they are of independent "
            f"means against a control, and this family has {size:,}. Use adjust='holm'."
        )
    return MaxT(partial(_sampled_logs, correlation=correlation, sides=sides), size, sides)
