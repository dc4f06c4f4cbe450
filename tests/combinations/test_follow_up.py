"""Each call that follows up marginal means, on every kind of model. With two arms, all are the one test of `arm`."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy import stats

from tests.combinations import family_cases
from tests.combinations.cases import KINDS, MODELS, assert_close, case_of
from tests.combinations.test_reports import assert_draws, assert_well_formed

pytestmark = pytest.mark.filterwarnings("ignore::linmix.FitWarning")
WITH_ARMS = [kind for kind, (model, _) in KINDS.items() if "arm" in MODELS[model][0]]


@cache
def means_of(kind):
    """The means on the scale of the fit, and the row of the coefficient table that is their difference.

    The default tests correct some rows and not others, so that no one covariance matrix gives all their errors.
    """
    res = (case_of(*KINDS[kind]) if kind in KINDS else family_cases.case_of(kind.removeprefix("family: "))).res
    return res.emmeans("~ arm", ddf="satterthwaite"), res.coef_table("satterthwaite").loc["arm[T.b]"]


@pytest.fixture(params=[*WITH_ARMS, *(f"family: {name}" for name in family_cases.MODELS)])
def arms(request):
    return means_of(request.param)


def test_pairs(arms):
    means, arm = arms
    pairs = pickle.loads(pickle.dumps(means)).pairs(reverse=True)
    assert_close(pairs.table[arm.index].iloc[0], arm, 1e-4)
    assert all("Intervals cover" in page for page in assert_well_formed(pairs.table))


def test_contrast(arms):
    means, arm = arms
    for which in ("control", "poly", "consecutive", {"b less a": [-1, 1]}):
        assert_close(means.contrast(which).table[["t", "p"]].iloc[0], arm[["t", "p"]], 1e-4)


def test_test(arms):
    means, arm = arms
    equivalence = means.pairs().test(margin=abs(arm.estimate) + 2 * arm.se)
    assert_close(equivalence.table.p, [stats.t.sf(2, arm.df)], 1e-4)


def test_joint_test(arms):
    means, arm = arms
    assert_close(means.joint_test()[["den_df", "F", "p"]].iloc[0], [arm.df, arm.t**2, arm.p], 1e-4)


def test_letters(arms):
    means, arm = arms
    assert means.letters().letters.nunique() == 1 + (arm.p < 0.05)


def test_cov(arms):
    means, arm = arms
    assert_close(np.diff(np.diff(means.cov().to_numpy()).T), [[arm.se**2]])
    assert_close(means.L.diff().iloc[1], means.L.columns == "arm[T.b]")


def test_plot(arms):
    assert_draws(arms[0].plot, arms[0].table.estimate)
