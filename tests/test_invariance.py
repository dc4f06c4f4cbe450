"""Restating a study changes none of its results, but for their labels and units. See `tests/invariance.py`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import linmix
from tests import invariance
from tests.invariance import CHANGES, FEATURES, MODELS, Study, distance

SLOW = {  # the models on which the features that take many fits are tried
    invariance.profiles: ("weighted", "slopes", "variance"),
    invariance.comparisons: ("least squares", "slopes", "crossed", "cs", "known sigma", "relatives", "ar1 errors"),
    invariance.many: ("least squares", "nested", "relatives", "variance"),
}


@cache
def stated(model):
    return Study.of(model, seed=0)


@cache
def expected(model, feature):
    return dict(feature(stated(model)))


@cache
def restated(model):
    """By all the changes at once. Every other model keeps its coding, so that all its coefficients are compared."""
    study, seed = stated(model), list(MODELS).index(model)
    rng = np.random.default_rng(seed)
    left_out = (invariance.renamed, invariance.recoded, invariance.x_shifted, invariance.y_shifted) * (seed % 2)
    for change in CHANGES:
        study = study if change in left_out else change(study, rng)
    return study


def assert_same(model, study, *features):
    for feature in features:
        for name, actual in feature(study):
            assert distance(actual, expected(model, feature)[name]) < 2e-4, f"{feature.__name__}: {name}"


@pytest.mark.parametrize(
    ("model", "feature"),
    [(model, feature) for model in MODELS for feature in FEATURES if model in SLOW.get(feature, MODELS)],
)
def test_all_changes_at_once(model, feature):
    assert_same(model, restated(model), feature)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("model", ["slopes", "ar1 errors"])
def test_each_change_alone(model, change):
    assert_same(model, change(stated(model), np.random.default_rng(1)), invariance.estimates, invariance.anova)


@pytest.mark.parametrize(("model", "x"), [("least squares", (1.7e9, 512)), ("slopes", (1.7e9, 16))])
@pytest.mark.parametrize("y", [(1.7e9, 16), (-1e9, 1)])
def test_a_covariate_and_a_response_that_are_both_timestamps(model, x, y):
    study = replace(stated(model), x=x, y=y)
    assert_same(model, study, invariance.anova, invariance.kenward_roger, invariance.shares, invariance.marginal)


def test_a_far_response_keeps_its_digits_beside_ill_conditioned_columns():
    study = Study.of("slopes", seed=12)
    study = replace(study, terms=(*study.terms, "x:f"))
    actual, wanted = (
        dict(invariance.predictions(each)) for each in (replace(study, x=(1.7e9, 1024), y=(-1e9, 1)), study)
    )
    assert distance(actual["{}"], wanted["{}"]) < 1e-5


def test_another_study_is_seen_to_differ():
    other = Study.of("ar1 errors", seed=0)
    other = replace(other, source=other.source.assign(y=other.source.y + 0.1 * other.source.t))
    for feature in set(FEATURES) - set(SLOW):
        assert max(distance(actual, expected("ar1 errors", feature)[name]) for name, actual in feature(other)) > 2e-3


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_the_seed_of_a_simulated_column_does_not_matter(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 60))
    data = pd.DataFrame({"x": x, "y": y, "g": np.arange(60) // 5})
    assert linmix.fit_many("~ x + (1 | g)", data, ["y"]).status.converged.all()
    assert not linmix.power("~ x + (1 | g)", data, params={"x": 1}, varcorr={"g": 1}, sigma=1, n=5, seed=1).failed.any()


def test_whether_fit_many_takes_a_small_design_does_not_depend_on_the_order_of_its_rows():
    """Some responses of noise have an unbounded likelihood here, and the study's own does not."""
    study = Study.of("errors by arm", seed=3, subjects=12)
    other = invariance.shuffled(study, np.random.default_rng(2))
    fits = linmix.fit_many(f"~ {' + '.join(other.terms)}", other.data, ["y"], **other.arguments)
    assert fits.status.llf["y"] == pytest.approx(study.res.llf)
