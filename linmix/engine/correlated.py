"""The criterion when the errors have parameters of their own. See docs/methods/structures.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from linmix.arrays import Flags, Floats, Ints, Rows, Source
from linmix.covariance.residual import Covariance, Errors
from linmix.covariance.series import ERRORS
from linmix.engine.criterion import Criterion
from linmix.engine.factor import Factor
from linmix.engine.paired import Factors, Paired
from linmix.engine.products import Border, Products
from linmix.engine.related import factorise
from linmix.engine.responses import border_of, noise
from linmix.engine.state import State
from linmix.engine.system import System, apply
from linmix.linalg.limits import reserve
from linmix.optimize.trust_region import Local


class Sample:
    """A model's rows in the engine's basis."""

    def __init__(self, products: Products, rows: Rows, errors: Errors) -> None:
        reserve(6 * products.n * (products.p + errors.count), [ERRORS])
        self._layout, self._basis, self.rows, self._errors = products.layout, products.basis, rows, errors
        self.Q = (rows.X @ products.basis.fixed).T  # (p, n)

    def left(self, border: Border, responses: Floats) -> Floats:
        """(B, n): the border's e, from its `responses`."""
        return responses - border.level[:, None] * (self.rows.X @ self._basis.constant) - border.effects @ self.Q

    @cached_property
    def sorted_Q(self) -> Floats:
        return np.ascontiguousarray(self.Q[:, self._errors.pattern.order])

    @cached_property
    def _sorted_Z(self) -> tuple[list[Ints], list[Floats]]:
        order = self._errors.pattern.order
        columns = self._basis.columns(self._layout, self.rows)
        return [each[order] for each in self.rows.codes], [z[:, order] for z in columns]

    @cached_property
    def Z(self) -> sparse.csr_array:
        """(n, q), sorted."""
        layout, n, (codes, columns) = self._layout, len(self.rows.y), self._sorted_Z
        places = [
            np.arange(at.start, at.stop, m)[:, None] + c
            for at, m, c in zip(layout.spans, layout.levels, codes, strict=True)
        ]
        data, indices = (np.vstack([np.empty((0, n), dtype=np.intp), *each]).T.ravel() for each in (columns, places))
        return sparse.csr_array((1.0 * data, indices, sum(layout.widths) * np.arange(n + 1)), shape=(n, layout.size))

    @cached_property
    def paired(self) -> Paired:
        return Paired(self._layout, self._errors.pattern, *self._sorted_Z)

    def z_times(self, vectors: Floats) -> Floats:
        """Z applied to `vectors` (B, c, q)."""
        return apply(self.Z, vectors) if self._layout.size else np.zeros((1, 1, 1))

    def z_project(self, vectors: Floats) -> Floats:
        """Zᵀ applied to `vectors` (B, c, n)."""
        return apply(self.Z.T, vectors) if self._layout.size else vectors[..., :0]


class RowState(State):
    """A state that keeps its R, and its sorted rows of W, (B, p + 1, n)."""

    R: Covariance
    W: Floats
    sample: Sample

    @property
    def psi(self) -> Floats:
        return self.R.psi

    @cached_property
    def row_scores(self) -> Floats:
        """(B, p + 1, n): E, for which `scores` are E R⁻¹Z. Its last row is the residuals over σ."""
        return self.blend @ (self.W - self.sample.z_times(self.U))

    @cached_property
    def solved_scores(self) -> Floats:
        """(B, p + 1, n): E R⁻¹."""
        return self.R.solve(self.row_scores)

    def entry_slopes(self, which: slice) -> Floats:
        """(B, pairs): the derivatives by the entries of R⁻¹ of log|I + GZᵀR⁻¹Z| and of some `row_scores`' squares."""
        slopes = self.R.outer(self.row_scores[:, which])
        return slopes + self.sample.paired.slopes(self.factor) if self.products.layout.size else slopes

    def against(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """For sorted `vectors` V (B, c, n): VH⁻¹Vᵀ; VH⁻¹Z; and their products with the scores, VR⁻¹Eᵀ."""
        solved = self.R.solve(vectors)
        cross = self.sample.z_project(solved)
        b, a = self.factor.solve(cross)
        return vectors @ solved.mT - b @ cross.mT, a, solved @ self.row_scores.mT


@dataclass(frozen=True, kw_only=True)
class Correlated(Criterion):
    """φ ends with the parameters ψ of the `errors`.

    `products` are those under the weights alone. They fix the basis and give the starts; each state has its own.
    """

    errors: Errors
    sample: Sample
    left: Floats  # (responses, n): e

    @classmethod
    def on_rows(cls, products: Products, known_scale: float | None, rows: Rows, errors: Errors) -> Self:
        """By REML."""
        sample = Sample(products, rows, errors)
        if products.layout.size:
            (system,) = sample.paired.systems(errors.at(errors.typical()).entries)
        else:
            system = System(products.layout, [], {})
        left = sample.left(products.border, rows.y[None])
        return cls(products, system, True, known_scale, errors=errors, sample=sample, left=left)

    def with_border(self, border: Border) -> Criterion:
        if border.anchor is None:
            raise NotImplementedError("A border does not determine a response whose errors have parameters.")
        products, own = replace(self.products, border=border), (self.system, self.reml, self.known_scale)
        return Correlated(products, *own, errors=self.errors, sample=self.sample, left=self.left)

    def with_responses(self, rows: Rows, responses: Floats) -> Criterion:
        border = border_of(self.products, rows, responses)
        return replace(self, products=replace(self.products, border=border), left=self.sample.left(border, responses))

    def with_noise(self, source: Source, count: int) -> Criterion:
        return self.with_responses(self.sample.rows, noise(self.sample.rows, count))

    @property
    def count(self) -> int:
        return super().count + self.errors.count

    @cached_property
    def tail(self) -> slice:
        """The part of φ that is ψ."""
        return slice(self.count - self.errors.count, None)

    @cached_property
    def numbers(self) -> int:
        rows = self.products.n * (self.products.p + 1 + self.errors.count)
        return self.system.numbers + rows + len(self.errors.pattern.first)

    def state(self, covs: Sequence[Floats], border: Border, scale: Floats | None = None) -> State:
        raise NotImplementedError("The terms' covariances do not determine a state whose errors have parameters.")

    def _chosen(self, values: Floats, members: Ints | slice) -> Floats:
        """Some responses' `values`. A single response serves every member of a batch."""
        return values if len(values) == 1 else values[members]

    def at(self, phi: Floats, members: Ints | slice = slice(None), scale: Floats | None = None) -> State:
        return self.row_state(phi, members, scale)

    def row_state(self, phi: Floats, members: Ints | slice = slice(None), scale: Floats | None = None) -> RowState:
        return self.state_under(self.term_covs(phi), self.errors.at(phi[:, self.tail]), members, scale)

    def state_under(
        self, covs: Sequence[Floats], R: Covariance, members: Ints | slice = slice(None), scale: Floats | None = None
    ) -> RowState:
        """As `Criterion.state`, with the errors' covariance too."""
        products, sample = self.products, self.sample
        left = self._chosen(self.left, members)[:, self.errors.pattern.order]
        W = np.empty((len(left), products.p + 1, products.n))
        W[:, :-1], W[:, -1] = sample.sorted_Q, left
        solved, border = R.solve(W), products.border[members]
        border = replace(border, gram=solved @ W.mT, cross=sample.z_project(solved))
        if (anchor := border.anchor) is not None:
            solved = R.solve(near := anchor.mix @ W - sample.z_times(anchor.effects[None]))
            border = replace(border, gram=solved @ near.mT, anchor=replace(anchor, cross=sample.z_project(solved)))
        state = RowState(self._own(R.logdet), self._factor(covs, R), border, self.reml, self._scale(scale))
        state.R, state.W, state.sample = R, W, sample
        return state

    def _own(self, logdet: Floats) -> Products:
        """A state's products. Those of Z are in its factor, and none are left here to be mistaken for them."""
        return replace(self.products, logdet=logdet, own=[], links={})

    def _factor(self, covs: Sequence[Floats], R: Covariance) -> Factor:
        if not self.spans:
            return Factor(self.system, [])
        covs = self.products.layout.join(covs)
        systems = self.sample.paired.systems(R.entries, self.system)
        members = [factorise(system, [cov[i, None] for cov in covs]) for i, system in enumerate(systems)]
        return members[0] if len(members) == 1 else Factors(members)

    def gradient(self, phi: Floats, state: State) -> Floats:
        own = self._error_gradient(state)
        return np.hstack([super().gradient(phi, state), own]) if self.spans else own

    def _error_gradient(self, state: State) -> Floats:
        assert isinstance(state, RowState)
        return state.R.gradient(state.entry_slopes(slice(0 if self.reml else -1, None)))

    def information(self, directions: Sequence[Floats], state: State) -> tuple[Floats, Floats]:
        assert isinstance(state, RowState)
        among, on_Z, overlaps = state.against(state.R.moved(state.R.solve(state.row_scores[:, -1:])))
        fixed, with_scale = overlaps[..., :-1], overlaps[..., -1]
        among -= fixed @ fixed.mT
        if not self.spans:
            return among, with_scale
        terms, terms_with_scale = state.information(directions)
        w = state.along(directions, state.scores[:, -1])
        between = w @ on_Z.mT - w @ state.scores[:, :-1].mT @ fixed.mT
        return np.block([[terms, between], [between.mT, among]]), np.hstack([terms_with_scale, with_scale])

    def degenerate(self, phi: Floats) -> Flags:
        return self.errors.at_bound(phi[:, self.tail]).any(1) | self.errors.lopsided(phi[:, self.tail])

    def near(self, phi: Floats, state: State) -> Local:
        psi = phi[:, self.tail]
        local, own = super().near(phi, state), np.arange(self.count)[self.tail]
        local.gradient[:, self.tail], local.units[:, self.tail] = self._error_gradient(state), self.errors.units(psi)
        local.hessian[:, own, own] += self.errors.curvature(psi, local.gradient[:, self.tail])
        return local

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        own = self.errors.snap(phi[:, self.tail], negligible[:, self.tail])
        return np.hstack([super().snap(phi, negligible), own]) if self.spans else own
