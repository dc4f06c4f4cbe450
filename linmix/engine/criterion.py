"""The REML or ML criterion as a function of the covariance parameters φ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Rows, Source
from linmix.engine.products import Border, Products
from linmix.engine.related import factorise, system_of
from linmix.engine.responses import border_of, noise_border
from linmix.engine.state import State
from linmix.engine.system import System
from linmix.linalg.threads import one_thread
from linmix.optimize.trust_region import Local

BATCH = 2**19  # numbers in one batch's arrays: enough to spread Python's cost, few enough to stay in the cache


@dataclass(frozen=True)
class Criterion:
    """φ (B, P) holds each term's parameters in turn. `members` (B,) says which response each row of φ is for."""

    products: Products
    system: System
    reml: bool
    known_scale: float | None = None  # σ², if it is not estimated

    @classmethod
    def of(cls, products: Products, reml: bool, known_scale: float | None = None) -> Criterion:
        return cls(products, system_of(products.layout, products.own, products.links), reml, known_scale)

    def with_border(self, border: Border) -> Criterion:
        """The same model for other responses."""
        return replace(self, products=replace(self.products, border=border))

    def with_responses(self, rows: Rows, responses: Floats) -> Criterion:
        """The same model for a batch of `responses` (B, n) on all its rows, less any offset."""
        return self.with_border(border_of(self.products, rows, responses))

    def with_noise(self, source: Source, count: int) -> Criterion:
        """The same model for responses that are pure noise."""
        return self.with_border(noise_border(self.products, source, count))

    @cached_property
    def spans(self) -> list[slice]:
        """Per term, its part of φ."""
        counts = (term.structure.count for term in self.products.layout.terms)
        return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    @property
    def count(self) -> int:
        """P"""
        return self.spans[-1].stop if self.spans else 0

    @cached_property
    def numbers(self) -> int:
        """How many floats one member's `State` holds, roughly."""
        columns = self.products.p + 1
        return self.system.numbers + (columns + self.count) * self.products.layout.size + columns * columns

    @cached_property
    def work(self) -> float:
        """Floating-point operations for one member's value and derivatives, roughly."""
        columns = self.products.p + 1
        return self.system.work + (100 + 4 * columns) * self.numbers

    def term_covs(self, phi: Floats) -> list[Floats]:
        """Per term, (B, k, k): Σ."""
        terms = self.products.layout.terms
        return [term.structure.cov(phi[:, span]) for term, span in zip(terms, self.spans, strict=True)]

    def directions(self, phi: Floats) -> list[Floats]:
        """Per term, (B, Pₜ, k, k): ∂Σ/∂φ."""
        terms = self.products.layout.terms
        return [term.structure.jacobian(phi[:, span]) for term, span in zip(terms, self.spans, strict=True)]

    def state(self, covs: Sequence[Floats], border: Border, scale: Floats | None = None) -> State:
        """The likelihood at any covariances of the terms, and at `scale` if that is not to be profiled out."""
        factor = factorise(self.system, self.products.layout.join(covs))
        return State(self.products, factor, border, self.reml, self._scale(scale))

    def _scale(self, scale: Floats | None) -> Floats | None:
        return np.array([self.known_scale]) if scale is None and self.known_scale is not None else scale

    def at(self, phi: Floats, members: Ints | slice = slice(None), scale: Floats | None = None) -> State:
        return self.state(self.term_covs(phi), self.products.border[members], scale)

    @one_thread()
    def map(self, read: Callable[[Floats, Ints], Sequence[Floats]], phi: Floats, members: Ints) -> Sequence[Floats]:
        """read(phi, members), computed in batches of bounded size."""
        width = max(1, BATCH // self.numbers)
        if len(phi) <= width:
            return read(phi, members)
        parts = [read(phi[i : i + width], members[i : i + width]) for i in range(0, len(phi), width)]
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def gradient(self, phi: Floats, state: State) -> Floats:
        """(B, P): the gradient at φ, whose state is given."""
        slopes = self.products.layout.split_terms(state.slopes())
        return np.concatenate(list(map(_contract, self.directions(phi), slopes)), axis=1)

    def information(self, directions: Sequence[Floats], state: State) -> tuple[Floats, Floats]:
        """As `State.information`, with any further parameters of φ after the terms' `directions`."""
        return state.information(directions)

    def degenerate(self, phi: Floats) -> Flags:
        """(B,): where R is all but singular, and the likelihood may have no bound."""
        return np.zeros(len(phi), dtype=bool)

    def local(self, phi: Floats, members: Ints, state: State | None = None) -> Local:
        """What Newton's method needs at φ. The `state` there, if it is at hand, saves a factorisation."""
        return Local(*self.map(self._local, phi, members)) if state is None else self.near(phi, state)

    def _local(self, phi: Floats, members: Ints) -> Local:
        return self.near(phi, self.at(phi, members))

    def near(self, phi: Floats, state: State) -> Local:
        """`local` at φ, whose state is given. The gradient and the units of any further parameters are left unset."""
        layout, covs, directions = self.products.layout, self.term_covs(phi), self.directions(phi)
        slopes = layout.split_terms(state.slopes())
        information, with_scale = self.information(directions, state)
        if state.profiled:
            information -= with_scale[:, :, None] * with_scale[:, None] / state.df
        hessian, units, gradient = information.copy(), np.empty(phi.shape), np.empty(phi.shape)
        for term, span, cov, direction, slope, trace in zip(
            layout.terms, self.spans, covs, directions, slopes, layout.split_terms(state.traces), strict=True
        ):
            gradient[:, span] = _contract(direction, slope)
            hessian[:, span, span] += term.structure.curvature(phi[:, span], slope)
            # A level's own estimate has the variance Σ + noise, which is about m / trace.
            noisy = layout.levels[term.factor] / np.abs(trace.diagonal(0, 1, 2))
            variances = cov.diagonal(0, 1, 2)
            units[:, span] = term.structure.units(np.sqrt(variances + np.minimum(noisy, 1e3 * (1 + variances))))
        return Local(state.value, gradient, hessian, units, information)

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        """Move onto the boundary what is within `negligible` (B, P) of it."""
        pairs = zip(self.products.layout.terms, self.spans, strict=True)
        return np.concatenate([term.structure.snap(phi[:, span], negligible[:, span]) for term, span in pairs], axis=1)


def _contract(directions: Floats, slope: Floats) -> Floats:
    return np.einsum("bikl,bkl->bi", directions, slope)
