"""The fill-reducing order keeps the factor small on each kind of pattern, however the unknowns are numbered."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from linmix.linalg.multifrontal import MultifrontalCholesky
from linmix.linalg.ordering import assembly_tree

SIZE = 2500
NODES = np.arange(SIZE)
GRID = NODES.reshape(50, 50)
BEFORE = np.repeat(NODES, 40), np.tile(np.arange(40), SIZE)
PATTERNS = {
    "diagonal": (NODES, NODES),
    "nested": (NODES, NODES // 10),
    "hubs": (np.tile(NODES, 3), np.repeat([0, 1, 2], SIZE)),
    "grid": (np.r_[GRID[1:].ravel(), GRID[:, 1:].ravel()], np.r_[GRID[:-1].ravel(), GRID[:, :-1].ravel()]),
    "band": (BEFORE[0], np.maximum(BEFORE[0] - BEFORE[1], 0)),
    "dense blocks": (BEFORE[0], BEFORE[0] // 40 * 40 + BEFORE[1] % 20),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_factor_is_small_and_solves_the_system(name):
    rng = np.random.default_rng(0)
    ends = rng.permutation(SIZE)[np.array(PATTERNS[name])]
    columns, rows = np.unique(np.sort(ends, axis=0), axis=1)
    tree = assembly_tree(rows, columns, SIZE, [0])
    assert sorted(tree.order) == list(NODES)
    assert sum(front.count * front.size for front in tree.fronts) < 0.06 * SIZE**2

    values, x = rng.uniform(size=len(rows)) / SIZE, rng.normal(size=SIZE)
    lower = sparse.csr_array((values, (rows, columns)), shape=(SIZE, SIZE))
    b = x + lower @ x + lower.T @ x - lower.diagonal() * x
    assert_allclose(MultifrontalCholesky(tree, values[None]).solve(b[None, None])[0, 0], x, atol=1e-12)
