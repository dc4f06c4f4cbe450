"""Variances that cannot be told apart: whatever rests on Var(y) alone is right, and the rest says that it is not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix import FitWarning
from tests.structured import trial

pytestmark = pytest.mark.filterwarnings("ignore:The data cannot divide")


def replicate_design(sequences):
    """A simulated crossover of a test and a reference formulation."""
    rng, rows = np.random.default_rng(0), []
    for subject, sequence in enumerate(np.resize(sequences, 36)):
        own = dict(zip("RT", rng.multivariate_normal([0, 0.2], [[1, 0.6], [0.6, 1.2]]), strict=True))
        for period, arm in enumerate(sequence):
            y = own[arm] + rng.normal() * (0.5 if arm == "R" else 0.7)
            rows.append((subject, sequence, period, arm, y))
    return pd.DataFrame(rows, columns=["subject", "sequence", "period", "arm", "y"])


PARTIAL, FULL = replicate_design(["TRR", "RTR", "RRT"]), replicate_design(["TRTR", "RTRT"])
CROSSOVER, TRIAL = "y ~ sequence + factor(period) + arm + (0 + arm | subject)", trial().eval("twin = id")
MODELS = {  # the data, a confounded model, and one with the same Var(y) that is not
    "partial replicate": (PARTIAL, (CROSSOVER, {"variance": "~ arm"}), (CROSSOVER, {})),
    "intercept beside us": (
        TRIAL,
        ("y ~ x + arm + (1 | id)", {"residual": "us(t | id)"}),
        ("y ~ x + arm", {"residual": "us(t | id)"}),
    ),
    "duplicate terms": (TRIAL, ("y ~ x + arm + (1 | id) + (1 | twin)", {}), ("y ~ x + arm + (1 | id)", {})),
}


@pytest.fixture(scope="module", params=MODELS)
def pair(request):
    data, *models = MODELS[request.param]
    return [linmix.fit(formula, data, **options) for formula, options in models]


@pytest.mark.parametrize("ddf", [None, "satterthwaite", "kenward-roger"])
def test_the_fixed_effects_are_those_of_the_identified_model(pair, ddf):
    assert_allclose(*(res.coef_table(ddf=ddf) for res in pair), rtol=1e-3, atol=1e-6)
    assert_allclose(*(res.anova(ddf=ddf).p for res in pair), rtol=1e-3, atol=1e-6)


def test_so_are_their_profiles(pair):
    assert_allclose(*(res.conf_int(method="profile") for res in pair), atol=1e-3)


def test_the_criteria_count_what_the_data_determine(pair):
    assert_allclose(*([res.deviance, res.aic, res.bic] for res in pair), atol=1e-4)
    assert linmix.compare(*pair).p.isna().all()


def test_what_rests_on_the_division_warns(pair):
    res = pair[0]
    for call in (res.icc, res.r2, res.bootstrap(5, seed=0).varcorr_int):
        with pytest.warns(FitWarning, match="mean nothing alone"):
            call()


def test_the_profile_of_a_duplicate_term_runs_from_zero_to_that_of_their_sum():
    data, *models = MODELS["duplicate terms"]
    both, one = (linmix.fit(formula, data).varcorr_int() for formula, _ in models)
    assert_allclose(both[["lower", "upper"]][:2], [[0, one.upper[0]]] * 2, atol=1e-3)


def test_a_full_replicate_design_determines_every_variance():
    res = linmix.fit(CROSSOVER, FULL, variance="~ arm")
    assert not any("mean nothing" in note for note in res.notes)
    assert res.aic - res.deviance == pytest.approx(2 * (len(res.params) + 5))
