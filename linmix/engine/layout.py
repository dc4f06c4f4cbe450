"""Where each random term stands among the columns of Z."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.levels import DenseLevels, IndependentLevels, LevelCovariance, Precision
from linmix.covariance.terms import TermStructure


@dataclass(frozen=True)
class StructuredTerm:
    """A random term as the engine sees it: its grouping factor, and the covariance structure of a level's effects."""

    factor: int
    structure: TermStructure


class RandomLayout:
    """The order of Z's q columns.

    Terms on one grouping factor stand side by side, so there is one block of k columns for each of its m levels.
    Within a factor's span the level runs fastest. The factors stand in the order in which they are eliminated: first
    the `lead`, whose block of ZᵀZ is block diagonal and the largest, and then the `rest`.

    Parameters
    ----------
    levels
        The number of levels of each grouping factor.
    terms
        The random terms, in the order of `Rows.Z`.
    coupled
        Factors whose block of ZᵀR⁻¹Z joins different levels, so that they cannot lead.
    related
        By factor, the known covariance among its levels. Those of the other factors are independent.
        A related factor cannot lead. Nor can one with fewer levels, whose elimination would join many related levels.
    """

    def __init__(
        self,
        levels: Sequence[int],
        terms: Sequence[StructuredTerm],
        coupled: frozenset[int] = frozenset(),
        related: Mapping[int, LevelCovariance] | None = None,
    ) -> None:
        self.levels, self.terms, self.related = tuple(levels), tuple(terms), related or {}
        self.level_covs: list[LevelCovariance] = [
            self.related.get(f) or IndependentLevels(m) for f, m in enumerate(levels)
        ]
        self.dense: dict[int, DenseLevels] = {f: each.dense for f, each in self.related.items() if each.dense}
        self.widths = [0] * len(levels)  # per factor, k
        self.columns: list[slice] = []  # per term, within its factor's block
        for term in terms:
            start = self.widths[term.factor]
            self.widths[term.factor] += term.structure.size
            self.columns.append(slice(start, self.widths[term.factor]))
        self.observed = observed = [each.observed for each in self.level_covs]  # per factor, the levels with rows
        most_related = max((observed[f] for f in self.related), default=0)
        self.coupled = coupled
        self.observed_columns = [k * m for k, m in zip(self.widths, observed, strict=True)]  # per factor
        behind = {f for f, m in enumerate(observed) if f in coupled or f in self.related or m < most_related}
        self.order = sorted(range(len(levels)), key=lambda f: (f in behind, -self.observed_columns[f]))
        self.lead = self.order[0] if self.order and self.order[0] not in behind else None
        self.rest = [f for f in self.order if f != self.lead]
        self.spans = [slice(0)] * len(levels)  # per factor, within Z
        self.size = 0  # q
        for f in self.order:
            self.spans[f] = slice(self.size, self.size + self.widths[f] * levels[f])
            self.size = self.spans[f].stop
        self.lead_size = 0 if self.lead is None else self.spans[self.lead].stop

    @cached_property
    def precisions(self) -> dict[int, Precision]:
        """By factor, the inverse of the known covariance among its levels, where it has one."""
        return {f: each.precision for f, each in self.related.items() if each.precision is not None}

    def part(self, vectors: Floats, factor: int) -> Floats:
        """A view of one factor's part of `vectors` (..., q), as (..., k, m)."""
        return vectors[..., self.spans[factor]].reshape(*vectors.shape[:-1], self.widths[factor], self.levels[factor])

    def places(self, factor: int, levels: Ints) -> Ints:
        """(k, levels): the columns of Z that belong to some levels of a factor."""
        return np.arange(self.spans[factor].start, self.spans[factor].stop, self.levels[factor])[:, None] + levels

    def terms_of(self, factor: int) -> list[int]:
        return [t for t, term in enumerate(self.terms) if term.factor == factor]

    def join(self, blocks: Sequence[Floats]) -> list[Floats]:
        """From a matrix per term, (B, k, k), to a block-diagonal one per factor."""
        if len(blocks) == 1:
            return list(blocks)
        joined = [np.zeros((len(blocks[0]), k, k)) for k in self.widths]
        for term, columns, block in zip(self.terms, self.columns, blocks, strict=True):
            joined[term.factor][:, columns, columns] = block
        return joined

    def split_terms(self, blocks: Sequence[Floats]) -> list[Floats]:
        """From an array per factor, (B, k, k, ...), to each term's diagonal block of it."""
        return [blocks[term.factor][:, at, at] for term, at in zip(self.terms, self.columns, strict=True)]
