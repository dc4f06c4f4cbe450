"""The random terms of `aov`, against projections that are formed as dense matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import linmix
from linmix import InputError
from linmix.inference.aov import henderson, indicators
from tests.conftest import load

MACHINES = "score ~ Machine + (1 | Worker) + (1 | Worker:Machine)"


def unbalanced(seed=0, n=150):
    """Subjects in groups, who meet some items under some conditions. Two sets of subjects share no item."""
    rng = np.random.default_rng(seed)
    id = rng.integers(12, size=n)
    data = pd.DataFrame({"id": id, "group": id % 3, "a": rng.integers(3, size=n), "b": rng.integers(2, size=n)})
    data["item"] = rng.integers(4, size=n) + 4 * (id > 6)
    y = sum(rng.normal(size=12)[data[name]] for name in data) + rng.normal(size=n)
    return data.astype(str).assign(x=rng.normal(size=n), y=y)


def columns(data, term):
    return data[["x"]].to_numpy() if term == "x" else pd.get_dummies(data[term.split(":")].agg(":".join, axis=1)) * 1.0


def projection(data, terms):
    basis = linalg.orth(np.hstack([np.ones((len(data), 1)), *(columns(data, term) for term in terms)]), 1e-10)
    return basis @ basis.T


def check(res, data, projections, random):
    """`projections` holds each term's matrix A, whose sum of squares is yᵀAy."""
    projections = projections | {"Residual": np.eye(len(data)) - projection(data, projections)}
    Z, y = [np.asarray(columns(data, term)) for term in random], data["y"].to_numpy()
    df = np.array([A.trace() for A in projections.values()])
    mean_sq = np.array([y @ A @ y for A in projections.values()]) / df
    expected = np.array([[*(np.trace(z.T @ A @ z) for z in Z), A.trace()] for A in projections.values()]) / df[:, None]
    assert list(res.table.index) == list(projections)
    assert_allclose(res.table[["num_df", "mean_sq"]], np.c_[df, mean_sq], 1e-8)
    assert_allclose(res.expected_mean_squares, expected, 1e-8, 1e-8)
    k = len(random) + 1
    assert_allclose(res.varcorr["vcov"], np.linalg.solve(expected[-k:], mean_sq[-k:]), 1e-7)
    for i, term in enumerate(list(projections)[:-1]):
        null = expected[i] * [name != term for name in [*random, "Residual"]]
        parts = np.linalg.solve(expected[-k:].T, null) * mean_sq[-k:]
        test = [mean_sq[i] / parts.sum(), parts.sum() ** 2 / (parts**2 / df[-k:]).sum()]
        assert_allclose(res.table.loc[term, ["F", "den_df"]].astype(float), test if parts.sum() > 0 else np.nan, 1e-7)


@pytest.mark.parametrize(
    ("fixed", "random"),
    [
        ([], ["id", "item"]),
        (["x", "group", "a", "group:a"], ["item", "id", "id:a"]),
        (["a", "b"], ["id", "id:a", "id:b", "item"]),
    ],
)
def test_type_1(fixed, random):
    data, terms = unbalanced(), fixed + random
    res = linmix.aov("y ~ " + " + ".join([*fixed, *(f"(1 | {term})" for term in random)]), data, type=1)
    added = {term: projection(data, terms[: i + 1]) - projection(data, terms[:i]) for i, term in enumerate(terms)}
    check(res, data, added, random)


def test_type_2_adjusts_for_the_terms_that_do_not_contain_it():
    data = unbalanced(1)
    res = linmix.aov("y ~ x + group * a + (1 | item) + (1 | id) + (1 | id:a)", data)
    containing = {"x": [], "group": ["group:a", "id", "id:a"], "a": ["group:a", "id:a"], "group:a": ["id:a"]}
    containing |= {"item": [], "id": ["id:a"], "id:a": []}
    kept = {term: [other for other in containing if other not in above] for term, above in containing.items()}
    added = {term: projection(data, own) - projection(data, set(own) - {term}) for term, own in kept.items()}
    check(res, data, added, ["item", "id", "id:a"])


def test_type_3_is_the_test_under_sum_coding():
    data = unbalanced(2)
    res = linmix.aov("y ~ x + b + (1 | id) + (1 | id:b)", data, type=3)
    b, id = (np.asarray(columns(data, name)) for name in ("b", "id"))
    coded = {"x": data[["x"]].to_numpy(), "b": b[:, 1:] - b[:, :1], "id": id[:, 1:] - id[:, :1]}
    coded["id:b"] = coded["id"] * coded["b"]

    def without(term):
        X = np.hstack([np.ones((len(data), 1)), *(each for name, each in coded.items() if name != term)])
        return X @ np.linalg.pinv(X)

    check(res, data, {term: without(None) - without(term) for term in coded}, ["id", "id:b"])


@pytest.mark.parametrize("type", [1, 2, 3])
def test_a_balanced_design_has_the_estimates_and_tests_of_reml(type):
    res, fit = linmix.aov(MACHINES, load("Machines"), type=type), linmix.fit(MACHINES, load("Machines"))
    pd.testing.assert_frame_equal(res.varcorr, fit.varcorr, rtol=1e-5)
    assert res.table["error"].tolist() == ["Worker:Machine", "Worker:Machine", "Residual", ""]
    assert_allclose(res.table.loc["Machine", ["F", "p"]].astype(float), fit.anova().loc["Machine", ["F", "p"]], 1e-4)
    pd.testing.assert_frame_equal(res.emmeans("Machine").table, fit.emmeans("Machine").table)


@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize("random", ["(1 | batch / cask)", "(1 | sample) + (1 | batch)"])
def test_a_nested_term_follows_the_outer_one_however_it_is_written(random, type):
    res = linmix.aov(f"strength ~ {random}", load("Pastes"), type=type)
    assert_allclose(res.expected_mean_squares, [[6, 2, 1], [0, 2, 1], [0, 0, 1]])


def test_three_crossed_factors_have_a_quasi_f():
    data = pd.MultiIndex.from_product([range(3)] * 3, names=list("abc")).to_frame(index=False)
    data["y"] = np.random.default_rng(0).normal(size=27)
    res = linmix.aov("y ~ (1 | a) + (1 | b) + (1 | c) + (1 | a:b) + (1 | a:c) + (1 | b:c)", data)
    assert res.table.loc["a", "error"] == "a:b + a:c - Residual"


def test_a_negative_estimate_is_shown_with_a_note():
    res = linmix.aov("Yield ~ (1 | Batch)", load("Dyestuff2"))
    assert_allclose(res.varcorr["vcov"], [-1.321912768, 14.9458896])
    assert "'Batch' is negative" in res.notes[0]
    assert "-1.32" in str(res)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ id + (1 | group)", "no variance to estimate"),
        ("y ~ id + (1 | id)", "either fixed or random"),
        ("y ~ (1 | id) + (1 | x)", "cannot be told from the residual"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(InputError, match=message):
        linmix.aov(formula, unbalanced())


def test_limits(monkeypatch):
    monkeypatch.setattr(indicators, "MAX_CROSSED_LEVELS", 3)
    monkeypatch.setattr(henderson, "MAX_TYPE_III_LEVELS", 11)
    with pytest.raises(InputError, match="at most 3 levels"):
        linmix.aov("y ~ (1 | id) + (1 | item)", unbalanced())
    with pytest.raises(InputError, match="limited to 11 levels"):
        linmix.aov("y ~ (1 | id)", unbalanced(), type=3)
