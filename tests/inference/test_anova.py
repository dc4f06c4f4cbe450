"""The ANOVA table: what each type tests, and what changes none of them."""

import pickle

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import linmix
from tests.inference.studies import fitted, study


@pytest.mark.parametrize("kind", [None, 1, 2, 3])
@pytest.mark.parametrize("random", ["", " + (1 | g)"])
@pytest.mark.parametrize("ddf", ["satterthwaite", "kenward-roger"])
def test_no_coding_changes_a_test(kind, random, ddf):
    data, formula = study(), f"y ~ arm * dose + x * arm{random}"
    table = linmix.fit(formula, data).anova(kind, ddf)
    assert isinstance(table, pd.DataFrame) and table.num_df.tolist()[:5] == [2, 1, 1, 2, 2]
    summed = linmix.fit(formula, data, contrasts={"arm": "sum", "dose": "sum"})
    assert_frame_equal(summed.anova(kind, ddf), table, rtol=1e-5)
    assert_frame_equal(linmix.fit(formula + " - 1", data).anova(kind, ddf), table, rtol=1e-5)


def test_type_one_partitions_the_squares():
    res = linmix.fit("y ~ arm * dose + x", study())
    table = res.anova(1)
    assert table.index.tolist() == ["arm", "dose", "x", "arm:dose", "Residual"]
    assert table.sum_sq.sum() == approx(res.centered_tss) and table.num_df.sum() == res.nobs - 1


def test_the_table_says_its_type_and_where_covariates_are_zero():
    mixed, plain = (linmix.fit(f"y ~ dose * x{random}", study()) for random in (" + (1 | g)", ""))
    titles = [[res.anova(kind).columns.name for kind in (None, 1, 2, 3)] for res in (mixed, plain)]
    assert titles[0] == ["Type II", "Type I", "Type II at x = 0", "Type III at x = 0"]
    assert titles[1] == ["Type II", "Type I", "Type II", "Type III at x = 0"]
    for kind in (2, 3):
        assert mixed.anova(kind).F["dose"] == approx(mixed.tvalues["dose[T.low]"] ** 2)
    assert_frame_equal(fitted("slopes").anova(2), fitted("slopes").anova())


def test_a_term_that_adds_nothing_has_no_test():
    row = fitted("collinear").anova(1).loc["I(2 * x)"]
    assert (row.sum_sq, row.num_df) == (0, 0) and row[["mean_sq", "den_df", "F", "p"]].isna().all()


def test_tables_are_the_callers_own_and_the_fit_still_pickles():
    res = fitted("slopes")
    for call in (
        res.anova,
        res.coef_table,
        lambda: res.coef_table("kenward-roger"),
        lambda: res.coef_table(robust="CR2"),
    ):
        table = call()
        kept = table.copy()
        table.iloc[:] = 0
        assert_frame_equal(call(), kept)
    assert_frame_equal(pickle.loads(pickle.dumps(res)).anova(), res.anova())


@pytest.mark.parametrize("options", [{"type": 4}, {"type": "II"}, {"type": True}, {"type": [2]}, {"ddf": "kr"}])
def test_refusals(options):
    with pytest.raises(linmix.InputError, match="must be"):
        fitted("slopes").anova(**options)
