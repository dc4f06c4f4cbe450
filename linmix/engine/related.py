"""Factors whose levels are related by a known matrix K = LLᵀ, so that their effects have the covariance Σ ⊗ K.

The elimination works on the independent effects of ZL. This is the only place that knows them: everything that comes
in or goes out is in terms of the levels themselves.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.engine.factor import Factor
from linmix.engine.layout import Layout
from linmix.engine.products import Products
from linmix.engine.sums import Links
from linmix.engine.system import System
from linmix.linalg.limits import reserve

COLUMNS = 2**22  # numbers in the columns of K that are solved for at once


def system_of(
    layout: Layout, own: list[Floats], links: dict[tuple[int, int], Links], like: System | None = None
) -> System:
    """ZᵀZ laid out for elimination, on the plan of `like` if there is one."""
    if layout.related:
        return RelatedSystem(layout, own, links)
    return System(layout, own, links, like.plan if like is not None and layout.rest else None)


def factorise(system: System, covs: list[Floats]) -> Factor:
    return RelatedFactor(system, covs) if isinstance(system, RelatedSystem) else Factor(system, covs)


def in_units_of_related(products: Products) -> Products:
    """Rescale the columns of related factors, so that Σ = I is a moderate variance whatever the size of K."""
    layout, border = products.layout, products.border
    scales, cross = np.ones(len(layout.levels)), border.cross.copy()
    for f, relation in layout.related.items():
        scales[f] = relation.diagonal.mean() ** -0.5
        layout.part(cross, f)[...] *= scales[f]
    random = tuple(each * scales[term.factor] for each, term in zip(products.basis.random, layout.terms, strict=True))
    return replace(
        products,
        basis=replace(products.basis, random=random),
        own=[blocks * scale**2 for blocks, scale in zip(products.own, scales, strict=True)],
        links={(f, g): replace(at, values=at.values * scales[f] * scales[g]) for (f, g), at in products.links.items()},
        border=replace(border, cross=cross),
    )


@dataclass(frozen=True)
class _Map:
    """From a related factor's r independent effects to its m levels."""

    root: Floats  # (m, r): L
    dual: Floats  # (m, r): with Lᵀ dual = I


class RelatedSystem(System):
    """The cross-products of the levels, and in `inner` those of the independent effects."""

    def __init__(self, layout: Layout, own: list[Floats], links: dict[tuple[int, int], Links]) -> None:
        self.layout, self.own, self.links = layout, own, links
        self.maps: dict[int, _Map] = {}
        inner_own, inner_links, levels = list(own), {}, list(layout.levels)
        for f in layout.related:
            blocks = self._rotate(f)
            levels[f], inner_own[f] = blocks.shape[2], blocks.diagonal(0, 2, 3).copy()
            if not _is_diagonal(blocks):
                rows, columns = np.tril_indices(levels[f], -1)
                inner_links[f, f] = Links(rows, columns, blocks[:, :, rows, columns])
        inner_links |= {(f, g): each for (f, g), each in links.items() if f == g and f not in self.maps}
        inner = Layout(levels, layout.terms, frozenset(f for f, _ in inner_links))
        for f, g in links:
            if f != g:
                pair = (f, g) if inner.order.index(f) < inner.order.index(g) else (g, f)
                inner_links[pair] = self._linked(*pair)
        self.inner = System(inner, inner_own, inner_links)
        self.numbers = self.inner.numbers
        self.work = self.inner.work + 20 * sum(each.root.size * layout.widths[f] for f, each in self.maps.items())

    def _matrices(self, links: Links, f: int, g: int) -> list[list[sparse.csr_array]]:
        shape = self.layout.levels[f], self.layout.levels[g]
        return [[sparse.csr_array((v, (links.rows, links.columns)), shape=shape) for v in row] for row in links.values]

    def _rotate(self, f: int) -> Floats:
        """Choose L so that the factor's block of LᵀZᵀZL is diagonal, if any does. Returns the block, (k, k, r, r)."""
        relation, own = self.layout.related[f], self.own[f]
        root, dual = relation.root, relation.dual
        reserve(12 * own.shape[0] ** 2 * root.size, [f])
        blocks = (root.T * own[:, :, None]) @ root
        if (f, f) in self.links:
            half = np.array([[root.T @ (m @ root) for m in row] for row in self._matrices(self.links[f, f], f, f)])
            blocks += half + half.transpose(1, 0, 3, 2)
        if not _is_diagonal(blocks) and np.isfinite(blocks).all():
            values, turn = np.linalg.eigh(blocks.trace())
            blocks = np.diag(np.maximum(values, 0))[None, None] if len(own) == 1 else turn.T @ blocks @ turn
            root, dual = root @ turn, dual @ turn
        self.maps[f] = _Map(root, dual)
        return blocks

    def _linked(self, f: int, g: int) -> Links:
        """The links of the inner factors f and g. They are dense if either is related."""
        links = self.links[f, g] if (f, g) in self.links else _mirror(self.links[g, f])[0]
        if f not in self.maps and g not in self.maps:
            return links
        reserve(8.0 * links.values[..., 0].size * self.layout.levels[f] * self.layout.levels[g], [f, g])

        def dense(matrix: sparse.csr_array) -> Floats:
            half = matrix @ self.maps[g].root if g in self.maps else matrix
            return np.asarray(self.maps[f].root.T @ half if f in self.maps else half)

        values = np.array([[dense(matrix) for matrix in row] for row in self._matrices(links, f, g)])
        rows, columns = np.indices(values.shape[2:]).reshape(2, -1)
        return Links(rows, columns, values.reshape(*values.shape[:2], -1))

    def carry(self, vectors: Floats, *, inward: bool, dual: bool) -> Floats:
        """`vectors` (B, c, q) between the levels and the independent effects, by L or by its dual."""
        source, target = (self.layout, self.inner.layout) if inward else (self.inner.layout, self.layout)
        found = np.empty((*vectors.shape[:2], target.size))
        for f in target.order:
            part = source.part(vectors, f)
            if f in self.maps:
                matrix = self.maps[f].dual if dual else self.maps[f].root
                part = (part.reshape(-1, part.shape[3]) @ (matrix if inward else matrix.T)).reshape(*part.shape[:3], -1)
            target.part(found, f)[...] = part
        return found


def _is_diagonal(blocks: Floats) -> bool:
    return bool(np.abs(blocks * (1 - np.eye(blocks.shape[2]))).max() <= 1e-13 * np.abs(blocks).max())


def _mirror(links: Links) -> tuple[Links, Ints]:
    """The same links from the other side, and the place of each among the given ones."""
    order = np.lexsort((links.rows, links.columns))
    return Links(links.columns[order], links.rows[order], links.values.swapaxes(0, 1)[..., order]), order


class RelatedFactor(Factor):
    """As `Factor`. Its ZᵀH⁻¹w are right up to what K maps to zero, which no covariance or effect can see."""

    system: RelatedSystem

    def __init__(self, system: RelatedSystem, covs: list[Floats]) -> None:
        self.system, self.layout, self._count = system, system.layout, len(covs[0])
        self.covs, self._inner = covs, Factor(system.inner, covs)
        self.logdet = self._inner.logdet

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        carry = self.system.carry
        b, a = self._inner.solve(carry(cross, inward=True, dual=False))
        return carry(b, inward=False, dual=False), carry(a, inward=False, dual=True)

    def project(self, vectors: Floats) -> Floats:
        carry = self.system.carry
        return carry(self._inner.project(carry(vectors, inward=True, dual=True)), inward=False, dual=True)

    def traces(self) -> list[Floats]:
        return self._inner.traces()

    @cached_property
    def _covariances(self) -> tuple[dict[int, Floats], dict[tuple[int, int], Floats]]:
        """The blocks of K at a related factor's levels and links, read from its columns."""
        layout, system, count = self.layout, self.system, self._count
        own = {f: np.empty((count, *system.own[f].shape)) for f in system.maps}
        touched = {pair: links for pair, links in system.links.items() if set(pair) & set(system.maps)}
        found = {pair: np.empty((count, *links.values.shape)) for pair, links in touched.items()}
        for f, mapped in system.maps.items():
            k, m = layout.widths[f], layout.levels[f]
            for levels in np.array_split(np.arange(m), min(m, 1 + count * k * m * layout.size // COLUMNS)):
                units = np.zeros((1, k, len(levels), system.inner.layout.size))
                system.inner.layout.part(units, f)[0, range(k), :, range(k)] = mapped.root[levels]
                solved = self._inner.solve(units.reshape(1, k * len(levels), -1))[0]
                columns = system.carry(solved, inward=False, dual=False).reshape(count, k, len(levels), -1)
                own[f][..., levels] = layout.part(columns, f).swapaxes(2, 3)[..., levels - levels[0], levels]
                for (g, h), links in touched.items():
                    if f in (g, h):
                        mine, theirs = (links.rows, links.columns) if f == g else (links.columns, links.rows)
                        other = h if f == g else g
                        at = np.flatnonzero((mine >= levels[0]) & (mine <= levels[-1]))
                        blocks = layout.part(columns, other).swapaxes(2, 3)[..., mine[at] - levels[0], theirs[at]]
                        found[g, h][..., at] = blocks if f == g else blocks.swapaxes(1, 2)
        return own, found

    def own_covariance(self, factor: int) -> Floats:
        if factor not in self.system.maps:
            return self._inner.own_covariance(factor)
        if not self._inner.layout.rest:  # the independent effects stay so given the data
            return self._inner.own_covariance(factor) @ self.system.maps[factor].root.T ** 2
        return self._covariances[0][factor]

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        if not self.system.links:
            return {}
        found = dict(self._covariances[1])
        if plain := [pair for pair in self.system.links if pair not in found]:
            inner = self._inner.link_covariances()
            for f, g in plain:
                if (f, g) in inner:
                    found[f, g] = inner[f, g]
                else:
                    found[f, g] = inner[g, f].swapaxes(1, 2)[..., _mirror(self.system.links[f, g])[1].argsort()]
        return found
