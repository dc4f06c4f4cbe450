"""The shape of a sparse Cholesky factorisation: an order of the unknowns, grouped into dense fronts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from linmix.arrays import Ints
from linmix.linalg.limits import reserve

# Fronts are grown to about this many pivots: fewer cost Python's time, more cost arithmetic on zeros.
PIVOTS = 64
ENTRY, FRONT = 50, 2e5  # operations that take as long as moving a front's entry does, and as Python does on a front
COPIES = 4  # of a front, that the factor and its inverse hold at once


@dataclass(frozen=True)
class Front:
    """A dense symmetric matrix on some pivots, and on the later unknowns that eliminating them joins."""

    pivots: slice  # places in the elimination order
    boundary: Ints  # the later places, ascending
    entries: Ints | slice  # the matrix's entries that belong here
    places: Ints  # where they go in the flattened front, on or below the diagonal
    parent: int  # the front that takes over the boundary, or -1
    into: Ints  # where the boundary stands in that front

    @property
    def count(self) -> int:
        return self.pivots.stop - self.pivots.start

    @property
    def size(self) -> int:
        return self.count + len(self.boundary)


@dataclass(frozen=True)
class Tree:
    order: Ints  # the unknowns, as they are eliminated
    fronts: list[Front]  # each before its parent


def one_front(rows: Ints, columns: Ints, size: int) -> Tree:
    """Treat the matrix with entries at (rows, columns), or their mirror images, as dense."""
    nothing = np.empty(0, dtype=np.intp)
    places = np.maximum(rows, columns) * size + np.minimum(rows, columns)
    return Tree(np.arange(size), [Front(slice(0, size), nothing, slice(None), places, -1, nothing)])


def analyse(rows: Ints, columns: Ints, size: int, factors: Sequence[int]) -> Tree:
    """Plan the factorisation of a matrix with entries at (rows, columns), or their mirror images.

    `factors` are blamed if it is too large.
    """
    rank = _fill_reducing(rows, columns, size)
    group = _groups(_parents(rank[rows], rank[columns], size))
    order = np.argsort(group[rank] * size + rank)
    rank[order] = np.arange(size)
    first, second = rank[rows], rank[columns]
    late, early = np.maximum(first, second), np.minimum(first, second)
    by_pivot = sparse.csr_array((late, (early, np.arange(len(early)))), shape=(size, len(early)))
    entries, starts = by_pivot.indices.astype(np.intp), by_pivot.indptr
    late, early = by_pivot.data, early[entries]
    counts = np.bincount(group)
    stops = np.cumsum(counts)
    boundaries, above = _boundaries(stops, late, starts, factors)

    # Groups that share a front become neighbours in the order.
    heads, front_of = np.unique(_merge(counts.tolist(), boundaries, above), return_inverse=True)
    moved = np.argsort(np.repeat(front_of, counts), kind="stable")
    rank[moved] = np.arange(size)
    held: list[list[slice]] = [[] for _ in heads]
    for index, count, stop in zip(front_of.tolist(), counts.tolist(), stops.tolist(), strict=True):
        held[index].append(slice(starts[stop - count], starts[stop]))
    ends = [0, *np.cumsum(np.bincount(front_of, counts), dtype=np.intp).tolist()]
    parents = [-1 if above[head] < 0 else int(front_of[above[head]]) for head in heads]
    boundaries = [np.sort(rank[boundaries[head]]) for head in heads]

    children: list[list[int]] = [[] for _ in heads]
    into, local, fronts = list(boundaries), np.empty(size, dtype=np.intp), []
    for index, (start, stop) in enumerate(pairwise(ends)):
        places = np.concatenate([np.arange(start, stop), boundaries[index]])
        reserve(COPIES * len(places) ** 2, factors)
        local[moved[places]] = np.arange(len(places))
        own, row, column = (np.concatenate([each[at] for at in held[index]]) for each in (entries, late, early))
        fronts.append((slice(start, stop), boundaries[index], own, local[row] * len(places) + local[column]))
        for child in children[index]:
            into[child] = local[moved[boundaries[child]]]
        if parents[index] >= 0:
            children[parents[index]].append(index)
    return Tree(order[moved], [Front(*front, parents[index], into[index]) for index, front in enumerate(fronts)])


def _fill_reducing(rows: Ints, columns: Ints, size: int) -> Ints:
    """Each unknown's place in an approximate minimum degree order.

    As in SYMAMD, that is the COLAMD order of the graph's incidence matrix, which has a row for each edge. SciPy offers
    COLAMD only within an LU factorisation. With the incidence matrix under an identity, and with entries so small that
    the incomplete factorisation drops them, that costs next to nothing.
    """
    from scipy.sparse.linalg import spilu

    late, early = np.maximum(rows, columns), np.minimum(rows, columns)
    graph = sparse.csr_array((late > early, (late, early)), shape=(size, size))  # each edge once
    ends = np.concatenate(graph.nonzero())
    edges = np.arange(size, total := size + len(ends) // 2)
    at = np.tile(edges, 2).astype(np.int32), ends.astype(np.int32)
    matrix = sparse.eye_array(total, format="csc") + sparse.csc_array((np.full(len(ends), 1e-30), at), (total, total))
    lu = spilu(matrix, drop_tol=1, fill_factor=1, permc_spec="COLAMD", diag_pivot_thresh=0, panel_size=1)
    return lu.perm_c[:size].argsort().argsort()


def _parents(rows: Ints, columns: Ints, size: int) -> list[int]:
    """The elimination tree, in which a root's parent is `size`."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    # Only the edges that first join two components matter, and those are a spanning forest by their later end.
    # SciPy 1.14 takes only 32-bit indices here.
    late, early = np.maximum(rows, columns, dtype=np.int32), np.minimum(rows, columns, dtype=np.int32)
    forest = minimum_spanning_tree(sparse.csr_array((late + 1.0, (late, early)), shape=(size, size))).tocoo()
    late, early = np.maximum(forest.row, forest.col), np.minimum(forest.row, forest.col)
    by_late = np.argsort(late)
    parent, ancestor = [size] * size, list(range(size))
    for top, node in zip(late[by_late].tolist(), early[by_late].tolist(), strict=True):
        while ancestor[node] != node:
            ancestor[node], node = top, ancestor[node]
        parent[node] = ancestor[node] = top
    return parent


def _groups(parent: list[int]) -> Ints:
    """Number connected pieces of the tree, or bundles of siblings, so that each comes before its ancestors."""
    size = len(parent)
    count = [1] * size + [PIVOTS]
    joins = list(range(size))
    bundle: dict[int, int] = {}  # per parent, its latest child that did not fit into it
    for node, above in enumerate(parent):
        if count[above] + count[node] <= PIVOTS:
            joins[node] = above
            count[above] += count[node]
            continue
        sibling = bundle.get(above)
        if sibling is not None and count[sibling] + count[node] <= PIVOTS:
            joins[sibling] = node
            count[node] += count[sibling]
        bundle[above] = node
    for node in reversed(range(size)):
        joins[node] = joins[joins[node]]
    return np.unique(joins, return_inverse=True)[1]


def _boundaries(stops: Ints, late: Ints, starts: Ints, factors: Sequence[int]) -> tuple[list[Ints], list[int]]:
    """The boundary of each group, and the group in which that begins, or -1."""
    boundaries, parents = [], []
    inherited: list[list[Ints]] = [[] for _ in stops]
    stored = 0
    for index, (start, stop) in enumerate(pairwise([0, *stops.tolist()])):
        reached = np.sort(np.concatenate([late[starts[start] : starts[stop]], *inherited[index]]))
        reached = reached[reached.searchsorted(stop) :]
        boundaries.append(boundary := reached[np.diff(reached, prepend=-1) > 0])
        parents.append(int(stops.searchsorted(boundary[0], "right")) if len(boundary) else -1)
        if len(boundary):
            inherited[parents[-1]].append(boundary)
        size = stop - start + len(boundary)
        stored += (stop - start) * size
        reserve(COPIES * max(size * size, stored), factors)
    return boundaries, parents


def _merge(counts: list[int], boundaries: list[Ints], parents: list[int]) -> list[int]:
    """For each group, the topmost group of its front. It joins its parent's where that costs less than its own."""

    def cost(count: int, head: int) -> float:
        size = count + len(boundaries[head])
        return (size**3 - len(boundaries[head]) ** 3) / 3 + ENTRY * size * size + FRONT

    heads = list(range(len(counts)))
    for index, parent in enumerate(parents):
        count = counts[index]
        if parent >= 0 and cost(counts[parent] + count, parent) < cost(counts[parent], parent) + cost(count, index):
            heads[index] = parent
            counts[parent] += count
    for index in reversed(range(len(heads))):
        heads[index] = heads[heads[index]]
    return heads
