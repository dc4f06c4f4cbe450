"""The shape of a sparse Cholesky factorisation: an order of the unknowns, grouped into dense fronts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from linmix.arrays import Ints
from linmix.engine.limits import reserve

# Fronts are grown to about this many pivots: fewer cost Python's time, more cost arithmetic on zeros.
PIVOTS = 64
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
    spans, boundaries = _boundaries(np.cumsum(np.bincount(group)), late, starts, factors)

    owner = np.repeat(np.arange(len(spans)), [span.stop - span.start for span in spans])
    children: list[list[int]] = [[] for _ in spans]
    parents = [int(owner[boundary[0]]) if len(boundary) else -1 for boundary in boundaries]
    into = list(boundaries)
    local = np.empty(size, dtype=np.intp)
    places = []
    for index, (span, boundary) in enumerate(zip(spans, boundaries, strict=True)):
        count = span.stop - span.start
        local[span], local[boundary] = np.arange(count), count + np.arange(len(boundary))
        held = slice(starts[span.start], starts[span.stop])
        places.append(local[late[held]] * (count + len(boundary)) + (early[held] - span.start))
        for child in children[index]:
            into[child] = local[boundaries[child]]
        if parents[index] >= 0:
            children[parents[index]].append(index)
    held_entries = [entries[starts[span.start] : starts[span.stop]] for span in spans]
    return Tree(order, list(map(Front, spans, boundaries, held_entries, places, parents, into)))


def _fill_reducing(rows: Ints, columns: Ints, size: int) -> Ints:
    """Each unknown's place in a nested dissection order."""
    import pymetis

    apart = rows != columns
    half = sparse.csr_array((np.ones(apart.sum(), dtype=bool), (rows[apart], columns[apart])), shape=(size, size))
    graph = half + half.T
    return np.array(pymetis.nested_dissection(pymetis.CSRAdjacency(graph.indptr, graph.indices))[1], dtype=np.intp)


def _parents(rows: Ints, columns: Ints, size: int) -> list[int]:
    """The elimination tree, in which a root's parent is `size`."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    # Only the edges that first join two components matter, and those are a spanning forest by their later end.
    late, early = np.maximum(rows, columns), np.minimum(rows, columns)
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


def _boundaries(stops: Ints, late: Ints, starts: Ints, factors: Sequence[int]) -> tuple[list[slice], list[Ints]]:
    """Each front's pivots and boundary. A group joins the front before it where that adds few zeros."""
    spans: list[slice] = []
    boundaries: list[Ints] = []
    inherited: list[list[Ints]] = [[] for _ in stops]
    start, stored = 0, 0
    for index, stop in enumerate(stops.tolist()):
        reached = np.sort(np.concatenate([late[starts[start] : starts[stop]], *inherited[index]]))
        reached = reached[reached.searchsorted(stop) :]
        boundary = reached[np.diff(reached, prepend=-1) > 0]
        if len(boundary):
            inherited[stops.searchsorted(boundary[0], "right")].append(boundary)
        size = stop - start + len(boundary)
        stored += (stop - start) * size
        reserve(COPIES * max(size * size, stored), factors)
        if boundaries and len(boundaries[-1]) >= 0.9 * size and boundaries[-1][0] < stop:
            start = spans.pop().start
            boundaries.pop()
        spans.append(slice(start, stop))
        boundaries.append(boundary)
        start = stop
    return spans, boundaries
