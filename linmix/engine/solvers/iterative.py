"""The iterative solver, for crossed grouping factors whose Cholesky factor would fill in.

Solves are by conjugate gradients. The log-determinant and the parts of the inverse are estimated, from as many probes
as their accuracy needs, or by factoring after all where that is less work. See docs/methods/iterative.md.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.layout import RandomLayout
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.links import LinkMatrix
from linmix.engine.solvers.probes import PROBE_TOLERANCE, ProbeBatch, Probing, RunningMean
from linmix.engine.solvers.protocols import Factorization
from linmix.engine.solvers.scaled_schur import Parts, ScaledSchur, congruent
from linmix.engine.ztz import ZtZ
from linmix.linalg.deflation import Deflated, outlying_eigenvectors
from linmix.linalg.limits import TooLargeError, reserve, within_limit
from linmix.linalg.ordering import FRONT_COPIES
from linmix.linalg.roots import matrix_roots
from linmix.progress import Progress

# The standard errors that are aimed at.
LOGDET_ERROR = 0.025
GRADIENT_ERROR = 0.01  # as the move of the optimum, in standard errors of the variances
VARIANCE_ERROR = 0.004  # of a BLUP's or a prediction's variance, relative to it
SOLVE_TOLERANCE = 1e-11

# Work is counted in operations of dense BLAS that take as long.
LINK_COST, COLUMN_COST = 40, 150  # of an entry of ZᵀZ and of a column of Z, in one product with one vector
TYPICAL_STEPS = 12  # of conjugate gradients
LONG_WORK = 6e10  # a second or two
MOST_PROBES = 1024  # for a gradient, where the model is too large to factor
MOST_DEFLATED, DEFLATED_MEMORY = 256, 2e7  # directions, and the floats in them
FEW_COLUMNS = 32  # up to which a grouping factor is deflated whole
SOLVED_AT_ONCE = 2**21  # floats


class IterativeSolver:
    """A `Solver` for two or more factors with independent levels, of which one leads, and one R for the whole batch."""

    def __init__(self, layout: RandomLayout, ztz: ZtZ) -> None:
        self.layout, self.ztz, self.size = layout, ztz, layout.size - layout.lead_size
        pairs = ztz.off_diagonal.items()
        self.links = {(f, g): LinkMatrix(each, (layout.levels[f], layout.levels[g])) for (f, g), each in pairs}
        product_work = LINK_COST * sum(each.values.size for _, each in pairs) + COLUMN_COST * layout.size
        self.solve_work = float(TYPICAL_STEPS * product_work)  # for one vector
        self.width = 8 if self.solve_work > 1e7 else 32  # how many probes are taken at a time
        self.memory, self.work = 8 * self.width * layout.size, 3 * self.width * self.solve_work

    def factorize(self, covs: list[Floats]) -> IterativeBatch:
        return IterativeBatch([IterativeMember(self, list(each)) for each in zip(*covs, strict=True)])

    def reweighted(self, ztz: ZtZ) -> CholeskySolver:
        return CholeskySolver(self.layout, ztz)

    @cached_property
    def widest_front(self) -> int:
        """A guess, from a few levels and with no ordering, at the columns of the Cholesky factor's largest dense block.

        Each independent cycle of links adds at most one level to it, so a design that is nearly a tree has none.
        """
        layout, widest = self.layout, 0
        for (f, g), links in self.links.items():
            cycles = len(self.ztz.off_diagonal[f, g].rows) - layout.levels[f] - layout.levels[g]
            if layout.widths[g] * min(layout.levels[g], cycles) > widest:
                widest = max(widest, layout.widths[g] * min(links.widest_front(8), cycles))
        return widest

    @cached_property
    def _cholesky(self) -> CholeskySolver | TooLargeError:
        try:
            reserve(FRONT_COPIES * (self.widest_front / 2) ** 2, self.layout.rest)  # with room for a wrong guess
            return CholeskySolver(self.layout, self.ztz)
        except TooLargeError as error:
            return error.with_traceback(None)

    @property
    def exact(self) -> CholeskySolver:
        """The exact solver, which is prepared when it is first needed. Raises `TooLargeError`."""
        if isinstance(self._cholesky, TooLargeError):
            raise TooLargeError(*self._cholesky.args)
        return self._cholesky

    @property
    def exact_work(self) -> float:
        try:
            return self.exact.work
        except TooLargeError:
            return np.inf

    @cached_property
    def patterns(self) -> Parts:
        """Per remaining factor, (m, patterns): the orthonormal patterns over its levels that are deflated.

        They are the constant, which trades against the other factors' constants; every level of a small factor; and
        the parts of the outlying eigenvectors at moderate variances, which come from nesting and from separate groups.
        """
        layout = self.layout
        schur = ScaledSchur(layout, self.ztz, self.links, [np.eye(k) for k in layout.widths])
        most = int(min(MOST_DEFLATED, DEFLATED_MEMORY / self.size))
        outlying, patterns = outlying_eigenvectors(schur.E, self.size, most), {}
        for f, part in schur.split(outlying).items():
            k, m = part.shape[:2]
            if k * m <= FEW_COLUMNS:
                patterns[f] = np.eye(m)
                continue
            effects = np.einsum("klm,lmd->mkd", schur.scalings[f].root, part)
            effects /= np.linalg.norm(schur.scalings[f].root, axis=(0, 1)).mean()
            centred = (effects - effects.mean(0)).reshape(m, -1)
            vectors, sizes, _ = np.linalg.svd(centred, full_matrices=False)
            patterns[f] = np.c_[np.full(m, m**-0.5), vectors[:, sizes > 0.01]]
        return patterns


class IterativeMember:
    """One member of an `IterativeBatch`, at the covariances `covs` (k, k). No array here has a batch axis."""

    def __init__(self, solver: IterativeSolver, covs: list[Floats]) -> None:
        self._solver, self._covs, self._layout = solver, covs, solver.layout
        self._schur = schur = ScaledSchur(solver.layout, solver.ztz, solver.links, covs)
        self._deflated = Deflated(schur.E, schur.directions(solver.patterns))
        self.probing = Probing(schur, self._deflated, solver.width)

    @cached_property
    def exact(self) -> Factorization:
        return self._solver.exact.factorize([cov[None] for cov in self._covs])

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        inverse, step = partial(self._deflated.solve, tolerance=SOLVE_TOLERANCE), self._solved_at_once
        b, a = np.empty(cross.shape), np.empty(cross.shape)
        for at in (slice(start, start + step) for start in range(0, len(cross), step)):
            b[at], a[at] = self._schur.solve(cross[at], inverse)
        return b, a

    @property
    def _solved_at_once(self) -> int:
        return int(np.clip(SOLVED_AT_ONCE // self._layout.size, 8, 64))

    def project(self, vectors: Floats) -> Floats:
        return self.solve(self._schur.ztz_times(vectors))[1]

    def _mean(
        self, read: Callable[[ProbeBatch], Floats], needed: Callable[[RunningMean], float], most: float
    ) -> RunningMean | None:
        """The mean of what is `read` from as many probes as are `needed`, or None if factoring is less work.

        Where the model is too large to factor, no more are taken than `most`.
        """
        solver, running = self._solver, RunningMean()
        for batch in self.probing:
            running.add(read(batch))
            if not (wanted := needed(running)) > running.count:
                break
            if wanted > min(solver.size, max(LONG_WORK / solver.solve_work, 8 * solver.width)):
                if solver.exact_work < wanted * solver.solve_work:
                    return None
                if np.isinf(solver.exact_work) and running.count >= most:
                    break
        return running

    @cached_property
    def refined_logdet(self) -> tuple[float, float]:
        def needed(running: RunningMean) -> float:
            return max(running.count * float(running.error / LOGDET_ERROR) ** 2, 16)

        running = self._mean(lambda batch: batch.logdets, needed, max(LONG_WORK / self._solver.solve_work, 32))
        # An error in the gradient of d standard errors leaves the criterion d² above its minimum.
        bias = self._traces[1] + self._solver.size * PROBE_TOLERANCE**2
        if running is None:
            return float(np.sum(self.exact.logdet)), bias
        return float(running.mean), float(running.error) + bias

    @cached_property
    def _traces(self) -> tuple[list[Floats], float]:
        """The traces, and the sum of their squared errors in the units of `GRADIENT_ERROR`."""
        layout = self._layout
        scalings = [self._schur.scalings[f] for f in range(len(layout.levels))]

        def lost(excess: Parts) -> list[Floats]:
            """Per factor, (k, k, c): what an `excess` takes from the trace."""
            weights = (np.einsum("ikm,jlm->ijklm", each.dual, each.dual) for each in scalings)
            return [np.tensordot(weight, excess[f], 3) for f, weight in enumerate(weights)]

        of_known = lost({f: each[..., None] for f, each in self.probing.known_excess.items()})
        known = [scaling.trace - each[..., 0] for scaling, each in zip(scalings, of_known, strict=True)]
        first = [each.mean(2) for each in lost(self.probing.first.products.excess)]
        # The information about Σ is at least trace²/m, so between these a trace's error is in standard errors of Σ.
        pairs = zip(known, first, layout.levels, strict=True)
        units = [matrix_roots((whole - part) / (m / 2) ** 0.5)[1] for whole, part, m in pairs]

        def read(batch: ProbeBatch) -> Floats:
            parts = lost(batch.products.excess)
            parts += [np.einsum("ik,klc,jl->ijc", unit, each, unit) for unit, each in zip(units, parts, strict=True)]
            return np.concatenate([each.reshape(-1, each.shape[2]) for each in parts])

        def needed(running: RunningMean) -> float:
            return running.count * float(np.split(running.error, 2)[1].max() / GRADIENT_ERROR) ** 2

        if (running := self._mean(read, needed, MOST_PROBES)) is None:
            return [each[0] for each in self.exact.traces], 0.0
        means = np.split(running.mean, np.cumsum([each.size for each in known]))
        traces = [each - mean.reshape(each.shape) for each, mean in zip(known, means, strict=False)]
        return [(each + each.T) / 2 for each in traces], float(np.square(np.split(running.error, 2)[1]).sum())

    @property
    def traces(self) -> list[Floats]:
        return self._traces[0]

    def _blocks(
        self, known: Floats, read: Callable[[ProbeBatch], Floats], solved: Callable[[Ints], Floats]
    ) -> Floats | None:
        """(k, k, n): some covariances, each `known` plus the mean of what is `read`. None if factoring is less work.

        Probes are added while that is cheaper than having the blocks that are still too uncertain `solved` for.
        """

        def shortfalls(running: RunningMean) -> Floats:
            variances = np.maximum((known + running.mean).diagonal(), 1e-300)
            return (running.error.diagonal() / variances).max(1) / VARIANCE_ERROR

        def needed(running: RunningMean) -> float:
            """The count of probes that makes them and the solves least work, and once it is reached that work."""
            counts, ordered = running.count * 2.0 ** np.arange(12), np.sort(shortfalls(running))
            left = len(ordered) - ordered.searchsorted(0.75 * np.sqrt(counts / running.count))
            work = counts + 2 * len(known) * left
            tick(running.count - tick_count[0]); tick_count[0] = running.count
            return max(work.min() if work.argmin() else 0, 32)

        tick_count = [0]
        with Progress(None, "Standard errors", "solves") as tick:
            if (running := self._mean(read, needed, np.inf)) is None:
                return None
            # The estimate gives way gradually, so that the result is continuous in the covariances.
            blocks, shares = known + running.mean, np.clip(4 * shortfalls(running) - 3, 0, 1)
            uncertain, step = np.flatnonzero(shares), max(self._solved_at_once // len(known), 1)
            for at in (uncertain[start : start + step] for start in range(0, len(uncertain), step)):
                blocks[..., at] += shares[at] * (solved(at) - blocks[..., at])
                tick(len(at) * len(known))
        return blocks

    def level_covariances(self, factor: int) -> Floats:
        layout, root = self._layout, self._schur.scalings[factor].root
        excess = self.probing.known_excess[factor] + np.eye(len(root))[..., None]

        def solved(levels: Ints) -> Floats:
            sides, each = np.zeros((len(levels), len(root), layout.size)), np.arange(len(levels))
            layout.part(sides, factor)[each, :, :, levels] = np.eye(len(root))
            columns = self.solve(sides.reshape(-1, layout.size))[0].reshape(sides.shape)
            return layout.part(columns, factor)[each, :, :, levels].T

        known = congruent(root, excess[..., None])[..., 0]
        blocks = self._blocks(known, lambda batch: congruent(root, batch.products.excess[factor]), solved)
        return self.exact.level_covariances(factor)[0] if blocks is None else blocks

    def row_variances(self, Z: RandomMatrix) -> Floats | None:
        def solved(rows: Ints) -> Floats:
            chosen = RandomMatrix(Z.layout, len(rows), [c[rows] for c in Z.codes], [z[:, rows] for z in Z.columns])
            sides = chosen.tocsr().toarray()
            return np.vecdot(sides, self.solve(sides)[0])

        def read(batch: ProbeBatch) -> Floats:
            return np.concatenate([*batch.products.row_variances(rows)])[None, None]

        if Z.size <= 32:
            return solved(np.arange(Z.size))
        rows = self.probing.scaled_rows(Z)
        blocks = self._blocks(rows.known[None, None], read, solved)
        return None if blocks is None else blocks[0, 0]


class IterativeBatch:
    """A `Factorization` that factors nothing, unless it must."""

    def __init__(self, members: list[IterativeMember]) -> None:
        self._members = members

    @property
    def logdet(self) -> Floats:
        return np.array([member.probing.first.logdets.mean() for member in self._members])

    @property
    def logdet_error(self) -> Floats:
        estimates = np.array([member.probing.first.logdets for member in self._members])
        return estimates.std(1, ddof=1) / estimates.shape[1] ** 0.5 + PROBE_TOLERANCE

    def refined_logdet(self) -> tuple[Floats, Floats]:
        logdet, error = np.transpose([member.refined_logdet for member in self._members])
        return logdet, error

    def _paired(self, arrays: Floats) -> list[tuple[IterativeMember, Floats]]:
        count = max(len(arrays), len(self._members))
        return [(self._members[i % len(self._members)], arrays[i % len(arrays)]) for i in range(count)]

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        b, a = zip(*(member.solve(each) for member, each in self._paired(cross)), strict=True)
        return np.stack(b), np.stack(a)

    def project(self, vectors: Floats) -> Floats:
        return np.stack([member.project(each) for member, each in self._paired(vectors)])

    @cached_property
    def traces(self) -> list[Floats]:
        return [np.stack(each) for each in zip(*(member.traces for member in self._members), strict=True)]

    def level_covariances(self, factor: int) -> Floats:
        return np.stack([member.level_covariances(factor) for member in self._members])

    def row_variances(self, Z: RandomMatrix) -> Floats | None:
        variances = [each for member in self._members if (each := member.row_variances(Z)) is not None]
        return np.stack(variances) if len(variances) == len(self._members) else None

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        return self.exact.link_covariances()

    @cached_property
    def exact(self) -> Factorization:
        first = self._members[0]
        if len(self._members) == 1:
            return first.exact
        return first._solver.exact.factorize([np.stack(c) for c in zip(*(m._covs for m in self._members), strict=True)])
