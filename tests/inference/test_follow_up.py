"""Tests, contrasts, letters and effect sizes of means: against emmeans, closed forms and SciPy's distributions."""

import itertools
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import linmix
from linmix import InputError
from linmix.inference.estimates.r2_icc import variance_parts
from linmix.inference.prediction import max_t
from linmix.inference.prediction.letters import letter_display
from tests.inference.kinds import DATA, KINDS, fitted
from tests.insides import fitted_state
from tests.reference.values import cases

EMMEANS = {case["kind"]: case for case in cases("follow_up")}
OATS = linmix.datasets.load("Oats").assign(dose=lambda d: pd.Categorical(d.nitro))
UNBALANCED = OATS[np.arange(1, 73) % 7 != 0]
GAP = UNBALANCED.query("Variety != 'Victory' or nitro < 0.6")
SPLIT_PLOT, BLOCKS = "yield ~ dose * Variety + (1 | Block/Variety)", " ~ dose * Variety + Block"
MEANS = {
    "satterthwaite": lambda: linmix.fit(SPLIT_PLOT, UNBALANCED).emmeans("~ dose | Variety", ddf="satterthwaite"),
    "kenward_roger": lambda: linmix.fit(SPLIT_PLOT, UNBALANCED).emmeans("~ dose | Variety", ddf="kenward-roger"),
    "robust": lambda: linmix.fit("yield" + BLOCKS, UNBALANCED).emmeans("~ dose | Variety", robust="HC3"),
    "empty_cell": lambda: linmix.fit("yield" + BLOCKS, GAP).emmeans("~ dose | Variety"),
    "slopes": lambda: linmix.fit(SPLIT_PLOT.replace("dose", "nitro"), UNBALANCED).emtrends(
        "~ Variety", "nitro", ddf="kenward-roger"
    ),
    "ratios": lambda: linmix.fit("log(yield)" + BLOCKS, UNBALANCED).emmeans("~ dose | Variety", type="response"),
}
CALLS = {
    "means": lambda e: e.test(adjust="sidak"),
    "pairs": lambda e: e.pairs(),
    "poly": lambda e: e.contrast("poly"),
    "consecutive": lambda e: e.contrast("consecutive"),
    "effect": lambda e: e.contrast("effect"),
    "one_family": lambda e: e.pairs().test(by=[], adjust="holm"),
    "greater": lambda e: e.pairs("bonferroni").test(side="greater"),
    "dunnett_less": lambda e: e.contrast("control").test(side="less"),
    "equivalence": lambda e: e.pairs("none").test(margin=25),
    "non_inferiority": lambda e: e.pairs("none").test(margin=25, side="greater"),
    "twice": lambda e: e.pairs().pairs(by="contrast"),
}


@cache
def means_of(kind):
    return MEANS[kind]()


@pytest.mark.parametrize(("kind", "call"), [(k, c) for k in MEANS for c in CALLS if EMMEANS[k][c]])
def test_as_emmeans(kind, call):
    table, wanted = CALLS[call](means_of(kind)).table, pd.DataFrame(EMMEANS[kind][call]).astype(float)
    sampled = call in ("consecutive", "dunnett_less")  # emmeans integrates those by simulation, on rounded df
    for name in ("estimate", "se", "df", "t"):
        assert_allclose(table[name], wanted[name], rtol=2e-4, err_msg=name)
    assert_allclose(table.p, wanted.p, rtol=1e-3, atol=2e-3 if sampled else 1e-9)
    limits = table[["lower", "upper"]].replace([-np.inf, np.inf], np.nan)  # as JSON has them
    assert_allclose(limits, wanted[limits.columns], atol=(0.02 if sampled else 1e-3) * table.se.max())


@pytest.mark.parametrize("kind", MEANS)
def test_joint_tests_as_emmeans(kind):
    table, wanted = means_of(kind).joint_test(), EMMEANS[kind]["joint"]
    assert table.num_df.tolist() == np.ravel(wanted["df1"]).tolist()
    assert_allclose(table.F, wanted["F.ratio"], rtol=1e-3)
    assert_frame_equal(means_of(kind).pairs().joint_test(), table)


@pytest.mark.parametrize("options", [{}, {"ddf": "satterthwaite"}, {"ddf": "kenward-roger"}, {"robust": "CR2"}])
def test_the_coefficients_give_the_fits_own_tests(options):
    res = linmix.fit(SPLIT_PLOT, UNBALANCED)
    contrasts = res.emmeans("dose", **options).contrast("poly")
    wanted = res.t_test(contrasts.L, **options)
    assert_allclose(contrasts.table[wanted.columns], wanted, rtol=1e-7)
    assert_allclose(contrasts.joint_test().iloc[0], res.f_test(contrasts.L, **options), rtol=1e-7)
    assert_allclose(np.diag(contrasts.cov()), wanted.se**2)


def test_the_covariance_is_that_of_the_table():
    res = linmix.fit("log(yield)" + BLOCKS, GAP)
    link, back = res.emmeans("dose"), res.emmeans("dose", type="response")
    assert link.L.iloc[3].isna().all()
    assert_allclose(link.cov(), link.L @ res.cov_params() @ link.L.T, atol=1e-12)
    assert_allclose(back.cov(), link.cov() * np.outer(back.table.estimate, back.table.estimate))


def test_means_that_are_not_estimable_may_have_a_joint_test():
    res = linmix.fit("yield ~ Block + dose * Variety", GAP)
    assert not res.emmeans("Block").table.estimable.any()
    assert_allclose(res.emmeans("Block").joint_test().iloc[0], res.anova().loc["Block", ["num_df", "den_df", "F", "p"]])


@pytest.mark.parametrize("simple", [True, False])
def test_the_one_sided_multivariate_t(simple):
    root = np.c_[np.diag([1, 2, 0.5, 1]), [1, -1, 1, 1]] if simple else np.random.default_rng(0).normal(size=(4, 5))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    distribution, law = max_t.of_correlated(root @ root.T, 1), stats.multivariate_t(shape=root @ root.T, df=9)
    t = np.r_[-1, 0, 1, distribution.quantiles(np.array([9.0]), 0.05)]
    wanted = [1 - law.cdf([each] * 4, maxpts=50_000, random_state=0) for each in t]
    assert_allclose(distribution.beyond(t, np.full(4, 9.0)), wanted, atol=1e-3)
    assert wanted[-1] == pytest.approx(0.05, abs=3e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda e, adjust: e.pairs(adjust).test(by=[]),
        lambda e, adjust: e.pairs(adjust).test(by="contrast"),
        lambda e, adjust: e.pairs(adjust).test(side="less"),
        lambda e, adjust: e.pairs(adjust).test(margin=20),
        lambda e, adjust: e.contrast("control", adjust=adjust),
        lambda e, adjust: e.test(100, adjust=adjust),
    ],
)
def test_tukey_gives_way_to_sidak(call):
    asked, sidak = (call(means_of("satterthwaite"), adjust) for adjust in ("tukey", "sidak"))
    assert_frame_equal(asked.table, sidak.table)
    assert "takes the place of Tukey's" in repr(asked)


def test_families_of_one_test_say_that_nothing_was_adjusted():
    pairs = linmix.fit("y ~ arm * factor(t)", DATA).emmeans("arm", by="t").pairs("holm")
    assert "not adjusted. To adjust across them, call test(by=[])" in " ".join(pairs.notes)
    assert "not adjusted" not in " ".join(pairs.test(by=[]).notes)
    single = linmix.fit("distance ~ Sex", linmix.datasets.load("Orthodont")).emmeans("Sex").pairs()
    assert "adjust" not in " ".join(single.notes)
    assert_allclose(pairs.table.p, pairs.test(adjust="none").table.p)


def test_a_column_that_was_logged_beforehand_has_no_transform_to_undo():
    res = linmix.fit("logged ~ Variety", OATS.assign(logged=np.log(OATS["yield"])))
    pairs = res.emmeans("Variety", type="response").pairs()
    assert "differences, not ratios" in " ".join(pairs.notes)
    assert_frame_equal(pairs.table, res.emmeans("Variety").pairs().table)


def test_equivalence_is_the_larger_of_two_one_sided_tests():
    pairs = means_of("ratios").pairs("none")
    tested = pairs.test(margin=np.log(1.25))
    above, below = pairs.test(np.log(0.8), "greater").table.p, pairs.test(np.log(1.25), "less").table.p
    assert_allclose(tested.table.p, np.maximum(above, below))
    assert "between 0.8 and 1.25" in " ".join(tested.notes)


@pytest.mark.parametrize(
    ("response", "inverse"),
    [("1/v", lambda x: 1 / x), ("v^-1", lambda x: 1 / x), ("I(-1000 / (v + 2))", lambda x: -1000 / x - 2)],
)
def test_a_reciprocal_is_undone(response, inverse):
    res = linmix.fit(f"{response} ~ arm + (1 | id)", DATA.assign(v=DATA.y + 20))
    for call in (lambda type: res.emmeans("arm", type=type).table, lambda type: res.predict_interval(type=type)):
        link, back = call("link"), call("response")
        assert_allclose(back.estimate, inverse(link.estimate))
        assert_allclose(back[["lower", "upper"]], np.sort(inverse(link[["lower", "upper"]])))
        assert_allclose(back.se, abs(inverse(link.estimate + 1e-5 * link.se) - back.estimate) * 1e5, rtol=1e-4)
    assert_allclose(res.predict(type="response"), inverse(res.predict()))


def test_an_interval_of_a_reciprocal_that_holds_zero_has_no_upper_end():
    table = linmix.fit("1 / y ~ 1", {"y": [1, 50, 90]}).emmeans(type="response").table.iloc[0]
    assert 0 < table.lower < table.estimate < table.upper == np.inf


def test_a_formula_names_the_means():
    res = linmix.fit("yield ~ factor(nitro) * `a b` + Block", OATS.rename(columns={"Variety": "a b"}))
    for text, names, by in [("~factor(nitro):`a b`|Block", ("nitro", "a b"), ("Block",)), (" ~ 1", (), ())]:
        assert (res.emmeans(text).names, res.emmeans(text).by) == (names, by)
    with pytest.raises(InputError, match=r"call \.pairs\(\)"):
        res.emmeans("pairwise ~ nitro")


def test_labels_are_rounded_and_stay_distinct():
    at = {"x": [-0.977950773088673, 1.00001234567, 1.00004234567, 2020.25]}
    labels = fitted("slopes")[0].emmeans("x", at=at).contrast("consecutive", adjust="none").table.index
    assert labels.tolist() == ["x1.00001 - x-0.977951", "x1.00004 - x1.00001", "x2020.25 - x1.00004"]


def test_contrasts_of_contrasts_are_the_interaction():
    res = linmix.fit("y ~ arm * factor(t) + (1 | id)", DATA)
    twice = res.emmeans("arm", by="t").pairs(reverse=True).contrast("control", by="contrast")
    assert twice.table.index.names == ["contrast1", "contrast"]
    assert twice.table.index[0] == ("t1 - t0", "b - a")
    assert_allclose(twice.table.estimate, res.params.iloc[-3:])


@pytest.mark.parametrize("seed", range(20))
def test_letters_are_shared_by_exactly_the_pairs_that_are_alike(seed):
    rng = np.random.default_rng(seed)
    x, se = np.sort(rng.normal(size=12)), rng.uniform(0.05, 0.6, 12)
    alike = abs(x[:, None] - x) < 2 * np.hypot(se[:, None], se)
    letters = letter_display(alike)
    assert [[bool(set(a) & set(b)) for a in letters] for b in letters] == alike.tolist()


def test_letters_follow_the_pairs_in_each_family():
    means = means_of("empty_cell")
    letters, p = means.letters().letters, means.pairs().table.p
    assert letters[0.6, "Victory"] == ""
    for variety, own in letters.groupby("Variety"):
        for (a, b), each in zip(itertools.combinations(own, 2), p.xs(variety, level="Variety"), strict=True):
            assert bool(set(a) & set(b)) == (each >= 0.05)


def test_cohens_d_of_two_samples_has_the_exact_interval():
    data = DATA.assign(y=DATA.y + (DATA.arm == "a"))
    a, b = (data.y[data.arm == arm] for arm in "ab")
    t, unit = stats.ttest_ind(a, b).statistic, np.sqrt(1 / len(a) + 1 / len(b))
    means = linmix.fit("y ~ arm", data).emmeans("arm")
    for reverse, sign in ((False, 1), (True, -1)):
        d = means.pairs(reverse=reverse).effect_size().iloc[0]
        assert d.estimate == pytest.approx(sign * t * unit)
        assert_allclose(stats.nct.cdf(sign * t, len(data) - 2, [d.lower / unit, d.upper / unit]), [0.975, 0.025], 1e-6)


def test_many_pairs_get_the_limits_that_each_would_alone():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": rng.integers(20, size=90), "g": np.arange(90) // 3})
    data["y"] = data.f + 3 * rng.normal(size=30)[data.g] + rng.normal(size=90)
    means = linmix.fit("y ~ factor(f) + (1 | g)", data).emmeans("f")
    pairs, k = means.pairs(), len(means.table)
    table, few = pairs.table.iloc[:3], means.contrast("control", adjust="none")
    assert_allclose((table.upper - table.estimate) / table.se * 2**0.5, stats.studentized_range.isf(0.05, k, table.df))
    assert_allclose(pairs.effect_size()[["lower", "upper"]][: k - 1], -few.effect_size()[["upper", "lower"]], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_cohens_d_is_in_units_of_the_total_sd(kind):
    res = fitted(kind)[0]
    slope = pickle.loads(pickle.dumps(res.emtrends(var="x")))
    d = slope.effect_size().iloc[0]
    assert d.lower < d.estimate < d.upper
    assert (d.lower * d.upper > 0) == (slope.test().table.p.iloc[0] < 0.05)
    assert slope.table.estimate.iloc[0] / d.estimate == pytest.approx(
        np.sqrt(sum(np.hstack(variance_parts(fitted_state(res))[1:])))
    )


@pytest.mark.parametrize("how", ["aov", "us"])
def test_cohens_d_at_one_visit_has_the_sd_of_that_visit(how):
    data = linmix.datasets.load("Orthodont")
    res = linmix.aov("distance ~ Sex * age + Error(Subject / age)", data)
    if how == "us":
        res = linmix.fit("distance ~ Sex * factor(age)", data, residual="us(age | Subject)")
    alone = {age: linmix.fit("distance ~ Sex", rows) for age, rows in data.groupby("age")}
    wanted = pd.concat(each.emmeans("Sex").pairs().effect_size() for each in alone.values())
    by_age = pickle.loads(pickle.dumps(res.emmeans("Sex", by="age").pairs())).effect_size()
    assert_allclose(by_age[wanted.columns], wanted, atol=1e-4)
    assert_allclose(res.emmeans("Sex", at={"age": 12}).pairs().effect_size(), wanted.iloc[[2]], atol=1e-4)
    variances = np.array([each.scale for each in alone.values()])
    change = res.emmeans("age").contrast("control").effect_size()
    assert_allclose(change["sd"] ** 2, (variances[0] + variances[1:]) / 2, rtol=1e-4)
    overall = res.emmeans("Sex").pairs()
    assert_allclose(overall.effect_size().estimate, overall.table.estimate / variances.mean() ** 0.5, rtol=1e-4)


def test_cohens_d_of_groups_with_their_own_variances_has_the_mean_of_two():
    data = linmix.datasets.load("PlantGrowth")
    groups = data.groupby("group", observed=True).weight
    mean, variance = groups.mean().to_numpy(), groups.var().to_numpy()
    d = linmix.fit("weight ~ group", data, variance="~ group").emmeans("group").contrast("control").effect_size()
    assert_allclose(d.estimate, (mean[1:] - mean[0]) / np.sqrt((variance[1:] + variance[0]) / 2), rtol=1e-4)


def test_only_coefficients_that_sum_to_zero_make_a_ratio():
    means = linmix.fit("log(yield) ~ Variety", OATS).emmeans("Variety", type="response")
    a, b, c = means.table.estimate
    for weights, wanted, note in [
        ([1, -0.5, -0.5], a / np.sqrt(b * c), "Estimates are ratios"),
        ([0.5, 0.5, 0], np.sqrt(a * b), "Back-transformed"),
        ([1, 1, 0], np.log(a * b), "on the scale of log(yield)"),
    ]:
        own = means.contrast({"own": weights})
        assert own.table.estimate.item() == pytest.approx(wanted)
        assert note in own.as_text() and ("ratios" in own.as_latex()) == (sum(weights) == 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.test(margin=-1), "positive number"),
        (lambda e: e.test(margin=(0.8, 1.25)), "their centre as null="),
        (lambda e: e.test(null=np.nan), "finite number"),
        (lambda e: e.test(side=">"), "'greater'"),
        (lambda e: e.test(by="variety"), "Did you mean 'Variety'"),
        (lambda e: e.contrast("consec"), "'consecutive'"),
        (lambda e: e.contrast("poly", ref=0), "ref= names the control"),
        (lambda e: e.joint_test(by=["dose", "Variety"]), "only one mean"),
        (lambda e: e.contrast({"c": [1, -1, 0, 0]}).pairs(), "pass by='contrast'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(means_of("satterthwaite"))


def test_trends_say_in_which_order_they_take_the_levels():
    doses = OATS.assign(dose=OATS.nitro.map({0.0: "none", 0.2: "low", 0.4: "medium", 0.6: "high"}))
    means = linmix.fit("yield ~ dose", doses).emmeans("dose")
    trends = means.contrast("poly")
    assert "in the order 'high', 'low', 'medium', 'none'." in " ".join(trends.notes)
    assert_allclose(trends.table.estimate["linear"], means.table.estimate @ [-3, -1, 1, 3])


def test_effect_sizes_of_ratios_say_that_they_are_differences():
    res = linmix.fit("log(yield) ~ Variety", OATS)
    ratios, differences = (res.emmeans("Variety", type=type).pairs().effect_size() for type in ("response", "link"))
    assert_allclose(ratios, differences)
    assert "difference a - b" in ratios.notes[-1] and "a - b" not in " ".join(differences.notes)
