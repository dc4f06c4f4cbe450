"""A model's cross-products in a basis where they are well conditioned: all that the engine keeps of the rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from linmix.arrays import Floats, Ints, Rows, Source
from linmix.engine.layout import Layout
from linmix.engine.sums import Links, Sums, accumulate, factor_columns
from linmix.linalg.blocks import sandwich
from linmix.linalg.gram_schmidt import Conditioner
from linmix.linalg.limits import check_range
from linmix.linalg.threads import one_thread

PASSES = 12  # each gains about six digits, or drops a column


@dataclass(frozen=True)
class Basis:
    """The change from the model's columns to the engine's.

    Q = X @ fixed is orthonormal under the weights. Coefficients γ of Q are β = level · constant + fixed @ γ.
    A term's columns z become z @ random[t], so its effects are b = random[t] @ b̃.
    """

    kept: Ints  # (p,): the columns of X that the earlier ones do not explain
    fixed: Floats  # (columns of X, p), with zero rows for the other columns
    logdet: float  # of XᵀR⁻¹X among the kept columns
    ones: Floats | None  # (p,): the constant column in terms of Q, if X spans it
    constant: Floats  # (columns of X,): whole numbers with X @ constant = 1, if there are such; else zeros
    random: tuple[Floats, ...]  # per term, (k, k)

    def columns(self, layout: Layout, rows: Rows) -> list[Floats]:
        """Per factor, (k, n): the engine's columns of Z on some rows."""
        return factor_columns(layout, [change.T @ z for change, z in zip(self.random, rows.Z, strict=True)])


@dataclass(frozen=True)
class Anchor:
    """Columns W₀ = W @ mixᵀ − Z @ effectsᵀ, which are what a nearby fit leaves of each column of W."""

    mix: Floats  # (p + 1, p + 1), lower triangular with a unit diagonal
    effects: Floats  # (p + 1, q)
    cross: Floats  # (p + 1, q): W₀ᵀZ, with a batch axis where R varies


@dataclass(frozen=True)
class Border:
    """Cross-products with W = [Q e], for a batch of responses y = level + Q @ effects + e.

    With an `anchor`, for a tiny residual variance, `gram` is that of the anchor's columns instead.
    """

    gram: Floats  # (B, p + 1, p + 1): WᵀW
    cross: Floats  # (B, p + 1, q): WᵀZ
    level: Floats  # (B,)
    effects: Floats  # (B, p)
    anchor: Anchor | None = None

    def __len__(self) -> int:
        return len(self.gram)

    def __getitem__(self, members: Ints | slice) -> Border:
        """Some of the responses. A single one serves every member of a batch."""
        if len(self) == 1:
            return self
        return Border(self.gram[members], self.cross[members], self.level[members], self.effects[members])


@dataclass(frozen=True)
class Products:
    """The cross-products of [Z Q e] under R⁻¹, in the engine's basis."""

    layout: Layout
    basis: Basis
    n: int
    logdet: Floats | float  # of R, or for each member of a batch in which R varies
    own: list[Floats]  # per factor, (k, k, m)
    links: dict[tuple[int, int], Links]
    border: Border

    @property
    def p(self) -> int:
        return len(self.basis.kept)


@one_thread()
def cross_products(source: Source, layout: Layout) -> Products:
    """Read the rows: once, unless some columns are so ill conditioned that they must be formed again.

    A response that X explains entirely has e = 0.
    """
    sums = given = source.fold(partial(_sums, layout=layout, plan=None))
    squares = [given.gram.diagonal()[:-1], *(_term_gram(given, layout, t).diagonal() for t in range(len(layout.terms)))]
    check_range(np.concatenate(squares))
    total, weight = given.gram[-1, :-1], given.gram[-1, -1]
    spread = np.sqrt(np.maximum(given.gram.diagonal()[:-1] - total * total / weight, 0))
    spread[-1] = 0
    fixed = Conditioner(given.gram[:-1, :-1], spread)
    terms = {
        t: Conditioner(_term_gram(given, layout, t), np.zeros(term.structure.size))
        for t, term in enumerate(layout.terms)
        if term.structure.invariance == "basis"
    }
    plan = None
    for _ in range(PASSES):
        settled = [fixed.settle(sums.gram[:-1, :-1])]
        settled += [term.settle(_term_gram(sums, layout, t)) for t, term in terms.items()]
        if all(settled) and (plan is None or plan.matches(fixed, terms)):
            break
        origin = _constant(fixed, given.gram[-1]) * (total[-1] / weight)
        plan = _Redo(
            np.flatnonzero(fixed.redone), fixed.mix.copy(), origin, {t: c.mix.copy() for t, c in terms.items()}
        )
        sums = source.fold(partial(_sums, layout=layout, plan=plan))
    return _in_basis(sums, layout, fixed, terms, plan)


@dataclass(frozen=True)
class _Redo:
    """The working columns that a further pass forms on the rows."""

    columns: Ints  # of [X y]
    mix: Floats
    origin: Floats  # X @ origin is taken from y first, which loses no digits when it is a constant
    terms: dict[int, Floats]

    def matches(self, fixed: Conditioner, terms: dict[int, Conditioner]) -> bool:
        same = (np.array_equal(self.terms[t], term.mix) for t, term in terms.items())
        return np.array_equal(self.mix, fixed.mix) and all(same)

    def apply(self, chunks: Iterable[Rows]) -> Iterator[tuple[Rows, Floats]]:
        mix = self.mix[:, self.columns]
        coefficients = mix[:-1] + np.outer(self.origin, mix[-1])
        for rows in chunks:
            formed = (rows.X @ coefficients).T + np.outer(mix[-1], rows.y - rows.X @ self.origin)
            Z = tuple(self.terms[t].T @ z if t in self.terms else z for t, z in enumerate(rows.Z))
            yield replace(rows, Z=Z), np.concatenate([rows.y[None], formed])


@np.errstate(over="ignore", invalid="ignore")  # `cross_products` refuses what overflows
def _sums(chunks: Iterable[Rows], layout: Layout, plan: _Redo | None) -> Sums:
    """The sums of the working columns."""
    if plan is None:
        return accumulate(((rows, rows.y[None]) for rows in chunks), layout)
    sums = accumulate(plan.apply(chunks), layout)
    if not sums.n:
        return sums
    chosen = np.r_[: len(plan.mix), -1]
    chosen[plan.columns] = len(plan.mix) + np.arange(len(plan.columns))
    return replace(sums, gram=sums.gram[np.ix_(chosen, chosen)], cross=sums.cross[chosen[:-1]])


def _term_gram(sums: Sums, layout: Layout, t: int) -> Floats:
    return sums.own[layout.terms[t].factor][layout.columns[t], layout.columns[t]].sum(2)


def _constant(fixed: Conditioner, totals: Floats) -> Floats:
    """A guess at the columns of X that add up to one. A wrong one costs digits of y, and nothing else."""
    basis = fixed.basis[:-1, :-1]
    ones = totals[:-2] @ basis
    if np.isclose(np.square(ones[:1]).sum(), totals[-1], 1e-12, 0) and np.isclose(totals[0], totals[-1], 1e-12, 0):
        ones[1:] = 0  # the first column is the intercept, and ill-conditioned ones after it would add only rounding
    constant = np.round(basis @ ones)
    return constant if np.abs(constant).max(initial=0) <= 1 else np.zeros(len(constant))


def _scales(gram: Floats, shared: bool) -> Floats:
    squares = np.full(len(gram), gram.diagonal().mean()) if shared else gram.diagonal()
    return np.diag(1 / np.sqrt(np.where(squares > 0, squares, 1)))


def _in_basis(
    sums: Sums, layout: Layout, fixed: Conditioner, terms: dict[int, Conditioner], plan: _Redo | None
) -> Products:
    kept = np.flatnonzero(fixed.alive[:-1])
    p = len(kept)
    to_Q = fixed.root[:, kept]
    on_Q = sums.gram[-2, :-1] @ to_Q
    change = np.empty((p + 1, len(to_Q)))  # from the working columns to W
    change[:p], change[p] = to_Q.T, -to_Q @ on_Q
    change[p, -1] = 1
    change[p] *= fixed.alive[-1]
    gram = np.eye(p + 1)
    gram[p, p] = change[p] @ sums.gram[:-1, :-1] @ change[p]
    cross = change @ sums.cross

    # Each term's columns get a mean square of one, so that Σ = I is a moderate variance in any units.
    roots, random = [], []
    for t, term in enumerate(layout.terms):
        if t in terms:
            root, whole = terms[t].root, terms[t].basis
        else:
            root = whole = _scales(_term_gram(sums, layout, t), term.structure.invariance == "scale")
        roots.append(root.T[None] * sums.n**0.5)
        random.append(whole * sums.n**0.5)
    blocks = layout.join(roots)
    for f, block in enumerate(blocks):
        part = layout.part(cross, f)
        part[...] = block @ part
    own = [sandwich(block, values[None], block)[0] for block, values in zip(blocks, sums.own, strict=True)]
    links = {
        (f, g): Links(links.rows, links.columns, sandwich(blocks[f], links.values[None], blocks[g])[0])
        for (f, g), links in sums.links.items()
    }

    to_X = fixed.basis[:-1, kept]
    ones = sums.gram[-1, :-1] @ to_Q
    spanned = ones @ ones > sums.gram[-1, -1] * (1 - 1e-10)
    constant = np.round(to_X @ ones) * spanned
    level, effects = 0.0, on_Q
    if fixed.redone[-1] and plan is not None:
        level = float(plan.origin @ constant / max(constant @ constant, 1))
        effects = on_Q - solve_triangular(to_X[kept], (fixed.mix[:-1, -1] + level * constant)[kept])
    basis = Basis(
        kept, to_X, -2 * np.log(to_X[kept].diagonal()).sum(), ones if spanned else None, constant, tuple(random)
    )
    border = Border(gram[None], cross[None], np.array([level]), effects[None])
    return Products(layout, basis, sums.n, -sums.log_weights, own, links, border)
