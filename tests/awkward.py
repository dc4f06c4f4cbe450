"""A small simulated study, the shapes that users have it in, and every public call that can be made on it."""

from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import linmix

NUMBERS, LABELS = ["y", "x", "t", "w"], ["f", "g", "c"]
# The fixed and random terms, and the options of `fit`, with a place for each column's name.
MODELS = {
    "mixed": ("{x} + {f} + (1 | {g})", {"weights": "{w}"}),
    "plain": ("{x} * {f} + offset({t})", {"weights": "{w}"}),
    "repeated": ("{x} + {f}", {"residual": "ar1({t} | {g})", "variance": "~ {f}"}),
}


def study():
    """Every number is whole and below 128, so that any dtype holds it, though not its square."""
    rng = np.random.default_rng(5)
    g, t = np.divmod(np.arange(40), 5)
    x, f = rng.integers(0, 120, 40), rng.permutation(40) % 2
    y = np.round(40 + x / 4 + 6 * f + rng.normal(0, 9, 8)[g] + rng.normal(0, 4, 40))
    labels = {"f": np.array(["a", "b"])[f], "g": [f"g{i}" for i in g], "c": [f"c{i // 2}" for i in g]}
    return pd.DataFrame({"y": y, "x": x * 1.0, "t": t * 1.0, "w": rng.integers(1, 4, 40) * 1.0, **labels})


def cast(numbers=None, labels=None):
    def change(data):
        data = data.astype(dict.fromkeys(NUMBERS, numbers)) if numbers else data
        return data.astype(dict.fromkeys(LABELS, labels)) if labels else data

    return change


def each(columns, function):
    return lambda data: data.assign(**{name: function(data[name]) for name in columns})


def indexed(make):
    return lambda data: data.set_axis(make(np.random.default_rng(1).permutation(len(data))))


def with_unused(column):
    return pd.Categorical(column, ["0", *sorted(column.dropna().unique()), "z"], ordered=True)


def objects(column):
    """Python's and NumPy's numbers together."""
    kinds = [int, float, np.int8, np.float32, Decimal]
    return pd.Series([None if np.isnan(v) else kinds[i % 5](v) for i, v in enumerate(column)], column.index, object)


def arrow(data):
    return pa.Table.from_pandas(data, preserve_index=False).replace_schema_metadata()


def polars(data):
    return pl.from_arrow(arrow(data))


def chunked(data):
    table = arrow(data)
    for name in LABELS:
        table = table.set_column(table.column_names.index(name), name, table[name].dictionary_encode())
    return pa.concat_tables([table[:7], table[7:]])


# These can hold a missing value in every column.
NULLABLE = {
    "object": cast(object, object),
    "mixed objects": each(NUMBERS, objects),
    "float32": cast("float32", "category"),
    "float16": cast("float16"),
    "Int8": cast("Int8", "string[python]"),
    "UInt64": cast("UInt64", "string[pyarrow]"),
    "Float32": cast("Float32"),
    "Arrow-backed": cast("int8[pyarrow]", pd.ArrowDtype(pa.large_string())),
    "sparse": cast(pd.SparseDtype(float)),
    "unused categories": each(LABELS, with_unused),
    "shuffled index": indexed(pd.Index),
    "duplicated index": indexed(lambda i: i % 3),
    "text index": indexed(lambda i: pd.Index([f"row {k}" for k in i], name="g")),
    "multi-level index": indexed(lambda i: pd.MultiIndex.from_arrays([i % 4, i % 3], names=["f", "level"])),
    "index with NaN": indexed(lambda i: np.where(i % 4, i, np.nan)),
    "date index": indexed(lambda i: pd.to_datetime(i, unit="D", utc=True)),
    "unused columns": lambda data: pd.concat([data, pd.DataFrame(None, data.index, [0, 0, (1, 2), None])], axis=1),
    "polars": polars,
    "polars, narrow": lambda data: polars(data).cast(
        dict.fromkeys(NUMBERS, pl.UInt8) | dict.fromkeys(LABELS, pl.Categorical)
    ),
    "polars, decimal": lambda data: polars(data).cast(dict.fromkeys(NUMBERS, pl.Decimal(9, 2))),
    "Arrow": arrow,
    "Arrow, dictionaries": chunked,
    "dict of lists": lambda data: data.to_dict("list"),
    "dict of arrays": lambda data: {name: column.to_numpy() for name, column in data.items()},
    "dict of masked arrays": lambda data: {
        name: np.ma.array(column.fillna(9).to_numpy(), mask=column.isna()) if name in NUMBERS else column.tolist()
        for name, column in data.items()
    },
    "dict of Arrow arrays": lambda data: dict(zip(data, arrow(data).columns, strict=True)),
    "dict of polars Series": lambda data: polars(data).to_dict(),
}
SHAPES = NULLABLE | {"int8": cast("int8"), "uint64": cast("uint64"), "big-endian": cast(">f8")}


def case(data, model, **names):
    """A fit, with what the calls need. `names` holds the data's own names for any of the study's columns."""
    names = {name: name for name in NUMBERS + LABELS} | names
    quoted = {role: f"`{name}`" for role, name in names.items()}
    terms, options = MODELS[model]
    options = {key: text.format(**names if key == "weights" else quoted) for key, text in options.items()}
    right = "~ " + terms.format(**quoted)
    c = SimpleNamespace(data=data, right=right, formula=f"{quoted['y']} {right}", options=options)
    c.fit = linmix.fit(c.formula, data, **options)
    c.small = linmix.fit(
        c.formula.replace(f"{quoted['x']} ", f"offset({quoted['x']}) ", 1).replace("*", "+"), data, **options
    )
    c.column = {role: data[name] for role, name in names.items()}
    vars(c).update({role: str(name) for role, name in names.items()})
    return c


def first_level(c):
    return c.fit.influence(c.g).index[0]


def many(c, Y):
    fits = linmix.fit_many(c.right, c.data, Y, **c.options)
    return fits.coef_table(), fits.anova(), fits.varcorr.vcov, fits.status, fits[next(iter(fits))].resid


def stated_power(c):
    options = {"weights": c.w} | ({"varcorr": c.fit.varcorr} if c.fit.ranef() else {"sigma": 20})
    return linmix.power(c.formula, c.data, params=c.fit.params / 4, n=8, seed=1, **options)


def drawn(figure):
    figure.canvas.draw()
    return np.array([ax.dataLim.bounds for ax in figure.axes])


# The calls that are given something with a value for each row.
TAKE_ROWS = {
    "Model": lambda c: (lambda m: (m.X, m.Z.toarray(), m.y))(linmix.Model(c.formula, c.data, **c.options)),
    "weights": lambda c: linmix.fit(c.formula, c.data, **c.options | {"weights": c.column["w"]}).resid,
    "rows": lambda c: (c.fit.fittedvalues, c.fit.resid, c.fit.influence(), c.fit.simulate(2, seed=1)),
    "predict": lambda c: (c.fit.predict(c.data), c.fit.predict(), c.fit.predict(c.data, re=False)),
    "predict_interval": lambda c: c.fit.predict_interval(c.data, "prediction"),
    "new weights": lambda c: c.fit.predict_interval(c.data, "prediction", "prediction", weights=c.column["w"]),
    "cluster": lambda c: c.fit.coef_table(robust="CR2", cluster=c.column["c"]),
    "refit": lambda c: c.fit.refit(c.column["y"]).resid,
    "fit_many": lambda c: many(c, [c.y]),
    "fit_many of a dict": lambda c: many(c, {"one": c.column["y"]}),
    "power": lambda c: c.fit.power(c.data, n=8, seed=1, weights=c.options.get("weights")),
    "compare": lambda c: linmix.compare(c.small, c.fit),
    "emmeans": lambda c: c.fit.emmeans(c.f, by=c.x, at={c.x: [10, 100]}, weights="proportional").pairs().table,
    "summary": lambda c: (c.fit.summary().as_html(), c.fit.params, c.fit.varcorr.vcov, c.fit.llf, c.fit.nobs),
}
OTHERS = {
    "stated power": stated_power,
    "table": lambda c: linmix.table(c.small, c.fit).as_latex(),
    "tests": lambda c: (c.fit.anova(3), c.fit.coef_table("kenward-roger"), c.fit.f_test({c.x: 1})),
    "t_test": lambda c: c.fit.t_test(f"`{c.x}` = 1"),
    "blups": lambda c: (c.fit.blups("total"), c.fit.ranef(), c.fit.coef(), c.fit.group_sizes()),
    "marginal_cov": lambda c: c.fit.marginal_cov(first_level(c)),
    "residual_cov": lambda c: (c.fit.residual_cov(), c.fit.residual_cov(first_level(c)), c.fit.residual_params()),
    "named cluster": lambda c: c.fit.conf_int(robust="CR2", cluster=c.g),
    "influence": lambda c: c.fit.influence(c.g),
    "shares": lambda c: (c.fit.r2(), c.fit.icc()),
    "ranova": lambda c: c.fit.ranova(),
    "profile": lambda c: c.fit.varcorr_int(),
    "bootstrap": lambda c: (lambda b: (b.conf_int(), b.varcorr_int(), b.varcorr))(c.fit.bootstrap(8, seed=1)),
    "means": lambda c: c.fit.emmeans(c.f).table,
    "contrasts": lambda c: c.fit.emmeans([c.x, c.f], at={c.x: [1, 2]}).contrast("control", adjust="holm").table,
    "emtrends": lambda c: c.fit.emtrends(c.f, var=c.x).table,
}
PLOTS = {
    "plot_fit": lambda c: drawn(c.fit.plot_fit(c.x)),
    "plot_fit of a factor": lambda c: drawn(c.fit.plot_fit(c.f, at={c.x: 5})),
    "plot_blups": lambda c: drawn(c.fit.plot_blups()),
    "plot_shrinkage": lambda c: drawn(c.fit.plot_shrinkage()),
    "plot_diagnostics": lambda c: drawn(c.fit.plot_diagnostics()),
    "plot of means": lambda c: drawn(c.fit.emmeans(c.f, by=c.x, at={c.x: [1, 2]}).plot()),
}


def numbers(result):
    """Every real number in a result, in order."""
    if isinstance(result, tuple | dict):
        parts = result.values() if isinstance(result, dict) else result
        return np.concatenate([np.empty(0), *map(numbers, parts)])
    if isinstance(result, pd.DataFrame):
        result = result.loc[:, result.columns != "level"].select_dtypes("number")
    return np.empty(0) if isinstance(result, str) else np.asarray(result, dtype=float).ravel()


def outcome(call, c):
    """Its numbers, or the message with which it is refused."""
    try:
        return numbers(call(c))
    except linmix.InputError as error:
        return str(error)
