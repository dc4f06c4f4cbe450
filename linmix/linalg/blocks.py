"""Many small matrices at once, stored (B, k, l, n): batch first, and the long axis last where NumPy is fast."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmix.arrays import Flags, Floats, Ints

CACHED = 2**15  # places that stay in the cache while einsum goes over them several times
SHORT = 500  # places, below which a call for each row of an array costs more than its sums


def sandwich(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """left @ block @ rightᵀ for each block, with `left` (B, k', k) and `right` (B, l', l)."""
    if left.shape[1:] == right.shape[1:] == (1, 1):
        return blocks * (left * right)[..., None]
    size = blocks.shape[1] * blocks.shape[2]
    if size <= 9:  # one product with the Kronecker matrix, which is little more arithmetic than the two below
        both = left[:, :, None, :, None] * right[:, None, :, None]
        result = both.reshape(len(both) if len(blocks) > 1 else 1, -1, size) @ blocks.reshape(len(blocks), size, -1)
        return result.reshape(max(len(both), len(blocks)), *both.shape[1:3], -1)
    half = left @ blocks.reshape(len(blocks), blocks.shape[1], -1)
    return right[:, None] @ half.reshape(*half.shape[:2], *blocks.shape[2:])


def times(blocks: Floats, vectors: Floats, out: Floats) -> None:
    """Put block @ vector at each of the n places into `out` (B, c, k, n), for `vectors` (B, c, l, n)."""
    if blocks.shape[1:3] == (1, 1):
        np.multiply(blocks, vectors, out=out)
        return
    for start in range(0, out.shape[3], CACHED):
        at = ..., slice(start, start + CACHED)
        np.einsum("bkln,bcln->bckn", blocks[at], vectors[at], out=out[at])


def product(first: Floats, second: Floats) -> Floats:
    """first @ second at each of the n places."""
    return np.einsum("bijn,bjkn->bikn", first, second)


def outer_sum(first: Floats, second: Floats) -> Floats:
    """The sum over the n places of first @ secondᵀ; returns (B, k, k')."""
    return first.reshape(*first.shape[:2], -1) @ second.reshape(*second.shape[:2], -1).mT


@np.errstate(invalid="ignore", divide="ignore")
def invert_roots(blocks: Floats) -> Floats:
    """Overwrite each positive definite block LLᵀ, of which the lower triangle is read, with L⁻¹.

    A block that is not positive definite turns into NaN and leaves the others alone.
    """
    for i in range(blocks.shape[1]):
        scale = 1 / np.sqrt(blocks[:, i, i, None])
        row, column = blocks[:, i, : i + 1], blocks[:, i + 1 :, i]
        row[:, i] = 1
        row *= scale
        if column.size:
            below = column * scale
            column[...] = blocks[:, i, i + 1 :] = 0
            blocks[:, i + 1 :, i + 1 :] -= below[:, :, None] * below[:, None]
            blocks[:, i + 1 :, : i + 1] -= below[:, :, None] * row[:, None]
    return blocks


def add_at(totals: Floats, places: Ints, values: Floats, factor: Floats | Flags | None = None) -> None:
    """totals[..., places] += values * factor, counting repeated places. NumPy's own is only fast in one dimension."""
    if totals.ndim == 2 and len(totals) > 8 and len(places) + totals.shape[1] < SHORT:
        totals += sum_by(values if factor is None else values * factor, places, totals.shape[1])
    elif totals.ndim > 1:
        for total, value in zip(totals, values, strict=True):
            add_at(total, places, value, factor)
    else:
        np.add.at(totals, places, values if factor is None else values * factor)


def sum_by(values: Floats, places: Ints, size: int) -> Floats:
    """(B, size): the sums of `values` (B, n) by their `places`."""
    spread = places if len(values) == 1 else (places + size * np.arange(len(values))[:, None]).ravel()
    return np.bincount(spread, values.ravel(), size * len(values)).reshape(-1, size).astype(np.float64, copy=False)


def compress(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """The sorted distinct `keys`, all below `size`, and each key's place among them: a faster `np.unique`."""
    if size <= 16 * len(keys):
        seen = np.zeros(size, dtype=bool)
        seen[keys] = True
        distinct = np.flatnonzero(seen)
        table: Any = np.empty(size, dtype=np.int32)  # half the memory to miss the cache in
        table[distinct] = np.arange(len(distinct))
        return distinct, table[keys]
    bits = len(keys).bit_length()
    if size.bit_length() + bits > 63:
        return np.unique(keys, return_inverse=True)
    # Sorting keys that carry their own position is several times as fast as argsort.
    packed, places = keys << bits, np.arange(len(keys))
    packed |= places
    packed.sort()
    ordered = np.right_shift(packed, bits, out=places)  # arrays are reused, since fresh memory costs more than the sums
    first = np.ones(len(keys), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    distinct, ranks = ordered[first], first.astype(np.int32 if bits < 32 else np.intp)
    ranks[:1] = 0
    packed &= (1 << bits) - 1
    places[packed] = np.cumsum(ranks, dtype=ranks.dtype, out=ranks)
    return distinct, places
