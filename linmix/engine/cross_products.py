"""A model's cross-products in the working basis: all that a fit with independent residuals keeps of the rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from linmix.arrays import Floats, Ints, Rows, Source
from linmix.engine.basis import WorkingBasis
from linmix.engine.layout import RandomLayout
from linmix.engine.sums import RowSums, accumulate
from linmix.engine.ztz import ZtZ
from linmix.linalg.blocks import sandwich
from linmix.linalg.core_space import WHOLE_SPACE, CoreSpace
from linmix.linalg.gram_schmidt import GramSchmidt
from linmix.linalg.limits import check_range
from linmix.linalg.threads import one_thread

MAX_PASSES = 12  # over the rows; each gains about six digits, or drops a column


@dataclass(frozen=True)
class NearbyFit:
    """The columns W₀ = W @ mixᵀ − Z @ effectsᵀ, which are the residuals of W's columns under a fit near the optimum."""

    mix: Floats  # (p + 1, p + 1), lower triangular with a unit diagonal
    effects: Floats  # (p + 1, q)
    cross: Floats  # (p + 1, q): W₀ᵀZ, with a batch axis where R varies


@dataclass(frozen=True)
class FixedResponseBlock:
    """The cross-products of W = [Q e], for a batch of responses y = level + Q @ effects + e.

    e is the least-squares residual. With a `nearby` fit, which a tiny σ calls for, `gram` is that of its W₀ instead.
    Where Q is condensed to a `core` of r columns, `gram` and `cross` have r + 1 columns of Q in place of p.
    """

    gram: Floats  # (B, p + 1, p + 1): WᵀW
    cross: Floats  # (B, p + 1, q): WᵀZ
    level: Floats  # (B,)
    effects: Floats  # (B, p)
    nearby: NearbyFit | None = None
    core: CoreSpace = WHOLE_SPACE

    def __len__(self) -> int:
        return len(self.gram)

    def __getitem__(self, members: Ints | slice) -> FixedResponseBlock:
        """Some of the responses. A single one serves every member of a batch."""
        if len(self) == 1:
            return self
        return FixedResponseBlock(self.gram[members], self.cross[members], self.level[members], self.effects[members])

    def condensed(self, core: CoreSpace, QtZ: Floats, members: Ints | slice) -> FixedResponseBlock:
        """Some of the responses, with Q condensed to the `core` of QᵀZ, in which that has the given coordinates."""
        members = slice(None) if len(self) == 1 else members
        level, size = self.level[members], len(QtZ) + 1
        gram, cross = np.tile(np.eye(size), (len(level), 1, 1)), np.empty((len(level), size, QtZ.shape[1]))
        gram[:, -1, -1], cross[:, :-1], cross[:, -1] = self.gram[members, -1, -1], QtZ, self.cross[members, -1]
        return FixedResponseBlock(gram, cross, level, self.effects[members], core=core)


@dataclass(frozen=True)
class CrossProducts:
    """The cross-products of [Z Q e] under the weights."""

    basis: WorkingBasis
    n: int
    log_weights: float  # their sum over the rows
    ztz: ZtZ
    block: FixedResponseBlock

    @property
    def layout(self) -> RandomLayout:
        return self.basis.layout

    @property
    def p(self) -> int:
        return len(self.basis.kept)

    def within(self, span: Floats) -> CrossProducts:
        """Those of the model whose γ lies in the span of some orthonormal rows (k, p). The rest of Q joins e."""
        basis, block, p, k = self.basis, self.block, self.p, len(span)
        ones = np.zeros(p) if basis.ones is None else basis.ones
        has_constant = basis.ones is not None and np.linalg.norm(ones - span @ ones @ span) < 1e-8 * np.linalg.norm(
            ones
        )
        effects = block.effects[0] + (0 if has_constant else block.level[0] * ones)
        outside, gram = effects - span @ effects @ span, np.eye(k + 1)
        gram[k, k] = block.gram[0, p, p] + outside @ outside
        cross = np.vstack([span @ block.cross[0, :p], block.cross[0, p] + outside @ block.cross[0, :p]])
        basis = replace(basis, kept=basis.kept[:k], fixed=basis.fixed @ span.T, constant=basis.constant * has_constant)
        block = FixedResponseBlock(gram[None], cross[None], block.level * has_constant, (span @ effects)[None])
        return replace(self, basis=replace(basis, ones=span @ ones if has_constant else None), block=block)


@one_thread()
def cross_products(source: Source, layout: RandomLayout) -> CrossProducts:
    """Read the rows: once, unless some columns are so ill conditioned that they must be formed again.

    A response that X explains entirely has e = 0.
    """
    sums = given = source.fold(partial(_sums, layout=layout, reformed=None))
    squares = [given.gram.diagonal()[:-1], *(_term_gram(given, layout, t).diagonal() for t in range(len(layout.terms)))]
    check_range(np.concatenate(squares))
    total, weight = given.gram[-1, :-1], given.gram[-1, -1]
    spread = np.sqrt(np.maximum(given.gram.diagonal()[:-1] - total * total / weight, 0))
    spread[-1] = 0
    fixed = GramSchmidt(given.gram[:-1, :-1], spread)
    terms = {
        t: GramSchmidt(_term_gram(given, layout, t), np.zeros(term.structure.size))
        for t, term in enumerate(layout.terms)
        if term.structure.invariance == "basis"
    }
    reformed = None
    for _ in range(MAX_PASSES):
        settled = [fixed.settle(sums.gram[:-1, :-1])]
        settled += [term.settle(_term_gram(sums, layout, t)) for t, term in terms.items()]
        if all(settled) and (reformed is None or reformed.matches(fixed, terms)):
            break
        origin = _constant(fixed, given.gram[-1]) * (total[-1] / weight)
        term_mixes = {t: term.mix.copy() for t, term in terms.items()}
        reformed = _ReformedColumns(np.flatnonzero(fixed.redone), fixed.mix.copy(), origin, term_mixes)
        sums = source.fold(partial(_sums, layout=layout, reformed=reformed))
    return _in_working_basis(sums, layout, fixed, terms, reformed)


@dataclass(frozen=True)
class _ReformedColumns:
    """The better conditioned columns that a further pass forms on the rows."""

    columns: Ints  # of [X y]
    mix: Floats  # as in `GramSchmidt`
    origin: Floats  # X @ origin is taken from y first, which loses no digits when it is a constant
    terms: dict[int, Floats]  # the `mix` of each unstructured term

    def matches(self, fixed: GramSchmidt, terms: dict[int, GramSchmidt]) -> bool:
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
def _sums(chunks: Iterable[Rows], layout: RandomLayout, reformed: _ReformedColumns | None) -> RowSums:
    """The sums of [X y], with any reformed columns in the places of the given ones."""
    if reformed is None:
        return accumulate(((rows, rows.y[None]) for rows in chunks), layout)
    sums = accumulate(reformed.apply(chunks), layout)
    if not sums.n:
        return sums
    chosen = np.r_[: len(reformed.mix), -1]
    chosen[reformed.columns] = len(reformed.mix) + np.arange(len(reformed.columns))
    return replace(sums, gram=sums.gram[np.ix_(chosen, chosen)], cross=sums.cross[chosen[:-1]])


def _term_gram(sums: RowSums, layout: RandomLayout, t: int) -> Floats:
    """(k, k): the cross-products of a term's columns over all rows."""
    return sums.ztz.diagonal[layout.terms[t].factor][0, layout.columns[t], layout.columns[t]].sum(2)


def _constant(fixed: GramSchmidt, totals: Floats) -> Floats:
    """A guess at the columns of X that add up to one. A wrong one costs digits of y, and nothing else."""
    basis = fixed.basis[:-1, :-1]
    ones = totals[:-2] @ basis
    if np.isclose(np.square(ones[:1]).sum(), totals[-1], 1e-12, 0) and np.isclose(totals[0], totals[-1], 1e-12, 0):
        ones[1:] = 0  # the first column is the intercept, and ill-conditioned ones after it would add only rounding
    constant = np.round(basis @ ones)
    return constant if np.abs(constant).max(initial=0) <= 1 else np.zeros(len(constant))


def _scales(gram: Floats, shared: bool) -> Floats:
    """The diagonal matrix that gives columns a sum of squares of one: each, or with `shared` on average."""
    squares = np.full(len(gram), gram.diagonal().mean()) if shared else gram.diagonal()
    return np.diag(1 / np.sqrt(np.where(squares > 0, squares, 1)))


def _in_working_basis(
    sums: RowSums,
    layout: RandomLayout,
    fixed: GramSchmidt,
    terms: dict[int, GramSchmidt],
    reformed: _ReformedColumns | None,
) -> CrossProducts:
    kept = np.flatnonzero(fixed.independent[:-1])
    p = len(kept)
    to_Q = fixed.root[:, kept]
    on_Q = sums.gram[-2, :-1] @ to_Q
    to_W = np.empty((p + 1, len(to_Q)))
    to_W[:p], to_W[p] = to_Q.T, -to_Q @ on_Q
    to_W[p, -1] = 1
    to_W[p] *= fixed.independent[-1]
    gram = np.eye(p + 1)
    gram[p, p] = to_W[p] @ sums.gram[:-1, :-1] @ to_W[p]
    cross = to_W @ sums.cross

    # Each term's columns are scaled so that Σ = I is a moderate variance, in any units and under any known K.
    from_summed, from_given = [], []
    for t, term in enumerate(layout.terms):
        if t in terms:
            root, whole = terms[t].root, terms[t].basis
        else:
            root = whole = _scales(_term_gram(sums, layout, t), term.structure.invariance == "scale")
        size = (sums.n / layout.level_covs[term.factor].variances[: layout.observed[term.factor]].mean()) ** 0.5
        from_summed.append(root.T[None] * size)
        from_given.append(whole * size)
    changes = layout.join(from_summed)
    for f, change in enumerate(changes):
        part = layout.part(cross, f)
        part[...] = change @ part
    ztz = ZtZ(
        [sandwich(change, blocks, change) for change, blocks in zip(changes, sums.ztz.diagonal, strict=True)],
        {
            (f, g): replace(blocks, values=sandwich(changes[f], blocks.values, changes[g]))
            for (f, g), blocks in sums.ztz.off_diagonal.items()
        },
    )

    to_X = fixed.basis[:-1, kept]
    ones = sums.gram[-1, :-1] @ to_Q
    spanned = ones @ ones > sums.gram[-1, -1] * (1 - 1e-10)
    constant = np.round(to_X @ ones) * spanned
    level, effects = 0.0, on_Q
    if fixed.redone[-1] and reformed is not None:
        level = float(reformed.origin @ constant / max(constant @ constant, 1))
        effects = on_Q - solve_triangular(to_X[kept], (fixed.mix[:-1, -1] + level * constant)[kept])
    logdet = -2 * np.log(to_X[kept].diagonal()).sum()
    basis = WorkingBasis(layout, kept, to_X, logdet, ones if spanned else None, constant, tuple(from_given))
    block = FixedResponseBlock(gram[None], cross[None], np.array([level]), effects[None])
    return CrossProducts(basis, sums.n, sums.log_weights, ztz, block)
