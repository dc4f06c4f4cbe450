"""The residuals' covariance among all the times of each arm, of which every group's block is a part."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.residual import ResidualStructure
from linmix.linalg.blocks import sum_by


class ArmCovariances:
    """At a batch of ψ, for a structure whose variances depend on the arm and the time alone."""

    def __init__(self, structure: ResidualStructure, psi: Floats) -> None:
        self._structure, self._psi, self._correlations = structure, psi, list(structure.correlations(psi))
        self.size = max(each.size for each in structure.structures)  # K
        sds = np.exp(structure.log_variances(psi) / 2).reshape(len(psi), -1, self.size)
        self._scales = sds[..., None] * sds[..., None, :]
        self.matrices = np.zeros(self._scales.shape)  # (B, arms, K, K), with zeros past an arm's own times
        for arm, (each, r) in enumerate(self._correlations):
            self.matrices[:, arm, : each.size, : each.size] = each.matrix(r)
        self.matrices *= self._scales

    @cached_property
    def jacobian(self) -> Floats:
        """(B, P, arms, K, K): the derivatives of `matrices` by ψ."""
        structure, psi = self._structure, self._psi
        jacobian, angles = np.zeros((*psi.shape, *self.matrices.shape[1:])), slice(structure.n_angles)
        for arm, ((each, r), span) in enumerate(zip(self._correlations, structure.spans, strict=True)):
            k = each.size
            jacobian[:, span, arm, :k, :k] = each.derivatives(r, each.all_keys).reshape(len(psi), each.count, k, k)
        jacobian[:, angles] *= structure.sine.derivative(psi[:, angles])[..., None, None, None]
        jacobian[:, angles] *= self._scales[:, None]
        halves = structure.variance_columns.reshape(-1, *self.matrices.shape[1:3], 1) / 2
        jacobian[:, structure.n_angles :] = (halves + halves.mT) * self.matrices[:, None]
        return jacobian

    def gradient(self, by_matrix: Floats) -> Floats:
        """(B, P): a gradient by ψ from the symmetric one by `matrices`, without the cost of the `jacobian`."""
        structure, psi, by_correlation = self._structure, self._psi, by_matrix * self._scales
        gradient, angles = np.empty(psi.shape), slice(structure.n_angles)
        for arm, ((each, r), span) in enumerate(zip(self._correlations, structure.spans, strict=True)):
            keys, places = np.unique(each.all_keys, return_inverse=True)
            own = by_correlation[:, arm, : each.size, : each.size].reshape(len(psi), -1)
            gradient[:, span] = each.gradient(r, keys, sum_by(own, places, len(keys)))
        gradient[:, angles] *= structure.sine.derivative(psi[:, angles])
        by_log_variance = (by_matrix * self.matrices).sum(3).reshape(len(psi), -1)
        gradient[:, structure.n_angles :] = by_log_variance @ structure.variance_columns.T
        return gradient
