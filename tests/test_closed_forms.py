"""Designs whose estimates are known exactly: balanced mixed models, NIST's analyses of variance, the bicycles."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy

import linmix
from tests.conftest import load


def mean_squares(formula, data):
    return linmix.fit(formula, data).anova(type=1).mean_sq


def test_one_way():
    data = load("Dyestuff")
    between, within = mean_squares("Yield ~ Batch", data)
    res = linmix.fit("Yield ~ (1 | Batch)", data)
    tau2 = (between - within) / 5
    np.testing.assert_allclose(res.varcorr.vcov, [tau2, within], rtol=1e-7)
    np.testing.assert_allclose(res.bse, np.sqrt(between / 30), rtol=1e-7)
    ml = linmix.fit("Yield ~ (1 | Batch)", data, reml=False)
    np.testing.assert_allclose(ml.varcorr.vcov, [(between * 5 / 6 - within) / 5, within], rtol=1e-7)

    weight = (5 / within) / (5 / within + 1 / tau2)
    shrunk = weight * data.groupby("Batch").Yield.mean() + (1 - weight) * data.Yield.mean()
    np.testing.assert_allclose(res.coef()["Batch"].Intercept, shrunk, rtol=1e-9)
    np.testing.assert_allclose(res.blups(se="conditional").weight, weight, rtol=1e-7)
    np.testing.assert_allclose(res.marginal_cov("A"), tau2 + within * np.eye(5), rtol=1e-7)


def test_nested():
    data = load("Pastes")
    batch, cask, within = mean_squares("strength ~ batch/cask", data)
    vcov = linmix.fit("strength ~ (1 | batch/cask)", data).varcorr.set_index("group").vcov
    expected = {"batch": (batch - cask) / 6, "cask:batch": (cask - within) / 2, "Residual": within}
    assert vcov.to_dict() == pytest.approx(expected, rel=1e-6)


def test_crossed():
    data = load("Penicillin")
    plate, sample, within = mean_squares("diameter ~ plate + sample", data)
    vcov = linmix.fit("diameter ~ (1 | plate) + (1 | sample)", data).varcorr.vcov
    np.testing.assert_allclose(vcov, [(plate - within) / 6, (sample - within) / 24, within], rtol=1e-6)


def test_growth_curves():
    data = load("sleepstudy")
    Z = np.column_stack([np.ones(10), np.arange(10)])
    own, squares, *_ = np.linalg.lstsq(Z, data.pivot(index="Days", columns="Subject", values="Reaction"))
    scale = squares.sum() / (18 * 8)
    cov = np.cov(own) - scale * np.linalg.inv(Z.T @ Z)
    res = linmix.fit("Reaction ~ Days + (Days | Subject)", data)
    np.testing.assert_allclose(res.varcorr.vcov, [cov[0, 0], cov[1, 1], cov[0, 1], scale], rtol=2e-5)


NIST = ["SiRstv", "AtmWtAg", *(f"SmLs{i:02d}" for i in range(1, 10))]


@pytest.mark.parametrize("coding", ["y ~ factor(g)", "y ~ 0 + factor(g)"])
@pytest.mark.parametrize("name", NIST)
def test_nist_analysis_of_variance(name, coding):
    """NIST's Statistical Reference Datasets, which SciPy ships with its tests."""
    lines = (Path(scipy.__file__).parent / "stats/tests/data/nist_anova" / f"{name}.dat").read_text().splitlines()
    certified = float(next(line for line in lines if line.startswith("Between")).split()[-1])
    data = pd.DataFrame([[float(word) for word in line.split()] for line in lines[60:] if line], columns=["g", "y"])
    res = linmix.fit(coding, data)

    # The last three have 13 constant digits, so doubles do not hold the data. The F of the doubles is the most to ask.
    groups = [[Fraction(value) for value in values] for _, values in data.groupby("g").y]
    totals = sum(sum(values) ** 2 / len(values) for values in groups)
    between = totals - sum(map(sum, groups)) ** 2 / len(data)
    within = sum(value**2 for values in groups for value in values) - totals
    exact = float(between / (len(groups) - 1) / (within / (len(data) - len(groups))))
    assert [res.fvalue, res.anova().F.iloc[0]] == pytest.approx([exact, exact], rel=1e-10)
    assert res.fvalue == pytest.approx(certified, rel=2e-4 if name >= "SmLs07" else 1e-8)


@pytest.mark.parametrize(
    ("reml", "printed", "means"),
    [
        (
            False,
            "2028.7 2046.0 -1011.4 2022.7 2352 0.009206 0.09595 0.137203 0.37041 1.54023 0.04363 35.3",
            [1.694619, 1.589136, 1.506981, 1.492113, 1.418287],
        ),
        (
            True,
            "2027 0.01157 0.1076 0.13720 0.3704 1.54008 0.04876 31.59",
            [1.695307, 1.589401, 1.506687, 1.491805, 1.417201],
        ),
    ],
)
def test_bicycles(reml, printed, means):
    res = linmix.fit("`passing distance` ~ (1 | kerb)", load("bikes_simulated"), reml=reml)
    assert set(printed.split()) <= set(str(res).split())
    assert res.coef()["kerb"].Intercept.round(6).tolist() == means
