"""CR2 and HC3 against their definitions, in dense matrices."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import linmix
from linmix.inference.fixed import sandwich
from tests.inference.studies import MODELS, each_model, fitted, study
from tests.oracle import DenseFit


def check(formula, data, codes, cluster=None, **options):
    """The t and F tests, with `cluster` as the user gives it, against the oracle's for the clusters `codes`."""
    res = linmix.fit(formula, data, **options)
    model, rows = DenseFit(res, data, **options), np.eye(len(res.params))
    expected = np.array([[cov[0, 0] ** 0.5, df] for cov, df in (model.cr2(codes, row[None]) for row in rows)])
    assert res.coef_table(robust="CR2", cluster=cluster)[["se", "df"]].to_numpy() == approx(expected, rel=1e-7)
    cov, nu = model.cr2(codes, rows[:2])
    beta, test = res.params.to_numpy()[:2], res.f_test(rows[:2], robust="CR2", cluster=cluster)
    assert [test.F, test.den_df] == approx([beta @ np.linalg.solve(cov, beta) * (nu - 1) / nu / 2, nu - 1], rel=1e-7)


@each_model("crossed")
def test_cr2_clusters_on_the_outermost_factor(name):
    formula, options = MODELS[name]
    check(formula, study(), study()["h" if name == "nested" else "g"], **options)


def test_cr2_on_wider_clusters_and_for_least_squares():
    data = study()
    check(MODELS["weights"][0], data, data.h, cluster=data.h, weights="w")
    check("y ~ x + arm", data, data.g, cluster=data.g.tolist(), weights="w")
    check("y ~ x + g", data, data.g, cluster="g")
    check("y ~ x + arm", data, np.arange(len(data)))


def test_tall_clusters_are_read_in_parts(monkeypatch):
    monkeypatch.setattr(sandwich, "_BATCH_FLOATS", 1)
    data = study(groups=20)
    check("y ~ x + (1 | c)", data, data.c)


def test_a_cluster_of_very_many_rows_gives_the_t_test_of_the_means():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(4), 100_000)
    y = rng.normal(size=4)[g] + rng.normal(size=len(g))
    row = linmix.fit("y ~ (1 | g)", {"y": y, "g": g}).coef_table(robust="CR2").iloc[0]
    assert [row.se, row.df] == approx([stats.sem(y.reshape(4, -1).mean(1)), 3], rel=1e-6)


def test_cr2_of_two_groups_has_welchs_error():
    data = study()
    first, second = (part.y for _, part in data.groupby("dose"))
    t = linmix.fit("y ~ dose", data).coef_table(robust="CR2").t.iloc[1]
    assert t == approx(stats.ttest_ind(second, first, equal_var=False).statistic)


def test_a_leverage_near_one_keeps_its_df():
    data = study()
    dfs = [
        linmix.fit("y ~ x", data.assign(x=data.x.mask(data.index == 0, far))).coef_table(robust="CR2").df.to_numpy()
        for far in (1e3, 1e5)
    ]
    assert dfs[1] == approx(dfs[0], rel=1e-2)
    check("y ~ x", data.assign(x=data.x.mask(data.index == 0, 300)), np.arange(len(data)))


def test_cluster_effects_may_be_fixed():
    data = study()
    within = data[["y", "x"]] - data.groupby("g")[["y", "x"]].transform("mean")
    with pytest.warns(linmix.FitWarning, match="single cluster"):
        table = linmix.fit("y ~ x + factor(g)", data).coef_table(robust="CR2", cluster="g")
    assert table.drop("x").se.isna().all()
    assert_frame_equal(table.loc[["x"]], linmix.fit("y ~ 0 + x", within).coef_table(robust="CR2", cluster=data.g))


@pytest.mark.parametrize(("robust", "random"), [("CR2", " + (1 | g)"), ("CR2", ""), ("HC3", "")])
def test_what_rests_on_one_cluster_has_no_robust_test(robust, random):
    data = study()
    data.loc[data.g == 0 if random else 0, "arm"] = "Single"  # the reference level
    res = linmix.fit(f"y ~ arm + x{random}", data)
    with pytest.warns(linmix.FitWarning, match="rests on a single"):
        table, means = res.coef_table(robust=robust), res.emmeans("arm", robust=robust)
        pairs, dunnett = means.pairs().table, means.contrast("control", ref="b").table
        # Neither row is far from robust, but their difference is the contrast with the reference level.
        joint = res.f_test("x + 0.001 * arm[T.a] = 0, x = 0", robust=robust)
    assert table[["se", "df", "t", "p"]].drop("x").isna().all(axis=None) and table.loc["x"].notna().all()
    assert table.estimate.notna().all() and np.isnan(joint.p)
    assert means.table.lower.isna().tolist() == [True, False, False, False]
    assert pairs.p.isna().tolist() == [True] * 3 + [False] * 3 and dunnett.p.isna().tolist() == [True, False, False]
    assert 0 < res.f_test("arm[T.a] = arm[T.b] = arm[T.c]", robust=robust).p < 1


def test_robust_df_are_at_most_the_clusters_less_one():
    data = study(groups=6).assign(cluster=lambda d: d.index % 3)
    for right in ("x", "x * z * w", "0 + x"):
        res = linmix.fit(f"y ~ {right}", data)
        assert (res.coef_table(robust="CR2", cluster=data.cluster).df <= 2).all()
        assert res.f_test("x = 0", robust="CR2", cluster=data.cluster).den_df <= 2
    known = linmix.fit("y ~ x", data, sigma=1)
    assert (known.coef_table(robust="HC3").df == len(data) - 2).all()
    assert known.f_test("x = 0", robust="HC3").den_df == len(data) - 2


def test_hc3_is_the_jackknife():
    data = study().head(25)
    res = linmix.fit("y ~ x + z", data, weights="w")
    moves = [linmix.fit("y ~ x + z", data.drop(i), weights="w").params - res.params for i in data.index]
    table = res.coef_table(robust="HC3")
    assert table.se.to_numpy() == approx(np.linalg.norm(moves, axis=0)) and (table.df == 22).all()


def test_clusters_line_up_with_the_input():
    data = study().assign(site=lambda d: "s" + d.h.astype(str))
    expected = linmix.fit("y ~ x + (1 | g)", data.iloc[1:]).coef_table(robust="CR2", cluster=data.h.iloc[1:])
    data.loc[0, ["y", "site"]] = None
    res = linmix.fit("y ~ x + (1 | g)", data.sample(frac=1, random_state=0))
    assert_frame_equal(res.coef_table(robust="CR2", cluster=data.site), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("crossed", {}, "effects of g cross c"),
        ("nested", {"cluster": "g"}, "effects of h cross g"),
        ("slopes", {"cluster": "h"}, r"cluster=data\['h'\]"),
        ("slopes", {"cluster": [1, 2]}, "for each of"),
        ("slopes", {"cluster": 3}, "for each of"),
        ("slopes", {"cluster": study().g * 0}, "at least two"),
        ("slopes", {"cluster": study().g.where(lambda g: g.index != 4)}, "missing in rows that the fit uses: 4"),
        ("slopes", {"cluster": pd.Series([[1]] * len(study()))}, "compound"),
        ("slopes", {"robust": "HC3"}, "independent rows"),
        ("slopes", {"robust": "CR1"}, "robust must be"),
        ("slopes", {"robust": None, "cluster": "g"}, "robust='CR2'"),
        ("slopes", {"ddf": "kenward-roger"}, "does not combine"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(linmix.InputError, match=message):
        fitted(name).coef_table(**{"robust": "CR2"} | options)


def test_too_few_clusters_or_too_many_effects_are_refused(monkeypatch):
    data = study()
    with pytest.raises(linmix.InputError, match="too few"):
        fitted("slopes").f_test(np.eye(4), robust="CR2", cluster=data.g // 3)
    monkeypatch.setattr(sandwich, "MAX_EFFECTS", 3)
    with pytest.raises(linmix.InputError, match="at most 3 random effects"):
        fitted("slopes").coef_table(robust="CR2", cluster=data.h)
