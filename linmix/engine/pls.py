"""Penalised least squares: the estimates at given covariances, with the REML or ML criterion there and its derivatives.

See docs/methods/engine.md, and Bates, Mächler, Bolker and Walker (2015), section 3.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from linmix.arrays import Floats
from linmix.engine.basis import WorkingBasis
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.objectives.term_derivatives import changes_times
from linmix.engine.solvers.protocols import Factorization, Solver
from linmix.engine.ztz import ZtZ
from linmix.linalg.core_space import CoreSpace
from linmix.linalg.dense import inverse_root, log_diagonal
from linmix.linalg.tiny import matmul, sum_of_squares

if TYPE_CHECKING:
    from linmix.engine.objectives.residual_rows import ProductsOnRows


class WeightedProducts(Protocol):
    """The cross-products of [Z Q e] under R⁻¹, at a batch of the residuals' parameters ψ."""

    @property
    def logdet(self) -> Floats | float:
        """(B,): log|R|."""

    @property
    def solver(self) -> Solver: ...

    @property
    def block(self) -> FixedResponseBlock: ...

    @property
    def on_rows(self) -> ProductsOnRows | None:
        """The same products with R and the rows at hand, or None if R has no parameters."""

    def gradient(self, solution: PLSSolution) -> Floats:
        """(B, length of ψ): the criterion's gradient by ψ."""

    def information(self, solution: PLSSolution, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        """As `PLSSolution.average_information`, with ψ after the `directions` of the random terms."""


@dataclass(frozen=True, eq=False)
class PLSSolution:
    """A `Solution`. The criterion is −2 log L = logdet + rss/σ² + df · log(2πσ²), for Var(y) = σ²H and H = R + ZGZᵀ.

    Everything is in the working basis, with a leading batch axis. W = [Q e] is as in `FixedResponseBlock`.
    Where Q is condensed to a `core`, p in the shapes below is the condensed size, except in that of `gamma`.
    """

    products: CrossProducts
    weighted: WeightedProducts
    factorization: Factorization
    reml: bool
    U: Floats  # (B, p + 1, q): the BLUPs that each column of W would have as the response
    ZtHinvW: Floats  # (B, p + 1, q)
    combinations: Floats  # (B, p + 1, p + 1), of W's columns: the rows of `cov_root`, and last y − Xβ
    rss: Floats  # (B,): the penalised residual sum of squares
    other_logdets: Floats  # (B,): log|R|, and under REML log|XᵀH⁻¹X| too
    scale: Floats  # (B,): σ²
    is_profiled: bool  # whether σ² is at its best for these covariances, and not given

    @classmethod
    def solve(
        cls, products: CrossProducts, weighted: WeightedProducts, covs: list[Floats], reml: bool, scale: Floats | None
    ) -> Self:
        """At the covariances `covs` (B, k, k) of each grouping factor, and at σ² = `scale` unless that is None."""
        block, factorization = weighted.block, weighted.solver.factorize(covs)
        p = block.gram.shape[1] - 1
        U, ZtHinvW = factorization.solve(block.cross)
        if (nearby := block.nearby) is None:
            gram = block.gram - matmul(U, block.cross.mT)  # WᵀH⁻¹W
        else:
            gram = block.gram - (nearby.mix @ U - nearby.effects) @ nearby.cross.mT
            gram += nearby.mix @ ZtHinvW @ nearby.effects.T
        if scale is not None:
            gram[:, p, p] += scale  # so that a perfect fit still has a Cholesky factor
        root = inverse_root(gram) if nearby is None else inverse_root(gram) @ nearby.mix  # ends with [−γ, 1] / √rss
        logs = log_diagonal(root)
        rss = np.exp(-2 * logs[:, p]) - (0 if scale is None else scale)
        root[:, p] /= root[:, p, p, None].copy()
        logdet = weighted.logdet + reml * (products.basis.logdet - 2 * logs[:, :p].sum(1))
        variance = rss / (products.n - products.p * reml) if scale is None else scale * np.ones(len(rss))
        return cls(products, weighted, factorization, reml, U, ZtHinvW, root, rss, logdet, variance, scale is None)

    @property
    def basis(self) -> WorkingBasis:
        return self.products.basis

    @property
    def ztz(self) -> ZtZ:
        return self.weighted.solver.ztz

    @property
    def core(self) -> CoreSpace:
        return self.weighted.block.core

    @property
    def df(self) -> int:
        return self.products.n - self.products.p * self.reml

    @property
    def logdet(self) -> Floats:
        """(B,): log|H|, and under REML log|XᵀH⁻¹X| too."""
        return self.factorization.logdet + self.other_logdets

    @property
    def value(self) -> Floats:
        """(B,): the REML criterion, or under ML the deviance."""
        return self.logdet + self.rss / self.scale + self.df * np.log(2 * np.pi * self.scale)

    @property
    def value_error(self) -> Floats:
        """(B,): the standard error of `value`, which is zero unless the solver estimates the determinant."""
        return np.zeros(len(self.rss)) + self.factorization.logdet_error

    def at_scale(self, scale: Floats) -> Self:
        """At another σ² (B,), on the same factorisation."""
        return replace(self, scale=scale * np.ones(len(self.rss)), is_profiled=False)

    def holding(self, L: Floats, values: Floats) -> tuple[Self, Floats]:
        """The solution where each row of `L` (B, p) times γ is held at its value; and ∂ value / ∂ `values`.

        The criterion gains (Lγ − Lγ̂)² / Var(Lγ̂). Under REML its determinant is still that of all the fixed effects.
        The new solution's `gamma` has moved only within the `core`.
        """
        axis = (self.cov_root @ self.core.condense(L)[..., None])[..., 0]
        se = np.linalg.norm(axis, axis=1)  # over σ
        axis, distance = axis / se[:, None], ((L * self.gamma).sum(1) - values) / se
        # That combination of Q leaves the fixed part, and what it explained joins the residual.
        held, rss = axis[:, None] @ self.combinations[:, :-1], self.rss + distance**2
        fixed = self.combinations[:, :-1] - (not self.reml) * axis[..., None] * held
        combinations = np.concatenate([fixed, self.combinations[:, -1:] + distance[:, None, None] * held], axis=1)
        scale = rss / self.df if self.is_profiled else self.scale
        return replace(self, combinations=combinations, rss=rss, scale=scale), -2 * distance / (se * scale)

    @property
    def cancellation(self) -> Floats:
        """(B,): the factor by which rounding is magnified in WᵀH⁻¹W, which is large when σ is tiny."""
        ratios = self.weighted.block.gram.diagonal(0, 1, 2) * self.combinations.diagonal(0, 1, 2) ** 2
        ratios[:, -1] /= self.rss + (0 if self.is_profiled else self.scale)
        return ratios.max(1)

    @property
    def sweep(self) -> Floats:
        """(B, p + 1, p + 1): row i takes from column i of W its GLS fit on the earlier ones."""
        return self.combinations / self.combinations.diagonal(0, 1, 2)[..., None]

    @property
    def level(self) -> Floats:
        """(B,): the part of the intercept that is kept apart from γ; see `WorkingBasis`."""
        return self.weighted.block.level

    @property
    def gamma(self) -> Floats:
        """(B, p): the coefficients of Q."""
        return self.weighted.block.effects - self.core.expand(self.combinations[:, -1, :-1].T).T

    @property
    def cov_root(self) -> Floats:
        """(B, p, p), lower triangular: F with FᵀF = Var(γ)/σ² = (QᵀH⁻¹Q)⁻¹."""
        return self.combinations[:, :-1, :-1]

    @cached_property
    def b(self) -> Floats:
        """(B, q): the BLUPs."""
        return (self.combinations[:, -1:] @ self.U)[:, 0]

    @property
    def blup_slopes(self) -> Floats:
        return self.U[:, :-1]

    @property
    def runaway_gamma(self) -> Floats:
        return self.gamma[:, None][:, :0]

    @cached_property
    def standardised(self) -> Floats:
        """(B, p + 1, p + 1): the combinations of W's columns that give Q Fᵀ, and last (y − Xβ) / σ."""
        standardised = self.combinations.copy()
        standardised[:, -1] /= np.sqrt(self.scale)[:, None]
        return standardised

    @cached_property
    def scores(self) -> Floats:
        """(B, p + 1, q): F QᵀH⁻¹Z, and under it ZᵀH⁻¹(y − Xβ) / σ."""
        return matmul(self.standardised, self.ZtHinvW)

    @property
    def in_criterion(self) -> slice:
        """The rows of `scores` that enter the criterion's gradient: those of the fixed effects only under REML."""
        return slice(0 if self.reml else -1, None)

    def _traces_less_scores(self, rows: slice) -> list[Floats]:
        layout, scores = self.products.layout, self.scores[:, rows]
        parts = (level_cov.root_project(layout.part(scores, f)) for f, level_cov in enumerate(layout.level_covs))
        pairs = zip(self.factorization.traces, parts, strict=True)
        return layout.split_terms([trace - sum_of_squares(part) for trace, part in pairs])

    def gradient_wrt_cov(self) -> list[Floats]:
        """Per term, (B, k, k): ∂ value / ∂Σ."""
        return self._traces_less_scores(self.in_criterion)

    def logdet_gradient_wrt_cov(self) -> list[Floats]:
        """Per term, (B, k, k): ∂ logdet / ∂Σ."""
        return self._traces_less_scores(slice(-1 if self.reml else 0))

    def average_information(self, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Gilmour, Thompson and Cullis's stand-in for the Hessian of `value`, which costs one solve a direction.

        Returns it among the `directions` (see `changes_times`), (B, P, P), and between them and log σ², (B, P).
        For log σ² with itself it is rss/σ².
        """
        variates = changes_times(self.products.layout, directions, self.scores[:, -1])
        on_scores = matmul(variates, self.scores.mT)
        on_fixed = on_scores[..., :-1]
        among = matmul(variates, self.factorization.project(variates).mT)
        return among - matmul(on_fixed, on_fixed.mT), on_scores[..., -1]
