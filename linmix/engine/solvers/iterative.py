"""The iterative solver, for crossed grouping factors whose Cholesky factor would fill in.

Solves are by conjugate gradients. The log-determinant and the parts of the inverse are estimated from random probes,
which are the same in every fit. See docs/methods/iterative.md.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.engine.layout import RandomLayout
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.links import LinkMatrix
from linmix.engine.solvers.monte_carlo import MonteCarloInverse, ProbeCounts
from linmix.engine.solvers.patterns import deflated_patterns, nesting_directions
from linmix.engine.solvers.probes import PROBE_TOLERANCE
from linmix.engine.solvers.protocols import Factorization
from linmix.engine.solvers.scaled_schur import Parts
from linmix.engine.ztz import ZtZ
from linmix.linalg.limits import TooLargeError, reserve
from linmix.linalg.ordering import FRONT_COPIES

# Work is counted in operations of dense BLAS that take as long.
LINK_COST, COLUMN_COST = 40, 150  # of an entry of ZᵀZ and of a column of Z, in one product with one vector
TYPICAL_STEPS = 12  # of conjugate gradients

_CENTRE: ContextVar[IterativeFactorization | None] = ContextVar("centre of a finite difference", default=None)


class IterativeSolver:
    """A `Solver` for two or more factors with independent levels, of which one leads, and one R for the whole batch."""

    def __init__(self, layout: RandomLayout, ztz: ZtZ) -> None:
        self.layout, self.ztz, self.size = layout, ztz, layout.size - layout.lead_size
        pairs = ztz.off_diagonal.items()
        self.links = {(f, g): LinkMatrix(each, (layout.levels[f], layout.levels[g])) for (f, g), each in pairs}
        product_work = LINK_COST * sum(each.values.size for _, each in pairs) + COLUMN_COST * layout.size
        self.solve_work = float(TYPICAL_STEPS * product_work)  # for one vector
        self.width = 8 if self.solve_work > 1e7 else 32  # how many probes are taken at a time
        self.memory = 8 * self.width * layout.size
        self.work = (3 * self.width + nesting_directions(layout, ztz) / 2) * self.solve_work

    def factorize(self, covs: list[Floats]) -> IterativeFactorization:
        return IterativeFactorization(self, covs)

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
        return deflated_patterns(self.layout, self.ztz, self.links)


class IterativeFactorization:
    """A `Factorization` that factors nothing, unless it must."""

    def __init__(self, solver: IterativeSolver, covs: list[Floats]) -> None:
        self._solver, self._covs = solver, covs
        centre, members = _CENTRE.get(), map(list, zip(*covs, strict=True))
        self._members: list[MonteCarloInverse] = [
            MonteCarloInverse(solver, each, {} if centre is None else centre._counts_near(each)) for each in members
        ]

    @contextmanager
    def differencing(self) -> Iterator[None]:
        token = _CENTRE.set(self)
        try:
            yield
        finally:
            _CENTRE.reset(token)

    def _counts_near(self, covs: list[Floats]) -> ProbeCounts:
        """Those of the member that is nearest to `covs`."""
        distances = sum(np.abs(own - cov).sum((1, 2)) for own, cov in zip(self._covs, covs, strict=True))
        return self._members[np.argmin(np.nan_to_num(distances, nan=np.inf))].counts

    @property
    def logdet(self) -> Floats:
        return np.array([member.probing.first.logdets.mean() for member in self._members])

    @property
    def logdet_error(self) -> Floats:
        estimates = np.array([member.probing.first.logdets for member in self._members])
        return estimates.std(1, ddof=1) / estimates.shape[1] ** 0.5 + PROBE_TOLERANCE

    def logdet_correction(self) -> tuple[Floats, Floats]:
        logdet, error = np.transpose([member.refined_logdet for member in self._members])
        return logdet - self.logdet, error

    def _paired(self, arrays: Floats) -> list[tuple[MonteCarloInverse, Floats]]:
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

    def estimated_row_variances(self, Z: RandomMatrix) -> Floats | None:
        variances = [each for member in self._members if (each := member.row_variances(Z)) is not None]
        return np.stack(variances) if len(variances) == len(self._members) else None

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        return self.exact.link_covariances()

    @cached_property
    def exact(self) -> Factorization:
        return self._members[0].exact if len(self._members) == 1 else self._solver.exact.factorize(self._covs)
