"""Where each random term stands in Z."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.terms import Structure


@dataclass(frozen=True)
class Term:
    """A random term: some columns in each level of a grouping factor, and the form of their covariance."""

    factor: int
    structure: Structure


@dataclass(frozen=True, eq=False)
class Relation:
    """A known covariance K = LLᵀ among a factor's levels, of rank r."""

    root: Floats  # (m, r): L, with orthogonal columns

    @cached_property
    def dual(self) -> Floats:
        """(m, r): with Lᵀ dual = I."""
        return self.root / (self.root * self.root).sum(0)

    @cached_property
    def diagonal(self) -> Floats:
        return (self.root * self.root).sum(1)


class Layout:
    """The order of Z's q columns.

    Terms on one factor stand side by side, so the engine sees one block of k columns for each of a factor's m levels.
    Within a factor's span the level runs fastest. The factors are ordered for elimination.

    Parameters
    ----------
    levels
        The number of levels of each factor.
    terms
        The random terms, in the order of `Rows.Z`.
    coupled
        Factors whose levels have cross-products with each other, which cannot be eliminated level by level.
    related
        By factor, the known covariance among its levels. Those of the other factors are independent.
    """

    def __init__(
        self,
        levels: Sequence[int],
        terms: Sequence[Term],
        coupled: frozenset[int] = frozenset(),
        related: Mapping[int, Relation] | None = None,
    ) -> None:
        self.related = related or {}
        self.levels = tuple(levels)
        self.terms = tuple(terms)
        self.widths = [0] * len(levels)
        self.columns: list[slice] = []  # per term, within its factor's block
        for term in terms:
            start = self.widths[term.factor]
            self.widths[term.factor] += term.structure.size
            self.columns.append(slice(start, self.widths[term.factor]))
        self.order = sorted(range(len(levels)), key=lambda f: (f in coupled, -self.widths[f] * levels[f]))
        self.lead = self.order[0] if self.order and self.order[0] not in coupled else None
        self.rest = [f for f in self.order if f != self.lead]
        self.spans = [slice(0)] * len(levels)  # per factor, within Z
        self.size = 0
        for f in self.order:
            self.spans[f] = slice(self.size, self.size + self.widths[f] * levels[f])
            self.size = self.spans[f].stop
        self.split = 0 if self.lead is None else self.spans[self.lead].stop

    def part(self, vectors: Floats, factor: int) -> Floats:
        """A view of one factor's part of `vectors` (..., q), as (..., k, m)."""
        return vectors[..., self.spans[factor]].reshape(*vectors.shape[:-1], self.widths[factor], self.levels[factor])

    def rooted(self, vectors: Floats, factor: int) -> Floats:
        """`part` times L, so that its inner products are under K."""
        part = self.part(vectors, factor)
        return np.tensordot(part, self.related[factor].root, 1) if factor in self.related else part

    def relate(self, vectors: Floats, factor: int) -> Floats:
        """`part` times K."""
        part = self.rooted(vectors, factor)
        return np.tensordot(part, self.related[factor].root.T, 1) if factor in self.related else part

    def level_variances(self, factor: int) -> Floats:
        """(m,): the diagonal of K."""
        return self.related[factor].diagonal if factor in self.related else np.ones(self.levels[factor])

    def terms_of(self, factor: int) -> list[int]:
        return [t for t, term in enumerate(self.terms) if term.factor == factor]

    def join(self, blocks: Sequence[Floats]) -> list[Floats]:
        """From a matrix per term, (B, k, k), to a block-diagonal one per factor."""
        joined = [np.zeros((len(blocks[0]), k, k)) for k in self.widths]
        for term, columns, block in zip(self.terms, self.columns, blocks, strict=True):
            joined[term.factor][:, columns, columns] = block
        return joined

    def split_terms(self, blocks: Sequence[Floats]) -> list[Floats]:
        """From an array per factor, (B, k, k, ...), to each term's diagonal block of it."""
        return [blocks[term.factor][:, at, at] for term, at in zip(self.terms, self.columns, strict=True)]
