"""K = Var(b | y, β)/σ², between any levels, and the errors of rows' predictions. See docs/methods/prediction.md."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints, Rows
from linmix.design.levels import ranks
from linmix.engine.layout import Layout
from linmix.engine.state import State

_NUMBERS = 2**20  # in the vectors that are solved for at once
_CACHED = 2**16  # numbers in an array over a chunk of rows


def chunk_rows(state: State) -> int:
    """How many rows to work on at once: few enough for the cache, and enough to repay a p × p product."""
    p = state.products.p
    return max(_CACHED // (len(state.U) * (p + 1)), p, 2048 // len(state.U), 256)


def _first_levels(layout: Layout) -> Ints:
    """Per factor, where its levels start among those of all factors; then the number of all."""
    return np.cumsum([0, *layout.levels])


def components(state: State) -> list[Ints]:
    """Per factor, (m,): each level's connected component. K is zero between components."""
    from scipy.sparse.csgraph import connected_components

    layout = state.products.layout
    first = _first_levels(layout)
    ends = [
        np.array([first[f] + each.rows, first[g] + each.columns]) for (f, g), each in state.factor.system.links.items()
    ]
    for f in layout.related:
        ends.append(np.array([np.full(layout.levels[f], first[f]), np.arange(first[f], first[f + 1])]))
    edges = np.hstack([np.empty((2, 0), dtype=np.intp), *ends])
    graph = sparse.coo_array((np.ones(edges.shape[1], dtype=bool), tuple(edges)), shape=(first[-1], first[-1]))
    return np.split(connected_components(graph, directed=False)[1], first[1:-1])


class Conditional:
    """The blocks of K for a batch of states. Those on the pattern of ZᵀZ are looked up, and the rest solved for."""

    def __init__(self, state: State) -> None:
        self.state, self.layout = state, state.products.layout
        self._stacked: list[Floats] | None = None  # per member, the exposures of the uncoded columns of X and of Z

    @cached_property
    def own(self) -> list[Floats]:
        """Per factor, (B, k, k, m)."""
        return [self.state.factor.own_covariance(f) for f in range(len(self.layout.levels))]

    @cached_property
    def _linked(self) -> dict[tuple[int, int], Floats]:
        return self.state.factor.link_covariances()

    @cached_property
    def _components(self) -> list[Ints]:
        return components(self.state)

    def _is_crossed(self, f: int, g: int) -> bool:
        return not np.array_equal(self.state.factor.system.links[f, g].rows, np.arange(self.layout.levels[f]))

    def blocks(self, f: int, g: int, left: Ints, right: Ints) -> Floats:
        """(B, k, l, n): between levels `left` of factor f and `right` of g, which is not eliminated before f."""
        if f == g:
            found, known = self.own[f].take(left, 3), left == right
        else:
            links, width = self.state.factor.system.links[f, g], self.layout.levels[g]
            keys, wanted = links.rows * width + links.columns, left * width + right
            # Sorted queries are several times as fast, and a nested level has just one link.
            order = np.argsort(wanted) if self._is_crossed(f, g) else None
            places = left.copy()
            if order is not None:
                places[order] = keys.searchsorted(wanted[order]).clip(max=len(keys) - 1)
            found, known = self._linked[f, g].take(places, 3), keys[places] == wanted
        if not known.all():
            found[..., ~known] = 0
            at = np.flatnonzero(~known & (self._components[f][left] == self._components[g][right]))
            found[..., at] = self._solve(f, g, left[at], right[at])
        return found

    def solves(self, g: int, levels: Ints) -> tuple[Ints, Ints]:
        """The distinct `levels` of a factor, and the solve that each is in. Separate components share their solves."""
        distinct = np.flatnonzero(np.bincount(levels))
        return distinct, ranks(self._components[g][distinct])

    def _solve(self, f: int, g: int, left: Ints, right: Ints) -> Floats:
        layout, batch = self.layout, len(self.state.U)
        (distinct, turns), width = self.solves(g, right), layout.widths[g]
        mine = np.empty(layout.levels[g], dtype=np.intp)
        mine[distinct] = turns
        order = np.argsort(mine[right], kind="stable")
        ordered, found = mine[right[order]], np.empty((batch, layout.widths[f], width, len(left)))
        count, step = turns.max(initial=-1) + 1, max(1, _NUMBERS // (batch * width * layout.size))
        for start in range(0, count, step):
            units = np.zeros((min(step, count - start), width, layout.size))
            now = (start <= turns) & (turns < start + step)
            layout.part(units, g)[turns[now] - start, :, :, distinct[now]] = np.eye(width)
            columns = self.state.factor.solve(units.reshape(1, -1, layout.size))[0].reshape(batch, *units.shape)
            at = order[slice(*ordered.searchsorted([start, start + step]))]
            found[..., at] = layout.part(columns, f)[:, mine[right[at]] - start, :, :, left[at]].transpose(1, 3, 2, 0)
        return found

    def crossed(self, codes: Sequence[Ints], Z: Sequence[Floats]) -> Floats:
        """(B, n): the part of zᵀKz that is between factors. Ask for many rows at once, since they share solves."""
        total = np.zeros((len(self.state.U), len(codes[0])))
        for f, g in combinations(self.layout.order, 2):
            at = np.flatnonzero((codes[f] >= 0) & (codes[g] >= 0))
            if len(at):
                blocks = self.blocks(f, g, codes[f][at], codes[g][at])
                total[:, at] += 2 * quadratic(Z[f].take(at, 1), blocks, Z[g].take(at, 1))
        return total

    def within(self, codes: Sequence[Ints], Z: Sequence[Floats]) -> Floats | float:
        """(B, n): the rest of zᵀKz. A code of −1 adds nothing."""
        factors = zip(codes, Z, self.own, strict=True)
        return sum((quadratic(z, own.take(at, 3), z) * (at >= 0) for at, z, own in factors), 0.0)

    @cached_property
    def _shrunk(self) -> Floats:
        return self.state.cov_root @ self.state.U[:, :-1]

    @cached_property
    def _whitened(self) -> Floats:
        return self.state.products.basis.fixed @ self.state.cov_root.mT

    def exposures(self, rows: Rows, Z: Sequence[Floats]) -> Floats:
        """(B, p, n): how the rows' predictions move with independent errors of β, once the BLUPs have given way."""
        X = rows.X
        known = [z if codes.min(initial=0) >= 0 else z * (codes >= 0) for codes, z in zip(rows.codes, Z, strict=True)]
        if X.wide is not None:  # with many columns, one sparse product is several times as fast
            parts = [sparse.csr_array(X.dense.T), X.wide]
            for f in self.layout.order:
                k, m = self.layout.widths[f], self.layout.levels[f]
                places = rows.codes[f].clip(min=0)[:, None] + m * np.arange(k)
                arrays = known[f].T.ravel(), places.ravel(), k * np.arange(len(places) + 1)
                parts.append(sparse.csr_array(arrays, shape=(len(places), k * m)))
            if self._stacked is None:
                self._stacked = [
                    np.vstack([X.coding @ a, -b.T]) for a, b in zip(self._whitened, self._shrunk, strict=True)
                ]
            whole = sparse.hstack(parts, format="csr")
            return np.stack([whole @ each for each in self._stacked]).mT
        found = self._whitened.mT @ X.dense
        for f, (codes, z) in enumerate(zip(rows.codes, known, strict=True)):
            found -= np.einsum("bpkn,kn->bpn", self.layout.part(self._shrunk, f).take(codes, 3), z)
        return found


def quadratic(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """(B, n): leftᵀ block right at each of n places."""
    return np.einsum("bkn,kn->bn", np.einsum("bkln,ln->bkn", blocks, right), left)
