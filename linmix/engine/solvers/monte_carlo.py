"""The iterative solver at one set of covariances: solves, and estimates from as many probes as their accuracy needs.

Where those probes would be more work than a Cholesky factorisation, that is used after all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers.probes import PROBE_TOLERANCE, ProbeBatch, Probing, RunningMean
from linmix.engine.solvers.protocols import Factorization
from linmix.engine.solvers.scaled_schur import Parts, ScaledSchur, congruent
from linmix.linalg.deflation import Deflated
from linmix.linalg.roots import matrix_roots
from linmix.progress import Progress

if TYPE_CHECKING:
    from linmix.engine.solvers.iterative import IterativeSolver

# The standard errors that are aimed at.
LOGDET_ERROR = 0.025
GRADIENT_ERROR = 0.01  # as the move of the optimum, in standard errors of the variances
VARIANCE_ERROR = 0.004  # of a BLUP's or a prediction's variance, relative to it

SOLVE_TOLERANCE = 1e-11
SOLVED_AT_ONCE = 2**21  # floats
LONG_WORK = 6e10  # operations that take a second or two
FEWEST_PROBES = 16  # for what a result shows
MOST_PROBES = 1024  # for a gradient, where the model is too large to factor

ProbeCounts = dict[Hashable, int]  # by what is estimated; zero where the Cholesky factorisation is used instead


class MonteCarloInverse:
    """What a `Factorization` gives, at one set of covariances `covs` (k, k). No array here has a batch axis.

    An estimate takes as many probes as `counts` has for it, or else chooses their number and enters it there. The
    points of a finite difference share their `counts`, since one batch of probes more would swamp the difference.
    """

    def __init__(self, solver: IterativeSolver, covs: list[Floats], counts: ProbeCounts) -> None:
        self._solver, self._covs, self._layout, self.counts = solver, covs, solver.layout, counts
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
        self, name: Hashable, read: Callable[[ProbeBatch], Floats], needed: Callable[[RunningMean], float], most: float
    ) -> RunningMean | None:
        """As `_accurate_mean`, unless `counts` already has this `name`."""
        if name not in self.counts:
            running = self._accurate_mean(read, needed, most)
            self.counts[name] = 0 if running is None else running.count
            return running
        running = RunningMean()
        for batch in islice(self.probing, self.counts[name] // self._solver.width):
            running.add(read(batch))
        return running if running.count else None

    def _accurate_mean(
        self, read: Callable[[ProbeBatch], Floats], needed: Callable[[RunningMean], float], most: float
    ) -> RunningMean | None:
        """The mean of what is `read` from as many probes as are `needed`, or None if factoring is less work.

        Where the model is too large to factor, no more are taken than `most`.
        """
        solver, running = self._solver, RunningMean()
        for batch in self.probing:
            running.add(read(batch))
            if running.count.bit_count() > 1:  # each look is a chance to stop on an error that is understated
                continue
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
            return max(running.count * float(running.error / LOGDET_ERROR) ** 2, FEWEST_PROBES)

        most = max(LONG_WORK / self._solver.solve_work, 2 * FEWEST_PROBES)
        running = self._mean("logdet", lambda batch: batch.logdets, needed, most)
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

        if (running := self._mean("traces", read, needed, MOST_PROBES)) is None:
            return [each[0] for each in self.exact.traces], 0.0
        means = np.split(running.mean, np.cumsum([each.size for each in known]))
        traces = [each - mean.reshape(each.shape) for each, mean in zip(known, means, strict=False)]
        return [(each + each.T) / 2 for each in traces], float(np.square(np.split(running.error, 2)[1]).sum())

    @property
    def traces(self) -> list[Floats]:
        return self._traces[0]

    def _blocks(
        self, name: Hashable, known: Floats, read: Callable[[ProbeBatch], Floats], solved: Callable[[Ints], Floats]
    ) -> Floats | None:
        """(k, k, n): some covariances, each `known` plus the mean of what is `read`. None if factoring is less work.

        Probes are added while that is cheaper than having the blocks that are still too uncertain `solved` for.
        """

        def spreads(running: RunningMean) -> Floats:
            """(n,): the SDs of single probes' estimates, relative to the variances."""
            variances = np.maximum((known + running.mean).diagonal(), 1e-300)
            return (running.error.diagonal() / variances).max(1) * running.count**0.5

        def needed(running: RunningMean) -> float:
            """The least work of probes and solves together, or the fewest probes if no more are worth taking."""
            counts, ordered = running.count * 2.0 ** np.arange(12), np.sort(spreads(running))
            work = counts + 2 * len(known) * (len(ordered) - ordered.searchsorted(0.75 * _allowed_spread(counts)))
            return max(work.min() if work.argmin() else 0, FEWEST_PROBES)

        def counted(batch: ProbeBatch) -> Floats:
            tick(self._solver.width)
            return read(batch)

        with Progress(None, "Standard errors", "solves") as tick:
            if (running := self._mean(name, counted, needed, np.inf)) is None:
                return None
            # The estimate gives way gradually, so that the result is continuous in the covariances.
            blocks = known + running.mean
            shares = np.clip(4 * spreads(running) / _allowed_spread(running.count) - 3, 0, 1)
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
        blocks = self._blocks(
            ("levels", factor), known, lambda batch: congruent(root, batch.products.excess[factor]), solved
        )
        return self.exact.level_covariances(factor)[0] if blocks is None else blocks

    def row_variances(self, Z: RandomMatrix) -> Floats | None:
        def solved(rows: Ints) -> Floats:
            chosen = RandomMatrix(Z.layout, len(rows), [c[rows] for c in Z.codes], [z[:, rows] for z in Z.columns])
            sides = chosen.tocsr().toarray()
            return np.vecdot(sides, self.solve(sides)[0])

        def read(batch: ProbeBatch) -> Floats:
            return np.concatenate([*batch.products.row_variances(rows)])[None, None]

        if Z.size <= FEWEST_PROBES:
            return solved(np.arange(Z.size))
        rows = self.probing.scaled_rows(Z)
        name = ("rows", *(hash(each.tobytes()) for each in (*Z.codes, *Z.columns)))
        blocks = self._blocks(name, rows.known[None, None], read, solved)
        return None if blocks is None else blocks[0, 0]


def _allowed_spread(counts: Floats | int) -> Floats:
    """The SD that so many probes bring down to `VARIANCE_ERROR`, less a margin: a few can understate it by far."""
    return VARIANCE_ERROR * np.sqrt(counts) / (1 + 64 / counts)
