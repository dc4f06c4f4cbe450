"""`aov` against R's aov and afex, and on designs and data that are easy to get wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linmix
from linmix import InputError
from tests.conftest import load
from tests.reference.values import cases, key

CASES = cases("aov")
TWO_WITHIN = "rt ~ angle * noise + Error(id / (angle * noise))"
GROWTH = "distance ~ Sex * age + Error(Subject / age)"


def analysed(case):
    data = load(case["data"]).drop(index=[row - 1 for row in case["without"]])
    return linmix.aov(case["formula"], data, type=case["type"])


def by(source):
    own = [case for case in CASES if case["source"] == source]
    return pytest.mark.parametrize("case", own, ids=lambda case: f"{case['formula']}, {case['type']}")


def simulated(subjects, seed=0, **levels):
    """Every subject in every cell, in two groups of unequal size."""
    rng = np.random.default_rng(seed)
    ranges = [range(subjects), *map(range, levels.values())]
    data = pd.MultiIndex.from_product(ranges, names=["id", *levels]).to_frame(index=False)
    noise = rng.normal(size=len(data)) * (1 + data.iloc[:, 1]) + rng.normal(size=subjects)[data["id"]]
    return data.assign(group=np.where(data["id"] % 3, "treated", "control"), y=noise)


@by("aov")
def test_strata_are_those_of_r(case):
    table = analysed(case).table.query("num_df > 0")
    terms = [term.removesuffix(f" ({stratum})") for term, stratum in table["stratum"].items()]
    expected = pd.DataFrame(case["table"])
    assert list(map(key, terms, table["stratum"])) == list(map(key, expected["term"], expected["stratum"]))
    columns = ["sum_sq", "num_df", "den_df", "F", "p"]
    assert_allclose(table[columns], expected[columns].astype(float), 1e-8, 1e-20)


@by("afex")
def test_repeated_measures_are_those_of_afex(case):
    res = analysed(case)
    expected = pd.DataFrame(case["table"]).set_index("term").rename(key).astype(float)
    table = res.table.rename(key).loc[expected.index, expected.columns]
    assert len(res.table) == len(table)
    is_corrected = expected["epsilon_gg"].notna()
    assert_allclose(table.iloc[:, :6], expected.iloc[:, :6], 1e-8)
    for column in expected.columns[6:]:
        # In the second-order term of Mauchly's p, R has the number of cells in one place for that of the contrasts.
        rtol = 0.05 if column == "mauchly_p" else 1e-8
        assert_allclose(table[column][is_corrected], expected[column][is_corrected], rtol)
    assert_allclose(table["p_gg"][~is_corrected], table["p"][~is_corrected])
    means = res.emmeans(case["names"])
    for ours, theirs in [(means.table, case["means"]), (means.pairs().table, case["pairs"])]:
        for column, values in theirs.items():
            assert_allclose(np.sort(abs(ours[column])), np.sort(np.abs(values)), 1e-8, 1e-9)


def test_without_an_error_term_it_is_the_anova_of_least_squares():
    data, formula = load("Moore"), "conformity ~ fcategory * partner.status + fscore"
    for type in (1, 2, 3):
        table = linmix.aov(formula, data, type=type).table
        assert_allclose(table[["sum_sq", "F", "p"]], linmix.fit(formula, data).anova(type)[["sum_sq", "F", "p"]][:-1])


@pytest.mark.parametrize("type", [1, 2, 3])
def test_repeated_measures_agree_with_the_general_strata(type):
    """A copy of a within-subject factor, which Error() does not name, takes the analysis the other way."""
    data = simulated(11, a=3, b=2).assign(x=lambda d: np.sin(d["id"]), c=lambda d: d["b"].astype(str))
    short = linmix.aov("y ~ x + group * a * b + Error(id / (a * b))", data, type=type).table
    general = linmix.aov("y ~ x + group * a * c + Error(id + id:a + id:b + id:a:b)", data, type=type).table
    assert_allclose(general.iloc[:, 1:], short[general.columns[1:]], 1e-9)


@pytest.mark.parametrize("type", [1, 2, 3])
def test_the_last_stratum_is_the_analysis_with_fixed_blocks(type):
    data = simulated(8, a=3, b=2).sample(37, random_state=0).assign(x=lambda d: np.cos(d.index))
    terms = "x + factor(a) * factor(b)"
    table = linmix.aov(f"y ~ {terms} + Error(id)", data, type=type).table.query("stratum == 'Within'")
    expected = linmix.fit(f"y ~ factor(id) + {terms}", data).anova(type).iloc[1:-1]
    assert_allclose(table[expected.columns[2:]], expected.iloc[:, 2:], 1e-9)


def test_order_origin_and_units_change_nothing():
    data = load("md_12.1")
    moved = data.sample(frac=1, random_state=0).assign(rt=lambda d: (d["rt"] + 2.0**30) * 2.0**-70)
    columns = ["F", "p_gg", "mauchly_p", "generalized_eta_sq"]
    assert_allclose(linmix.aov(TWO_WITHIN, moved).table[columns], linmix.aov(TWO_WITHIN, data).table[columns], 1e-5)


def test_large_differences_between_subjects_cost_no_digits():
    data, formula = simulated(9, a=4), "y ~ group * a + Error(id / a)"
    apart = data.assign(y=data["y"] + 1e7 * np.sin(data["id"]))
    for each in (formula, "y ~ group * factor(a) + Error(id)"):
        assert_allclose(linmix.aov(each, apart).table["F"][1:], linmix.aov(each, data).table["F"][1:], 1e-6)


@pytest.mark.parametrize("error", ["id / a", "school / id / a"])
def test_unequal_numbers_of_rows_are_averaged(error):
    trials = simulated(12, a=3, trial=4).assign(school=lambda d: d["id"] // 4).drop(index=[0, 1, 17, 50])
    means = trials.groupby(["school", "id", "group", "a"], as_index=False)["y"].mean()
    res, expected = (linmix.aov(f"y ~ group * a + Error({error})", data) for data in (trials, means))
    pd.testing.assert_frame_equal(res.table, expected.table)
    pd.testing.assert_frame_equal(res.emmeans("a").table, expected.emmeans("a").table)
    assert "from 2 to 4 of them, were averaged" in " ".join(res.notes)


def test_a_missing_cell_is_named_and_the_mixed_model_shown():
    data = load("md_12.1")
    data.loc[(data["id"] == 7) & (data["angle"] == 4) & (data["noise"] == "absent"), "rt"] = np.nan
    with pytest.raises(InputError, match="id 7 has no row for angle = 4, noise = absent, once rows") as refusal:
        linmix.aov(TWO_WITHIN, data)
    call = str(refusal.value).splitlines()[-1].strip()
    assert call == "linmix.fit('rt ~ factor(angle) * noise + (1 | id) + (1 | id:angle) + (1 | id:noise)', data)"
    assert eval(call).nobs == 59


def test_a_cell_that_everybody_lacks_is_named_unless_the_factors_are_nested():
    data = load("md_12.1").query("angle > 0 or noise == 'absent'")
    with pytest.raises(InputError, match="No id has a row for angle = 0, noise = present"):
        linmix.aov(TWO_WITHIN, data)
    assert linmix.aov("rt ~ angle / noise + Error(id / angle / noise)", data).table["num_df"].tolist() == [2, 2]


def test_type_3_where_a_covariate_is_zero_spans_the_strata():
    data = load("Orthodont")
    assert "Centre the covariate" in str(linmix.aov("distance ~ Sex * age + Error(Subject)", data, type="III"))
    centred = linmix.aov("distance ~ Sex * I(age - 11) + Error(Subject)", data, type=3)
    assert centred.table.loc["Sex", "F"] == pytest.approx(9.292099)


def test_subjects_numbered_anew_in_each_group_get_a_note():
    data = simulated(12, a=3).assign(group=lambda d: d["id"] // 6)
    data = data.assign(group=data["group"].astype(str), number=data["id"] % 6)
    (note, *_) = linmix.aov("y ~ group * a + Error(number / a)", data).notes
    assert "Error(group:number / a)" in note
    followed, expected = (linmix.aov(f"y ~ group * a + Error({id} / a)", data) for id in ("group:number", "id"))
    assert_allclose(followed.table.iloc[:, 1:], expected.table.iloc[:, 1:])


def test_a_between_subject_factor_in_error_defines_no_cells():
    data = load("Orthodont")
    table = linmix.aov("distance ~ Sex * age + Error(Subject / (Sex * age))", data).table
    pd.testing.assert_frame_equal(table, linmix.aov(GROWTH, data).table)


def test_more_cells_than_error_df_leave_out_mauchlys_test():
    res = linmix.aov("y ~ a + Error(id / a)", simulated(4, a=8))
    row = res.table.loc["a"]
    assert row[["F", "epsilon_gg", "p_gg", "p_hf"]].notna().all()
    assert row[["mauchly_w", "mauchly_p"]].isna().all()
    assert "no Mauchly's test" in " ".join(res.notes)


def test_huynh_feldts_epsilon_is_capped_in_the_test():
    row = linmix.aov(TWO_WITHIN, load("md_12.1")).table.loc["angle"]
    assert row["epsilon_hf"] > 1
    assert row["p_hf"] == row["p"]


def test_a_pooled_stratum_has_no_correction():
    res = linmix.aov("y ~ a * b + Error(id / a / b)", simulated(10, a=3, b=3))
    assert res.table["epsilon_gg"].notna().tolist() == [True, False, False]
    assert "Error(subject / (a * b))" in " ".join(res.notes)


def test_the_stars_follow_the_corrected_p():
    res = linmix.aov("y ~ a + Error(id / a)", simulated(6, a=6).assign(y=lambda d: d["y"] + 0.62 * d["a"]))
    assert res.table.loc["a", "p"] < 0.05 < res.table.loc["a", "p_gg"]
    assert "*" not in next(line for line in str(res).splitlines() if line.startswith(" a "))


def test_an_error_of_zero_gives_no_test():
    res = linmix.aov("y ~ group + a + Error(id / a)", simulated(6, a=3).assign(y=lambda d: d["id"] ** 2 + d["a"] / 7))
    assert res.table["F"].isna().tolist() == [False, True]
    assert "no test of 'a'" in " ".join(res.notes)


def test_a_contrast_of_repeated_measures_is_a_paired_t_test():
    data = simulated(9, a=3)
    wide = data.pivot(index="id", columns="a", values="y")
    pairs = linmix.aov("y ~ a + Error(id / a)", data).emmeans("a").pairs(adjust="none").table
    assert_allclose(pairs["p"], [stats.ttest_rel(wide[i], wide[j]).pvalue for i, j in [(0, 1), (0, 2), (1, 2)]])


def test_a_joint_test_of_repeated_measures_is_multivariate():
    res = linmix.aov("value ~ treatment * phase * hour + Error(id / (phase * hour))", load("obk.long"))
    test = res.emmeans("phase", by="treatment").pairs().pairs(by="contrast").joint_test(by=[])
    assert_allclose(test[["num_df", "den_df", "F", "p"]], [[4, 22, 4.901, 0.005592]], 2e-4)  # car's Hotelling-Lawley


def test_the_means_of_a_split_plot_have_the_errors_of_their_strata():
    res = linmix.aov("yield ~ factor(nitro) * Variety + Error(Block / Variety)", load("Oats"))
    for name, term, rows in [("Variety", "Variety", 24), ("nitro", "factor(nitro)", 18)]:
        pairs, row = res.emmeans(name).pairs().table, res.table.loc[term]
        assert_allclose(pairs["se"], np.sqrt(2 * row["error_sum_sq"] / row["den_df"] / rows), 1e-5)
        assert_allclose(pairs["df"], row["den_df"], 1e-4)


def test_names_with_spaces_and_a_transformed_response():
    data = load("Orthodont").rename(columns={"Subject": "the child", "age": "age <y>"})
    res = linmix.aov("log(distance) ~ Error(`the child` / `age <y>`) + Sex * `age <y>`", data)
    expected = linmix.aov(GROWTH, load("Orthodont").assign(distance=lambda d: np.log(d["distance"])))
    assert_allclose(res.table["F"], expected.table["F"])
    assert_allclose(
        res.emmeans("Sex", type="response").table["estimate"], np.exp(expected.emmeans("Sex").table["estimate"])
    )
    assert "<y>" not in res.as_html()


def test_a_result_pickles_and_its_table_is_a_copy():
    res = linmix.aov(GROWTH, load("Orthodont"))
    text, table = str(res), res.table
    table["F"] = 0.0
    loaded = pickle.loads(pickle.dumps(res))
    assert str(loaded) == text
    pd.testing.assert_frame_equal(loaded.emmeans("age").table, res.emmeans("age").table)
    assert not hasattr(res, "varcorr")


def test_error_in_fit_names_aov():
    with pytest.raises(InputError, match=r"linmix\.aov"):
        linmix.fit(GROWTH, load("Orthodont"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("distance ~ Sex + Error(Subject) + Error(age)", "one Error"),
        ("distance ~ Sex * Error(Subject)", "one Error"),
        ("distance ~ Sex + Error()", "one Error"),
        ("distance ~ Sex + Error(1)", "columns that group the rows"),
        ("distance ~ Sex + Error(Subject / log(age))", "Only the name of a column"),
        ("distance ~ Sex + Error(subject)", "Did you mean 'Subject'"),
        ("distance ~ Sex + Error(Subject) + (1 | age)", "not both"),
        ("distance ~ age + (age | Subject)", "random intercepts only"),
        ("~ Sex + Error(Subject)", "needs a response"),
        ("I(0 * distance) ~ Sex + Error(Subject)", "is constant"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(InputError, match=message):
        linmix.aov(formula, load("Orthodont"))


@pytest.mark.parametrize("errors", ["id / a * b", "id * a * b"])
def test_a_factor_outside_the_subjects_gets_the_formula_that_tests_it(errors):
    data = simulated(8, a=2, b=3)
    res = linmix.aov(f"y ~ a * b + Error({errors})", data)
    assert np.isnan(res.table.F["b"])
    (advice,) = [note.split("write ")[1].rstrip(".") for note in res.notes if "outside id" in note]
    meant = linmix.aov(f"y ~ a * b + {advice}", data)
    assert meant.table.den_df["b"] == 14 and "outside" not in " ".join(meant.notes)


def test_the_stars_stand_beside_p_when_no_row_is_corrected():
    res = linmix.aov("distance ~ log(age) + Error(Subject / age)", load("Orthodont"))
    assert res.table.p_gg.isna().all()
    assert "p_gg" not in str(res) and "<2e-16 ***" in str(res)


@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize(
    "terms",
    [
        "(x + site) * a + Error(id / a)",
        "site * (x + I(2 * x) + stamp) + a * poly(z, 2) + Error(id / a)",
        "x * a + site * dose + Error(id)",
        "x + dose * z + site * a + (1 | id)",
    ],
)
def test_combining_rows_by_their_covariates_changes_nothing(terms, type, monkeypatch):
    rng, data = np.random.default_rng(0), simulated(60, a=3).astype({"a": str})
    ids = pd.factorize(data["id"])[0]
    x, z, stamp = rng.normal(size=(3, 60))[:, ids]
    site = np.where(ids < 2, "tiny", np.where(ids % 2, "north", "south"))
    data = data.assign(x=x, z=z.round(), stamp=1e6 + stamp, site=site, dose=rng.normal(size=len(ids)), y=data.y + x)
    data = data.sample(frac=1, random_state=0)
    kept = linmix.aov(f"y ~ {terms}", data, type=type)
    monkeypatch.setattr("linmix.inference.aov.patterns.MIN_ROWS", 0)
    combined = linmix.aov(f"y ~ {terms}", data, type=type)
    pd.testing.assert_frame_equal(combined.table, kept.table, rtol=1e-6)
    pd.testing.assert_frame_equal(combined.emmeans("a").pairs().table, kept.emmeans("a").pairs().table, rtol=1e-6)


@pytest.mark.parametrize("origin", [1e4, 1e6])
@pytest.mark.parametrize("error", ["Error(id / a)", "Error(id)", "(1 | id)"])
def test_the_origin_of_a_covariate_takes_no_df_from_another_stratum(error, origin):
    data = simulated(60, a=3).astype({"a": str})
    x, z = np.random.default_rng(0).normal(size=(2, 60))[:, data["id"]]
    formula = f"y ~ group * x + a * z + {error}"
    near, far = (linmix.aov(formula, data.assign(x=x + each, z=z), type=1).table for each in (0, origin))
    pd.testing.assert_frame_equal(far, near, rtol=1e-6)


def test_a_between_subject_factor_as_the_first_stratum_gets_the_formula_that_tests_it():
    data, typed = load("Orthodont"), "distance ~ Sex * age + Error(Sex / Subject / age)"
    assert "write Error(Sex:Subject / age)." in " ".join(linmix.aov(typed, data).notes)
    advised = linmix.aov("distance ~ Sex * age + Error(Sex:Subject / age)", data)
    assert_allclose(advised.table[["F", "p_gg"]], linmix.aov(GROWTH, data).table[["F", "p_gg"]])
    with pytest.raises(InputError, match=r"factor\(age\) \+ \(1 \| Sex:Subject\)'"):
        linmix.aov(typed, data.iloc[1:])
