"""Forms of a covariance matrix: each maps unconstrained parameters φ (B, P) to matrices Σ (B, k, k)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from linmix.arrays import Floats, Ints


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
