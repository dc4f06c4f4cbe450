"""How the time of each public call grows as each size of a model in turn grows tenfold.

uv run --all-extras python -m benchmarks.sweep --write
"""

import warnings
from time import process_time

import matplotlib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import linmix
from benchmarks import pages
from benchmarks.pages import figure
from benchmarks.using import draw

BASE = {"rows": 6000, "levels": 100, "terms": 6, "columns": 6, "visits": 3, "responses": 20}
PLOT_CALLS = ["plot_diagnostics()", "plot_blups()", "plot_fit('x0')", "emmeans('f').plot()"]
OF_A_FIT = [
    "summary().as_text()",
    "coef_table(ddf='kenward-roger')",
    "coef_table(robust='CR2')",
    "anova()",
    "anova(3, ddf='kenward-roger')",
    "f_test('x0 = 0, x1 = 0')",
    "ranova()",
    "conf_int(method='profile')",
    "blups()",
    "predict(data)",
    "predict_interval(data)",
    "emmeans('f').table",
    "emmeans('f').pairs().table",
    "emtrends('f', var='x0').table",
    "r2()",
    "icc()",
    "influence()",
    "influence('g')",
]
OF_RESPONSES = [
    "res.simulate(count, seed=1)",
    "res.bootstrap(count, seed=1).conf_int()",
    "res.power(data, n=count, seed=1)",
    "linmix.fit_many(right, data, Y, **options).coef_table()",
    "linmix.fit_many(right, data, gappy, **options).coef_table()",
    "linmix.fit_many(right, data, Y, **options).anova()",
]
# Each call as it is shown, and its code.
CALLS = {
    "fit": "linmix.fit('y' + right, data, **options)",
    **{call: f"res.{call}" for call in OF_A_FIT},
    **{call: f"draw(res.{call})" for call in PLOT_CALLS},
    "compare": "linmix.compare(linmix.fit('y' + right + ' - x0', data, **options), res)",
    "table": "str(linmix.table(res, res))",
    "aov": "linmix.aov('y' + right, data)",
    **{call.removeprefix("res.").replace(", **options", ""): call for call in OF_RESPONSES},
}


def simulated(sizes: dict[str, int], serial: bool, rng: np.random.Generator) -> dict[str, object]:
    """What the calls name. With `serial` each level has a row for each visit, and AR(1) residuals are fitted."""
    levels, count = sizes["levels"], sizes["responses"]
    n = levels * sizes["visits"] if serial else sizes["rows"]
    visit, g = np.divmod(np.arange(n), levels)
    data = pd.DataFrame(rng.normal(size=(n, sizes["terms"]))).add_prefix("x")
    right = f" ~ f + {' + '.join(data.columns)} + (1 | g)"
    Y = rng.normal(size=(levels, count + 1))[g] + rng.normal(size=(n, count + 1))
    data = data.assign(f=pd.Categorical(rng.integers(sizes["columns"], size=n)), g=g, visit=visit, y=Y[:, -1])
    Y, options = Y[:, :-1], {"progress": False} | ({"residual": "ar1(visit | g)"} if serial else {})
    names = {"data": data, "right": right, "options": options, "count": count, "linmix": linmix, "draw": draw}
    return names | {"Y": Y, "gappy": np.where(rng.random(Y.shape) < 0.05, np.nan, Y)}


def seconds(code: str, names: dict[str, object]) -> float:
    """The first call on a fresh fit: the best of up to three, if they are quick. NaN if it is refused."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 0.03:
        res = eval(CALLS["fit"], names) if "res" in compile(code, code, "eval").co_names else None
        start = process_time()
        try:
            eval(code, names | {"res": res})
        except linmix.InputError:
            return np.nan
        times.append(process_time() - start)
    return min(times)


def timings(calls: list[str], sizes: dict[str, int], serial: bool, seed: int) -> list[float]:
    names = simulated(sizes, serial, np.random.default_rng(seed))
    return [np.nan if serial and call == "aov" else seconds(CALLS[call], names) for call in calls]


def column(size: str, calls: list[str], base: dict[str, int], before: list[float], seed: int) -> list[str]:
    """A column of the table: each call after one size has grown tenfold. `before` are the times at the `base`."""
    serial, cells = size == "visits", dict.fromkeys(calls, "")
    small = dict(zip(calls, timings(calls, base, serial, seed) if serial else before, strict=True))
    grown = [call for call in calls if size != "responses" or CALLS[call] in OF_RESPONSES]
    for call, large in zip(grown, timings(grown, base | {size: 10 * base[size]}, serial, seed), strict=True):
        if not np.isnan(growth := large / small[call]):
            cells[call] = f"{figure(1000 * large)} ({growth:.1f}×)"
    print("Timed the", size, flush=True)
    return list(cells.values())


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=BASE, default=list(BASE))
    parser.add_argument("--calls", nargs="+", default=[""], help="only the calls that contain one of these")
    args = parser.parse_args()

    matplotlib.use("Agg")
    warnings.simplefilter("ignore", linmix.FitWarning)
    calls = [call for call in CALLS if any(part in call for part in args.calls)]
    base = BASE | {"rows": round(BASE["rows"] * args.scale)}
    with threadpool_limits(1):
        # Twice, since a first call also pays for imports.
        before = np.minimum(*(timings(calls, base, False, args.seed) for _ in range(2))).tolist()
        columns = [column(size, calls, base, before, args.seed) for size in args.sizes]
    paragraphs = [
        f"The simulated model has {base['rows']:,} rows, a random intercept with {base['levels']} levels, "
        f"{base['terms']} covariates (the terms) and a fixed factor `f` of {base['columns']} levels (the columns). "
        f"For the visits, each level has {base['visits']} rows with AR(1) residuals. There are {base['responses']} "
        "responses or replicates (`count`), and `gappy` has 5% of `Y` missing. Each cell gives the milliseconds on "
        "one thread after one size has grown tenfold, and how many times longer that is. An empty cell is a call "
        "that does not apply.",
        pages.table(["call", *args.sizes], list(zip([f"`{call}`" for call in calls], *columns, strict=True))),
        pages.measured_by("sweep", args.seed, args.scale),
    ]
    pages.publish("sweep", paragraphs, args.write)


if __name__ == "__main__":
    main()
