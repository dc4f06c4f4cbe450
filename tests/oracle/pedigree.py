"""The relationship matrix of a pedigree by the tabular method."""

import numpy as np
import pandas as pd

import linmix


def relationship(frame):
    """A, for rows of an animal and its parents, in which every parent is listed before its offspring or is NaN."""
    ids, A = pd.Index(frame.iloc[:, 0]), np.zeros((len(frame) + 1,) * 2)  # the last is the unknown parent
    for i, (sire, dam) in enumerate(zip(*(ids.get_indexer(frame.iloc[:, j]) for j in (1, 2)), strict=True)):
        A[i, :i] = A[:i, i] = (A[sire, :i] + A[dam, :i]) / 2
        A[i, i] = 1 + A[sire, dam] / 2
    return pd.DataFrame(A[:-1, :-1], index=ids.rename(None), columns=ids.rename(None))


class TabulatedPedigree(linmix.Pedigree):
    """A pedigree that keeps its dense matrix for the oracle."""

    def __init__(self, frame):
        super().__init__(frame)
        self.relationship = relationship(frame)


def simulated_pedigree(size, founders=6, seed=0):
    """Animals 1 to `size` in overlapping generations, with inbreeding, some selfing and some unknown parents."""
    rng = np.random.default_rng(seed)
    ids = np.arange(1, size + 1)
    parents = rng.integers(np.maximum(ids - 2 * founders, 1), np.maximum(ids, 2), (2, size))
    sire, dam = np.where((ids > founders) & (rng.random((2, size)) < 0.9), parents, np.nan)
    return pd.DataFrame({"id": ids, "sire": sire, "dam": dam})
