"""Data as users have it gives what clean data gives, or an `InputError` that names the cause."""

import inspect
import pickle
from decimal import Decimal
from functools import cache

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix import InputError, fit
from tests.awkward import (
    MODELS,
    NULLABLE,
    OTHERS,
    PLOTS,
    SHAPES,
    TAKE_ROWS,
    arrow,
    case,
    numbers,
    outcome,
    polars,
    study,
)

CALLS = TAKE_ROWS | OTHERS | PLOTS
FORMULA = "y ~ x + f + (1 | g)"
DATA = study()
GAPS = DATA.copy()
for place, column in enumerate("yxtwfg"):
    GAPS.loc[3 + 6 * place, column] = np.nan


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


NEED_RANDOM_TERMS = {"blups", "shares", "ranova", "plot_blups", "plot_shrinkage"}
REFUSED = {  # the calls that have no meaning for a model. All others must work.
    "mixed": {"residual_cov"},
    "plain": {*NEED_RANDOM_TERMS, "residual_cov", "marginal_cov", "named cluster", "influence"},
    "repeated": NEED_RANDOM_TERMS,
}


@cache
def clean_case(model, gaps):
    return case(GAPS if gaps else DATA, model)


@cache
def clean(model, call, gaps):
    return numbers(CALLS[call](clean_case(model, gaps)))


def assert_as_clean(c, model, calls, gaps=False):
    for call in calls:
        if call in REFUSED[model]:
            with pytest.raises(InputError):
                CALLS[call](c)
        else:
            assert_allclose(numbers(CALLS[call](c)), clean(model, call, gaps), rtol=1e-5, atol=1e-7, err_msg=call)


def in_turn(items):
    """Each item with one of the models, since all pairs would take too long."""
    return [(item, list(MODELS)[i % len(MODELS)]) for i, item in enumerate(items)]


@pytest.mark.parametrize(("shape", "model"), in_turn(SHAPES))
def test_dtypes_indexes_and_kinds_of_frame_change_nothing(shape, model):
    gaps = shape in NULLABLE
    data, untouched = (SHAPES[shape](GAPS if gaps else DATA) for _ in range(2))
    c = case(data, model)
    assert_as_clean(c, model, TAKE_ROWS, gaps)
    if isinstance(data, pd.DataFrame):
        pd.testing.assert_frame_equal(data, untouched)
        for rows in (c.fit.resid, c.fit.predict_interval(data), c.fit.influence(), c.fit.simulate()):
            pd.testing.assert_index_equal(rows.index, data.index)
    else:
        assert pickle.dumps(data) == pickle.dumps(untouched)


@pytest.mark.parametrize("model", MODELS)
def test_only_rows_with_missing_values_are_nan(model):
    c = case(GAPS, model)
    used = {"mixed": "yxfgw", "plain": "yxftw", "repeated": "yxftg"}[model]
    lost = GAPS[list(used)].isna().any(axis=1)
    for rows in (c.fit.resid, c.fit.influence(), c.fit.simulate(2), c.fit.predict_interval()):
        assert pd.DataFrame(rows).isna().eq(lost, axis=0).all(axis=None)
    assert c.fit.llf == pytest.approx(case(GAPS[~lost], model).fit.llf)


def test_changing_a_result_or_the_data_changes_no_later_result():
    c = case(study(), "mixed")
    before = repr(TAKE_ROWS["rows"](c))
    for rows in (*TAKE_ROWS["rows"](c), c.fit.predict(), c.data.y):
        rows.index.name = "changed"
    for rows in TAKE_ROWS["rows"](c):
        rows.iloc[:] = 0
    c.data.loc[:, ["y", "x", "w"]] = 1.0
    assert repr(TAKE_ROWS["rows"](c)) == before


NAMES = [
    "n",
    "level",
    "estimate",
    "Residual",
    "contrast",
    "variance",
    "group",
    "term",
    7,
    (1, 2),
    "<b>$x_1^{$ & \\",
    ".",
]


@pytest.mark.parametrize(("first", "model"), in_turn(range(len(NAMES))))
def test_the_names_of_columns_change_nothing(first, model):
    names = {role: NAMES[(first + i) % len(NAMES)] for i, role in enumerate("xfgtywc")}
    data = DATA.set_axis(pd.Index([names[role] for role in DATA], tupleize_cols=False), axis=1)
    # A coefficient called `level` cannot be told from the labels that `numbers` leaves out.
    calls = [call for call in TAKE_ROWS | OTHERS if call != "profile" and (call, names["x"]) != ("blups", "level")]
    assert_as_clean(case(data, model, **names), model, calls)


def test_names_change_no_plot_or_profile():
    names = {"x": "estimate", "f": 7, "g": "Residual", "y": "$x_1^{$"}
    assert_as_clean(case(DATA.rename(columns=names), "mixed", **names), "mixed", [*PLOTS, "profile", "stated power"])


def test_a_column_called_contrast_keeps_the_contrasts_labels():
    means = fit("y ~ contrast * f", DATA.assign(contrast=DATA.c)).emmeans("f", by="contrast")
    assert means.pairs().table.index[0] == ("a - b", "c0")


def test_names_and_levels_stay_text_in_the_html_of_means():
    data = DATA.assign(f=DATA.f.map({"a": "<i>$a", "b": "b$&"})).rename(columns={"f": "<u>", "x": "<s>"})
    means = fit("y ~ `<u>` + `<s>`", data).emmeans("<u>")
    for page in (means._repr_html_(), means.pairs()._repr_html_()):
        assert page.startswith('<div class="linmix tex2jax_ignore mathjax_ignore">') and page.endswith("</div>")
        assert "&lt;i&gt;$a" in page and not any(tag in page for tag in ("<i>", "<u>", "<s>"))


GROUP = np.arange(40) // 5


@pytest.mark.parametrize(
    "data",
    [
        DATA.assign(g=[Decimal(10**18 + int(i)) for i in GROUP]),
        DATA.assign(g=GROUP.astype(np.uint64) + np.uint64(2**63)),
        DATA.assign(g=(GROUP / 10).astype(np.float32)),
        DATA.assign(g=[int(i) if i % 2 else str(i) for i in GROUP]),
        DATA.assign(g=pd.cut(GROUP, 8)),
        DATA.assign(g=pd.to_datetime(GROUP, unit="D").date),
        DATA.to_dict("list") | {"g": GROUP.astype("S1")},
        polars(DATA).with_columns(g=pl.Series(GROUP).cast(pl.Int128)),
        arrow(DATA.drop(columns="g")).append_column("g", pa.array(DATA.g.tolist(), pa.string_view())),
    ],
    ids=["long decimals", "uint64", "float32", "mixed", "intervals", "dates", "bytes", "int128", "string_view"],
)
def test_labels_of_any_type_are_found_again(data):
    want, res = fit(FORMULA, DATA), fit(FORMULA, data)
    levels = res.ranef()["g"].index
    assert_allclose(res.predict(data), want.fittedvalues, rtol=1e-6)
    assert res.marginal_cov(levels[1]).shape == (5, 5)
    assert fit(FORMULA, data, cov={"g": pd.DataFrame(np.eye(8), levels, levels)}).llf == pytest.approx(want.llf)


@pytest.mark.parametrize("convert", [polars, arrow])
def test_dates_keep_their_time_zone(convert):
    data = DATA.assign(t=pd.to_datetime(DATA.t, unit="D").dt.tz_localize("Asia/Tokyo"))
    want, res = (fit("y ~ t + factor(t.dt.day == 1)", each) for each in (data, convert(data)))
    assert_allclose(res.predict(data), want.fittedvalues)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(FORMULA, {"y;x;f;g": ["1;2;a;g0"]}), "Its columns are 'y;x;f;g'"),
        (lambda: fit("y ~ `1`", DATA.rename(columns={"x": 1, "t": "1"})), "2 columns named '1'"),
        (lambda: fit("y ~ x", DATA.rename(columns={"t": "x"})), "2 columns named 'x'"),
        (lambda: fit("y ~ x", arrow(DATA).append_column("x", pa.array(DATA.t))), "share a name"),
        (lambda: fit("y ~ Intercept", DATA.assign(Intercept=DATA.x)), "labelled 'Intercept'"),
        (lambda: fit("y ~ `f:x` + f:x", DATA.assign(**{"f:x": DATA.t})), "Two terms .* 'f:x'"),
        (lambda: fit("y ~ (1 | `f:g`) + (1 | f:g)", DATA.assign(**{"f:g": DATA.t})), "Two grouping factors"),
        (lambda: fit(FORMULA, DATA.assign(x=DATA.x * 1e200)), "of x are too large or too small"),
        (lambda: fit(FORMULA, DATA.assign(y=DATA.y * 1e-140)), "of y are too large or too small"),
        (lambda: fit("y ~ (0 + t | g)", DATA.assign(t=DATA.t * 1e200)), "of t are too large or too small"),
        (lambda: fit(FORMULA, DATA, weights=DATA.w * 1e-320), "with any weights"),
        (lambda: fit(FORMULA, DATA, sigma=1e200), "sigma must be between"),
        (lambda: fit(FORMULA, DATA, weights=dd.from_pandas(DATA, 2).w), "Compute them first"),
        (lambda: fit(FORMULA, DATA.assign(one=1), variance="~ one"), "the same in every row"),
        (lambda: fit("y ~ x", DATA, residual="us(t | g/c)"), "single group in g0"),
        (lambda: fit("y ~ ifelse(is.na(x), 0, x)", GAPS), "dropped before"),
        (lambda: fit("y ~ x.fillna(0)", GAPS), "dropped before"),
        (lambda: fit("y ~ as.integer(f)", DATA), "levels of a factor"),
        (lambda: fit("y ~ cut(t, c(0, 2, 4))", DATA), "no interval holds 0.0"),
        (lambda: fit("y ~ cut(t, c(-1, 2, 2, 4))", DATA), "all different"),
        (lambda: fit(FORMULA, DATA).conf_int(1e-300), "alpha must be at least"),
        (lambda: fit(FORMULA, DATA).t_test("1e300 * x"), "beyond 1e"),
        (lambda: fit(FORMULA, DATA).emmeans("f").pairs(reverse="no"), "True or False"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_rs_functions_give_rs_labels():
    res = fit("y ~ cut(x, 2) + cut(t, c(0, 1, Inf), include.lowest = TRUE) + paste0(f, w > 1)", DATA)
    assert [name.partition("[T.")[2][:-1] for name in res.params.index[1:]] == [
        *["(59.5,119]", "(1,Inf]"],
        *["aTRUE", "bFALSE", "bTRUE"],
    ]
    assert len(fit("y ~ cut(x, quantile(x), include.lowest = TRUE)", DATA).params) == 4
    assert fit("y ~ ordered(t)", DATA).emmeans("t").table.index.tolist() == [0, 1, 2, 3, 4]


JUNK = [-1, np.nan, pd.NA, "nope", b"g", [[1, 2], [3]], {"x": None}, np.array(1.0), np.ones((40, 2)), DATA.f, object()]
SOUND = {
    "hypothesis": "x",
    "new": DATA,
    "design": DATA,
    "data": DATA,
    "formula": FORMULA,
    "level": "g0",
    "which": "control",
    "var": "x",
    "x": "x",
    "y": DATA.y,
    "n": 2,
    "expressions": "g / Residual",
}


def public_calls():
    res = fit(FORMULA, DATA)
    boot = res.bootstrap(2, seed=1, statistic=lambda each: each.llf)
    counts = fit("y ~ x + (1 | g)", DATA.assign(y=np.random.default_rng(0).poisson(3, len(DATA))), family="poisson")
    holders = res, res.emmeans("f"), boot, linmix.fit_many("~ x", DATA, ["y"])
    for holder in holders:
        for name, _ in inspect.getmembers(type(holder), inspect.isfunction):
            if not name.startswith("_"):
                extra = {"predict_interval": {"kind": "prediction"}, "blup_cov": {"group": "g"}}.get(name, {})
                own = case(DATA, "repeated").fit if name.startswith("residual_") else holder
                call = getattr(counts if name == "check_dispersion" else own, name)
                yield pytest.param(call, extra, id=f"{type(holder).__name__}.{name}")
    yield pytest.param(fit, {}, id="fit")
    yield pytest.param(linmix.fit_many, {"formula": "~ x", "Y": ["y"]}, id="fit_many")
    yield pytest.param(linmix.power, {"params": res.params, "varcorr": res.varcorr}, id="power")
    yield pytest.param(lambda other, names=None: linmix.table(res, other, names=names), {"other": res}, id="table")
    yield pytest.param(
        lambda other, method="lrt": linmix.compare(res, other, method=method), {"other": res}, id="compare"
    )
    yield pytest.param(linmix.datasets.load, {"name": "Oats"}, id="load")


@pytest.mark.parametrize(("call", "extra"), list(public_calls()))
def test_a_wrong_argument_raises_nothing_but_an_input_error(call, extra):
    names = [name for name in inspect.signature(call).parameters if name != "options"]
    sound = {name: SOUND[name] for name in names if name in SOUND} | extra
    call(**sound)
    # Whether these are read at all depends on the method.
    unread = (
        {"n", "seed", "executor", "progress"}
        if "method" in names
        else {"executor"}
        if "coef_table" in repr(call)
        else set()
    )
    for name in sorted(set(names) - unread):
        refused = [
            isinstance(outcome(lambda junk, name=name: call(**sound | {name: junk}) is None, junk), str)
            for junk in JUNK
        ]
        assert refused[-1], name
