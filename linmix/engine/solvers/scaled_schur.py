"""The Schur complement of the leading factor at one set of covariances, scaled to a unit diagonal and never formed.

See docs/methods/iterative.md. Vectors are laid out as in `links`: a factor's part is (k, m, c).
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.cholesky import covariance_roots
from linmix.engine.solvers.links import LinkMatrix
from linmix.engine.ztz import ZtZ
from linmix.linalg.blocks import invert_roots, sandwich
from linmix.linalg.conjugate_gradients import Operator

Parts = dict[int, Floats]  # by grouping factor


def blockwise(blocks: Floats, vectors: Floats) -> Floats:
    """(k, m, ...): each level's block (k, l, m) times its part of `vectors` (l, m, c)."""
    total = blocks[:, 0, :, None] * vectors[0]
    for column in range(1, len(vectors)):
        total += blocks[:, column, :, None] * vectors[column]
    return total


def congruent(outer: Floats, inner: Floats) -> Floats:
    """(k, k, m, c): M N Mᵀ for each level, with M `outer` (k, k, m) and N `inner` (k, k, m, c)."""
    return np.stack([blockwise(outer, row) for row in np.stack([blockwise(outer, column) for column in inner], 1)])


class LevelScaling:
    """What a factor's levels would give alone, with the covariance Σ (k, k) and their `own` blocks Aⱼ (k, k, m).

    Attributes
    ----------
    root, dual, inverse
        (k, k, m): Gⱼ with GⱼGⱼᵀ = (Σ⁻¹ + Aⱼ)⁻¹; Σ⁻¹Gⱼ; and Gⱼ⁻¹ times a root of Σ. All are finite at a singular Σ.
    logdet, trace
        Σⱼ log|I + ΣAⱼ|, and its derivative by Σ.
    """

    def __init__(self, cov: Floats, own: Floats) -> None:
        T, T_dual = covariance_roots(cov[None])
        whole = sandwich(T.mT, own[None], T.mT) + np.eye(len(cov))[..., None]
        inverse_root = invert_roots(whole.copy())[0]
        self.logdet = -2 * np.log(inverse_root.diagonal()).sum()
        self.root, self.dual = (np.einsum("ik,jkm->ijm", each[0], inverse_root) for each in (T, T_dual))
        self.transposed, self.inverse = self.root.swapaxes(0, 1), np.einsum("ikm,kjm->ijm", inverse_root, whole[0])
        self.trace = np.einsum("ikm,kjm->ij", self.dual, np.einsum("lkm,ljm->kjm", self.root, own))


class ScaledSchur:
    """S = I − E = Gᵀ(Σ⁻¹ + V)G, where V = V₀ − BᵀKB is as in `SchurComplement` and G is block diagonal.

    G is chosen so that each level's own block of E is zero. `scalings` holds it, and that of the leading factor.
    """

    def __init__(
        self, layout: RandomLayout, ztz: ZtZ, links: dict[tuple[int, int], LinkMatrix], covs: list[Floats]
    ) -> None:
        self.layout, self.links, self.lead, self._ztz = layout, links, layout.order[0], ztz
        self.size = layout.size - layout.lead_size
        leading = LevelScaling(covs[self.lead], ztz.diagonal[self.lead][0])
        self._K = np.einsum("ikm,jkm->ijm", leading.root, leading.root)
        self._absorbed = {f: links[self.lead, f].sandwich(self._K[..., None], True)[..., 0] for f in layout.rest}
        self.scalings = {self.lead: leading}
        self.scalings |= {f: LevelScaling(covs[f], ztz.diagonal[f][0] - self._absorbed[f]) for f in layout.rest}
        self.logdet = sum(scaling.logdet for scaling in self.scalings.values())  # log|I + GZᵀZ| − log|S|

    def split(self, vectors: Floats) -> Parts:
        """Views of the remaining factors' parts of `vectors` (size, c)."""
        layout, start = self.layout, self.layout.lead_size
        stretches = {f: vectors[layout.spans[f].start - start : layout.spans[f].stop - start] for f in layout.rest}
        return {f: each.reshape(layout.widths[f], layout.levels[f], vectors.shape[1]) for f, each in stretches.items()}

    def effects(self, vectors: Floats) -> Parts:
        """G times `vectors` (size, c)."""
        return {f: blockwise(self.scalings[f].root, part) for f, part in self.split(vectors).items()}

    def scaled(self, sides: Parts) -> Floats:
        """(size, c): Gᵀ times the remaining factors' `sides`."""
        return _joined([blockwise(self.scalings[f].transposed, sides[f]) for f in self.layout.rest])

    def directions(self, patterns: Parts) -> Floats:
        """(size, d): G⁻¹ times the effects that follow one of a factor's `patterns` (m, patterns) in one column."""
        counts = [self.layout.widths[f] * patterns[f].shape[1] for f in self.layout.rest]
        directions, ends = np.zeros((self.size, sum(counts))), np.cumsum(counts)
        for (f, part), count, end in zip(self.split(directions).items(), counts, ends, strict=True):
            values = np.einsum("ikm,md->imkd", self.scalings[f].inverse, patterns[f])
            part[..., end - count : end] = values.reshape(*part.shape[:2], count)
        return directions

    def onto_lead(self, effects: Parts) -> Floats:
        """B times the remaining factors' `effects`."""
        total, *others = (self.links[self.lead, f].times(part) for f, part in effects.items())
        return sum(others, total)

    def _from_other_levels(self, effects: Parts, on_lead: Floats) -> Parts:
        """−V times `effects`, without each level's own block of V. `on_lead` is B times them."""
        absorbed = blockwise(self._K, on_lead)
        totals = {f: self.links[self.lead, f].times(absorbed, True) for f in effects}
        for f, part in effects.items():
            totals[f] -= blockwise(self._absorbed[f], part)
        for (f, g), links in self.links.items():
            if f != self.lead:
                totals[f] -= links.times(effects[g])
                totals[g] -= links.times(effects[f], True)
        return totals

    def E(self, vectors: Floats) -> Floats:
        """E times `vectors` (size, c)."""
        return self.E_with_lead(vectors)[0]

    def E_with_lead(self, vectors: Floats) -> tuple[Floats, Floats]:
        """E times `vectors`, and BG times them."""
        effects = self.effects(vectors)
        on_lead = self.onto_lead(effects)
        return self.scaled(self._from_other_levels(effects, on_lead)), on_lead

    def _parts(self, vectors: Floats) -> Parts:
        """Every factor's part of `vectors` (c, q), as a copy."""
        return {f: np.moveaxis(self.layout.part(vectors, f), 0, 2).copy() for f in self.layout.order}

    def _whole(self, parts: Parts) -> Floats:
        """(c, q): the inverse of `_parts`."""
        return _joined([parts[f] for f in self.layout.order]).T

    def ztz_times(self, vectors: Floats) -> Floats:
        """ZᵀZ applied to `vectors` (c, q)."""
        parts = self._parts(vectors)
        totals = {f: blockwise(self._ztz.diagonal[f][0], part) for f, part in parts.items()}
        for (f, g), links in self.links.items():
            totals[f] += links.times(parts[g])
            totals[g] += links.times(parts[f], True)
        return self._whole(totals)

    def solve(self, cross: Floats, inverse: Operator) -> tuple[Floats, Floats]:
        """As `Factorization.solve`, for `cross` (c, q). `inverse` applies S⁻¹."""
        layout, lead, sides = self.layout, self.lead, self._parts(cross)
        absorbed = blockwise(self._K, sides[lead])
        for f in layout.rest:
            sides[f] -= self.links[lead, f].times(absorbed, True)
        effects = self.effects(inverse(self.scaled(sides)))
        on_lead = self.onto_lead(effects)
        # Each level is last solved for alone, given all the others, which keeps the digits of a at a zero variance.
        others = self._from_other_levels(effects, on_lead) | {lead: -on_lead}
        b, a = {}, {}
        for f, scaling in self.scalings.items():
            spherical = blockwise(scaling.transposed, sides[f] + others[f])
            b[f], a[f] = blockwise(scaling.root, spherical), blockwise(scaling.dual, spherical)
        return self._whole(b), self._whole(a)


def _joined(parts: list[Floats]) -> Floats:
    flat = [part.reshape(part.shape[0] * part.shape[1], part.shape[2]) for part in parts]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)
