"""What each use of a fit costs, against the fit.

uv run --all-extras python -m benchmarks.using --write
"""

import io
import timeit
from time import perf_counter

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import linmix
from benchmarks import pages, workloads
from benchmarks.pages import figure

# Per workload: a covariate, two of its values, and the factor whose levels are left out.
ROLES = {"sleepstudy": ("Days", [0, 9], "Subject"), "slopes": ("x1", [0, 1], "g"), "insteval": ("service", [0, 1], "s")}
# What follows up six means, by what must then be read to have the numbers.
FOLLOW_UPS = {
    ".table": [
        "test(side='greater')",
        "pairs().test(margin=1)",
        "pairs('fdr')",
        "pairs('none').pairs('sidak')",
        "contrast('poly')",
        "contrast('effect')",
        "contrast('consecutive')",
        "contrast('control').test(side='less')",
    ],
    "": ["joint_test()", "pairs().effect_size()", "letters()", "L", "cov()"],
}
CALLS = {
    "`coef_table()`, Satterthwaite's": "res.coef_table()",
    "`coef_table()`, Kenward-Roger's": "res.coef_table('kenward-roger')",
    "`anova()`": "res.anova()",
    "`blups()`": "res.blups()",
    "`predict(data)`": "res.predict(data)",
    "`predict`, a million rows": "res.predict(million)",
    '`predict_interval(data, se="prediction")`': "res.predict_interval(data, se='prediction')",
    "`predict_interval(data)`": "res.predict_interval(data)",
    "`emmeans`": "res.emmeans(x, at={x: values}).table",
    "`emmeans().pairs()`": "res.emmeans(x, at={x: values}).pairs().table",
    "`emtrends`": "res.emtrends(var=x).table",
    "`emtrends().test()`": "res.emtrends(var=x).test().table",
    "`emmeans`, six means": "res.emmeans(x, at=six).table",
    **{
        f"and `{call}`": f"res.emmeans(x, at=six).{call}{table}"
        for table, calls in FOLLOW_UPS.items()
        for call in calls
    },
    "`cov_varcorr()`": "res.cov_varcorr()",
    '`varcorr_int(method="wald")`': "res.varcorr_int(method='wald')",
    '`derived(method="wald")`': "res.derived('sqrt(Residual)', 'wald')",
    "`derived`, a profile": "res.derived('sqrt(Residual)', progress=False)",
    "`r2()`": "res.r2()",
    "`icc()`": "res.icc()",
    "`influence()`": "res.influence()",
    "`influence(groups)`": "res.influence(groups)",
    "`summary().as_text()`": "res.summary().as_text()",
    "`summary().as_html()`": "res.summary().as_html()",
    "`summary().as_latex()`": "res.summary().as_latex()",
    "`linmix.table`": "str(linmix.table(res, res))",
    "`plot_diagnostics()`": "draw(res.plot_diagnostics())",
    "`plot_blups()`": "draw(res.plot_blups())",
    "`plot_shrinkage()`": "draw(res.plot_shrinkage())",
    "`plot_fit(x)`": "draw(res.plot_fit(x))",
    "`plot_fit(x, group=False)`": "draw(res.plot_fit(x, group=False))",
    "`emmeans().plot()`, a band": "draw(res.emmeans(x, at=six).plot())",
    "`emmeans().plot()`": "draw(res.emmeans(x, at={x: values}).plot())",
}
AOV_CALLS = {
    "`aov`, `Error(id / (a * b))`": "linmix.aov('y ~ group * a * b + Error(id / (a * b))', data)",
    "`aov` and `emmeans().pairs()`": "linmix.aov('y ~ group * a * b + Error(id / (a * b))', data).emmeans('a').pairs()",
    "`aov`, `Error(id)`": "linmix.aov('y ~ group * a * b + Error(id)', data)",
    "`aov`, a random intercept": "linmix.aov('y ~ group * a * b + (1 | id)', data)",
}


def draw(plot: plt.Figure) -> None:
    plot.savefig(io.BytesIO(), format="png")
    plt.close(plot)


def costs(name: str, seed: int, scale: float, calls: list[str]) -> list[str]:
    """A column of the table. A result keeps what it has worked out, so each call is timed on a fit of its own."""
    workload = workloads.make(name, seed, scale)
    data, (x, values, groups) = workload.data, ROLES[name]
    if x == "service":
        data = data.astype({x: int})
    million = data.iloc[np.random.default_rng(seed).integers(len(data), size=1_000_000)]
    names = {"linmix": linmix, "draw": draw, "data": data, "million": million}
    names |= {"x": x, "values": values, "groups": groups, "six": {x: np.linspace(*values, 6)}}
    fits, best = [], []
    for call in calls:
        code, times, begun = compile(CALLS[call], call, "eval"), [], perf_counter()
        while len(times) < 3 or perf_counter() - begun < 0.5:
            start = perf_counter()
            res = linmix.fit(workload.formula, data, progress=False)
            fitted = perf_counter()
            eval(code, names | {"res": res})
            times.append(perf_counter() - fitted)
            fits.append(fitted - start)
        best.append(min(times))
    return [figure(1000 * min(fits)), *(f"{figure(1000 * each)} ({figure(each / min(fits))}×)" for each in best)]


def aov_costs(subjects: int, seed: int) -> list[str]:
    """A column of the table of `aov`: two groups of simulated subjects, each in 3 × 4 cells."""
    rng = np.random.default_rng(seed)
    data = pd.MultiIndex.from_product([range(subjects), list("abc"), list("abcd")], names=["id", "a", "b"])
    data = data.to_frame(index=False).assign(group=lambda d: np.where(d["id"] % 3, "treated", "control"))
    data["y"] = rng.normal(size=subjects)[data["id"]] + rng.normal(size=len(data))
    best = [
        min(timeit.repeat(call, globals={"linmix": linmix, "data": data}, repeat=3, number=1))
        for call in ("linmix.fit('y ~ group * a * b + (1 | id)', data, progress=False)", *AOV_CALLS.values())
    ]
    return [figure(1000 * best[0]), *(f"{figure(1000 * each)} ({figure(each / best[0])}×)" for each in best[1:])]


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=ROLES, default=list(ROLES))
    parser.add_argument("--calls", nargs="+", default=[""], help="only the calls that contain one of these")
    args = parser.parse_args()

    matplotlib.use("Agg")
    calls = [call for call in CALLS if any(part in call for part in args.calls)]
    columns = [costs(name, args.seed, args.scale, calls) for name in args.workloads]
    sizes = [30, max(30, round(100_000 * args.scale))]
    classical = [aov_costs(subjects, args.seed) for subjects in sizes]
    paragraphs = [
        "Milliseconds for the first call on a fresh fit, the best of three or more, and that as a multiple of the fit. "
        "A plot's time includes drawing it as a PNG. The groups left out are subjects, `g` and students.",
        pages.table(["call", *args.workloads], list(zip(["`fit`", *calls], *columns, strict=True))),
        "`aov` starts from the data. Here two groups of simulated subjects have 12 cells each, the fixed terms are "
        "`group * a * b`, and the fit has a random intercept for each subject.",
        pages.table(
            ["call", *(f"{subjects:,} subjects" for subjects in sizes)],
            list(zip(["`fit`", *AOV_CALLS], *classical, strict=True)),
        ),
        pages.measured_by("using", args.seed, args.scale),
    ]
    pages.publish("using-costs", paragraphs, args.write)


if __name__ == "__main__":
    main()
