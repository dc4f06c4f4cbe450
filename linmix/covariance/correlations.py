"""Families of correlations between times, for random terms and residuals alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from linmix.arrays import Floats, Ints


class Correlation(ABC):
    """Correlations among k times, given by parameters r (B, P) that each run from `low` to `high`.

    Pairs of times with the same `keys` have the same correlation, and the key of a time with itself is zero.

    Parameters
    ----------
    times
        (k, dimensions): their coordinates, in order.
    gap
        The usual distance between neighbouring times.
    """

    count = 1  # P
    low, high = -1.0, 1.0
    markov = False  # whether a time depends on the earlier ones only through the last
    stride = 1.0  # a large but sensible step in the angle whose sine gives r

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        self.times, self.gap, self.size = times, gap, len(times)

    def keys(self, first: Ints, second: Ints) -> Floats:
        """Of pairs of times, by their positions: the distance, unless a family says otherwise."""
        return np.sqrt(((self.times[first] - self.times[second]) ** 2).sum(-1))

    @abstractmethod
    def at(self, r: Any, keys: Floats) -> Any:
        """(B, keys): the correlations. They are analytic in r, which may be complex."""

    def guess(self, rho: Floats) -> Floats:
        """(B, P): parameters under which neighbouring times have about the correlation `rho` (B,)."""
        return np.repeat(rho[:, None], self.count, 1)

    def nearest(self, matrix: Floats) -> Floats:
        """(B, P): parameters that give about these positive definite correlations, (B, k, k)."""
        return self.guess(matrix.diagonal(1, 1, 2).mean(1))

    def slopes(self, r: Floats, keys: Floats) -> Floats:
        """(B, P, keys): the derivatives of `at`, exact to rounding by a complex step."""
        stepped = (r[:, None] + 1e-30j * np.eye(self.count)).reshape(len(r) * self.count, self.count)
        return np.reshape(self.at(stepped, keys).imag * 1e30, (len(r), self.count, len(keys)))

    @cached_property
    def grid(self) -> Floats:
        """(k²,): the keys of all pairs."""
        return self.keys(*np.indices((self.size, self.size))).ravel()

    def matrix(self, r: Floats) -> Floats:
        """(B, k, k)"""
        return np.reshape(self.at(r, self.grid), (len(r), self.size, self.size))


class Exchangeable(Correlation):
    """One correlation for all pairs, which among k rows is at least −1/(k − 1)."""

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.low = -1 / max(self.size - 1, 1)

    def keys(self, first: Ints, second: Ints) -> Floats:
        return (first != second) * 1.0

    def at(self, r: Any, keys: Floats) -> Any:
        return np.where(keys == 0, 1, r)

    def nearest(self, matrix: Floats) -> Floats:
        return (matrix.sum((1, 2))[:, None] / self.size - 1) / (self.size - 1)


class Autoregressive(Correlation):
    """ρ to the power of the lag, which is a whole number."""

    markov = True

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.stride = gap**-0.5

    def at(self, r: Any, keys: Floats) -> Any:
        sign = np.where(r.real < 0, -1.0, 1.0)  # a complex power of a negative number would lose the small step
        return (sign * r) ** keys * sign**keys

    def guess(self, rho: Floats) -> Floats:
        return (np.sign(rho) * np.abs(rho) ** (1 / self.gap))[:, None]


class Exponential(Correlation):
    """exp(−distance / range). The parameter is the log of the range over `gap`."""

    low, high, stride = -25.0, 16.0, 0.15

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.markov = times.shape[1] == 1

    def at(self, r: Any, keys: Floats) -> Any:
        return np.exp(-np.exp(-r) * (keys / self.gap))

    def guess(self, rho: Floats) -> Floats:
        return -np.log(-np.log(np.maximum(np.abs(rho), 0.05)))[:, None]


class Toeplitz(Correlation):
    """A correlation for each whole lag. The parameters are the partial autocorrelations."""

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.count = int(np.ptp(times))

    def at(self, r: Any, keys: Floats) -> Any:
        # Durbin's recursion: `weights` predict a time from those before it, and leave the variance `left`.
        found, weights, left = np.ones((len(r), self.count + 1), r.dtype), np.zeros_like(r), np.ones_like(r[:, :1])
        for lag in range(self.count):
            partial, earlier = r[:, lag, None], weights[:, :lag]
            found[:, lag + 1] = (earlier * found[:, lag:0:-1]).sum(1) + (partial * left)[:, 0]
            weights[:, : lag + 1] = np.hstack([earlier - partial * earlier[:, ::-1], partial])
            left = left * (1 - partial * partial)
        return found[:, keys.astype(np.intp)]

    def guess(self, rho: Floats) -> Floats:
        return rho[:, None] * (np.arange(self.count) == 0)


class _ByPair(Correlation):
    """A family in which each pair of times has a correlation of its own."""

    def keys(self, first: Ints, second: Ints) -> Floats:
        return (np.maximum(first, second) * self.size + np.minimum(first, second)) * 1.0 * (first != second)

    @abstractmethod
    def _lower(self, r: Any) -> Any:
        """(B, k, k): a matrix whose lower triangle holds the correlations."""

    def at(self, r: Any, keys: Floats) -> Any:
        return self._lower(r).reshape(len(r), self.size**2)[:, keys.astype(np.intp)]


class AnteDependent(_ByPair):
    """A correlation between each time and the next, and their product between times further apart."""

    markov = True

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.count = self.size - 1

    def _lower(self, r: Any) -> Any:
        links = np.hstack([np.ones((len(r), 1)), r])[:, :, None]
        return np.where(np.tri(self.size, k=-1, dtype=bool), links, 1).cumprod(1)


class General(_ByPair):
    """Any correlation matrix. The parameters are the correlations of times i > j, given the times before j."""

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self._rows, self._columns = np.tril_indices(self.size, -1)
        self.count = len(self._rows)

    def _lower(self, r: Any) -> Any:
        root = np.zeros((len(r), self.size, self.size), r.dtype)
        root[:, self._rows, self._columns] = r
        left = np.sqrt(1 - root[:, :, :-1] ** 2).cumprod(2)
        root += np.eye(self.size)
        root[:, :, 1:] *= left
        return root @ root.mT

    def guess(self, rho: Floats) -> Floats:
        return self.nearest(rho[:, None, None] ** np.abs(np.subtract(*np.indices((self.size, self.size)))))

    def nearest(self, matrix: Floats) -> Floats:
        root = np.linalg.cholesky(matrix)
        left = (root * root)[:, :, ::-1].cumsum(2)[:, :, ::-1]
        return root[:, self._rows, self._columns] / np.sqrt(left[:, self._rows, self._columns])


class Sine:
    """r = middle + half · sin(angle), so that a bound of r is an ordinary stationary point of the angle."""

    def __init__(self, low: Floats | float, high: Floats | float) -> None:
        self._middle, self._half = (high + low) / 2, (high - low) / 2

    def __call__(self, angles: Floats) -> Floats:
        return self._middle + self._half * np.sin(angles)

    def slope(self, angles: Floats) -> Floats:
        return self._half * np.cos(angles)

    def angles(self, r: Floats) -> Floats:
        """Those of r, kept clear of the bounds, which a search could not leave."""
        return np.arcsin(np.clip((r - self._middle) / self._half, -1 + 1e-6, 1 - 1e-6))

    @staticmethod
    def snap(angles: Floats, negligible: Floats) -> Floats:
        """The angles within ±π/2, and on those bounds where they are within `negligible` of them."""
        angles = np.arctan2(np.sin(angles), np.abs(np.cos(angles)))
        return np.where(np.pi / 2 - np.abs(angles) < negligible, np.copysign(np.pi / 2, angles), angles)
