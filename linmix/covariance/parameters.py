"""The vector φ of covariance parameters: those of each random term in turn, and then the residuals' ψ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.residual import ResidualStructure
from linmix.covariance.terms import TermStructure


class CovarianceParameters:
    """What a batch of points φ (B, P) means. All covariances are relative to σ².

    `residual` is None where the residuals are independent, with the variances that the weights give.
    """

    def __init__(self, terms: Sequence[TermStructure], residual: ResidualStructure | None = None) -> None:
        self.terms, self.residual = tuple(terms), residual
        ends = list(accumulate((term.count for term in terms), initial=0))
        self.spans = [slice(*pair) for pair in pairwise(ends)]  # per term, its part of φ
        self.count = ends[-1] + (0 if residual is None else residual.count)  # P
        self.residual_span = slice(ends[-1], self.count)

    def __iter__(self) -> Iterator[tuple[TermStructure, slice]]:
        """Each random term's structure, with its part of φ."""
        return zip(self.terms, self.spans, strict=True)

    def term_covs(self, phi: Floats) -> list[Floats]:
        """Per term, (B, k, k): Σ."""
        return [term.cov(phi[:, span]) for term, span in self]

    def jacobians(self, phi: Floats) -> list[Floats]:
        """Per term, (B, Pₜ, k, k): ∂Σ/∂φ."""
        return [term.jacobian(phi[:, span]) for term, span in self]

    def ranks(self, phi: Floats) -> list[Ints]:
        """Per term, (B,): the rank of Σ."""
        return [term.rank(phi[:, span]) for term, span in self]

    def with_term_covs(self, phi: Floats, covs: Sequence[Floats]) -> Floats:
        """(B, P): `phi` (B or 1, P), with each term's parameters set to match its `covs` (B, k, k)."""
        changed = np.array(np.broadcast_to(phi, (len(covs[0]) if covs else len(phi), self.count)))
        for (term, span), cov in zip(self, covs, strict=True):
            changed[:, span] = term.nearest(cov)
        return changed

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        """Move onto the boundary what is within `negligible` (B, P) of it."""
        snapped, own = phi.copy(), self.residual_span
        for term, span in self:
            snapped[:, span] = term.snap(phi[:, span], negligible[:, span])
        if self.residual is not None:
            snapped[:, own] = self.residual.snap(phi[:, own], negligible[:, own])
        return snapped

    def residual_is_singular(self, phi: Floats) -> Flags:
        """(B,): where R is all but singular, so that the likelihood may have no bound."""
        if self.residual is None:
            return np.zeros(len(phi), dtype=bool)
        psi = phi[:, self.residual_span]
        return self.residual.at_bound(psi).any(1) | self.residual.has_vanishing_variance(psi)
