"""The additive relationship matrix A of a pedigree, which is never formed. See docs/methods/pedigrees.md.

An animal's effect is the mean of its parents' plus its own Mendelian sampling, whose variance is d. So with M the
identity less a half at each parent, A = M⁻¹ diag(d) M⁻ᵀ, and A⁻¹ = Mᵀ diag(1/d) M is sparse (Henderson, 1976).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.covariance.levels import Precision, Spectrum
from linmix.linalg.limits import TooLargeError, within_limit
from linmix.linalg.ordering import FRONT_COPIES, assembly_tree
from linmix.pickling import PicklesWithoutCache

COLUMNS_AT_ONCE = 32  # of A
MANY_SIRES = 3000


def generations(parents: Ints) -> Ints:
    """(m,): the length of each animal's longest line of ancestors, or −1 if a line runs in a circle.

    `parents` (2, m) are positions among the animals, with −1 for an unknown parent.
    """
    known = parents >= 0
    m, offspring = parents.shape[1], np.nonzero(known)[1]
    by_parent = sparse.csr_array((np.ones(len(offspring), dtype=np.intp), (parents[known], offspring)), shape=(m, m))
    waiting, generation = known.sum(0), np.full(m, -1)
    ready, number = np.flatnonzero(waiting == 0), 0
    while len(ready):
        generation[ready], born = number, by_parent[ready]
        np.subtract.at(waiting, born.indices, born.data)
        ready, number = np.unique(born.indices[waiting[born.indices] == 0]), number + 1
    return generation


def _triangular_solver(matrix: sparse.csr_array) -> Any:
    """SuperLU's factors of a unit triangular matrix in its own order, which are the matrix itself."""
    from scipy.sparse.linalg import splu

    return splu(matrix.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)


@dataclass(frozen=True, eq=False)
class Ancestry(PicklesWithoutCache):
    """Animals in the order of their generations, so that M is lower triangular."""

    parents: Ints  # (2, m), as in `generations`
    generation: Ints  # (m,)

    @cached_property
    def mendelian_matrix(self) -> sparse.csr_array:
        """M, which turns the animals' effects into their Mendelian sampling."""
        known, m = self.parents >= 0, len(self.generation)
        places = np.nonzero(known)[1].astype(np.int32), self.parents[known].astype(np.int32)
        return sparse.eye_array(m, format="csr") - sparse.csr_array((np.full(known.sum(), 0.5), places), shape=(m, m))

    @cached_property
    def solver(self) -> Any:
        return _triangular_solver(self.mendelian_matrix)

    @cached_property
    def is_too_large(self) -> bool:
        """Whether A⁻¹ is known to fill in beyond the limit. That is only tried where `inbreeding` would take longer."""
        m, M = len(self.generation), abs(self.mendelian_matrix)
        if min(len(np.unique(each)) for each in self.parents) > MANY_SIRES and not within_limit(FRONT_COPIES * m * m):
            try:
                rows, columns = sparse.tril(M.T @ M).nonzero()
                assembly_tree(rows, columns, m, [])
            except TooLargeError:
                return True
        return False

    @cached_property
    def inbreeding(self) -> Floats:
        """(m,): half the relationship of each animal's parents, a generation at a time."""
        inbreeding = np.zeros(len(self.generation))
        for start, stop in pairwise(self.generation.searchsorted(np.arange(1, self.generation[-1] + 2))):
            born = start + np.flatnonzero((self.parents[:, start:stop] >= 0).all(0))
            sires, dams = sorted(self.parents[:, born], key=lambda each: len(np.unique(each)))
            variances, batches = self._sampling(inbreeding), np.unique(sires, return_inverse=True)[1] // COLUMNS_AT_ONCE
            for batch in range(batches.max(initial=-1) + 1):
                at = batches == batch
                inbreeding[born[at]] = self._relationships(sires[at], dams[at], variances) / 2
        return inbreeding

    def _relationships(self, sires: Ints, dams: Ints, variances: Floats) -> Floats:
        """A at some pairs, from the sires' columns among the ancestors of them all (Colleau, 2002)."""
        wanted = np.bincount(np.r_[sires, dams], minlength=len(variances)) * 1.0
        ancestors = np.flatnonzero(self.solver.solve(wanted, "T"))
        solver = _triangular_solver(self.mendelian_matrix[ancestors][:, ancestors])
        distinct, columns = np.unique(sires, return_inverse=True)
        shares = solver.solve(1.0 * (distinct[:, None] == ancestors).T, "T")
        return solver.solve(shares * variances[ancestors, None])[ancestors.searchsorted(dams), columns]

    def _sampling(self, inbreeding: Floats) -> Floats:
        return 1 - ((1 + inbreeding[self.parents]) * (self.parents >= 0)).sum(0) / 4

    @cached_property
    def sampling_variances(self) -> Floats:
        """(m,): d. A line that has been selfed for twenty generations keeps a trace of it, so that A has an inverse."""
        return np.maximum(self._sampling(self.inbreeding), 2.0**-24)


@dataclass(frozen=True, eq=False)
class PedigreeLevels(PicklesWithoutCache):
    """A `LevelCovariance` whose levels are all the animals of a pedigree, with L = M⁻¹ diag(√d)."""

    ancestry: Ancestry
    places: Ints  # (m,): where each level stands in `ancestry`
    observed: int
    dense = None

    @property
    def rank(self) -> int:
        return len(self.places)

    @cached_property
    def variances(self) -> Floats:
        return 1 + self.ancestry.inbreeding[self.places]

    @cached_property
    def precision(self) -> Precision:
        M, variances = self.ancestry.mendelian_matrix[:, self.places], self.ancestry.sampling_variances
        return Precision((M.T @ (sparse.diags_array(1 / variances) @ M)).tocsr(), np.log(variances).sum())

    def _solve(self, vectors: Floats, transposed: str) -> Floats:
        return self.ancestry.solver.solve(vectors.reshape(-1, self.rank).T, transposed).T.reshape(vectors.shape)

    def root_times(self, independent: Floats) -> Floats:
        return self._solve(independent * np.sqrt(self.ancestry.sampling_variances), "N").take(self.places, -1)

    def root_project(self, vectors: Floats) -> Floats:
        ordered = np.empty(vectors.shape)
        ordered[..., self.places] = vectors
        return self._solve(ordered, "T") * np.sqrt(self.ancestry.sampling_variances)

    def among(self, levels: Ints) -> Floats:
        distinct, positions = np.unique(levels, return_inverse=True)
        rows = [np.empty((0, len(levels)))]
        for start in range(0, len(distinct), COLUMNS_AT_ONCE):
            indicators = 1.0 * (distinct[start : start + COLUMNS_AT_ONCE, None] == np.arange(self.rank))
            rows.append(self.root_times(self.root_project(indicators))[:, levels])
        return np.vstack(rows)[positions]

    def weighted_spectrum(self, weights: Floats) -> Spectrum:
        # The inverse of A's part among some animals is at most that part of A⁻¹, which Gershgorin's circles bound.
        scales = np.divide(1, np.sqrt(weights), out=np.zeros(self.rank), where=weights > 0)
        largest = (scales * (abs(self.precision.matrix) @ scales)).max()
        return Spectrum(int(np.count_nonzero(weights)), 1 / max(largest, 1e-300), float(weights @ self.variances))
