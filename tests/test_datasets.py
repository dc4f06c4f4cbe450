import numpy as np
import pandas as pd
import pytest

from linmix import InputError, datasets

SHAPES = {
    "Oats": (72, 4),
    "Orthodont": (108, 4),
    "PlantGrowth": (30, 2),
    "Salamanders": (644, 5),
    "cbpp": (56, 4),
    "toenail": (1908, 5),
    "wine": (72, 4),
    "anorexia": (72, 3),
    "bikes_simulated": (2355, 4),
    "fev_data": (800, 10),
    "sleepstudy": (180, 3),
}


@pytest.mark.parametrize("name", datasets.NAMES)
def test_each_load_is_a_whole_fresh_copy(name):
    first = datasets.load(name)
    assert first.shape == SHAPES[name]
    kept = first.copy()
    first.iloc[0] = first.iloc[-1]
    pd.testing.assert_frame_equal(datasets.load(name), kept)


@pytest.mark.parametrize("name", datasets.NAMES)
def test_each_is_described(name):
    assert f'``"{name}"``' in datasets.load.__doc__


def test_numbered_subjects_are_a_factor():
    assert datasets.load("sleepstudy").Subject.cat.categories[0] == 308


@pytest.mark.parametrize(("typed", "meant"), [("sleep", "sleepstudy"), ("OATS", "Oats"), ("bikes", "bikes_simulated")])
def test_a_misspelt_name_gets_the_nearest(typed, meant):
    with pytest.raises(InputError, match=f"no data set '{typed}'. Did you mean '{meant}'"):
        datasets.load(typed)


@pytest.mark.parametrize("name", [None, 3, "", "../xyz"])
def test_anything_else_gets_the_list(name):
    with pytest.raises(InputError, match="The data sets are Oats, Orthodont"):
        datasets.load(name)


def test_simulated_bikes_have_the_likelihood_of_the_real_ones():
    """lme4's ML estimates for the real data, put in the one-way likelihood, give lme4's deviance and BLUPs."""
    mean, tau2, sigma2 = 1.54023, 0.009206, 0.137203
    groups = datasets.load("bikes_simulated").groupby("kerb")["passing distance"]
    n, means = groups.size(), groups.mean()
    within = (n - 1) * (np.log(sigma2) + groups.var() / sigma2)
    between = np.log(sigma2 + n * tau2) + n * (means - mean) ** 2 / (sigma2 + n * tau2)
    assert (within + between + n * np.log(2 * np.pi)).sum() == pytest.approx(2022.7, abs=0.05)
    weight = n * tau2 / (sigma2 + n * tau2)
    expected = [1.694619, 1.589136, 1.506981, 1.492113, 1.418287]
    np.testing.assert_allclose(mean + weight * (means - mean), expected, atol=1e-6)


def test_simulated_distances_are_positive_and_skewed():
    distance = datasets.load("bikes_simulated")["passing distance"]
    assert distance.min() > 0.3
    assert 0.3 < distance.skew() < 1
