"""Forms of a covariance matrix: each maps unconstrained parameters φ (B, P) to matrices Σ (B, k, k)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import Correlation, Sine


class Structure(ABC):
    """A family of positive semi-definite matrices."""

    size: int  # k
    count: int  # P
    # The changes of the k variables that leave the family as it is: any, a scale for each, or one scale for all.
    invariance: Literal["basis", "scales", "scale"]

    @abstractmethod
    def cov(self, phi: Floats) -> Floats:
        """Σ, (B, k, k)."""

    @abstractmethod
    def jacobian(self, phi: Floats) -> Floats:
        """∂Σ/∂φ, (B, P, k, k)."""

    @abstractmethod
    def curvature(self, phi: Floats, slope: Floats) -> Floats:
        """The Hessian in φ of tr(slope Σ), (B, P, P), for symmetric `slope` (B, k, k)."""

    @abstractmethod
    def nearest(self, cov: Floats) -> Floats:
        """Parameters whose Σ is close to the positive definite `cov`."""

    @abstractmethod
    def units(self, spread: Floats) -> Floats:
        """A large but sensible step in each parameter, (B, P), given one in each variable's SD, (B, k)."""

    @abstractmethod
    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        """Move onto the boundary what is within `negligible` (B, P) of it."""

    @abstractmethod
    def span(self) -> Floats:
        """(d, k, k): a basis of the smallest linear space that holds the family."""

    def rank(self, phi: Floats) -> Ints:
        """(B,): the rank of Σ, at parameters that `snap` has returned."""
        cov = self.cov(phi)
        sds = np.sqrt(cov.diagonal(0, 1, 2))
        sds = np.where(sds > 0, sds, 1)
        return (np.linalg.eigvalsh(cov / sds[:, None] / sds[:, :, None]) > 1e-13).sum(1)


class Squared(Structure):
    """Σ = T², where T = Σᵢ φᵢ Bᵢ runs over a space of symmetric matrices that is closed under squaring.

    The sign of T is free, so a singular Σ is an ordinary stationary point. Unlike a Cholesky factor, the symmetric root
    favours no order of the variables, and the search does not slow down when the first variance is small.
    """

    def __init__(self, basis: Floats) -> None:
        self.count, self.size, _ = basis.shape
        self._basis = basis / np.sqrt((basis * basis).sum((1, 2), keepdims=True))  # orthonormal
        self._flat = self._basis.reshape(self.count, -1)
        self._reach = (self._basis * self._basis).sum(2).T  # (k, P): each variable's share in each parameter

    def _root(self, phi: Floats) -> Floats:
        return (phi @ self._flat).reshape(-1, self.size, self.size)

    def _parameters(self, values: Floats, vectors: Floats) -> Floats:
        return ((vectors * values[:, None]) @ vectors.mT).reshape(len(values), -1) @ self._flat.T

    def cov(self, phi: Floats) -> Floats:
        root = self._root(phi)
        return root @ root

    def jacobian(self, phi: Floats) -> Floats:
        half = (self._basis.reshape(-1, self.size) @ self._root(phi)).reshape(-1, *self._basis.shape)
        return half + half.mT

    def curvature(self, phi: Floats, slope: Floats) -> Floats:
        return (self._basis.reshape(-1, self.size) @ slope).reshape(-1, *self._flat.shape) @ (2 * self._flat.T)

    def nearest(self, cov: Floats) -> Floats:
        values, vectors = np.linalg.eigh(self._root(cov.reshape(len(cov), -1) @ self._flat.T))
        return self._parameters(np.sqrt(np.abs(values)), vectors)

    def units(self, spread: Floats) -> Floats:
        return spread @ self._reach

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        return np.where(np.abs(phi) < negligible, 0.0, np.abs(phi))

    def span(self) -> Floats:
        return self._basis

    def rank(self, phi: Floats) -> Ints:
        values = np.abs(np.linalg.eigvalsh(self._root(phi)))
        return (values > 1e-14 * values.max(1, keepdims=True)).sum(1)


class Diagonal(Squared):
    """Independent variables, with a variance each or, if `hom`, one for all."""

    def __init__(self, size: int, hom: bool = False) -> None:
        identity = np.eye(size)
        super().__init__(identity[None] if hom else identity[:, None] * identity)
        self.invariance = "scale" if hom else "scales"


class Unstructured(Squared):
    """Any covariance matrix."""

    invariance = "basis"

    def __init__(self, size: int) -> None:
        rows, columns = np.tril_indices(size)
        basis = np.zeros((len(rows), size, size))
        basis[np.arange(len(rows)), rows, columns] = basis[np.arange(len(rows)), columns, rows] = 1
        super().__init__(basis)

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        values, vectors = np.linalg.eigh(self._root(phi))
        return self._parameters(super().snap(values, negligible.min(1, keepdims=True)), vectors)


class Compound(Squared):
    """One variance and one correlation: a variance of the variables' mean, and one of the departures from it."""

    invariance = "scale"

    def __init__(self, size: int) -> None:
        mean = np.full((size, size), 1 / size)
        super().__init__(np.stack([mean, np.eye(size) - mean]))


class Scaled(Structure):
    """Σ = S C S: correlations C from a `family` with one parameter, and an SD each or, if `hom`, one for all.

    The last parameter is the correlation's angle. A shared SD is free of sign. Separate ones are squares of their
    parameters, since a negative SD would flip some correlations, and so leave the family.
    """

    def __init__(self, family: Correlation, hom: bool) -> None:
        self.family, self.size, self._sine = family, family.size, Sine(family.low, family.high)
        self._shares = np.ones((1, self.size)) if hom else np.eye(self.size)  # (P − 1, k)
        self._power = 1 if hom else 2
        self.count = len(self._shares) + 1
        self.invariance = "scale" if hom else "scales"

    def _sds(self, phi: Floats) -> Floats:
        return phi[:, :-1] ** self._power @ self._shares

    def _sd_slopes(self, phi: Floats) -> Floats:
        """(B, P − 1, k)"""
        return (self._power * phi[:, :-1, None] ** (self._power - 1)) * self._shares

    def _matrix(self, phi: Floats) -> Floats:
        return self.family.matrix(self._sine(phi[:, -1:]))

    def _turned(self, angle: Floats) -> Floats:
        """(B, k, k): ∂C/∂angle."""
        slopes = self.family.slopes(self._sine(angle), self.family.grid)[:, 0] * self._sine.slope(angle)
        return slopes.reshape(-1, self.size, self.size)

    def cov(self, phi: Floats) -> Floats:
        sds = self._sds(phi)
        return self._matrix(phi) * sds[:, None] * sds[:, :, None]

    def jacobian(self, phi: Floats) -> Floats:
        sds = self._sds(phi)
        half = self._sd_slopes(phi)[..., None] * (self._matrix(phi) * sds[:, None])[:, None]
        turned = self._turned(phi[:, -1:]) * sds[:, None] * sds[:, :, None]
        return np.concatenate([half + half.mT, turned[:, None]], axis=1)

    def curvature(self, phi: Floats, slope: Floats) -> Floats:
        sds, moves, angle = self._sds(phi)[..., None], self._sd_slopes(phi), phi[:, -1:]
        form, found = 2 * slope * self._matrix(phi), np.empty((len(phi), self.count, self.count))
        found[:, :-1, :-1] = moves @ form @ moves.mT
        if self._power == 2:
            found[:, :-1, :-1] += 2 * (form @ sds) * self._shares
        found[:, -1, :-1] = found[:, :-1, -1] = (moves @ (2 * slope * self._turned(angle)) @ sds)[..., 0]
        bent = (self._turned(angle + 1e-5) - self._turned(angle - 1e-5)) / 2e-5
        found[:, -1, -1] = (sds.mT @ (slope * bent) @ sds)[:, 0, 0]
        return found

    def _parameters(self, sds: Floats) -> Floats:
        return (sds * sds @ self._shares.T / self._shares.sum(1)) ** (0.5 / self._power)

    def nearest(self, cov: Floats) -> Floats:
        sds = np.sqrt(np.maximum(cov.diagonal(0, 1, 2), 1e-300))
        r = self.family.nearest(cov / sds[:, None] / sds[:, :, None])
        return np.hstack([self._parameters(sds), self._sine.angles(r)])

    def units(self, spread: Floats) -> Floats:
        return np.hstack([self._parameters(spread) / self._power, np.ones((len(spread), 1))])

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        # Where all the SDs vanish together the criterion is quartic in their parameters, which Newton nears slowly.
        sizes = np.abs(phi[:, :-1])
        sizes = np.where(sizes < negligible[:, :-1] * 50 ** (self._power - 1), 0.0, sizes)
        return np.hstack([sizes, self._sine.snap(phi[:, -1:], negligible[:, -1:])])

    def span(self) -> Floats:
        if self._power == 2:
            return Unstructured(self.size).span()
        keys = self.family.grid.reshape(self.size, self.size)
        return (keys == np.unique(keys)[:, None, None]) * 1.0
