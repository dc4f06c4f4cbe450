"""The covariance of the random effects given the data, and what it gives the standard errors of predictions.

K = Var(b | y, β)/σ², for the working columns of Z. See docs/methods/prediction.md.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from linmix.arrays import Columns, Floats, Ints, Rows
from linmix.design.levels import ranks_within
from linmix.engine.objectives.protocols import Solution
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers.protocols import Factorization

SOLVED_AT_ONCE = 2**20  # floats in the vectors that are solved for together
CHUNK_MEMORY = 2**16  # floats in an array over a chunk of rows


class ConditionalCovariance:
    """The blocks of K for a batch of fits. Those on the pattern of ZᵀZ are looked up, and the rest solved for."""

    def __init__(self, solution: Solution, factorization: Factorization | None = None) -> None:
        self._factorization = factorization or solution.factorization
        self._solution, self._layout, self._count = solution, solution.basis.layout, len(solution.gamma)
        self._links = solution.ztz.off_diagonal
        self._stacked: list[Floats] = []

    @property
    def chunk_rows(self) -> int:
        """How many rows to work on at once: few enough for the cache, and enough to repay a p × p product."""
        p = self._solution.gamma.shape[1]
        return max(CHUNK_MEMORY // (self._count * (p + 1)), p, 2048 // self._count, 256)

    def times(self, vectors: Floats) -> Floats:
        """K applied to `vectors` (B or 1, c, q)."""
        return self._factorization.solve(vectors)[0]

    @cached_property
    def within_levels(self) -> list[Floats]:
        """Per grouping factor, (B, k, k, m): each level's own block."""
        blocks = [self._factorization.level_covariances(f) for f in range(len(self._layout.levels))]
        for f, dense in self._layout.dense.items():
            if len(unobserved := np.arange(dense.observed, self._layout.levels[f])):
                blocks[f][..., unobserved] = self._solved_blocks(f, f, unobserved, unobserved)
        return blocks

    @cached_property
    def _at_links(self) -> dict[tuple[int, int], Floats]:
        return self._factorization.link_covariances()

    @cached_property
    def _components(self) -> list[Ints]:
        """Per grouping factor, (m,): each level's connected component. K is zero between components."""
        from scipy.sparse.csgraph import connected_components

        first = np.cumsum([0, *self._layout.levels])
        ends = [np.array([first[f] + each.rows, first[g] + each.columns]) for (f, g), each in self._links.items()]
        for f in self._layout.related:
            ends.append(np.array([np.full(self._layout.levels[f], first[f]), np.arange(first[f], first[f + 1])]))
        edges = np.hstack([np.empty((2, 0), dtype=np.intp), *ends])
        graph = sparse.coo_array((np.ones(edges.shape[1], dtype=bool), tuple(edges)), shape=(first[-1], first[-1]))
        return np.split(connected_components(graph, directed=False)[1], first[1:-1])

    def blocks(self, f: int, g: int, left: Ints, right: Ints) -> Floats:
        """(B, k, l, n): between levels `left` of factor f and `right` of g, which is not eliminated before f."""
        if f == g:
            blocks, known = self.within_levels[f].take(left, 3), left == right
        else:
            links, m = self._links[f, g], self._layout.levels[g]
            keys, wanted, places = links.rows * m + links.columns, left * m + right, left.copy()
            if not np.array_equal(links.rows, np.arange(self._layout.levels[f])):  # a nested level has just one link
                order = np.argsort(wanted)  # sorted queries are several times as fast
                places[order] = keys.searchsorted(wanted[order]).clip(max=len(keys) - 1)
            blocks, known = self._at_links[f, g].take(places, 3), keys[places] == wanted
        if not known.all():
            blocks[..., ~known] = 0
            at = np.flatnonzero(~known & (self._components[f][left] == self._components[g][right]))
            blocks[..., at] = self._solved_blocks(f, g, left[at], right[at])
        return blocks

    def _solved_blocks(self, f: int, g: int, left: Ints, right: Ints) -> Floats:
        """As `blocks`, from whole columns of K. Levels in separate components share a solve."""
        layout, width, distinct = self._layout, self._layout.widths[g], np.flatnonzero(np.bincount(right))
        turns = ranks_within(self._components[g][distinct])  # the solve that each distinct level is in
        turn_of = np.empty(layout.levels[g], dtype=np.intp)
        turn_of[distinct] = turns
        order = np.argsort(turn_of[right], kind="stable")
        ordered, blocks = turn_of[right[order]], np.empty((self._count, layout.widths[f], width, len(left)))
        count, step = turns.max(initial=-1) + 1, max(1, SOLVED_AT_ONCE // (self._count * width * layout.size))
        for start in range(0, count, step):
            sides = np.zeros((min(step, count - start), width, layout.size))
            now = (start <= turns) & (turns < start + step)
            layout.part(sides, g)[turns[now] - start, :, :, distinct[now]] = np.eye(width)
            columns = layout.part(self.times(sides.reshape(1, -1, layout.size)).reshape(-1, *sides.shape), f)
            at = order[slice(*ordered.searchsorted([start, start + step]))]
            blocks[..., at] = columns[:, turn_of[right[at]] - start, :, :, left[at]].transpose(1, 3, 2, 0)
        return blocks

    def row_variances(self, chunks: Iterable[Rows], beta_known: bool = False) -> Floats:
        """(B, n): the variances, over σ², of the prediction errors of Xβ + Zb on some `chunks` of rows."""
        of_beta, matrices = [np.empty((self._count, 0))], []
        for rows in chunks:
            matrices.append(self._solution.basis.Z(rows))
            if not beta_known:
                loadings = self.row_loadings(rows.X, matrices[-1])
                of_beta.append(np.einsum("bpn,bpn->bn", loadings, loadings))
        if not matrices:
            return of_beta[0]
        return self._of_random_effects(matrices) + (0 if beta_known else np.hstack(of_beta))

    def _of_random_effects(self, matrices: list[RandomMatrix]) -> Floats:
        """(B, n): zᵀKz for each row of some chunks of Z."""
        if len(self._layout.levels) < 2:
            return np.hstack([*map(self._within_factors, matrices)])
        Z = RandomMatrix.stack(matrices)
        if (estimated := self._factorization.estimated_row_variances(Z)) is not None:
            return estimated
        exact = self
        if (factored := self._factorization.exact) is not self._factorization:
            exact = ConditionalCovariance(self._solution, factored)
        return np.hstack([*map(exact._within_factors, matrices)]) + exact._between_factors(Z)

    def _within_factors(self, Z: RandomMatrix) -> Floats:
        """(B, n): the part of each row's zᵀKz that is within its levels."""
        total = np.zeros((self._count, Z.size))
        for codes, z, blocks in zip(Z.codes, Z.columns, self.within_levels, strict=True):
            total += bilinear(z, blocks.take(codes, 3), z) * (codes >= 0)
        return total

    def _between_factors(self, Z: RandomMatrix) -> Floats:
        """(B, n): the part of each row's zᵀKz that is between grouping factors. The rows share their solves."""
        total = np.zeros((self._count, Z.size))
        for f, g in combinations(self._layout.order, 2):
            at = np.flatnonzero((Z.codes[f] >= 0) & (Z.codes[g] >= 0))
            if len(at):
                blocks = self.blocks(f, g, Z.codes[f][at], Z.codes[g][at])
                total[:, at] += 2 * bilinear(Z.columns[f].take(at, 1), blocks, Z.columns[g].take(at, 1))
        return total

    @cached_property
    def blup_loadings(self) -> Floats:
        """(B, p, q): how far the BLUPs fall when γ rises by each of its p independent errors, over σ."""
        return self._solution.core.expand(self._solution.cov_root @ self._solution.blup_slopes)

    @cached_property
    def beta_loadings(self) -> Floats:
        """(B, columns of X, p): how far β rises by those errors."""
        return self._solution.core.times(self._solution.basis.fixed, self._solution.cov_root.mT)

    def row_loadings(self, X: Columns, Z: RandomMatrix) -> Floats:
        """(B, p, n): how far the rows' predictions Xβ + Zb move by those errors. The squares add to their variances."""
        if X.wide is not None:  # with many columns, one sparse product is several times as fast
            whole = sparse.hstack([sparse.csr_array(X.dense.T), X.wide, Z.tocsr()], format="csr")
            return np.stack([whole @ each for each in self._stacked_loadings(X)]).mT
        loadings = self.beta_loadings.mT @ X.dense
        for f, codes in enumerate(Z.codes):
            of_levels = self._layout.part(self.blup_loadings, f).take(codes, 3)
            loadings -= np.einsum("bpkn,kn->bpn", of_levels, Z.known_columns(f))
        return loadings

    def _stacked_loadings(self, X: Columns) -> list[Floats]:
        """Per member, the loadings of the uncoded columns of X and of Z. They are the same for every chunk of rows."""
        if not self._stacked:
            pairs = zip(self.beta_loadings, self.blup_loadings, strict=True)
            self._stacked += [np.vstack([X.coding @ of_beta, -of_blups.T]) for of_beta, of_blups in pairs]
        return self._stacked


def bilinear(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """(B, n): leftᵀ block right at each of n places."""
    return np.einsum("bkn,kn->bn", np.einsum("bkln,ln->bkn", blocks, right), left)
