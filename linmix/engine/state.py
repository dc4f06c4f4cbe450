"""The likelihood at given covariances, for a batch: its value, the estimates there, and its derivatives."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from linmix.arrays import Floats
from linmix.engine.factor import Factor
from linmix.engine.products import Border, Products
from linmix.linalg.dense import inverse_root, log_diagonal


class State:
    """−2 log-likelihood = logdet + rss/σ² + df · log(2πσ²), with Var(y) = σ²H and H = R + ZGZᵀ.

    Everything is in the engine's basis, with a leading batch axis. Covariances are over σ².

    Parameters
    ----------
    border
        One response, or one for each member of the batch.
    scale
        σ², (B,) or (1,). By default it is profiled out.
    """

    def __init__(
        self, products: Products, factor: Factor, border: Border, reml: bool, scale: Floats | None = None
    ) -> None:
        self.products, self.factor, self.border, self.reml = products, factor, border, reml
        p = products.p
        self.df = products.n - p * reml
        self.U, self._a = factor.solve(border.cross)  # (B, p + 1, q): the BLUPs of W's columns, and ZᵀH⁻¹W
        anchor = border.anchor
        if anchor is None:
            gram = border.gram - self.U @ border.cross.mT
        else:
            gram = border.gram - (anchor.mix @ self.U - anchor.effects) @ anchor.cross.mT
            gram += anchor.mix @ self._a @ anchor.effects.T
        if scale is not None:
            gram[:, p, p] += scale  # so that a perfect fit still has a factor
        self._root = inverse_root(gram)  # L⁻¹ of WᵀH⁻¹W, whose last row is [−γ, 1] / √rss
        if anchor is not None:
            self._root = self._root @ anchor.mix
        logs = log_diagonal(self._root)
        self._pivot = np.exp(-2 * logs[:, p])
        self.rss = self._pivot if scale is None else self._pivot - scale
        self.logdet = factor.logdet + products.logdet + reml * (products.basis.logdet - 2 * logs[:, :p].sum(1))
        self._take_scale(scale)

    def _take_scale(self, scale: Floats | None) -> None:
        self.profiled = scale is None
        self.scale = self.rss / self.df if scale is None else scale * np.ones(len(self.rss))
        self.value = self.logdet + self.rss / self.scale + self.df * np.log(2 * np.pi * self.scale)

    def at_scale(self, scale: Floats) -> Self:
        """At another σ² (B,), on the same factorisation. No derivative of this state may have been read yet."""
        state = copy.copy(self)
        state._take_scale(scale)
        return state

    def holding(self, L: Floats, values: Floats) -> tuple[Self, Floats]:
        """As `at_scale`, where each row of `L` (B, p) times γ is held at its value; and ∂ value / ∂ `values`.

        The value gains (Lγ − Lγ̂)² / Var(Lγ̂). Under REML its determinant is still that of all the fixed effects.
        """
        axis = (self.cov_root @ L[..., None])[..., 0]
        spread = np.linalg.norm(axis, axis=1)
        axis = axis / spread[:, None]
        miss = ((L * (self.border.effects - self.sweep[:, -1, :-1])).sum(1) - values) / spread
        # That combination of Q leaves the fixed part, and what it explained joins the residual.
        state, along = copy.copy(self), axis[:, None] @ self._root[:, :-1]
        state._pivot, state.rss = self._pivot + miss**2, self.rss + miss**2
        last = (self.sweep[:, -1:] + miss[:, None, None] * along) / np.sqrt(state._pivot)[:, None, None]
        state._root = np.concatenate([self._root[:, :-1] - (not self.reml) * axis[..., None] * along, last], axis=1)
        state._take_scale(None if self.profiled else self.scale)
        return state, -2 * miss / (spread * state.scale)

    @property
    def cancellation(self) -> Floats:
        """(B,): the factor by which rounding is magnified in WᵀH⁻¹W, which is large when σ is tiny."""
        return (self.border.gram.diagonal(0, 1, 2) * self._root.diagonal(0, 1, 2) ** 2).max(1)

    @property
    def sweep(self) -> Floats:
        """(B, p + 1, p + 1): row i takes from column i of W its GLS fit on the earlier ones."""
        return self._root / self._root.diagonal(0, 1, 2)[..., None]

    @cached_property
    def _residual(self) -> Floats:
        """(B, 1, p + 1): y − Xβ as a combination of W's columns."""
        return self._root[:, -1:] / self._root[:, -1:, -1:]

    @property
    def gamma(self) -> Floats:
        """(B, p): the coefficients of Q."""
        return self.border.effects - self._residual[:, 0, :-1]

    @property
    def cov_root(self) -> Floats:
        """(B, p, p), lower triangular: F with FᵀF = Var(γ)/σ² = (QᵀH⁻¹Q)⁻¹."""
        return self._root[:, :-1, :-1]

    @cached_property
    def b(self) -> Floats:
        """(B, q): the BLUPs."""
        return (self._residual @ self.U)[:, 0]

    @property
    def blend(self) -> Floats:
        """(B, p + 1, p + 1): the combinations of W's columns behind `scores`, which are Q Fᵀ and (y − Xβ) / σ."""
        blend = self._root.copy()
        blend[:, -1] *= np.sqrt(self._pivot / self.scale)[:, None]
        return blend

    @cached_property
    def scores(self) -> Floats:
        """(B, p + 1, q): F QᵀH⁻¹Z, and under it ZᵀPy / σ."""
        return self.blend @ self._a

    @cached_property
    def traces(self) -> list[Floats]:
        """Per factor, (B, k, k): ∂ log|H| / ∂Σ."""
        return self.factor.traces()

    def _less_scores(self, which: slice) -> list[Floats]:
        parts = (self.products.layout.rooted(self.scores[:, which], f) for f in range(len(self.traces)))
        return [trace - (part @ part.mT).sum(1) for trace, part in zip(self.traces, parts, strict=True)]

    def logdet_slopes(self) -> list[Floats]:
        """Per factor, (B, k, k): ∂ logdet / ∂Σ."""
        return self._less_scores(slice(self.products.p * self.reml))

    def slopes(self) -> list[Floats]:
        """Per factor, (B, k, k): M = ∂ value / ∂Σ."""
        return self._less_scores(slice(0 if self.reml else -1, None))

    def along(self, directions: Sequence[Floats], vectors: Floats) -> Floats:
        """(B, P, q): Gᵢ @ `vectors` (B, q), where each Gᵢ changes a term by one of its `directions` (B, Pₜ, k, k)."""
        layout = self.products.layout
        changed = np.zeros((len(vectors), sum(each.shape[1] for each in directions), layout.size))
        start = 0
        for term, columns, each in zip(layout.terms, layout.columns, directions, strict=True):
            part = layout.relate(vectors, term.factor)[:, None, columns]
            layout.part(changed, term.factor)[:, start : start + each.shape[1], columns] = each @ part
            start += each.shape[1]
        return changed

    def information(self, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The average information, which stands in for the Hessian of `value` and costs one solve a direction.

        Returns it among the `directions` (see `along`), (B, P, P), and between them and log σ², (B, P).
        For log σ² with itself it is rss/σ².
        """
        w = self.along(directions, self.scores[:, -1])
        overlaps = w @ self.scores.mT
        fixed = overlaps[..., :-1]
        return w @ self.factor.project(w).mT - fixed @ fixed.mT, overlaps[..., -1]
