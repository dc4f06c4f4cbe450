"""Tables are pandas frames in every way, and print for a reader."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linmix
from linmix.report.result_table import ResultTable
from tests.conftest import load


@pytest.fixture(scope="module")
def growth():
    return linmix.fit("distance ~ age * Sex + (1 | Subject)", load("Orthodont"))


def words(table, row):
    return str(table).splitlines()[row].split()


def test_every_column_prints_with_stars_and_notes(growth):
    with pd.option_context("display.width", 20, "display.max_columns", 2):
        table = growth.anova()
        assert words(table, 0) == ["Type", "II", "sum_sq", "mean_sq", "num_df", "den_df", "F", "p"]
        assert words(table, 2) == ["Sex", "17.9", "17.9", "1", "25", "9.29", "0.0054", "**"]
    for text in (str(table), table._repr_html_(), table.as_latex(), table[["F", "p"]].iloc[1:].as_latex()):
        assert "Satterthwaite" in text
        assert "9.29" in text
        assert "9.292" not in text
    assert table.loc["Sex", "F"] == pytest.approx(9.292099)


@pytest.mark.parametrize(
    "use",
    [
        lambda t: t,
        lambda t: t[["F", "p"]].iloc[1:],
        lambda t: t.loc[t["p"] > 1],
        lambda t: t[[]],
        lambda t: 2 * t - t.mean(),
        lambda t: t.round(2),
        lambda t: t.T,
        lambda t: t.describe(),
        lambda t: t.isna(),
        lambda t: t.reset_index().melt("index"),
        lambda t: t.groupby("den_df").sum(),
        lambda t: t.convert_dtypes(),
        lambda t: t.assign(p=t["p"].map("{:.2f}".format), day=pd.Timestamp(0)),
        lambda t: pd.concat([t, t], keys=["a", "b"]),
        lambda t: pd.concat([t, t], axis=1),
        lambda t: pd.concat([t, t], axis=1, keys=["a", "b"]),
        lambda t: pickle.loads(pickle.dumps(t)),
        lambda t: pd.read_csv(io.StringIO(t.to_csv())),
    ],
)
def test_a_table_does_what_a_plain_frame_does(growth, use):
    ours, plain = use(growth.anova()), use(pd.DataFrame(growth.anova()))
    assert_frame_equal(ours, plain)
    assert_frame_equal(plain, ours)
    assert repr(ours)
    assert ours._repr_html_()


def test_a_pickle_keeps_the_notes(growth):
    assert str(pickle.loads(pickle.dumps(growth.anova()))) == str(growth.anova())


def test_a_rounded_table_is_plain(growth):
    assert type(growth.anova().round(2)) is type(np.round(growth.anova(), 2)) is pd.DataFrame


def test_other_headings_keep_the_digits_and_stars(growth):
    table = growth.anova()[["F", "p"]].for_print({"p": "P value"}, "Ours.")
    assert str(table).split("\n")[0].endswith("P value")
    assert words(table, 2) == ["Sex", "9.29", "0.0054", "**"]
    assert table.notes == ("Ours.",)
    with pytest.raises(linmix.InputError, match="no column 'q'"):
        table.for_print({"q": "Q"})


def test_a_column_that_the_user_named_has_no_special_digits():
    res = linmix.fit("Reaction ~ t + (t | Subject)", load("sleepstudy").assign(t=lambda d: d["Days"] * 1e4))
    assert "0.0009199" in str(res.ranef()["Subject"])


def test_users_text_stays_text():
    table = ResultTable.of(pd.DataFrame({"<b>_&": ["$x$ <i>"]}, index=["50% <s>"]), ["a_b <u>"])
    assert not any(tag in table.as_html() for tag in ("<b>", "<i>", "<s>", "<u>"))
    assert all(text in table.as_latex() for text in (r"\_\&", r"\$x\$", r"50\%", r"a\_b"))


def test_a_long_table_is_abridged_only_when_it_shows_itself():
    table = ResultTable.of(pd.DataFrame({"n": range(1000)}))
    assert "first 60 of 1,000 rows" in str(table)
    assert "999" not in str(table) + table._repr_html_()
    assert "999" in table.as_latex()


@pytest.mark.parametrize(
    ("columns", "printed"),
    [
        ({"estimate": [251.4051, np.nan], "se": [6.8246, np.nan]}, "251.41 6.82 NaN"),
        ({"estimate": [3.2e-11, 5.0], "se": [1.234e-11, 2.0]}, "3.2e-11 1.234e-11 5 2"),
        ({"x": [0.5, -1e-17], "df": [17.000001, np.inf]}, "0.5000 17 0.0000 Inf"),
        ({"x": [1e-20, 2.5e-20]}, "1e-20 2.5e-20"),
        ({"p": [0.0, 0.05004]}, "<2e-16 *** 0.0500 ."),
    ],
)
def test_digits(columns, printed):
    assert " ".join(word for row in (1, 2) for word in words(ResultTable.of(pd.DataFrame(columns)), row)[1:]) == printed


def test_the_tables_of_a_fit_can_be_published(growth):
    tables = [growth.coef_table(), growth.conf_int(), growth.t_test("age"), growth.varcorr, growth.ranova()]
    tables += [growth.blups(), growth.ranef()["Subject"], growth.group_sizes(), growth.cov_params()]
    assert all(r"\toprule" in table.as_latex() for table in tables)


def test_anova_of_random_terms_alone_says_where_their_tests_are():
    text = str(linmix.fit("Yield ~ (1 | Batch)", load("Dyestuff")).anova())
    assert "ranova()" in text
    assert "linmix.aov" in text


@pytest.mark.parametrize("random", ["", " + (1 | Subject)"])
def test_robust_tests_in_anova_and_the_summary(random):
    data = load("Orthodont")
    res, options = (
        linmix.fit(f"distance ~ Sex + factor(age){random}", data),
        {"robust": "CR2", "cluster": data["Subject"]},
    )
    table, summary = res.anova(**options), res.summary(**options)
    assert list(table.index) == ["Sex", "factor(age)"]
    assert_allclose(table.loc["factor(age)"], res.f_test(np.eye(5)[2:], **options))
    assert_frame_equal(summary.coefficients, res.coef_table(**options))
    assert "CR2" in str(table)
    assert "CR2" in str(summary)
    assert "F-statistic" not in str(summary)


def test_the_summary_notes_only_the_tests_that_it_shows():
    res = linmix.fit("Yield ~ (1 | Batch)", load("Dyestuff2"))
    assert "Satterthwaite" in str(res.summary())
    assert "Satterthwaite" not in str(res.summary(ddf="kenward-roger"))


def test_side_by_side_has_intervals_and_shares_of_the_variance(growth):
    report = linmix.table(growth, ddf="kenward-roger", intervals=True, alpha=0.1)
    lower, upper = growth.conf_int(0.1, ddf="kenward-roger").loc["age"]
    assert f"[{lower:.5f}, {upper:.5f}]" in str(report)
    assert "90% confidence" in str(report)
    assert "Kenward-Roger" in str(report)
    assert f"ICC {growth.icc()['adjusted']:.3f}" in " ".join(str(report).split())
    assert f"{{[}}${lower:.5f}$, ${upper:.5f}$]" in report.as_latex()


def test_compare_labels_its_rows_by_what_tells_the_fits_apart():
    data = load("Orthodont")
    fits = [linmix.fit("distance ~ age", data, variance=variance) for variance in (None, None, "~ Sex")]
    assert list(linmix.compare(*fits).index) == [
        "distance ~ age",
        "distance ~ age (2)",
        "distance ~ age; variance: ~ Sex",
    ]


def test_a_small_row_without_a_standard_error_keeps_its_digits():
    rows = {"zero variance": [0, np.nan, 0, 4.369e-7], "SD": [0.001029, 0.000119, 0.000832, 0.001316]}
    table = ResultTable.of(pd.DataFrame(rows, index=["estimate", "se", "lower", "upper"]).T)
    assert float(words(table, 1)[-1]) == pytest.approx(4.369e-7, rel=2e-3)


def test_a_level_named_p_gets_no_stars_in_a_covariance_matrix():
    data = load("PlantGrowth").assign(g=np.repeat(list("pqr"), 10), weight=lambda d: d.weight / 100)
    table = linmix.fit("weight ~ 1 + (1 | g)", data).blup_cov("g")
    assert table["p"].between(0, 0.001).all()
    assert "*" not in str(table)


def test_a_sum_of_squares_near_zero_adds_no_decimals_to_the_others():
    table = ResultTable.of(pd.DataFrame({"sum_sq": [37.482, 1.53, 0.00031, 0.004, 1e-30, 13.205]}))
    assert str(table).split()[2::2] == ["37.48", "1.53", "0.00031", "0.004", "0.00", "13.21"]
