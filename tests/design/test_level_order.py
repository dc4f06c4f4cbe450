"""Where the order of a factor matters, it is the true one or the model is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import linmix
from linmix import InputError, fit
from linmix.design.columns import as_factor, read_column
from linmix.design.level_order import in_order

SLEEP = linmix.datasets.load("sleepstudy").query("Days < 4").sample(frac=1, random_state=0).reset_index(drop=True)
MONTHS = ["Jan", "Feb", "Mar", "Apr"]
TERM = "Reaction ~ Days + ar1(0 + t | Subject)"


def timed(labels):
    return SLEEP.assign(t=SLEEP.Days.map(dict(enumerate(labels))))


def series(data, form="ar1", time="t"):
    return fit("Reaction ~ Days", data, residual=f"{form}({time} | Subject)")


def dictionary(data, ordered):
    column = pa.DictionaryArray.from_arrays(data.Days.to_numpy(), MONTHS, ordered=ordered)
    return pa.table(data).append_column("t", column)


@pytest.mark.parametrize(
    "labels",
    [
        ["week 2", "week 4", "week 10", "week 12"],
        ["Day -7", "Day -1", "Day 0", "Day 7"],
        ["visit-8", "visit-9", "visit-10", "visit-11"],
        ["0.25 h", "0.5 h", "2 h", "12 h"],
        ["8", "9", "10", "11"],
        ["visit A", "visit B", "visit C", "visit D"],
        ["2023-12-31", "2024-01-09", "2024-02-01", "2024-10-01"],
    ],
)
@pytest.mark.parametrize("dtype", [str, "category"])
def test_labels_that_tell_their_order(labels, dtype):
    data, shown = timed(labels).astype({"t": dtype}), ", ".join(map(repr, labels))
    for res, right in [(series(data), series(SLEEP, time="Days")), (fit(TERM, data), fit(TERM, timed("abcd")))]:
        assert res.deviance == pytest.approx(right.deviance)
        assert shown in " ".join(str(res).split())


@pytest.mark.parametrize(
    "data",
    [
        timed(MONTHS),
        timed(MONTHS).astype({"t": "category"}),
        timed(["30/01/2024", "31/01/2024", "01/02/2024", "02/02/2024"]),
        timed(["30.01", "31.01", "01.02", "02.02"]),
        timed(["Day 1", "Day 3", "Week 1", "Week 2"]),
        timed(["V1", "V01", "V2", "V3"]),
        pl.from_pandas(timed(MONTHS)).cast({"t": pl.Categorical}),
        dictionary(SLEEP, ordered=False),
    ],
)
def test_labels_that_do_not_are_refused_where_order_matters(data):
    for form in ("ar1", "toeph", "ad"):
        with pytest.raises(InputError, match="needs the order of 't'"):
            series(data, form)
    for formula in (TERM, "Reaction ~ ordered(t)", "Reaction ~ C(t, poly)", TERM.replace(" t ", " relevel(t, 1) ")):
        with pytest.raises(InputError, match="needs the order of"):
            fit(formula, data)
    assert series(data, "us").deviance == pytest.approx(series(SLEEP, "us", "Days").deviance)


@pytest.mark.parametrize(
    "data",
    [
        timed(MONTHS).astype({"t": pd.CategoricalDtype(MONTHS)}),
        timed(["b", "c", "dd", "e"]).astype({"t": pd.CategoricalDtype(["b", "c", "dd", "e"], ordered=True)}),
        pl.from_pandas(timed(MONTHS)).cast({"t": pl.Enum(MONTHS)}),
        dictionary(SLEEP, ordered=True),
    ],
)
def test_a_stated_order_is_used(data):
    assert series(data).deviance == pytest.approx(series(SLEEP, time="Days").deviance)


def test_a_category_without_rows_is_a_step():
    data = timed(["V8", "V9", "V10", "V11"]).astype({"t": "category"}).query("Days != 1")
    assert series(data).deviance == pytest.approx(series(data, time="Days").deviance)


def test_factor_counts_the_positions_of_numbers():
    assert series(timed([0, 0.5, 4, 12]), time="factor(t)").deviance == pytest.approx(series(timed("abcd")).deviance)


def test_a_polynomial_trend_follows_the_numbers_in_the_labels():
    res = fit("Reaction ~ t", timed(["8 mg", "9 mg", "10 mg", "11 mg"]), contrasts={"t": "poly"})
    np.testing.assert_allclose(res.params, fit("Reaction ~ ordered(Days)", SLEEP).params)


def test_unknown_categories_of_dask_have_no_order(tmp_path):
    def parts(labels):
        return dd.from_pandas(timed(labels), npartitions=24).astype({"t": "category"})

    right = fit(TERM, timed("abcd")).deviance
    assert fit(TERM, parts([8, 9, 10, 11])).deviance == pytest.approx(right)
    with pytest.raises(InputError, match="needs the order"):
        fit(TERM, parts(MONTHS))
    timed(MONTHS).astype({"t": pd.CategoricalDtype(MONTHS, ordered=True)}).astype({"Subject": int}).to_parquet(
        tmp_path / "sleep.parquet"
    )
    assert fit(TERM, dd.read_parquet(tmp_path / "sleep.parquet")).deviance == pytest.approx(right)


@pytest.mark.parametrize(
    ("values", "order"),
    [
        ([3, 1, 2], [1, 2, 3]),
        (pd.Categorical([3, 1, 2]), [1, 2, 3]),
        (pd.Categorical(MONTHS, ordered=True), sorted(MONTHS)),
        (pd.Categorical(MONTHS, MONTHS), MONTHS),
        (["pre", "post"], ["post", "pre"]),
    ],
)
def test_each_source_of_an_order(values, order):
    assert in_order("t", as_factor(read_column(pd.Series(values))[0]), "This").levels.tolist() == order


def test_categories_that_are_alphabetical_apart_from_case_have_no_order():
    with pytest.raises(InputError, match="needs the order"):
        in_order("t", read_column(pd.Series(pd.Categorical(["a", "B", "cc"], ["a", "B", "cc"])))[0], "This")


@pytest.mark.parametrize(
    "times",
    [
        pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(4), unit="ms"),
        pd.to_timedelta(6 * np.arange(4), unit="h"),
        1_700_000_000_000 + 86_400_000 * np.arange(4),
    ],
)
@pytest.mark.parametrize("form", ["ar1", "toep", "sp_exp"])
def test_timestamps_fit_as_their_steps_do(times, form):
    res = series(timed(times), form)
    assert res.deviance == pytest.approx(series(SLEEP, form, "Days").deviance, rel=1e-9)
    assert form == "sp_exp" or "one lag is" in str(res)


def test_irregular_seconds_fit_as_in_continuous_time():
    data = timed([0, 86_401, 172_790, 259_203])
    assert series(data).deviance == pytest.approx(series(data, "sp_exp").deviance)


@pytest.mark.parametrize("times", [[0, 86_400_123, 172_799_001, 259_200_500], [0, 1e-8, 2e-8, 3e-8]])
def test_times_too_fine_for_lags_are_sent_to_sp_exp(times):
    with pytest.raises(InputError, match=r"whole lags.*sp_exp"):
        series(timed(times))
    assert series(timed(times), "sp_exp").converged
