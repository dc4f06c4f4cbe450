"""The factorisation of H = I + ZGZᵀ for a batch of covariances, in the space of Z's q columns."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.engine.plan import Patch
from linmix.engine.system import System, add_applied
from linmix.linalg.blocks import invert_roots, outer_sum, product, sandwich, times
from linmix.linalg.multifrontal import Fronts

# Variances are floored here so that T can be inverted. Cholesky's accuracy does not depend on a diagonal scaling,
# so working in the eigenvectors of Σ keeps the derivatives exact at a singular Σ.
FLOOR = 1e-20


def _roots(cov: Floats) -> tuple[Floats, Floats]:
    """T with TTᵀ = Σ, and T⁻ᵀ."""
    if cov.shape[1] == 1:
        root = np.sqrt(np.maximum(cov, FLOOR))
        return root, 1 / root
    values, vectors = np.linalg.eigh(cov)
    root = np.sqrt(np.maximum(values, FLOOR))[:, None]
    return vectors * root, vectors / root


class Factor:
    """Eliminates the leading factor level by level, and the rest by dense fronts.

    Throughout, K = (G⁻¹ + ZᵀZ)⁻¹ is the covariance of b given y and β, over σ².

    Parameters
    ----------
    covs
        Per factor, (B, k, k): the covariance of a level's effects, over σ².
    """

    def __init__(self, system: System, covs: list[Floats]) -> None:
        self.system, self.layout, self.covs = system, system.layout, covs
        roots = [_roots(cov) for cov in covs]
        self._T, self._T_dual = [root for root, _ in roots], [dual for _, dual in roots]
        self.logdet: Floats | float = 0.0  # of H
        lead = self.layout.lead
        if lead is not None:
            T = self._T[lead]
            blocks = sandwich(T.mT, system.own[lead][None], T.mT)
            for i in range(T.shape[1]):
                blocks[:, i, i] += 1
            inverse_root = invert_roots(blocks)
            self.logdet = -2 * np.log(inverse_root.diagonal(0, 1, 2).prod(2)).sum(1)
            inverse = product(inverse_root.swapaxes(1, 2), inverse_root)
            self._K = sandwich(T, inverse, T)  # (Σ⁻¹ + Aⱼ)⁻¹
            self._E = inverse if T.shape[1] == 1 else sandwich(self._T_dual[lead], inverse, T)  # (I + AⱼΣ)⁻¹
        if self.layout.rest:
            if lead is None:
                values = np.tile(system.values, (len(covs[0]), 1))
            else:
                values = system.schur(self._K, np.einsum("bkl,bilm->bkim", T, inverse_root[..., system.plan.heavy]))
            self._scaled = self._congruent(values, [T.mT for T in self._T])  # TᵀVT
            self._fronts = Fronts(system.plan.tree, self._scaled)
            self.logdet = self.logdet + self._fronts.logdet

    def _blocks(self, entries: Floats, patch: Patch) -> Floats:
        return entries[:, patch.span].reshape(len(entries), *patch.shape)

    def _congruent(self, entries: Floats, change: list[Floats]) -> Floats:
        changed = np.empty(entries.shape)
        for patch in self.system.plan.patches:
            blocks = sandwich(change[patch.first], self._blocks(entries, patch), change[patch.second])
            changed[:, patch.span] = blocks.reshape(len(entries), -1)
        return changed

    def _lead_times(self, blocks: Floats, vectors: Floats, out: Floats) -> None:
        assert self.layout.lead is not None
        times(blocks, self.layout.part(vectors, self.layout.lead), self.layout.part(out, self.layout.lead))

    def _rest_times(self, change: list[Floats], vectors: Floats) -> Floats:
        layout, parts = self.layout, []
        for f in layout.rest:
            part = vectors[..., layout.spans[f].start - layout.split : layout.spans[f].stop - layout.split]
            part = change[f][:, None] @ part.reshape(*part.shape[:2], layout.widths[f], -1)
            parts.append(part.reshape(*part.shape[:2], -1))
        return np.concatenate(parts, axis=2)

    def _solve_rest(self, left: Floats, b: Floats, a: Floats) -> None:
        """Fill the remaining factors' part of `solve`'s b and then a, and take what they explain out of `left`."""
        split = self.layout.split
        if split:
            self._lead_times(self._K, left, b)
            add_applied(left[..., split:], self.system.lead_links_T, b[..., :split], subtract=True)
        spherical = self._fronts.solve(self._rest_times([T.mT for T in self._T], left[..., split:]))
        b[..., split:] = self._rest_times(self._T, spherical)
        if split:
            add_applied(left[..., :split], self.system.lead_links, b[..., split:], subtract=True)
        a[..., split:] = self._rest_times(self._T_dual, spherical)

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        """From Zᵀw for some vectors w, (B, c, q): their BLUPs b = K Zᵀw, and a = ZᵀH⁻¹w, so that b = G a."""
        if not self.layout.size:
            return cross, cross
        shape = max(len(cross), len(self._T[0])), *cross.shape[1:]
        b, a = np.empty(shape), np.empty(shape)
        if self.layout.rest:
            cross = np.array(np.broadcast_to(cross, shape))
            self._solve_rest(cross, b, a)
        if self.layout.split:
            self._lead_times(self._K, cross, b)
            self._lead_times(self._E, cross, a)
        return b, a

    def project(self, vectors: Floats) -> Floats:
        """ZᵀH⁻¹Z applied to `vectors` (B, c, q)."""
        projected = np.empty((max(len(vectors), len(self._T[0])), *vectors.shape[1:]))
        if not self.layout.rest:
            self._lead_times(self._EA, vectors, projected)
            return projected
        left = self.system.multiply(np.broadcast_to(vectors, projected.shape))
        self._solve_rest(left, projected, projected)
        if self.layout.split:
            self._lead_times(self._E, left, projected)
        return projected

    @cached_property
    def _EA(self) -> Floats:
        """(B, k, k, m): the leading factor's ZᵀH⁻¹Z, were it the only one."""
        assert self.layout.lead is not None
        return product(self._E, self.system.own[self.layout.lead][None])

    @cached_property
    def _inverse(self) -> Floats:
        return self._fronts.inverse()

    @cached_property
    def _rest_K(self) -> Floats:
        return self._congruent(self._inverse, self._T)

    @cached_property
    def _N(self) -> Floats:
        return self.system.spread(self._rest_K)

    def traces(self) -> list[Floats]:
        """Per factor, (B, k, k): the sum over its levels of their blocks of ZᵀH⁻¹Z, which is ∂ log|H| / ∂Σ."""
        layout = self.layout
        found = [np.zeros(T.shape) for T in self._T]
        if layout.lead is not None:
            found[layout.lead] += self._EA.sum(3)
            if layout.rest:
                found[layout.lead] -= outer_sum(product(self._E, self._N), self._E)
        for patch in self.system.plan.patches if layout.rest else []:
            # C⁻¹(C − I), where I − C⁻¹ would cancel to nothing at a zero variance.
            inverse, scaled = self._blocks(self._inverse, patch), self._blocks(self._scaled, patch)
            found[patch.first] += outer_sum(inverse, scaled)
            if not patch.own:
                found[patch.second] += outer_sum(inverse.swapaxes(1, 2), scaled.swapaxes(1, 2))
        for f in layout.rest:
            found[f] = self._T_dual[f] @ found[f] @ self._T_dual[f].mT
        return [(trace + trace.mT) / 2 for trace in found]

    def own_covariance(self, factor: int) -> Floats:
        """(B, k, k, m): the diagonal blocks of K for a factor's levels."""
        if factor != self.layout.lead:
            return self._blocks(self._rest_K, next(p for p in self.system.plan.patches if p.first == factor))
        return self._K + product(product(self._K, self._N), self._K) if self.layout.rest else self._K

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        """(B, k, l, n): the blocks of K at each of the system's links."""
        lead, links = self.layout.lead, self.system.links
        found: dict[tuple[int, int], Floats] = {}
        if not self.layout.rest:
            return found
        for patch in self.system.plan.patches:
            if not patch.own and (patch.first, patch.second) in links:
                found[patch.first, patch.second] = self._blocks(self._rest_K, patch).take(patch.given, 3)
        if lead is not None:
            for g, values in self.system.along_links(self._rest_K).items():
                found[lead, g] = -product(self._K.take(links[lead, g].rows, 3), values)
        return found
