"""Correlation structures: how the correlation of two observations depends on their times.

They serve residuals and random terms alike. To add one, write a subclass here and list it in `forms.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints

LAG_LIMIT = 2.0**26  # along an axis of a grid, so that two lags fit into one float


class TimeLabels(NamedTuple):
    """The user's names, for the parameters that are reported."""

    times: Sequence[str]  # of each distinct time
    axes: Sequence[str]  # of the columns that hold the times' coordinates


class CorrelationStructure(ABC):
    """Correlations among k times, given by parameters r (B, P) that each run from `low` to `high`.

    A structure gives each pair of times a key, such as their distance, and the correlation is a function of the key.
    The key of a time with itself is zero.

    Parameters
    ----------
    times
        (k, dimensions): the coordinates of the distinct times, in order.
    gap
        The usual distance between neighbouring times.
    """

    # What the structure reads of the time column: only which rows share a time, their order, whole lags, or distances.
    reads: ClassVar[Literal["labels", "order", "lags", "distances"]]
    is_general = False  # whether it holds every correlation matrix
    # Where C⁻¹ has entries: anywhere within a group; between neighbours, if a time depends on the earlier ones only
    # through the last; or, if that holds along each of two axes, between neighbours on a grid.
    sparsity: Literal["blocks", "markov", "grid"] = "blocks"
    dimensions: ClassVar[int | None] = 1  # the most coordinates that a time can have
    low_is_independence = False  # whether the correlations vanish at `low`, so that independence is on the boundary
    low_is_attainable = False  # whether real data can have their optimum at `low`, although C is singular there
    is_rough = False  # whether the likelihood often has many peaks along its one parameter
    reports_range = False  # whether what `reported` gives is a range, and not correlations
    count = 1  # P
    low, high = -1.0, 1.0
    stride = 1.0  # a large but sensible step in the angle whose sine gives r

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        self.times, self.gap, self.size = times, gap, len(times)

    def keys(self, first: Ints, second: Ints) -> Floats:
        """The keys of pairs of times, which are given by their positions. By default a key is the distance."""
        return np.sqrt(((self.times[first] - self.times[second]) ** 2).sum(-1))

    @abstractmethod
    def correlations(self, r: Any, keys: Floats) -> Any:
        """(B, keys): the correlation at each key. It must be analytic in r, which is complex in `derivatives`."""

    def from_neighbours(self, rho: Floats) -> Floats:
        """(B, P): parameters under which neighbouring times have about the correlation `rho` (B,)."""
        return np.repeat(rho[:, None], self.count, 1)

    def nearest(self, matrix: Floats) -> Floats:
        """(B, P): parameters that give about these positive definite correlation matrices, (B, k, k)."""
        return self.from_neighbours(matrix.diagonal(1, 1, 2).mean(1))

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        """What users are shown, by name, (B,) each. `observed` are the keys that occur."""
        return {"rho": r[:, 0]}

    def identified(self, r: Floats, observed: Floats) -> Floats:
        """The parameters to show, among those that give the same correlations at the `observed` keys."""
        return r

    def unobserved(self, observed: Floats) -> int:
        """How many parameters belong to pairs of times that no group has."""
        return 0

    def derivatives(self, r: Floats, keys: Floats) -> Floats:
        """(B, P, keys): the derivatives of `correlations` by r, exact to rounding by a complex step."""
        stepped = (r[:, None] + 1e-30j * np.eye(self.count)).reshape(len(r) * self.count, self.count)
        return np.reshape(self.correlations(stepped, keys).imag * 1e30, (len(r), self.count, len(keys)))

    def gradient(self, r: Floats, keys: Floats, weights: Floats) -> Floats:
        """(B, P): the gradient by r of the sum of the `correlations` at distinct keys, times `weights` (B, keys)."""
        return (self.derivatives(r, keys) @ weights[..., None])[..., 0]

    @cached_property
    def all_keys(self) -> Floats:
        """(k²,): the keys of all pairs of times."""
        return self.keys(*np.indices((self.size, self.size))).ravel()

    def matrix(self, r: Floats) -> Floats:
        """(B, k, k): the correlation matrix among all the times."""
        return np.reshape(self.correlations(r, self.all_keys), (len(r), self.size, self.size))


class Exchangeable(CorrelationStructure):
    """Compound symmetry: one correlation for all pairs, which among k rows is at least −1/(k − 1)."""

    reads = "labels"
    low_is_attainable = True  # by groups whose rows add up to a constant

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.low = -1 / max(self.size - 1, 1)

    def keys(self, first: Ints, second: Ints) -> Floats:
        return (first != second) * 1.0

    def correlations(self, r: Any, keys: Floats) -> Any:
        return np.where(keys == 0, 1, r)

    def nearest(self, matrix: Floats) -> Floats:
        return (matrix.sum((1, 2))[:, None] / self.size - 1) / (self.size - 1)


class Autoregressive(CorrelationStructure):
    """AR(1): ρ to the power of the lag, which is a whole number."""

    reads = "lags"
    sparsity = "markov"

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.stride = gap**-0.5

    def correlations(self, r: Any, keys: Floats) -> Any:
        sign = np.where(r.real < 0, -1.0, 1.0)  # a complex power of a negative number would lose the small step
        return (sign * r) ** keys * sign**keys

    def from_neighbours(self, rho: Floats) -> Floats:
        return (np.sign(rho) * np.abs(rho) ** (1 / self.gap))[:, None]

    def identified(self, r: Floats, observed: Floats) -> Floats:
        """Lags that are all even say nothing of the sign of ρ, which is then given as positive."""
        return r if (observed % 2).any() else np.abs(r)


class SeparableAutoregressive(CorrelationStructure):
    """AR(1) × AR(1): the product of an AR(1) correlation along each of two axes. A key holds both lags."""

    reads = "lags"
    sparsity = "grid"
    dimensions = count = 2

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        steps = (np.diff(np.unique(axis)) for axis in times.T)
        self._axes = [Autoregressive(times[:0], float(np.median(each)) if len(each) else 1.0) for each in steps]
        self.stride = min(axis.stride for axis in self._axes)

    @staticmethod
    def key_of(lags: Floats) -> Floats:
        """From the lags along the two axes, (..., 2)."""
        return lags @ np.array([LAG_LIMIT, 1.0])

    def keys(self, first: Ints, second: Ints) -> Floats:
        return self.key_of(np.abs(self.times[first] - self.times[second]))

    def _by_axis(self, r: Any, keys: Floats) -> Iterator[tuple[Autoregressive, Any, Floats]]:
        return zip(self._axes, (r[:, :1], r[:, 1:]), np.divmod(keys, LAG_LIMIT), strict=True)

    def correlations(self, r: Any, keys: Floats) -> Any:
        first, second = (axis.correlations(rho, lags) for axis, rho, lags in self._by_axis(r, keys))
        return first * second

    def from_neighbours(self, rho: Floats) -> Floats:
        return np.hstack([axis.from_neighbours(rho) for axis in self._axes])

    def identified(self, r: Floats, observed: Floats) -> Floats:
        return np.hstack([axis.identified(rho, lags) for axis, rho, lags in self._by_axis(r, observed)])

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        return {f"rho[{name}]": rho for name, rho in zip(labels.axes, r.T, strict=True)}


class _ByDistance(CorrelationStructure):
    """A function of the distance over a range. The parameter is the log of the range over `gap`."""

    reads = "distances"
    dimensions: ClassVar[int | None] = None
    low_is_independence = reports_range = True
    low, high, stride = -25.0, 16.0, 0.15

    def _over_range(self, r: Any, keys: Floats) -> Any:
        return np.exp(-r) * (keys / self.gap)

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        return {"range": self.gap * np.exp(r[:, 0])}


class Exponential(_ByDistance):
    """exp(−distance / range)."""

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.sparsity = "markov" if times.shape[1] == 1 else "blocks"

    def correlations(self, r: Any, keys: Floats) -> Any:
        return np.exp(-self._over_range(r, keys))

    def from_neighbours(self, rho: Floats) -> Floats:
        return -np.log(-np.log(np.maximum(np.abs(rho), 0.05)))[:, None]


class Gaussian(_ByDistance):
    """exp(−(distance / range)²). C is singular to rounding at a range of a few distances between close neighbours."""

    stride = 0.05

    def correlations(self, r: Any, keys: Floats) -> Any:
        return np.exp(-(self._over_range(r, keys) ** 2))

    def from_neighbours(self, rho: Floats) -> Floats:
        return -np.log(-np.log(np.clip(np.abs(rho), 0.05, 0.7)))[:, None] / 2


class Spherical(_ByDistance):
    """1 − 1.5h + 0.5h³ for h = distance / range below one, and zero beyond."""

    dimensions = 3
    is_rough = True
    stride = 0.05

    def correlations(self, r: Any, keys: Floats) -> Any:
        h = self._over_range(r, keys)
        return np.where(h.real < 1, 1 - 1.5 * h + 0.5 * h**3, 0)

    def from_neighbours(self, rho: Floats) -> Floats:
        return -np.log(2 * np.sin(np.arcsin(1 - np.maximum(np.abs(rho), 0.05)) / 3))[:, None]


class KnownCorrelation(CorrelationStructure):
    """A known `matrix`, whose rows are the times. It has no parameters, and a key is one less the correlation."""

    reads = "order"
    count = 0

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__(np.arange(float(matrix.shape[0]))[:, None])
        self._matrix = matrix

    def keys(self, first: Ints, second: Ints) -> Floats:
        return 1 - np.reshape(self._matrix[first.ravel(), second.ravel()], first.shape)

    def correlations(self, r: Any, keys: Floats) -> Any:
        return np.tile(1 - keys, (len(r), 1))

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        return {}


class Toeplitz(CorrelationStructure):
    """A correlation for each lag. The parameters are the partial autocorrelations."""

    reads = "lags"

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        self._spacing = np.gcd.reduce(np.diff(times[:, 0]).astype(np.int64))
        super().__init__(np.round((times - times[0]) / self._spacing), gap)
        self.count = int(self.times[-1, 0])

    def correlations(self, r: Any, keys: Floats) -> Any:
        # Durbin's recursion: `weights` predict a time from those before it, and leave the variance `unexplained`.
        by_lag, weights = np.ones((len(r), self.count + 1), r.dtype), np.zeros_like(r)
        unexplained = np.ones_like(r[:, :1])
        for lag in range(self.count):
            partial, earlier = r[:, lag, None], weights[:, :lag]
            by_lag[:, lag + 1] = (earlier * by_lag[:, lag:0:-1]).sum(1) + (partial * unexplained)[:, 0]
            weights[:, : lag + 1] = np.hstack([earlier - partial * earlier[:, ::-1], partial])
            unexplained = unexplained * (1 - partial * partial)
        return by_lag[:, keys.astype(np.intp)]

    def from_neighbours(self, rho: Floats) -> Floats:
        return rho[:, None] * (np.arange(self.count) == 0)

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        names = (f"rho[lag {key * self._spacing:.0f}]" for key in observed[1:])
        return dict(zip(names, self.correlations(r, observed[1:]).T, strict=True))

    def unobserved(self, observed: Floats) -> int:
        return self.count - int(np.count_nonzero(observed))


class _ByPair(CorrelationStructure):
    """A structure in which each pair of times has a correlation of its own."""

    def keys(self, first: Ints, second: Ints) -> Floats:
        return (np.maximum(first, second) * self.size + np.minimum(first, second)) * 1.0 * (first != second)

    @abstractmethod
    def _lower_triangle(self, r: Any) -> Any:
        """(B, k, k): a matrix whose lower triangle holds the correlations."""

    def correlations(self, r: Any, keys: Floats) -> Any:
        return self._lower_triangle(r).reshape(len(r), self.size**2)[:, keys.astype(np.intp)]

    def _by_pair(self, r: Floats, keys: Floats, labels: Sequence[str]) -> dict[str, Floats]:
        names = (f"rho[{labels[int(key) % self.size]}, {labels[int(key) // self.size]}]" for key in keys)
        return dict(zip(names, self.correlations(r, keys).T, strict=True))


class AnteDependent(_ByPair):
    """A correlation between each time and the next, and their product between times further apart."""

    reads = "order"
    sparsity = "markov"

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.count = self.size - 1

    def _lower_triangle(self, r: Any) -> Any:
        with_previous = np.hstack([np.ones((len(r), 1)), r])[:, :, None]
        return np.where(np.tri(self.size, k=-1, dtype=bool), with_previous, 1).cumprod(1)

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        return self._by_pair(r, self.keys(np.arange(1, self.size), np.arange(self.size - 1)), labels.times)


class GeneralCorrelation(_ByPair):
    """Any correlation matrix. The parameters are the partial correlations of times i > j, given the times before j."""

    reads = "labels"
    is_general = True

    def __init__(self, times: Floats, gap: float = 1.0) -> None:
        super().__init__(times, gap)
        self.count = self.size * (self.size - 1) // 2

    @cached_property
    def _below_diagonal(self) -> tuple[Ints, Ints]:
        return np.tril_indices(self.size, -1)

    def _root_factors(self, r: Any) -> tuple[Any, Any]:
        """(B, k, k) each: the partial correlations, and the SDs left by earlier times. Their product is C's root."""
        partials = np.zeros((len(r), self.size, self.size), r.dtype)
        partials[:, *self._below_diagonal] = r
        unexplained_sd = np.ones_like(partials)
        unexplained_sd[:, :, 1:] = np.sqrt(1 - partials[:, :, :-1] ** 2).cumprod(2)
        return partials + np.eye(self.size), unexplained_sd

    def _lower_triangle(self, r: Any) -> Any:
        root = np.multiply(*self._root_factors(r))
        return root @ root.mT

    def gradient(self, r: Floats, keys: Floats, weights: Floats) -> Floats:
        """By the chain rule through the root, in k³ operations where all the `derivatives` take k⁵."""
        (partials, unexplained_sd), (i, j) = self._root_factors(r), self._below_diagonal
        root, by_matrix = partials * unexplained_sd, np.zeros((len(weights), self.size, self.size))
        by_matrix[:, *np.divmod(keys.astype(np.intp), self.size)] = weights
        by_root = (by_matrix + by_matrix.mT) @ root
        # A partial correlation also scales the later entries of its row, by √(1 − r²).
        later = (by_root * root)[:, :, ::-1].cumsum(2)[:, :, ::-1][:, i, j + 1]
        return (by_root * unexplained_sd)[:, i, j] - later * r / np.maximum(1 - r**2, np.finfo(float).eps)

    def from_neighbours(self, rho: Floats) -> Floats:
        return self.nearest(rho[:, None, None] ** np.abs(np.subtract(*np.indices((self.size, self.size)))))

    def nearest(self, matrix: Floats) -> Floats:
        root = np.linalg.cholesky(matrix)
        unexplained = (root * root)[:, :, ::-1].cumsum(2)[:, :, ::-1]
        return root[:, *self._below_diagonal] / np.sqrt(unexplained[:, *self._below_diagonal])

    def reported(self, r: Floats, observed: Floats, labels: TimeLabels) -> dict[str, Floats]:
        return self._by_pair(r, observed[1:], labels.times)

    def unobserved(self, observed: Floats) -> int:
        return self.count - int(np.count_nonzero(observed))
