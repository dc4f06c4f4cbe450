"""Covariance structures of a random term: each maps unconstrained parameters φ (B, P) to matrices Σ (B, k, k)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import CorrelationStructure, Exchangeable
from linmix.covariance.sine_transform import SineTransform
from linmix.linalg.blocks import sum_by
from linmix.linalg.tiny import along_batch, eigh, matmul


class TermStructure(ABC):
    """A set of positive semi-definite matrices: the covariances that the k effects of one level may have."""

    size: int  # k
    count: int  # P
    # The changes of the k columns that leave the set as it is: any, a scale for each, or one scale for all.
    invariance: Literal["basis", "scales", "scale"]
    ends_with_angle = False  # whether the last parameter is the angle of a correlation, which often has several optima
    has_several_optima = False  # whether it often has them for any other reason

    @property
    def full_rank(self) -> int:
        """The rank of Σ away from the boundary."""
        return self.size

    @abstractmethod
    def cov(self, phi: Floats) -> Floats:
        """(B, k, k): Σ."""

    @abstractmethod
    def jacobian(self, phi: Floats) -> Floats:
        """(B, P, k, k): ∂Σ/∂φ."""

    @abstractmethod
    def curvature(self, phi: Floats, gradient: Floats) -> Floats:
        """(B, P, P): the Hessian in φ of tr(gradient Σ), for a symmetric `gradient` (B, k, k) by Σ."""

    @abstractmethod
    def nearest(self, cov: Floats) -> Floats:
        """(B, P): parameters whose Σ is close to the positive definite `cov`."""

    @abstractmethod
    def units(self, sd_units: Floats) -> Floats:
        """(B, P): a large but sensible step in each parameter, given one in each column's SD, (B, k)."""

    @abstractmethod
    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        """Move onto the boundary what is within `negligible` (B, P) of it."""

    @abstractmethod
    def span(self) -> Floats:
        """(d, k, k): a basis of the smallest linear space that holds the set."""

    def rank(self, phi: Floats) -> Ints:
        """(B,): the rank of Σ, at parameters that `snap` has returned."""
        cov = self.cov(phi)
        sds = np.sqrt(cov.diagonal(0, 1, 2))
        sds = np.where(sds > 0, sds, 1)
        return (np.linalg.eigvalsh(cov / sds[:, None] / sds[:, :, None]) > 1e-13).sum(1)


class SquaredRoot(TermStructure):
    """Σ = T², where T = Σᵢ φᵢ Bᵢ runs over a space of symmetric matrices that is closed under squaring.

    The sign of T is free, so a singular Σ is an ordinary stationary point. Unlike a Cholesky factor, the symmetric root
    favours no order of the columns, and the search does not slow down when the first variance is small.
    """

    def __init__(self, basis: Floats) -> None:
        self.count, self.size, _ = basis.shape
        self._basis = basis / np.sqrt((basis * basis).sum((1, 2), keepdims=True))  # the Bᵢ, orthonormal
        self._flat = self._basis.reshape(self.count, -1)
        self._shares = (self._basis * self._basis).sum(2).T  # (k, P): each column's share in each parameter

    def _root(self, phi: Floats) -> Floats:
        return along_batch((phi @ self._flat).reshape(-1, self.size, self.size))

    def _from_spectrum(self, values: Floats, vectors: Floats) -> Floats:
        return ((vectors * values[:, None]) @ vectors.mT).reshape(len(values), -1) @ self._flat.T

    def cov(self, phi: Floats) -> Floats:
        root = self._root(phi)
        return matmul(root, root)

    def jacobian(self, phi: Floats) -> Floats:
        half = matmul(self._basis.reshape(1, -1, self.size), self._root(phi)).reshape(-1, *self._basis.shape)
        return half + half.mT

    def curvature(self, phi: Floats, gradient: Floats) -> Floats:
        products = matmul(self._basis.reshape(1, -1, self.size), gradient).reshape(-1, *self._flat.shape)
        return matmul(products, 2 * self._flat.T[None])

    def nearest(self, cov: Floats) -> Floats:
        values, vectors = eigh(self._root(cov.reshape(len(cov), -1) @ self._flat.T))
        return self._from_spectrum(np.sqrt(np.abs(values)), vectors)

    def units(self, sd_units: Floats) -> Floats:
        return 1 / (1 / sd_units @ self._shares)  # an entry of T between unlike columns has the size of the smaller

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        if self.invariance != "basis":  # the parameters are themselves the eigenvalues of T, but for their scale
            return _snap_to_zero(phi, negligible)
        values, vectors = eigh(self._root(phi))
        return self._from_spectrum(_snap_to_zero(values, negligible.min(1, keepdims=True)), vectors)

    def span(self) -> Floats:
        return self._basis

    def rank(self, phi: Floats) -> Ints:
        values = np.abs(np.linalg.eigvalsh(self._root(phi)))
        return (values > 1e-14 * values.max(1, keepdims=True)).sum(1)


def _snap_to_zero(values: Floats, negligible: Floats) -> Floats:
    return np.where(np.abs(values) < negligible, 0.0, np.abs(values))


class Diagonal(SquaredRoot):
    """Independent effects, with a variance each or, if `homogeneous`, one for all."""

    def __init__(self, size: int, homogeneous: bool = False) -> None:
        identity = np.eye(size)
        super().__init__(identity[None] if homogeneous else identity[:, None] * identity)
        self.invariance = "scale" if homogeneous else "scales"


class Unstructured(SquaredRoot):
    """Any covariance matrix."""

    invariance = "basis"

    def __init__(self, size: int) -> None:
        rows, columns = np.tri(size).nonzero()
        basis = np.zeros((len(rows), size, size))
        basis[np.arange(len(rows)), rows, columns] = basis[np.arange(len(rows)), columns, rows] = 1
        super().__init__(basis)


class CompoundSymmetry(SquaredRoot):
    """One variance and one correlation: a variance of the effects' mean, and one of the departures from it."""

    invariance = "scale"

    def __init__(self, size: int) -> None:
        mean = np.full((size, size), 1 / size)
        super().__init__(np.stack([mean, np.eye(size) - mean]))


def compound_symmetry(size: int, homogeneous: bool) -> TermStructure:
    return CompoundSymmetry(size) if homogeneous else SeparateSDs(Exchangeable, size)


def scaled_correlation(correlation: type[CorrelationStructure], size: int, homogeneous: bool) -> TermStructure:
    return (SharedSD if homogeneous else SeparateSDs)(correlation, size)


class ScaledCorrelation(TermStructure):
    """Σ = S C S, for a `correlation` C with one parameter. The SDs' parameters come first, and last C's angle."""

    ends_with_angle = True

    def __init__(self, correlation: type[CorrelationStructure], size: int) -> None:
        self._correlation, self.size = correlation(np.arange(float(size))[:, None]), size
        self._keys, places = np.unique(self._correlation.all_keys, return_inverse=True)
        self._places = places.reshape(size, size)  # of each pair of columns, among the distinct keys
        self._sine = SineTransform(self._correlation.low, self._correlation.high)

    @abstractmethod
    def _from_sds(self, sds: Floats) -> Floats:
        """(B, P − 1): the parameters that give about these SDs, (B, k)."""

    def _by_key(self, angle: Floats) -> Floats:
        """(B, keys): the distinct entries of C."""
        return self._correlation.correlations(self._sine(angle), self._keys)

    def _by_angle(self, angle: Floats) -> Floats:
        """(B, keys): their derivatives by the angle."""
        return self._correlation.derivatives(self._sine(angle), self._keys)[:, 0] * self._sine.derivative(angle)

    def _twice_by_angle(self, angle: Floats) -> Floats:
        return (self._by_angle(angle + 1e-5) - self._by_angle(angle - 1e-5)) / 2e-5

    def nearest(self, cov: Floats) -> Floats:
        sds = np.sqrt(np.maximum(cov.diagonal(0, 1, 2), 1e-300))
        r = self._correlation.nearest(cov / sds[:, None] / sds[:, :, None])
        return np.hstack([self._from_sds(sds), self._sine.angles(r)])


class SharedSD(ScaledCorrelation):
    """One SD for all the columns, which is free of sign. Σ then has only as many distinct entries as C."""

    count, invariance = 2, "scale"

    def _from_sds(self, sds: Floats) -> Floats:
        return np.sqrt((sds * sds).mean(1, keepdims=True))

    def cov(self, phi: Floats) -> Floats:
        return (phi[:, :1] ** 2 * self._by_key(phi[:, 1:])).take(self._places, 1)

    def jacobian(self, phi: Floats) -> Floats:
        sd, angle = phi[:, :1], phi[:, 1:]
        return np.stack([2 * sd * self._by_key(angle), sd * sd * self._by_angle(angle)], 1).take(self._places, 2)

    def curvature(self, phi: Floats, gradient: Floats) -> Floats:
        sd, angle = phi[:, :1], phi[:, 1:]
        totals = sum_by(gradient.reshape(len(phi), -1), self._places.ravel(), len(self._keys))
        mixed = 2 * sd * self._by_angle(angle)
        seconds = np.stack([2 * self._by_key(angle), mixed, mixed, sd * sd * self._twice_by_angle(angle)], 1)
        return (seconds @ totals[..., None]).reshape(-1, 2, 2)

    def units(self, sd_units: Floats) -> Floats:
        return np.hstack([self._from_sds(sd_units), np.ones((len(sd_units), 1))])

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        return np.hstack([_snap_to_zero(phi[:, :1], negligible[:, :1]), self._sine.snap(phi[:, 1:], negligible[:, 1:])])

    def span(self) -> Floats:
        return (self._places == np.arange(len(self._keys))[:, None, None]) * 1.0


class SeparateSDs(ScaledCorrelation):
    """An SD for each column. It is the square of its parameter, since a negative SD would flip some correlations."""

    invariance = "scales"

    def __init__(self, correlation: type[CorrelationStructure], size: int) -> None:
        super().__init__(correlation, size)
        self.count = size + 1

    def _from_sds(self, sds: Floats) -> Floats:
        return np.sqrt(sds)

    def _scaled(self, by_key: Floats, phi: Floats) -> Floats:
        """(B, k, k): S M S, for the M with these distinct entries."""
        sds = phi[:, :-1] ** 2
        return by_key.take(self._places, 1) * sds[:, None] * sds[:, :, None]

    def cov(self, phi: Floats) -> Floats:
        return self._scaled(self._by_key(phi[:, -1:]), phi)

    def jacobian(self, phi: Floats) -> Floats:
        roots, angle = phi[:, :-1], phi[:, -1:]
        rows = 2 * roots[..., None] * self._by_key(angle).take(self._places, 1) * roots[:, None] ** 2
        half = np.eye(self.size)[..., None] * rows[:, None]
        return np.concatenate([half + half.mT, self._scaled(self._by_angle(angle), phi)[:, None]], axis=1)

    def curvature(self, phi: Floats, gradient: Floats) -> Floats:
        roots, angle, hessian = phi[:, :-1, None], phi[:, -1:], np.empty((len(phi), self.count, self.count))
        by_sds, mixed = (4 * gradient * each(angle).take(self._places, 1) for each in (self._by_key, self._by_angle))
        hessian[:, :-1, :-1] = 2 * roots * by_sds * roots.mT + (by_sds @ roots**2) * np.eye(self.size)
        hessian[:, -1, :-1] = hessian[:, :-1, -1] = (roots * (mixed @ roots**2))[..., 0]
        hessian[:, -1, -1] = (gradient * self._scaled(self._twice_by_angle(angle), phi)).sum((1, 2))
        return hessian

    def units(self, sd_units: Floats) -> Floats:
        return np.hstack([self._from_sds(sd_units) / 2, np.ones((len(sd_units), 1))])

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        # Where all the SDs vanish together the criterion is quartic in their parameters, which Newton nears slowly.
        roots = _snap_to_zero(phi[:, :-1], 50 * negligible[:, :-1])
        return np.hstack([roots, self._sine.snap(phi[:, -1:], negligible[:, -1:])])

    def span(self) -> Floats:
        return Unstructured(self.size).span()
