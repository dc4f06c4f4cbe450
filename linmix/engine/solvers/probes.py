"""Unbiased estimates of the log-determinant and of parts of the inverse, from random ±1 probes.

See docs/methods/iterative.md. With S = I − E, the identities S⁻¹ = I + S⁻¹E = I + E + ES⁻¹E leave to the probes only
what is of second order in E.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints, probe_stream
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers.scaled_schur import Parts, ScaledSchur, blockwise, congruent
from linmix.linalg.conjugate_gradients import conjugate_gradients
from linmix.linalg.deflation import Deflated
from linmix.linalg.lanczos import log_quadrature

PROBE_TOLERANCE = 1e-5  # a probe's residual over its length; the quadrature's error is of the order of its square
ROWS_AT_ONCE = 2**14


class OuterProducts:
    """Columns L and R, (size, c), each pair of which is a term of S⁻¹ or an estimate of what those terms leave."""

    def __init__(self, schur: ScaledSchur, left: Floats, right: Floats) -> None:
        self._schur, lead = schur, schur.lead
        to_lead = schur.scalings[lead].transposed
        (E_left, left_on_lead), E_right = schur.E_with_lead(left), schur.E(right)
        # S⁻¹ − I is the sum of these products. The leading factor's parts follow from the others'.
        self._left = schur.split(left) | {lead: -blockwise(to_lead, left_on_lead)}
        self._right = schur.split(E_right) | {lead: -blockwise(to_lead, schur.onto_lead(schur.effects(E_right)))}
        self._E_left = schur.split(E_left)

    @cached_property
    def excess(self) -> Parts:
        """Per factor, (k, k, m, c): each pair's part of Nⱼ, where a level's block of K is Gⱼ(I + Nⱼ)Gⱼᵀ."""
        schur, lead = self._schur, self._schur.lead
        excess = {f: _symmetric(part, self._right[f]) for f, part in self._E_left.items()}
        # Within a level, the estimate of second order replaces the one that the products themselves give.
        better = {f: _symmetric(part - self._left[f], self._right[f]) for f, part in self._E_left.items()}
        return excess | {lead: _symmetric(self._left[lead], self._right[lead]) + _passed_to_lead(schur, better)}

    def row_variances(self, rows: ScaledRows) -> Iterator[Floats]:
        """(rows, c), a chunk of rows at a time: each pair's part of zᵀKz."""
        for start in range(0, len(rows.known), ROWS_AT_ONCE):
            at = slice(start, start + ROWS_AT_ONCE)
            total = np.zeros(1)
            lefts: list[Floats] = []  # of the factors before this one
            for f in self._schur.layout.order:
                codes, z = rows.codes[f][at], rows.columns[f][:, at]
                total = total + np.einsum("kln,klnc->nc", z[:, None] * z, self.excess[f].take(codes, 2))
                if lefts:
                    total += sum(lefts) * np.einsum("kn,knc->nc", 2 * z, self._right[f].take(codes, 1))
                lefts.append(np.einsum("kn,knc->nc", z, self._left[f].take(codes, 1)))
            yield total


def _symmetric(left: Floats, right: Floats) -> Floats:
    """(k, k, m, c): the symmetric part of each level's outer product."""
    outer = left[:, None] * right
    return outer if len(outer) == 1 else (outer + outer.swapaxes(0, 1)) / 2


def _passed_to_lead(schur: ScaledSchur, blocks: Parts) -> Floats:
    """(k, k, m, c): the leading levels' blocks of GᵀBG M GᵀBᵀG, for a block-diagonal M of these `blocks`."""
    total, *others = (
        schur.links[schur.lead, f].sandwich(congruent(schur.scalings[f].root, each)) for f, each in blocks.items()
    )
    return congruent(schur.scalings[schur.lead].transposed, sum(others, total))


class ScaledRows(NamedTuple):
    """Rows zᵀG of the random effects' model matrix, with the part of each zᵀKz that needs no probes."""

    codes: list[Ints]
    columns: list[Floats]  # per factor, (k, n)
    known: Floats  # (n,)


class ProbeBatch:
    """Some probes (size, c) with their solutions. `logdets` (c,) are their estimates of log|I + GZᵀZ|."""

    def __init__(self, schur: ScaledSchur, deflated: Deflated, probes: Floats) -> None:
        iterations = conjugate_gradients(deflated.times, probes, PROBE_TOLERANCE * schur.size**0.5)
        self._schur, self._deflated, self._probes, self._solutions = schur, deflated, probes, iterations.solutions
        self.logdets = schur.logdet + deflated.known_logdet + schur.size * log_quadrature(iterations)

    @cached_property
    def products(self) -> OuterProducts:
        return OuterProducts(self._schur, self._deflated.extend(self._solutions), self._deflated.extend(self._probes))


class Probing:
    """An endless series of probes, `width` at a time, which is the same at any covariances."""

    def __init__(self, schur: ScaledSchur, deflated: Deflated, width: int) -> None:
        self._schur, self._deflated, self._width = schur, deflated, width

    def _batches(self, skipped: int) -> Iterator[ProbeBatch]:
        stream = probe_stream()
        while True:
            signs, skipped = stream.integers(2, size=(self._schur.size, self._width), dtype=bool), skipped - 1
            if skipped < 0:
                yield ProbeBatch(self._schur, self._deflated, 2.0 * signs - 1)

    @cached_property
    def first(self) -> ProbeBatch:
        return next(self._batches(0))

    def __iter__(self) -> Iterator[ProbeBatch]:
        yield self.first
        yield from self._batches(1)

    def _exact_terms(self) -> Iterator[OuterProducts]:
        for start in range(0, self._deflated.basis.shape[1], self._width):
            columns = np.ascontiguousarray(self._deflated.basis[:, start : start + self._width])
            yield OuterProducts(self._schur, columns, columns)

    @cached_property
    def _of_identity(self) -> Floats:
        """(k, k, m): the leading factor's Nⱼ, were S the identity."""
        layout = self._schur.layout
        ones = {f: np.multiply.outer(np.eye(layout.widths[f]), np.ones((layout.levels[f], 1))) for f in layout.rest}
        return _passed_to_lead(self._schur, ones)[..., 0]

    @cached_property
    def known_excess(self) -> Parts:
        """Per factor, (k, k, m): the part of `OuterProducts.excess` that needs no probes."""
        known = {f: np.zeros(scaling.root.shape) for f, scaling in self._schur.scalings.items()}
        known[self._schur.lead] += self._of_identity
        for terms in self._exact_terms():
            for f, excess in terms.excess.items():
                known[f] += excess.sum(3)
        return known

    def scaled_rows(self, Z: RandomMatrix) -> ScaledRows:
        schur, lead = self._schur, self._schur.lead
        codes = [each.clip(min=0) for each in Z.codes]
        roots = [schur.scalings[f].root.take(each, 2) for f, each in enumerate(codes)]
        columns = [np.einsum("kln,kn->ln", root, Z.known_columns(f)) for f, root in enumerate(roots)]
        known = np.einsum("kn,kln,ln->n", columns[lead], self._of_identity.take(codes[lead], 2), columns[lead])
        known += sum(np.square(each).sum(0) for each in columns)
        effects = [np.einsum("kln,ln->kn", *pair) for pair in zip(roots, columns, strict=True)]
        for f in schur.layout.rest:
            links = schur.links[lead, f].at(codes[lead], codes[f])
            known -= 2 * np.einsum("kn,kln,ln->n", effects[lead], links, effects[f])
        rows = ScaledRows(codes, columns, known)
        for terms in self._exact_terms():
            known += np.concatenate([chunk.sum(1) for chunk in terms.row_variances(rows)])
        return rows


class RunningMean:
    """The mean of the probes' estimates of some array, and its standard error."""

    def __init__(self) -> None:
        self.count = 0
        self._origin = self._sum = self._squares = np.zeros(())

    def add(self, estimates: Floats) -> None:
        """Count further `estimates`, which lie along the last axis."""
        if not self.count:
            self._origin = estimates.mean(-1)
        deviations = estimates - self._origin[..., None]
        self.count += estimates.shape[-1]
        self._sum, self._squares = self._sum + deviations.sum(-1), self._squares + np.vecdot(deviations, deviations)

    @property
    def mean(self) -> Floats:
        return self._origin + self._sum / self.count

    @property
    def error(self) -> Floats:
        return np.sqrt(np.maximum(self._squares - self._sum**2 / self.count, 0) / (self.count * (self.count - 1)))
