"""`Pedigree` and dense `cov=`: the matrix, the ways of writing one, and each solver against the dense model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linmix
from linmix.covariance import pedigree as ancestry
from linmix.engine.solvers import symbolic
from linmix.linalg import limits, ordering
from tests.oracle import DenseFit
from tests.oracle.pedigree import TabulatedPedigree, relationship, simulated_pedigree

FRAME = simulated_pedigree(90, founders=10)
A = relationship(FRAME)


def simulated_records():
    """Two traits on the later animals, some of which lack one. The youngest animals have no records."""
    rng = np.random.default_rng(1)
    rows = FRAME.iloc[15:82].dropna(subset="dam").astype({"dam": int}).merge(pd.Series([0, 1], name="t"), how="cross")
    rows = rows.sample(frac=0.9, random_state=0).assign(pen=lambda d: d.id % 7, own=lambda d: d.id)
    genetic, x = np.linalg.cholesky(A) @ rng.normal(size=(90, 3)), rng.normal(size=len(rows))
    y = genetic[rows.id - 1, rows.t] + genetic[rows.id - 1, 0] + genetic[rows.dam - 1, 2] + rng.normal(size=7)[rows.pen]
    return rows.assign(x=x, y=y + x + rng.normal(size=91)[rows.id] + rng.normal(size=len(rows)))


RECORDS = simulated_records()
FORMULA = "y ~ x + (1 | id)"
MODELS = {
    "repeated records": ("(1 | id) + (1 | own) + (1 | pen)", {}),
    "maternal": ("(1 | id) + (1 | dam)", {}),
    "two traits": ("(0 + factor(t) | id) + (1 | pen)", {"residual": "us(t | id)"}),
    "residuals across animals": ("(1 | id)", {"residual": "cs(place | pen)"}),
    "variances by ML": ("(1 | id) + (1 | own)", {"variance": "~ x", "reml": False}),
}


KINDS = {
    "pedigree": lambda: TabulatedPedigree(FRAME),
    "dense": lambda: A,
    "singular": lambda: pd.DataFrame((root := np.linalg.cholesky(A)[:, :30]) @ root.T, A.index, A.index),
}


@pytest.mark.parametrize("kind", [*KINDS, "sparse fronts", "mixed"])
@pytest.mark.parametrize("model", MODELS)
def test_against_the_dense_model(model, kind, monkeypatch):
    if kind == "sparse fronts":
        for name, value in {"ORDERING_COST": 0, "DENSE_SHARE": 2, "HEAVY_SHARE": 9, "ALL_HEAVY_WORK": 0}.items():
            monkeypatch.setattr(symbolic, name, value)
        monkeypatch.setattr(ordering, "PIVOTS", 24)
        monkeypatch.setattr(ordering, "FRONT_COST", 0)
    (random, options), data = MODELS[model], RECORDS.assign(place=RECORDS.groupby("pen").cumcount())
    cov = {"id": KINDS.get("singular" if kind == "mixed" else kind, KINDS["pedigree"])()}
    cov |= {"dam": KINDS.get(kind, KINDS["pedigree"])()} if "dam" in random else {}
    res = linmix.fit(f"y ~ x + {random}", data, cov=cov, **options)
    dense = DenseFit(res, data, cov=cov, **options)
    assert res.converged
    assert res.deviance == pytest.approx(dense.deviance(dense.restricted), abs=1e-6)
    if not res.is_singular:
        slopes = dense.derivatives(lambda theta: dense.at(theta).deviance(dense.restricted))
        assert_allclose(slopes, 0, atol=1e-2)
    own = (dense.effects.group == "id").to_numpy()
    keys = pd.MultiIndex.from_frame(dense.effects[own][["level", "term"]])
    blups = res.blups(se="prediction").query("group == 'id'").set_index(["level", "term"]).loc[keys]
    errors = (dense.G - dense.G @ dense.Z.T @ dense.P @ dense.Z @ dense.G)[np.ix_(own, own)]
    assert len(blups) == 90 * keys.levshape[1]
    assert_allclose(blups.estimate, dense.b[own], atol=1e-6)
    assert_allclose(blups.se**2, errors.diagonal(), atol=1e-6)
    order = keys if keys.levshape[1] > 1 else keys.get_level_values(0)
    assert_allclose(res.blup_cov("id").loc[order, order], errors, atol=1e-6)


def test_inbreeding(monkeypatch):
    monkeypatch.setattr(ancestry, "COLUMNS_AT_ONCE", 2)
    assert A.to_numpy().diagonal().max() > 1.5
    assert_allclose(linmix.Pedigree(FRAME).inbreeding[A.index], A.to_numpy().diagonal() - 1, atol=1e-14)


def test_a_line_that_is_selfed_for_ever():
    line = linmix.Pedigree({"id": np.arange(1, 81), "a": np.arange(80), "b": np.arange(80)})
    assert_allclose(line.inbreeding, 1 - 0.5 ** np.arange(80), atol=1e-5)


WRITTEN = {
    "offspring first": lambda frame: frame[::-1],
    "no rows for founders": lambda frame: frame[frame.sire.notna() | frame.dam.notna() | (frame.id > 10)],
    "zeros": lambda frame: frame.fillna(0).astype(int),
    "zeros and blanks": lambda frame: frame.fillna({"sire": 0}),
    "nullable": lambda frame: frame.astype("Int64"),
    "categories": lambda frame: frame.astype("category"),
    "blank text": lambda frame: frame.astype("Int64").astype("string").fillna(" "),
    "text beside numbers": lambda frame: frame.assign(sire=frame.sire.fillna(0).astype(str), dam=frame.dam.fillna(0)),
    "NA as text": lambda frame: frame.assign(dam=frame.dam.astype("Int64").astype("string").fillna("NA")),
    "rows twice": lambda frame: pd.concat([frame, frame.rename(columns={"sire": "dam", "dam": "sire"})]),
    "further columns": lambda frame: frame.assign(born=2020).to_dict("list"),
}


@pytest.mark.parametrize("way", WRITTEN)
def test_ways_of_writing_a_pedigree(way):
    res = linmix.fit(FORMULA, RECORDS, cov={"id": linmix.Pedigree(WRITTEN[way](FRAME))})
    want = linmix.fit(FORMULA, RECORDS, cov={"id": A})
    assert res.deviance == pytest.approx(want.deviance, abs=1e-7)
    effects = res.ranef()["id"].rename(index=int)
    assert len(effects) > 85
    assert_allclose(effects, want.ranef()["id"].loc[effects.index], atol=1e-5)


def test_an_animal_may_be_called_zero():
    pedigree = linmix.Pedigree({"id": [0, 1, 2], "sire": [None, 0, 0], "dam": [None, None, 1]})
    assert pedigree.inbreeding.tolist() == [0, 0, 0.25]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "c", ""), ("b", "a", ""), ("c", "x", "b"), ("d", "c", "")], "'a' is its own ancestor.*'c', 'b', 'a'"),
        ([(1, 1, 0)], "1 is its own ancestor"),
        ([(3, 1, 2), (3, 1, 0)], "lists 3 more than once"),
        ([(1, 0, 0), (None, 1, 0)], "missing in rows 1"),
        ([(1, -9, -9)], "-9 has no row"),
        ([("007", 0, 0), ("008", 7, 0)], "leading zeros"),
        ([(1, 0)], "three columns"),
    ],
)
def test_a_faulty_pedigree(rows, message):
    with pytest.raises(linmix.InputError, match=message):
        linmix.Pedigree(pd.DataFrame(rows))


def test_a_record_of_an_animal_that_is_not_in_the_pedigree():
    with pytest.raises(linmix.InputError, match="not in the pedigree: 999"):
        linmix.fit(FORMULA, RECORDS.replace({"id": {RECORDS.id.iloc[0]: 999}}), cov={"id": linmix.Pedigree(FRAME)})


@pytest.mark.parametrize("many_sires", [0, 10**6])
def test_a_pedigree_that_is_too_large(many_sires, monkeypatch):
    monkeypatch.setattr(ancestry, "MANY_SIRES", many_sires)
    monkeypatch.setattr(limits, "MEMORY_LIMIT", 3 * 10**6)
    pedigree = linmix.Pedigree(simulated_pedigree(4000, founders=1000))
    with pytest.raises(linmix.InputError, match=r"too large.*parents that have several mates"):
        linmix.fit(FORMULA, RECORDS, cov={"id": pedigree})


def test_a_pedigree_after_use_can_be_pickled():
    res = linmix.fit(FORMULA, RECORDS, cov={"id": linmix.Pedigree(FRAME)})
    pd.testing.assert_frame_equal(res.blups(), pickle.loads(pickle.dumps(res)).blups())


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_for_animals_without_records(kind):
    cov, new = {"id": KINDS[kind]()}, pd.DataFrame({"id": [1, 88, 90, 40], "x": 0.5, "pen": [0, 1, 2, 3]})
    res = linmix.fit(f"{FORMULA} + (1 | pen)", RECORDS, cov=cov)
    dense = DenseFit(res, RECORDS, cov=cov)
    X, Z = dense.fixed_matrix(new), dense.matrices.Z(new)
    left = X - Z @ dense.G @ dense.Z.T @ dense.W @ dense.X
    variances = Z @ (dense.G - dense.G @ dense.Z.T @ dense.W @ dense.Z @ dense.G) @ Z.T + left @ dense.cov_beta @ left.T
    predicted = res.predict_interval(new, kind="confidence", se="prediction")
    assert_allclose(predicted.estimate, X @ dense.beta + Z @ dense.b, atol=1e-7)
    assert_allclose(predicted.se**2, variances.diagonal(), atol=1e-7)


def test_a_matrix_is_copied_and_checked_beyond_the_levels_with_rows():
    matrix = A.copy()
    res = linmix.fit(FORMULA, RECORDS, cov={"id": matrix})
    matrix.iloc[-1, :-1] = matrix.iloc[:-1, -1] = np.resize([0.9, -0.9], 89)
    pd.testing.assert_frame_equal(res.blups(), linmix.fit(FORMULA, RECORDS, cov={"id": A}).blups())
    with pytest.raises(linmix.InputError, match="not a covariance matrix"):
        linmix.fit(FORMULA, RECORDS, cov={"id": matrix})


def test_one_record_an_animal_and_no_residual_variance():
    data = FRAME.assign(
        y=np.linalg.cholesky(A).cumsum(1)[:, 9] + A.to_numpy() @ np.random.default_rng(0).normal(size=90)
    )
    with pytest.warns(linmix.FitWarning, match="residual variance is estimated as zero"):
        fits = [linmix.fit("y ~ (1 | id)", data, cov={"id": each}) for each in (linmix.Pedigree(FRAME), A)]
    assert fits[0].deviance == pytest.approx(fits[1].deviance, abs=1e-2)


@pytest.mark.parametrize("kind", ["pedigree", "dense"])
def test_animals_without_records_change_no_test_or_interval(kind):
    """Five sires are few, however many relatives they have."""
    rng, sires = np.random.default_rng(2), [20, 30, 40, 50, 60]
    data = pd.DataFrame({"id": np.repeat(sires, [2, 3, 9, 4, 2]), "y": rng.normal(size=20)})
    data = data.assign(x=data.id / 10 + rng.normal(size=20) / 20, y=data.y + data.id % 20 / 10)
    res, want = (linmix.fit(FORMULA, data, cov={"id": each}) for each in (KINDS[kind](), A.loc[sires, sires]))
    assert any("too few" in note for note in res.notes)
    assert_allclose(res.coef_table(), want.coef_table(), rtol=1e-3)
    assert_allclose(res.blups().se[:5], want.blups().se, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_counted_trait_has_laplaces_likelihood(kind):
    cov, data = KINDS[kind](), RECORDS.assign(y=np.random.default_rng(0).poisson(np.exp(RECORDS.y / 4)))
    res = linmix.fit(FORMULA, data, family="poisson", cov={"id": cov})
    K, X = getattr(cov, "relationship", cov).to_numpy() * res.varcorr.vcov[0], np.c_[np.ones(len(data)), data.x]
    Z, b = np.eye(90)[data.id - 1], res.ranef()["id"].sort_index().Intercept.to_numpy()
    mean = np.exp(X @ res.params + Z @ b)
    score, curvature = Z.T @ (data.y - mean), Z.T * mean @ Z
    assert K.any()
    assert_allclose(b, K @ score, atol=1e-5)
    laplace = (
        -2 * stats.poisson.logpmf(data.y, mean).sum() + b @ score + np.linalg.slogdet(np.eye(90) + K @ curvature)[1]
    )
    assert -2 * res.llf == pytest.approx(laplace, abs=1e-4)
    variances = np.linalg.solve(np.eye(90) + K @ curvature, K).diagonal()
    assert_allclose(res.blups(se="conditional").sort_values("level").se ** 2, variances, rtol=1e-4)
