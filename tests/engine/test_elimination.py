"""Every path of the elimination against dense algebra on the same ZᵀZ."""

import numpy as np
import pytest

from linmix.arrays import Columns, Rows
from linmix.covariance.terms import Unstructured
from linmix.engine.layout import RandomLayout, StructuredTerm
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers import choose_solver, symbolic
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.few_columns import FewColumnsSolver
from linmix.engine.solvers.two_columns import TwoColumnsSolver
from linmix.engine.sums import accumulate
from linmix.engine.ztz import ZtZMap
from linmix.linalg import batched, blocks, dense, ordering, tiny
from linmix.linalg import multifrontal as fronts
from linmix.linalg.blocks import compress, invert_roots

N = 400


def crossed(rng):
    return [rng.integers(m, size=N) for m in (60, 25, 4)]


def nested(rng):
    pupil = rng.integers(120, size=N)
    return [pupil, pupil // 3, pupil // 15]


def partly_nested(rng):
    pupil = rng.integers(150, size=N)
    return [pupil, (pupil // 3 + rng.integers(2, size=N)) % 50, pupil // 30]


def a_few_heavy_levels(rng):
    return [np.where(rng.random(N) < 0.5, rng.integers(3, size=N), rng.integers(90, size=N)), rng.integers(30, size=N)]


def one_factor(rng):
    return [rng.integers(30, size=N)]


SPARSE = {
    (symbolic, "ORDERING_COST"): 0,
    (symbolic, "DENSE_SHARE"): 2,
    (symbolic, "HEAVY_SHARE"): 9,
    (symbolic, "ALL_HEAVY_WORK"): 0,
}
SMALL_FRONTS = {(ordering, "PIVOTS"): 5, (ordering, "ENTRY_COST"): 0, (ordering, "FRONT_COST"): 0}
PATHS = {
    "default": {},
    "sparse": SPARSE | SMALL_FRONTS,
    "merged": SPARSE | SMALL_FRONTS | {(ordering, "FRONT_COST"): 300, (fronts, "STRIP"): 2, (blocks, "CACHED"): 7},
    "large": SPARSE | SMALL_FRONTS | {(dense, "LARGE"): 3},
    "mixed": {
        (symbolic, "HEAVY_SHARE"): 0.5,
        (symbolic, "COPYING_COST"): 0,
        (symbolic, "ALL_HEAVY_WORK"): 0,
        (batched, "DENSE_ENTRIES"): 0,
        (dense, "LARGE"): 3,
    },
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("widths", [(1, 1, 1), (2, 1, 3), (3, 2, 1)])
@pytest.mark.parametrize("shape", [crossed, nested, partly_nested, a_few_heavy_levels, one_factor])
@pytest.mark.parametrize(("lead", "weighted"), [(True, False), (False, False), (True, True)])
def test_the_factorization_agrees_with_dense_algebra(shape, widths, path, lead, weighted, monkeypatch):
    for (module, name), value in PATHS[path].items():
        monkeypatch.setattr(module, name, value)
    rng = np.random.default_rng(0)
    codes = [np.unique(each, return_inverse=True)[1] for each in shape(rng)]
    levels, widths = [int(each.max()) + 1 for each in codes], widths[: len(codes)]
    coupled = frozenset() if lead else frozenset(range(len(codes)))
    layout = RandomLayout(levels, [StructuredTerm(f, Unstructured(k)) for f, k in enumerate(widths)], coupled)
    columns = [rng.normal(size=(k, N)) for k in widths]
    rows = Rows(Columns(np.empty((0, N))), np.zeros(N), None, tuple(codes), tuple(columns))
    sums = accumulate([(rows, np.empty((0, N)))], layout)
    Z = np.zeros((N, layout.size))
    for f, z in enumerate(columns):
        layout.part(Z, f)[np.arange(N), :, codes[f]] = z.T
    # A full-rank member, one of rank one, and one that is zero.
    roots = [rng.normal(size=(3, k, k)) * np.array([np.ones(k), np.eye(k)[0], np.zeros(k)])[:, None] for k in widths]
    covs = [root @ root.mT for root in roots]
    solver, weights = CholeskySolver(layout, sums.ztz), np.ones((3, N))
    if weighted:  # each member has row weights of its own, some of them zero
        weights = rng.uniform(0.2, 3, (3, N)) * (rng.random((3, N)) < 0.9)
        solver = solver.reweighted(ZtZMap(RandomMatrix(layout, N, codes, columns), np.arange(N), np.arange(N))(weights))
    factorization = solver.factorize(covs)
    vectors = rng.normal(size=(3, 2, layout.size))
    places = [layout.part(np.arange(layout.size), f) for f in range(len(codes))]

    for member in range(3):
        G = np.zeros((layout.size,) * 2)
        for at, cov in zip(places, covs, strict=True):
            G[at[:, None], at] = cov[member][..., None]
        ZtZ = (Z.T * weights[member]) @ Z
        E = np.linalg.inv(np.eye(layout.size) + ZtZ @ G)
        K, projected = G @ E, E @ ZtZ

        def check(got, expected, member=member):
            np.testing.assert_allclose(got[member], expected, rtol=1e-7, atol=1e-7)

        check(factorization.logdet, -np.linalg.slogdet(E)[1])
        check(factorization.solve(vectors)[0], vectors[member] @ K)
        check(factorization.solve(vectors)[1], vectors[member] @ E.T)
        check(factorization.project(vectors), vectors[member] @ projected)
        for f, at in enumerate(places):
            check(factorization.traces[f], projected[at[:, None], at].sum(2))
            check(factorization.level_covariances(f), K[at[:, None], at])
        for (f, g), links in sums.ztz.off_diagonal.items():
            check(
                factorization.link_covariances()[f, g], K[places[f][:, None, links.rows], places[g][:, links.columns]]
            )


@pytest.mark.parametrize("variance", [0, 1, 1e6])
def test_levels_with_few_of_the_columns_have_the_factorization_of_their_whole_blocks(variance):
    rng, k, m = np.random.default_rng(3), 24, 40
    codes = np.sort(np.r_[:m, rng.integers(m, size=120)])  # some levels have one row, and some repeat a column
    columns = np.vstack([np.ones(len(codes)), np.eye(k - 1)[:, rng.integers(k - 1, size=len(codes))]])
    layout = RandomLayout([m], [StructuredTerm(0, Unstructured(k))], frozenset())
    rows = Rows(Columns(np.empty((0, len(codes)))), np.zeros(len(codes)), None, (codes,), (columns,))
    ztz = accumulate([(rows, np.empty((0, len(codes))))], layout).ztz
    solver, roots = choose_solver(layout, ztz), rng.normal(size=(2, k, k)) * [[np.ones(k)], [np.arange(k) < 2]]
    assert isinstance(solver, FewColumnsSolver)
    covs, vectors = [variance * roots @ roots.mT], rng.normal(size=(1, 3, layout.size))
    few, whole = solver.factorize(covs), CholeskySolver(layout, ztz).factorize(covs)
    for read in (
        lambda each: each.logdet,
        lambda each: each.solve(vectors)[0],
        lambda each: each.solve(vectors)[1],
        lambda each: each.project(vectors),
        lambda each: each.traces[0],
    ):
        np.testing.assert_allclose(read(few), read(whole), atol=1e-12 + 1e-6 * np.abs(read(whole)).max())


@pytest.mark.parametrize("size", [50, 10**6, 2**60])
def test_compress_is_unique(size):
    keys = np.random.default_rng(1).choice(np.linspace(0, size - 1, 40).astype(np.int64) // 2, 100)
    for got, expected in zip(compress(keys, size), np.unique(keys, return_inverse=True), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("count", [2, 40])
def test_one_failure_leaves_the_other_members_alone(count):
    roots = np.random.default_rng(2).normal(size=(count, 3, 3))
    matrices = roots @ roots.mT + np.eye(3)
    matrices[0, 1, 1] = -1
    expected = np.linalg.inv(np.linalg.cholesky(matrices[1:]))
    with np.errstate(invalid="ignore"):
        blocks = invert_roots(matrices.transpose(1, 2, 0)[None].copy())[0].transpose(2, 0, 1)
        for got in (blocks, dense.inverse_root(matrices)):
            assert np.isnan(got[0]).any()
            np.testing.assert_allclose(got[1:], expected, atol=1e-12)


@pytest.mark.parametrize("count", [1, 3, 70])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("variance", [0, 1, 1e6])
def test_the_closed_form_for_two_columns_is_the_cholesky_factorization(count, weighted, variance):
    rng, m = np.random.default_rng(4), 30
    codes = np.r_[:m, rng.integers(m, size=50)]  # some levels have one row
    n, columns = len(codes), np.vstack([np.ones(len(codes)), rng.normal(size=len(codes))])
    layout = RandomLayout([m], [StructuredTerm(0, Unstructured(2))])
    weights = rng.uniform(0.2, 3, (count, n)) * (rng.random((count, n)) < 0.9) if weighted else np.ones((1, n))
    ztz = ZtZMap(RandomMatrix(layout, n, [codes], [columns]), np.arange(n), np.arange(n))(weights)
    solver, roots = choose_solver(layout, ztz), rng.normal(size=(count, 2, 2))
    assert isinstance(solver, TwoColumnsSolver)
    roots[1::2, :, 1] = 0  # every other covariance is singular
    covs = [variance * roots @ roots.mT]
    closed, general = solver.factorize(covs), CholeskySolver(layout, ztz).factorize(covs)
    shared, own = rng.normal(size=(1, 3, layout.size)), rng.normal(size=(count, 3, layout.size))
    for read in (
        lambda each: each.logdet,
        lambda each: each.solve(shared)[0],
        lambda each: each.solve(own)[1],
        lambda each: each.project(own),
        lambda each: each.traces[0],
        lambda each: each.level_covariances(0),
    ):
        np.testing.assert_allclose(read(closed), read(general), atol=1e-12 + 1e-7 * np.abs(read(general)).max())


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_the_closed_forms_of_eigenvectors_hold_with_ties_and_zeros(size, scale):
    rng = np.random.default_rng(5)
    axes = np.linalg.qr(rng.normal(size=(3000, size, size)))[0]
    axes[::5] = np.eye(size)
    spectra = scale * rng.choice([-1, 0, 1e-12, 0.1, 1, 1 + 1e-15, 1 + 1e-8, 2], size=(3000, size))
    matrices = (axes * spectra[:, None]) @ axes.mT
    values, vectors = tiny.eigh(matrices)
    np.testing.assert_allclose(values, np.sort(spectra), rtol=0, atol=1e-14 * scale)
    np.testing.assert_allclose(matrices @ vectors, vectors * values[:, None], rtol=0, atol=1e-14 * scale)
    np.testing.assert_allclose(vectors.mT @ vectors - np.eye(size), 0, atol=1e-14)
