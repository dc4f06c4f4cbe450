"""Further passes over the rows, for other responses of the same model or for more digits of the same one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linmix.arrays import Floats, Rows, Source, probe_stream
from linmix.engine.layout import Layout
from linmix.engine.products import Anchor, Basis, Border, Products
from linmix.linalg.blocks import add_at


@dataclass(frozen=True)
class Totals:
    """Arrays that add over chunks of rows. There are none before the first chunk."""

    arrays: tuple[Floats, ...] = ()

    def __add__(self, other: Totals) -> Totals:
        if not (self.arrays and other.arrays):
            return self if self.arrays else other
        return Totals(tuple(mine + theirs for mine, theirs in zip(self.arrays, other.arrays, strict=True)))


def add_up(source: Source, read: Callable[[Rows], tuple[Floats, ...]]) -> tuple[Floats, ...]:
    """The sums, over all chunks of rows, of the arrays that `read` gives for one."""
    return source.fold(partial(_add_chunks, read)).arrays


def _add_chunks(read: Callable[[Rows], tuple[Floats, ...]], chunks: Iterable[Rows]) -> Totals:
    return sum((Totals(read(rows)) for rows in chunks), Totals())


def weigh(rows: Rows, values: Floats) -> Floats:
    """`values` (..., n) times the rows' weights."""
    return values if rows.weights is None else values * rows.weights


def z_times(layout: Layout, basis: Basis, rows: Rows, vectors: Floats) -> Floats:
    """(c, n): Z applied to `vectors` (c, q). A row whose code is −1 gets nothing from that factor."""
    total = np.zeros((len(vectors), len(rows.y)))
    for f, (codes, z) in enumerate(zip(rows.codes, basis.columns(layout, rows), strict=True)):
        part = np.einsum("ckn,kn->cn", layout.part(vectors, f).take(codes, 2), z)
        total += part if codes.min(initial=0) >= 0 else part * (codes >= 0)
    return total


def z_project(layout: Layout, basis: Basis, rows: Rows, values: Floats) -> Floats:
    """(c, q): Zᵀ applied to `values` (c, n)."""
    total = np.zeros((len(values), layout.size))
    for f, (codes, z) in enumerate(zip(rows.codes, basis.columns(layout, rows), strict=True)):
        add_at(layout.part(total, f), codes, values[:, None] * z)
    return total


def _response_sums(layout: Layout, basis: Basis, rows: Rows, values: Floats) -> tuple[Floats, ...]:
    """The weighted products of `values` (c, n) with Q, with Z, and each with itself."""
    weighted = weigh(rows, values)
    on_Q = rows.X.project(weighted.T).T @ basis.fixed
    return on_Q, z_project(layout, basis, rows, weighted), np.einsum("cn,cn->c", weighted, values)


def _border(products: Products, sums: tuple[Floats, ...], level: Floats, effects: Floats) -> Border:
    on_Q, on_Z, squares = sums
    p, shared = products.p, products.border
    gram, cross = np.empty((len(squares), p + 1, p + 1)), np.empty((len(squares), p + 1, products.layout.size))
    gram[:], cross[:, :p] = np.eye(p + 1), shared.cross[0, :p]
    gram[:, p, p], cross[:, p] = squares - (on_Q * on_Q).sum(1), on_Z - on_Q @ shared.cross[0, :p]
    return Border(gram, cross, level, effects + on_Q)


def border_of(products: Products, rows: Rows, responses: Floats) -> Border:
    """The border for `responses` (B, n) on all the rows, less any offset."""
    basis = products.basis
    level = responses.mean(1) * basis.constant.any()
    left = responses - level[:, None] * (rows.X @ basis.constant)
    effects = rows.X.project(weigh(rows, left).T).T @ basis.fixed
    left -= (rows.X @ (basis.fixed @ effects.T)).T
    return _border(products, _response_sums(products.layout, basis, rows, left), level, effects)


def noise(rows: Rows, count: int) -> Floats:
    drawn = probe_stream().standard_normal((count, len(rows.y)))
    return drawn if rows.weights is None else drawn / np.sqrt(rows.weights)


def _noise_sums(layout: Layout, basis: Basis, count: int, rows: Rows) -> tuple[Floats, ...]:
    return _response_sums(layout, basis, rows, noise(rows, count))


def noise_border(products: Products, source: Source, count: int) -> Border:
    """The border for responses that are pure noise, and the same in every call."""
    sums = add_up(source, partial(_noise_sums, products.layout, products.basis, count))
    return _border(products, sums, np.zeros(count), np.zeros((count, products.p)))


def _anchored_sums(
    layout: Layout, basis: Basis, level: float, effects: Floats, mix: Floats, blups: Floats, rows: Rows
) -> tuple[Floats, ...]:
    Q = (rows.X @ basis.fixed).T
    left = mix @ np.vstack([Q, rows.y - level * (rows.X @ basis.constant) - effects @ Q])
    left -= z_times(layout, basis, rows, blups)
    weighted = weigh(rows, left)
    return weighted @ left.T, z_project(layout, basis, rows, weighted)


def anchored_border(products: Products, source: Source, mix: Floats, U: Floats) -> Border:
    """The border of the one response, formed again on the rows from a nearby fit's `State.sweep` and `State.U`.

    WᵀH⁻¹W is WᵀW less nearly all of it when σ is tiny. From what that fit leaves of W, the difference is small.
    """
    border, blups = products.border, mix @ U
    level, effects = float(border.level[0]), border.effects[0]
    gram, cross = add_up(source, partial(_anchored_sums, products.layout, products.basis, level, effects, mix, blups))
    return replace(border, gram=gram[None], anchor=Anchor(mix, blups, cross))
