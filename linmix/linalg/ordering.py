"""The symbolic phase of a multifrontal Cholesky factorisation: a fill-reducing order and an assembly tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from linmix.arrays import Ints
from linmix.linalg.limits import reserve

# Supernodes are grown to about this many pivots: fewer cost Python's time, more cost arithmetic on zeros.
PIVOTS = 64
# The time to move one entry, and Python's time per front, in floating-point operations.
ENTRY_COST, FRONT_COST = 50, 2e5
BAND_WORK = 8  # a band order is kept if its operations are at most this times the sum of each edge's lesser degree
FRONT_COPIES = 4  # how many copies of a front the factor and its inverse hold at once


@dataclass(frozen=True)
class Front:
    """A frontal matrix: it is dense on a supernode's pivots and on its boundary, the rows of L below those pivots."""

    pivots: slice  # positions in the elimination order
    boundary: Ints  # the boundary's positions in that order, ascending
    entries: Ints | slice  # which of the sparse matrix's entries are assembled into this front
    places: Ints  # where they go in the flattened front, on or below the diagonal
    parent: int  # the front that receives the Schur complement, or -1 for a root
    in_parent: Ints  # the boundary's positions within the parent

    @property
    def count(self) -> int:
        return self.pivots.stop - self.pivots.start

    @property
    def size(self) -> int:
        return self.count + len(self.boundary)


@dataclass(frozen=True)
class AssemblyTree:
    """The assembly tree: all that the numerical factorisation needs to know of the sparsity pattern."""

    order: Ints  # the unknowns, in the order of elimination
    fronts: list[Front]  # each before its parent


def dense_assembly_tree(rows: Ints, columns: Ints, size: int) -> AssemblyTree:
    """Treat the matrix with entries at (rows, columns), or their mirror images, as dense."""
    empty = np.empty(0, dtype=np.intp)
    places = np.maximum(rows, columns) * size + np.minimum(rows, columns)
    return AssemblyTree(np.arange(size), [Front(slice(0, size), empty, slice(None), places, -1, empty)])


def assembly_tree(rows: Ints, columns: Ints, size: int, factors: Sequence[int]) -> AssemblyTree:
    """Plan the factorisation of a matrix with entries at (rows, columns), or their mirror images.

    `factors` are the grouping factors that the error names if the factorisation would exceed the memory limit.
    """
    rank = _fill_reducing_ranks(rows, columns, size)
    supernode = _supernodes(_elimination_tree(rank[rows], rank[columns], size))
    order = np.argsort(supernode[rank] * size + rank)
    rank[order] = np.arange(size)
    first, second = rank[rows], rank[columns]
    late, early = np.maximum(first, second), np.minimum(first, second)
    by_pivot = sparse.csr_array((late, (early, np.arange(len(early)))), shape=(size, len(early)))
    entries, starts = by_pivot.indices.astype(np.intp), by_pivot.indptr
    late, early = by_pivot.data, early[entries]
    counts = np.bincount(supernode)
    stops = np.cumsum(counts)
    boundaries, above = _boundaries(stops, late, starts, factors)

    # Supernodes that share a front become neighbours in the order.
    heads, front_of = np.unique(_amalgamate(counts.tolist(), boundaries, above), return_inverse=True)
    by_front = np.argsort(np.repeat(front_of, counts), kind="stable")
    rank[by_front] = np.arange(size)
    entry_spans: list[list[slice]] = [[] for _ in heads]
    for index, count, stop in zip(front_of.tolist(), counts.tolist(), stops.tolist(), strict=True):
        entry_spans[index].append(slice(starts[stop - count], starts[stop]))
    ends = [0, *np.cumsum(np.bincount(front_of, counts), dtype=np.intp).tolist()]
    parents = [-1 if above[head] < 0 else int(front_of[above[head]]) for head in heads]
    boundaries = [np.sort(rank[boundaries[head]]) for head in heads]

    children: list[list[int]] = [[] for _ in heads]
    in_parent, local, fronts = list(boundaries), np.empty(size, dtype=np.intp), []
    for index, (start, stop) in enumerate(pairwise(ends)):
        places = np.concatenate([np.arange(start, stop), boundaries[index]])
        reserve(FRONT_COPIES * len(places) ** 2, factors)
        local[by_front[places]] = np.arange(len(places))
        own, row, column = (np.concatenate([each[at] for at in entry_spans[index]]) for each in (entries, late, early))
        fronts.append((slice(start, stop), boundaries[index], own, local[row] * len(places) + local[column]))
        for child in children[index]:
            in_parent[child] = local[by_front[boundaries[child]]]
        if parents[index] >= 0:
            children[parents[index]].append(index)
    return AssemblyTree(
        order[by_front], [Front(*front, parents[index], in_parent[index]) for index, front in enumerate(fronts)]
    )


def _fill_reducing_ranks(rows: Ints, columns: Ints, size: int) -> Ints:
    """Each unknown's position in an approximate minimum degree order, or in a band order that is about as good."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import spilu

    half = sparse.csr_array((rows != columns, (rows.astype(np.int32), columns.astype(np.int32))), shape=(size, size))
    graph = half + half.T
    edges, degrees = np.array(sparse.tril(graph).nonzero()), np.diff(graph.indptr)

    # Minimum degree is slow on dense blocks and wide bands, where reverse Cuthill-McKee leaves little fill anyway.
    rank = reverse_cuthill_mckee(graph, symmetric_mode=True).argsort()
    first_column = np.arange(size)
    np.minimum.at(first_column, rank[edges].max(0), rank[edges].min(0))
    column_counts = np.cumsum(np.bincount(first_column, minlength=size) - 1.0)  # of the envelope, below the diagonal
    if column_counts @ column_counts <= BAND_WORK * degrees[edges].min(0).sum(dtype=float):
        return rank

    # As in SYMAMD, take the COLAMD order of the incidence matrix, which has a row for each edge. SciPy offers COLAMD
    # only within an LU factorisation. Under an identity, with entries so small that they are dropped, that is quick.
    total = size + edges.shape[1]
    incidence = np.full(edges.size, 1e-30), (np.tile(np.arange(size, total, dtype=np.int32), 2), edges.ravel())
    matrix = sparse.eye_array(total, format="csc") + sparse.csc_array(incidence, shape=(total, total))
    lu = spilu(matrix, drop_tol=1, fill_factor=1, permc_spec="COLAMD", diag_pivot_thresh=0, panel_size=1)
    return lu.perm_c[:size].argsort().argsort()


def _elimination_tree(rows: Ints, columns: Ints, size: int) -> list[int]:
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


def _supernodes(parent: list[int]) -> Ints:
    """Each node's relaxed supernode: a connected piece of the tree, or siblings. Each is numbered before its parent."""
    size = len(parent)
    count = [1] * size + [PIVOTS]
    merged_into = list(range(size))
    last_child: dict[int, int] = {}  # per parent, its latest child that did not fit into it
    for node, above in enumerate(parent):
        if count[above] + count[node] <= PIVOTS:
            merged_into[node] = above
            count[above] += count[node]
            continue
        sibling = last_child.get(above)
        if sibling is not None and count[sibling] + count[node] <= PIVOTS:
            merged_into[sibling] = node
            count[node] += count[sibling]
        last_child[above] = node
    for node in reversed(range(size)):
        merged_into[node] = merged_into[merged_into[node]]
    return np.unique(merged_into, return_inverse=True)[1]


def _boundaries(stops: Ints, late: Ints, starts: Ints, factors: Sequence[int]) -> tuple[list[Ints], list[int]]:
    """The boundary of each supernode, and its parent: the supernode of the boundary's first row, or -1."""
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
        reserve(FRONT_COPIES * max(size * size, stored), factors)
    return boundaries, parents


def _amalgamate(counts: list[int], boundaries: list[Ints], parents: list[int]) -> list[int]:
    """Merge each supernode into its parent if one front costs less than two. Returns each one's top supernode."""

    def cost(count: int, head: int) -> float:
        size = count + len(boundaries[head])
        return (size**3 - len(boundaries[head]) ** 3) / 3 + ENTRY_COST * size * size + FRONT_COST

    heads = list(range(len(counts)))
    for index, parent in enumerate(parents):
        count = counts[index]
        if parent >= 0 and cost(counts[parent] + count, parent) < cost(counts[parent], parent) + cost(count, index):
            heads[index] = parent
            counts[parent] += count
    for index in reversed(range(len(heads))):
        heads[index] = heads[heads[index]]
    return heads
