"""Data as users have it gives the design of clean data, or an error in their own names."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linmix import InputError
from linmix.design import build, model_spec

FORMULA = "y ~ I(k * k) + x + f + flag + (x | g)"


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    i = np.arange(24)
    return pd.DataFrame(
        {
            "y": rng.normal(size=24),
            "x": rng.integers(40, size=24) / 4,
            "k": i * 5,
            "f": np.array(["b", "a", "C"])[i % 3],
            "flag": i % 5 < 2,
            "g": (23 - i) // 4 * 10,
            "w": 1.0 + i % 2,
        }
    )


def assert_same(first, second):
    assert first.spec.x_names == second.spec.x_names
    for a, b in zip(*([d.rows.X.toarray(), d.rows.y, *d.rows.codes, *d.rows.Z] for d in (first, second)), strict=True):
        assert_allclose(a, b, rtol=1e-12)
    assert [list(f.levels) for f in first.spec.factors] == [list(f.levels) for f in second.spec.factors]


def test_plain_columns(data):
    design = build(FORMULA, data)
    assert design.spec.x_names == ("Intercept", "I(k * k)", "x", "f[T.a]", "f[T.b]", "flag[T.True]")
    assert_array_equal(design.spec.factors[0].levels[design.rows.codes[0]], data.g)
    pd.testing.assert_frame_equal(design.frame, data[design.frame.columns])


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        *(("k", dtype) for dtype in ("int8", "uint8", "Int8", "uint64", "int8[pyarrow]", object, "Sparse[int]")),
        *(("x", dtype) for dtype in ("float16", "float32", "Float64", "float32[pyarrow]", object, ">f8")),
        *(("f", dtype) for dtype in (object, "string[python]", "string[pyarrow]", "category")),
        ("f", pd.ArrowDtype(pa.large_string())),
        ("f", pd.CategoricalDtype(["C", "unused", "a", "b"], ordered=True)),
        *(("flag", dtype) for dtype in ("boolean", "bool[pyarrow]", object)),
        *(("g", dtype) for dtype in ("int8", "uint64", "Int64", float, object, "category", "int32[pyarrow]")),
    ],
)
def test_dtypes_change_nothing(data, column, dtype):
    assert_same(build(FORMULA, data.astype({column: dtype})), build(FORMULA, data))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda data: pl.from_pandas(data).cast({"f": pl.Categorical, "x": pl.Decimal(9, 2)}),
        lambda data: pl.from_pandas(data).cast({"f": pl.Enum(["C", "a", "b"])}),
        pa.Table.from_pandas,
        lambda data: pa.Table.from_pandas(data.astype({"f": "category"})),
        lambda data: data.to_dict("list"),
        lambda data: data.assign(x=[Decimal(x) for x in data.x]),
    ],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_kinds_of_frame_change_nothing(data, convert, gaps):
    if gaps:
        data = data.convert_dtypes()
        for row, name in enumerate(["y", "k", "f", "flag", "g"]):
            data.loc[row, name] = None
    assert_same(build(FORMULA, convert(data), weights="w"), build(FORMULA, data.dropna()))


@pytest.mark.parametrize("bad", ["data.csv", None, np.eye(3), {"y": [1, 2], "x": [1]}, pl.LazyFrame({"y": [1]})])
def test_what_is_no_frame_is_refused(bad):
    with pytest.raises(InputError, match="frame"):
        build("y ~ 1", bad)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NaT, pd.NA])
@pytest.mark.parametrize("column", ["y", "x", "f", "flag", "g", "w", "k", "visit"])
def test_a_missing_value_drops_its_row_everywhere(data, column, missing):
    data = data.assign(visit=1, unused=np.nan).astype({column: object})
    data.loc[3, column] = missing
    formula, options = "y ~ scale(x) + f + flag + offset(k) + (1 | g)", {"weights": "w", "extra": ["visit"]}
    design = build(formula, data, **options)
    assert (design.nobs, design.n_dropped, design.n_zero_weight) == (23, 1, 0)
    assert_same(design, build(formula, data.drop(3), **options))
    assert design.align(design.response).isna().tolist() == [row == 3 for row in range(24)]


def test_zero_weights_leave_rows_and_levels_out(data):
    design = build(FORMULA, data, weights=np.where((data.g == 0) | (data.f == "a"), 0, data.w))
    rest = data[(data.g != 0) & (data.f != "a")]
    assert (design.n_dropped, design.n_zero_weight) == (0, 24 - len(rest))
    assert_same(design, build(FORMULA, rest))
    assert_array_equal(design.rows.weights, rest.w)


@pytest.mark.parametrize(
    "index",
    [np.arange(24)[::-1], [7] * 24, list("abcdefghijklmnopqrstuvwx"), pd.MultiIndex.from_product([range(6), range(4)])],
)
def test_results_line_up_with_any_index(data, index):
    data = data.assign(y=data.y.where(data.k != 10)).set_axis(index)
    design = build(FORMULA, data, weights=data.w)
    pd.testing.assert_series_equal(design.align(design.response), data.y, check_names=False)


def test_a_series_of_weights_is_matched_by_index(data):
    assert_array_equal(build("y ~ x", data, weights=data.k[::-1] + 1).weights, data.k + 1)
    with pytest.raises(InputError, match="index of weights"):
        build("y ~ x", data, weights=data.w.set_axis(data.index + 1))


def test_groups_come_from_codes_not_joined_labels():
    data = {
        "y": [1.0] * 4,
        "a": [1, 11, 1, 1],
        "b": [11, 1, 11, 1],
        "c": ["p:q", "p", "p", "p"],
        "d": ["r", "q:r", "r", "r"],
    }
    design = build("y ~ (1 | a:b) + (1 | c:d)", data)
    assert list(design.spec.factors[0].levels) == ["1:1", "1:11", "11:1"]
    assert_array_equal(design.rows.codes, [[1, 2, 1, 0], [2, 0, 1, 1]])
    assert design.spec.factors[1].levels.is_unique


@pytest.mark.parametrize(
    "labels",
    [
        np.array([127, -128, 127], dtype=np.int8),
        np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], dtype=np.uint64),
        pd.array([2**60 + 1, 2**60, 2**60 + 1]),
        [2**63 - 1, -(2**63), 2**63 - 1],
        [10**12, 1, 10**12],
        [0.5, 0.25, 0.5],
        ["é", "z", "é"],
        pd.Categorical(["a", "z", "a"], categories=["z", "m", "a"]),
        pd.to_datetime(["2021-01-01", "2020-01-01", "2021-01-01"], utc=True),
        pd.period_range("2020", periods=2, freq="M")[[1, 0, 1]],
    ],
)
def test_a_group_of_any_type_keeps_its_values_in_order(labels):
    data = pd.DataFrame({"y": [1.0, 2, 3], "g": labels})
    design = build("y ~ (1 | g)", data)
    assert list(design.spec.factors[0].levels) == [labels[1], labels[0]]
    assert design.rows.codes[0].tolist() == design.spec.apply(data).rows.codes[0].tolist() == [1, 0, 1]


@pytest.mark.parametrize("convert", [pd.DatetimeIndex, lambda days: days.tz_localize("UTC"), lambda days: days.date])
def test_dates_count_days(data, convert):
    data["day"] = convert(pd.date_range("1970-01-11", periods=24))
    design = build("y ~ day + I(day - min(day)) + I(day.dt.day - 1)", data)
    assert_allclose(design.rows.X.dense[1:3], [np.arange(10, 34), np.arange(24)])
    assert "day is a time" in design.notes[0]
    shifted = build("y ~ I(day - start)", data, context={"start": datetime.date(1970, 1, 11)})
    assert_allclose(shifted.rows.X.dense[1], np.arange(24))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (["n/a", *map(str, range(23))], "'n/a'"),
        (["n/a", *range(23)], "'n/a'"),
        ([f"{i},5" for i in range(24)], "'0,5'"),
        ([f"{i}.5" for i in range(24)], "stored as text"),
    ],
)
def test_a_measurement_read_as_text_is_refused(data, text, shown):
    data["dose"] = text
    for formula in ("y ~ dose", "y ~ (dose | g)", "dose ~ x", "y ~ log(dose)"):
        with pytest.raises(InputError, match=shown):
            build(formula, data)
    assert len(build("y ~ factor(dose) + (1 | dose)", data).spec.x_names) == 24


def test_a_few_codes_are_a_factor(data):
    assert build("y ~ grade", data.assign(grade=["K", "1", "2"] * 8)).spec.x_names[1:] == ("grade[T.2]", "grade[T.K]")


@pytest.mark.parametrize(
    ("formula", "change", "weights", "message"),
    [
        ("y ~ scale(x)", {"x": lambda d: d.x.mask(d.k == 10, np.inf)}, None, "'x' is infinite in row 102"),
        ("log(k) ~ x", {}, None, r"log\(k\) is infinite or undefined in row 100\."),
        ("y ~ poly(log(k), 2)", {}, None, r"log\(k\) is infinite"),
        ("y ~ factor(sqrt(k - 6))", {}, None, "undefined in rows 100, 101"),
        ("y ~ I(sqrt(k - 6) > 1)", {}, None, "undefined in rows 100, 101"),
        ("y ~ offset(1 / k)", {}, None, "row 100"),
        ("y ~ x", {"w": lambda d: d.k - 1}, "w", "'w' is not, in row 100"),
        ("y ~ x", {}, "f", "'f'.*text"),
        ("y ~ x", {}, "W", "Did you mean 'w'"),
        ("y ~ x", {}, [1, 2], "each of 24 rows"),
        ("y ~ x", {"x": np.nan}, None, "24 in 'x'"),
        ("y ~ f", {"f": "same"}, None, "one level 'same'"),
        ("y ~ x", {"x": [[1]] * 24}, None, "'x'.*lists"),
        ("y ~ x", {"x": 1j}, None, "'x'.*complex"),
        ("y ~ f", {"f": pd.Categorical([1, "1"] * 12)}, None, "one level .1."),
        ("y ~ x:w", {"x": 1e200, "w": 1e200}, None, "too large"),
        ("y ~ Intercept", {"Intercept": 1.0}, None, "Rename"),
    ],
)
def test_bad_values_are_refused_by_name(data, formula, change, weights, message):
    with pytest.raises(InputError, match=message):
        build(formula, data.assign(**change).set_axis(data.index + 100), weights=weights).fold(list)


def test_frames_of_the_wrong_shape_are_refused(data):
    for bad, message in [
        (data[:0], "no rows"),
        (data.set_index("x"), "reset_index"),
        (data[["y", "x", "x"]], "2 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            build("y ~ x", bad)


def test_the_design_is_a_snapshot_and_pickles(data):
    data["f"] = data.f.astype("category")
    before = data.copy()
    design = build(FORMULA, data, weights="w")
    pd.testing.assert_frame_equal(data, before)
    data.iloc[:12] = before.iloc[12:].to_numpy()
    assert_same(pickle.loads(pickle.dumps(design)), build(FORMULA, before))
    assert_array_equal(design.weights, before.w)


def test_chunks_are_the_rows_in_order(data, monkeypatch):
    monkeypatch.setattr(model_spec, "CHUNK_ROWS", 14)
    design = build("y ~ factor(k) + offset(x) + (x | g)", data, weights="w")
    chunks = design.fold(list)
    assert [len(chunk.y) for chunk in chunks] == [14, 10]
    for part in (lambda r: r.X.toarray(), lambda r: r.y, lambda r: r.weights, lambda r: r.codes[0], lambda r: r.Z[0].T):
        assert_array_equal(np.concatenate([part(chunk) for chunk in chunks]), part(design.rows))
    assert_array_equal(design.rows.y, data.y - data.x)


def test_another_response(data):
    design = build("~ x + offset(w) + (1 | g)", data)
    assert design.spec.response is None
    assert not design.rows.y.any()
    other = design.with_response(data.y)
    assert other.rows.X is design.rows.X
    assert_array_equal(other.rows.y, data.y - data.w)
    assert_array_equal(other.subset([5, 9]).response, data.y[[5, 9]])
    with pytest.raises(InputError, match="missing or infinite in row 0"):
        design.with_response(data.y.shift())


def test_a_subset_is_the_design_of_its_rows(data):
    formula, rows = "y ~ scale(x) + f + (1 | g)", np.flatnonzero((data.g > 0) & (data.f != "a"))
    whole = build(formula, data)
    assert_same(whole.subset(rows), build(formula, data.iloc[rows]))
    assert_array_equal(whole.subset(rows).model_frame.kept, rows)


def test_used_columns(data):
    assert build("I(y^2) ~ . - k - w - flag + (1 | g:f)", data).spec.bound_formula.columns() == ("y", "x", "f", "g")


def test_narrow_integers_do_not_overflow(data):
    data = data.assign(k=data.k.astype("int8"), j=data.k.astype("int8"))
    X = build("y ~ 0 + k:j + k.pow(2) + I(k * k)", data).rows.X
    assert_array_equal(X.dense, [(np.arange(24) * 5) ** 2] * 3)
