"""`fit_many` gives what separate fits give."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import linmix
from linmix import InputError
from linmix.fitting import refits

rng = np.random.default_rng(7)
N = 72
DATA = pd.DataFrame(
    {
        "g": np.sort(np.r_[np.arange(36) % 12, rng.integers(12, size=36)]),
        "h": rng.integers(5, size=N),
        "f": rng.choice(list("abc"), N),
        "x": rng.normal(size=N),
        "w": rng.uniform(0.5, 2, N),
    },
    index=[f"s{i}" for i in rng.permutation(N)],
)
DATA["t"] = DATA.groupby("g").cumcount()
DATA["twice"] = 2 * DATA.x
DATA.loc[DATA.index[5], "x"] = np.nan


def responses(count):
    sds = np.resize([0, 0.3, 1, 3], count)
    effects = rng.normal(size=(2, 12, count))[:, DATA.g] * sds
    values = rng.normal(size=(N, count)) + effects[0] + effects[1] * DATA.twice.to_numpy()[:, None] / 4
    return pd.DataFrame(values, index=DATA.index).add_prefix("y")


Y = responses(10)
Y.iloc[:4, 6:9] = np.nan  # three share a pattern, and one has its own
Y.iloc[10:30:3, 9] = np.nan


def rows_of(table, name, columns):
    return table.loc[table.response == name, list(columns)].to_numpy(float)


def assert_as_separate(many, formula, Y, **options):
    coefficients, anova, varcorr, status = many.coef_table(), many.anova(), many.varcorr, many.status
    for name in Y:
        res = linmix.fit(f"{name} {formula}", DATA.join(Y), **options)
        table = res.coef_table()
        assert coefficients.term[coefficients.response == name].tolist() == table.index.tolist()
        assert_allclose(rows_of(coefficients, name, table), table, rtol=2e-5, atol=1e-7)
        table = res.anova().drop("Residual", errors="ignore")
        assert_allclose(rows_of(anova, name, table), table, rtol=2e-5, atol=1e-7)
        assert_allclose(rows_of(varcorr, name, ["vcov", "sdcor"]), res.varcorr[["vcov", "sdcor"]], 2e-5, 1e-7)
        for column in status.columns[:-1]:
            assert status.loc[name, column] == pytest.approx(getattr(res, column), rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ x + f + (1 | g)", {}),
        ("~ x * f + (x | g)", {"contrasts": {"f": "sum"}}),
        ("~ poly(x, 2) + (x || g) + (1 | h)", {"reml": False}),
        ("~ x + twice + offset(w) + (1 | g)", {"weights": "w"}),
        ("~ x + (1 | g)", {"sigma": 0.9, "weights": "w"}),
        ("~ 0 + (1 | g)", {}),
        ("~ x + (1 | h)", {"residual": "ar1(t | g)"}),
        ("~ x", {"residual": "cs(t | g)", "variance": "~ f + w"}),
        ("~ x + (1 | g)", {"cov": {"g": pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(14), range(14))))}}),
        ("~ x + f", {}),
        ("~ 0 + f", {"reml": False}),
    ],
)
def test_equal_to_separate_fits(formula, options):
    many = linmix.fit_many(formula, DATA, Y, **options)
    assert_as_separate(many, formula, Y, **options)
    for name in ("y2", "y9"):
        assert repr(many[name]) == repr(linmix.fit(f"{name} {formula}", DATA.join(Y), **options))


def test_a_long_batch_has_singular_fits_and_equals_separate_ones():
    Y = responses(160)
    many = linmix.fit_many("~ x + (x | g)", DATA, Y)
    assert 0 < many.status.is_singular[:16].sum() < 16
    assert_as_separate(many, "~ x + (x | g)", Y.iloc[:, :16])


def test_chunks_change_nothing(monkeypatch):
    whole = linmix.fit_many("~ x + (1 | g)", DATA, Y).coef_table()
    monkeypatch.setattr(refits, "CHUNK_FITS", 2)
    assert_frame_equal(linmix.fit_many("~ x + (1 | g)", DATA, Y).coef_table(), whole, rtol=1e-6)


def test_extreme_responses_keep_their_digits():
    groups = rng.normal(size=12)[DATA.g]
    wild = pd.DataFrame({"big": Y.y2 + 1e9, "small": Y.y2 * 1e-9, "quiet": groups + 1e-7 * Y.y0})
    assert_as_separate(linmix.fit_many("~ x + (1 | g)", DATA, wild), "~ x + (1 | g)", wild)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("coef_table", {"ddf": "kenward-roger"}),
        ("coef_table", {"robust": "CR2"}),
        ("anova", {"type": 3}),
        ("anova", {"type": 1, "ddf": "kenward-roger"}),
    ],
)
def test_other_tests(method, options):
    many = linmix.fit_many("~ x * f + (1 | g)", DATA, Y)
    table = getattr(many, method)(**options)
    for name in ("y0", "y3", "y7", "y9"):
        expected = getattr(many[name], method)(**options)
        assert_allclose(rows_of(table, name, expected), expected, rtol=2e-5)


@pytest.mark.parametrize("formula", ["~ x + (x | g)", "~ x"])
def test_failures_are_reported_and_the_rest_go_on(formula):
    bad = {
        "zeros": (0.0, "No residual variance"),
        "constant": (7.1, "No residual variance"),
        "exact": (DATA.twice, "No residual variance"),
        "absent": (np.nan, "missing in every row"),
        "infinite": (Y.y0.where(DATA.index != "s3", np.inf), "infinite in row 's3'"),
        "text": (Y.y0.astype(object).where(DATA.index != "s3", "n/a"), "'n/a'"),
        "two": (Y.y0.where(np.arange(N) < 2), "level|No residual variance"),
    }
    many = linmix.fit_many(formula, DATA, pd.DataFrame({"y1": Y.y1} | {k: v[0] for k, v in bad.items()}).join(Y.y2))
    assert list(many) == ["y1", *bad, "y2"]
    assert_as_separate(many, formula, Y[["y1", "y2"]])
    for name, (_, reason) in bad.items():
        for table, column in ((many.coef_table(), "q"), (many.varcorr, "vcov")):
            rows = table[table.response == name]
            assert len(rows) and rows[column].isna().all() and rows.note.str.contains(reason).all()
        with pytest.raises(InputError, match=reason):
            many[name]
    assert "2 fitted" in repr(many) and "7 failed" in repr(many)


def test_each_pattern_is_checked_for_identification():
    once = Y[["y1", "y2", "y3"]].where(DATA.t == 0, axis=0).assign(y3=Y.y3)
    status = linmix.fit_many("~ 1 + (1 | g)", DATA, once).status
    assert status.converged.tolist() == [False, False, True]
    assert status.note[:2].str.contains("one row per level").all()
    with pytest.raises(InputError, match="either fixed or random"):
        linmix.fit_many("~ factor(g) + (1 | g)", DATA, Y)


def test_a_lost_reference_level_is_noted():
    table = linmix.fit_many("~ f + (1 | g)", DATA, {"all": Y.y1, "part": Y.y1.where(DATA.f != "a")}).coef_table()
    assert table.term.tolist() == ["Intercept", "f[T.b]", "f[T.c]", "Intercept", "f[T.c]"]
    assert table.note[:3].isna().all() and table.note[3:].str.contains("f is 'a'").all()


def test_q_values_are_per_term_among_the_responses_fitted():
    many = linmix.fit_many("~ x + f + (1 | g)", DATA, responses(40).assign(zeros=0))
    for table in (many.coef_table(), many.anova()):
        for _, rows in table.dropna(subset="p").groupby("term"):
            assert_allclose(rows.q, stats.false_discovery_control(rows.p))


def test_every_form_of_y_lines_up():
    expected = linmix.fit_many("~ x + (1 | g)", DATA, Y).coef_table().estimate
    forms = [
        (DATA, Y[::-1]),
        (DATA, pd.concat([Y, Y[:2].rename(index=str.upper)]).astype("Float64")),
        (DATA, Y.to_numpy()),
        (DATA, pl.from_pandas(Y)),
        (DATA, {name: column[::-1] for name, column in Y.items()}),
        (DATA.join(Y), list(Y)),
        (DATA.join(Y), Y.columns),
        (DATA.set_axis([0] * N), Y.set_axis([0] * N)),
        (pl.from_pandas(DATA), Y),
        (pl.from_pandas(DATA.join(Y)), list(Y)),
    ]
    for data, given in forms:
        assert_allclose(linmix.fit_many("~ x + (1 | g)", data, given).coef_table().estimate, expected)
    dotted = linmix.fit_many("~ . - g + (1 | g)", DATA[["x", "g"]].join(Y), list(Y))
    assert_allclose(dotted.coef_table().estimate, expected)


def test_any_name_serves_and_the_input_is_not_shared():
    values = Y[["y1", "y2", "y3"]].to_numpy(copy=True)
    many = linmix.fit_many("~ x + (1 | g)", DATA, pd.DataFrame(values, DATA.index, ["HLA-A", "x", 3], copy=False))
    values[:] = 0
    many = pickle.loads(pickle.dumps(many))
    assert many["HLA-A"].formula == "`HLA-A` ~ x + (1 | g)"
    assert_allclose([many[name].llf for name in many], many.status.llf)
    with pytest.raises(KeyError):
        many["HLA-B"]


def test_the_formula_sees_the_callers_names():
    def halve(x):
        return x / 2

    assert linmix.fit_many("~ halve(x)", DATA, Y).coef_table().term[1] == "halve(x)"


@pytest.mark.parametrize(
    ("formula", "given", "options", "message"),
    [
        ("y ~ x", Y, {}, "Start the formula at the ~"),
        ("~ x", Y.reset_index(drop=True), {}, "index of Y does not match"),
        ("~ x", Y.T, {}, "pass Y.T"),
        ("~ x", Y.to_numpy().T, {}, "pass Y.T"),
        ("~ x", Y.to_numpy()[1:], {}, "71 rows"),
        ("~ x", pl.from_pandas(Y[1:]), {}, "each of 72 rows"),
        ("~ x", Y[["y1", "y1"]], {}, "several responses named 'y1'"),
        ("~ x", ["twise"], {}, "twice"),
        ("~ x", [], {}, "no responses"),
        ("~ x", "twice", {}, "list of the data's columns"),
        ("~ x", Y.y1, {}, "2-D array"),
        ("~ x", Y, {"reml": "no"}, "True or False"),
        ("~ x", Y, {"executor": 4}, "executor must be"),
    ],
)
def test_refusals(formula, given, options, message):
    with pytest.raises(InputError, match=message):
        linmix.fit_many(formula, DATA, given, **options)


def with_gaps(groups):
    """Simulated responses that each miss rows of their own. The first few lose much more than rows."""
    rng, n = np.random.default_rng(11), 4 * groups
    data = pd.DataFrame({"g": np.arange(n) // 4, "t": np.arange(n) % 4, "h": rng.integers(40, size=n)})
    data = data.assign(x=rng.normal(size=n) + 1e4, f=rng.choice(list("abc"), n), w=rng.uniform(0.5, 2, n))
    effects = rng.normal(size=(2, groups, 14))[:, data.g] * np.resize([0, 0.5, 2], 14)
    Y = pd.DataFrame(50 + rng.normal(size=(n, 14)) + effects[0] + effects[1] * data[["t"]].to_numpy() / 3)
    Y = Y.add_prefix("y").mask(rng.random((n, 14)).argsort(0) < np.resize([5, 8], 14))
    lost = {"y0": data.f == "a", "y1": data.g == 3, "y2": data.g > 4, "y3": data.t != 1, "y4": data.g >= 0}
    Y = Y.assign(**{name: Y[name].mask(rows) for name, rows in lost.items()})
    return data, Y.assign(y5=Y.y5 * np.where(Y.y5 == Y.y5.max(), np.inf, 1), y6=0 * Y.y6 + 1)


@pytest.mark.parametrize(
    ("formula", "groups", "options"),
    [
        ("~ x + f + (1 | g)", 20, {}),
        ("~ t + (1 | g)", 10, {}),
        ("~ t * f + (t | g)", 60, {"weights": "w"}),
        ("~ x + offset(w) + (1 | g) + (1 | h)", 60, {"reml": False}),
        ("~ scale(x) + I(w - mean(w)) + (1 | g)", 20, {}),
        ("~ 0 + (1 | g)", 20, {"sigma": 0.9}),
        ("~ x + f", 20, {"weights": "w", "reml": False}),
    ],
)
@pytest.mark.filterwarnings("ignore::linmix.FitWarning")
def test_responses_with_gaps_of_their_own_are_fitted_as_they_are_alone(formula, groups, options):
    data, Y = with_gaps(groups)
    many = linmix.fit_many(formula, data, Y, **options)
    coefficients, varcorr, status = many.coef_table(), many.varcorr, many.status
    for name in Y:
        try:
            res = linmix.fit(f"{name} {formula}", data.join(Y[name]), **options)
        except InputError:
            assert name in ("y3", "y4", "y5", "y6") and not status.converged[name]
            continue
        assert_allclose(rows_of(coefficients, name, res.coef_table()), res.coef_table(), rtol=2e-5, atol=1e-7)
        assert_allclose(rows_of(varcorr, name, ["vcov", "sdcor"]), res.varcorr[["vcov", "sdcor"]], 2e-5, 1e-7)
        for column in status.columns[:-1]:
            assert status.loc[name, column] == pytest.approx(getattr(res, column), rel=1e-6)
