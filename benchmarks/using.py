"""What each use of a fit costs, against the fit.

uv run --all-extras python -m benchmarks.using --write
"""

import io
from collections.abc import Callable
from time import perf_counter
from typing import Any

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
    '`anova(robust="CR2")`': "res.anova(robust='CR2')",
    "`anova()`, as text": "str(res.anova())",
    "`anova()`, as HTML": "res.anova().as_html()",
    "`anova()`, as LaTeX": "res.anova().as_latex()",
    "`f_test` of a text": "res.f_test(f'({x} = 0), (Intercept = 1)')",
    "`blups()`": "res.blups()",
    "`blup_cov`": "res.blup_cov(groups)",
    "`model_matrix(data)`": "res.model_matrix(data)",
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
    "`notes`": "res.notes",
    "`summary().as_text()`": "res.summary().as_text()",
    "`summary().as_html()`": "res.summary().as_html()",
    "`summary().as_latex()`": "res.summary().as_latex()",
    '`summary(robust="CR2")`': "str(res.summary(robust='CR2'))",
    "`linmix.table`": "str(linmix.table(res))",
    "`linmix.table`, the fit twice": "str(linmix.table(res, res))",
    "`linmix.table(intervals=True)`": "str(linmix.table(res, intervals=True))",
    "`compare`, with a like fit": "str(linmix.compare(res, other))",
}
# The students of insteval are crossed with its lecturers, so they are no clusters. slopes has too many groups for a
# covariance of them all.
REFUSED = {
    ("insteval", '`anova(robust="CR2")`'),
    ("insteval", '`summary(robust="CR2")`'),
    ("slopes", "`blup_cov`"),
}
PLOTS = {
    "`plot_diagnostics()`": "res.plot_diagnostics()",
    "`plot_blups()`": "res.plot_blups()",
    "`plot_shrinkage()`": "res.plot_shrinkage()",
    "`plot_fit(x)`": "res.plot_fit(x)",
    "`plot_fit(x, group=False)`": "res.plot_fit(x, group=False)",
    "`emmeans().plot()`, a band": "res.emmeans(x, at=six).plot()",
    "`emmeans().plot()`": "res.emmeans(x, at={x: values}).plot()",
}
REPEATED = "linmix.aov('y ~ group * a * b + Error(id / (a * b))', data)"
AOV_CALLS = {
    "`fit`": "linmix.fit('y ~ group * a * b + (1 | id)', data, progress=False)",
    "`aov`, `Error(id / (a * b))`": REPEATED,
    "`aov` and `emmeans().pairs()`": f"{REPEATED}.emmeans('a').pairs().table",
    "`aov`, with a covariate too": "linmix.aov('y ~ (age + group) * a * b + Error(id / (a * b))', data)",
    "`aov`, `Error(id)`": "linmix.aov('y ~ group * a * b + Error(id)', data)",
    "`aov`, a random intercept": "linmix.aov('y ~ group * a * b + (1 | id)', data)",
}
AOV_USES = {
    "then its text": "str(res)",
    "then `emmeans('b').contrast('consecutive')`": "res.emmeans('b').contrast('consecutive').table",
}
TRIAL = "linmix.fit('y ~ variety + (1 | block)', data)"
TRIAL_USES = {
    "`emmeans`": "res.emmeans('variety').table",
    "and `pairs()`": "res.emmeans('variety').pairs().table",
    "and `letters()`": "res.emmeans('variety').letters()",
    "and `contrast('control')`": "res.emmeans('variety').contrast('control').table",
}


def best_times(steps: list[str], names: dict[str, Any]) -> list[float]:
    """The least seconds that each step takes, when all are run in turn. A step knows the last one's value as `res`.

    A result keeps what it has worked out, so each round starts anew.
    """
    codes, rounds, begun = [compile(step, step, "eval") for step in steps], [], perf_counter()
    while len(rounds) < 2 or (len(rounds) < 20 and perf_counter() - begun < 0.4):
        res, stamps = None, [perf_counter()]
        for code in codes:
            res = eval(code, names | {"linmix": linmix, "res": res})
            stamps.append(perf_counter())
        rounds.append(np.diff(stamps))
        plt.close("all")
    return np.min(rounds, axis=0).tolist()


def against(seconds: float, fit: float) -> str:
    return f"{figure(1000 * seconds)} ({figure(seconds / fit)}×)"


def render(plot: plt.Figure) -> None:
    plot.savefig(io.BytesIO(), format="png")


def draw(plot: plt.Figure) -> None:
    render(plot)
    plt.close(plot)


def empty_like(plot: plt.Figure) -> Callable[[], plt.Figure]:
    """What makes a figure of the same size and panels with nothing in them, by matplotlib alone."""
    size, shape = plot.get_size_inches(), plot.axes[0].get_subplotspec().get_geometry()[:2]
    share = len(plot.axes[0].get_shared_x_axes().get_siblings(plot.axes[0])) > 1
    return lambda: plt.subplots(*shape, sharex=share, sharey=share, figsize=size, layout="constrained")[0]


def costs(name: str, seed: int, scale: float, calls: list[str], plots: list[str]) -> tuple[list[str], list[list[str]]]:
    """A column of the table of calls, and rows of the table of plots."""
    workload = workloads.make(name, seed, scale)
    data, (x, values, groups) = workload.data, ROLES[name]
    if x == "service":
        data = data.astype({x: int})
    million = data.iloc[np.random.default_rng(seed).integers(len(data), size=1_000_000)]
    names = {"data": data, "million": million, "render": render}
    names |= {"x": x, "values": values, "groups": groups, "six": {x: np.linspace(*values, 6)}}
    fitting = f"linmix.fit({workload.formula!r}, data, progress=False)"
    names["other"] = linmix.fit(workload.formula, data, progress=False)
    times = {call: best_times([fitting, CALLS[call]], names) for call in calls if (name, call) not in REFUSED}
    fit = min(each[0] for each in (best_times([fitting], names), *times.values()))
    rows = []
    for plot in plots:
        _, built, rendered = best_times([fitting, PLOTS[plot], "render(res)"], names)
        empty = empty_like(eval(PLOTS[plot], names | {"res": names["other"]}))
        blank = best_times(["empty()", "render(res)"], names | {"empty": empty})
        rows.append(
            [plot, name, against(built, fit), *(figure(1000 * each) for each in (blank[0], rendered, blank[1]))]
        )
    return [figure(1000 * fit), *(against(times[call][1], fit) if call in times else "" for call in calls)], rows


def aov_costs(subjects: int, seed: int) -> list[str]:
    """A column of the table of `aov`: two groups of simulated subjects, each in 3 × 4 cells."""
    rng = np.random.default_rng(seed)
    data = pd.MultiIndex.from_product([range(subjects), list("abc"), list("abcd")], names=["id", "a", "b"])
    data = data.to_frame(index=False).assign(group=lambda d: np.where(d["id"] % 3, "treated", "control"))
    data["y"] = rng.normal(size=subjects)[data["id"]] + rng.normal(size=len(data))
    data["age"] = rng.normal(size=subjects)[data["id"]]
    steps = [*([call] for call in AOV_CALLS.values()), *([REPEATED, use] for use in AOV_USES.values())]
    fit, *others = (best_times(each, {"data": data})[-1] for each in steps)
    return [figure(1000 * fit), *(against(each, fit) for each in others)]


def trial_costs(varieties: int, seed: int) -> list[str]:
    """A column of the table of many means: simulated varieties in four blocks, with a twentieth of the plots lost."""
    rng = np.random.default_rng(seed)
    data = pd.MultiIndex.from_product([range(varieties), range(4)], names=["variety", "block"]).to_frame(index=False)
    data["y"] = rng.normal(size=varieties).repeat(4) + rng.normal(size=4)[data["block"]] + rng.normal(size=len(data))
    data = data.astype({"variety": "category"}).sample(frac=0.95, random_state=seed)
    fits, uses = zip(*(best_times([TRIAL, use], {"data": data}) for use in TRIAL_USES.values()), strict=True)
    return [figure(1000 * min(fits)), *(against(each, min(fits)) for each in uses)]


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=ROLES, default=list(ROLES))
    parser.add_argument("--calls", nargs="+", default=[""], help="only the calls that contain one of these")
    args = parser.parse_args()

    matplotlib.use("Agg")
    calls, plots = ([call for call in each if any(part in call for part in args.calls)] for each in (CALLS, PLOTS))
    columns, figures = zip(*(costs(name, args.seed, args.scale, calls, plots) for name in args.workloads), strict=True)
    sizes, varieties = [30, max(30, round(100_000 * args.scale))], [10, max(10, round(100 * args.scale))]
    paragraphs = [
        "Milliseconds for the first call on a fresh fit, the best of two to twenty, and that as a multiple of the fit. "
        "The groups left out are subjects, `g` and students. A blank is a call that the model does not allow.",
        pages.table(["call", *args.workloads], list(zip(["`fit`", *calls], *columns, strict=True))),
        "A plot's call computes what is drawn and builds the figure. matplotlib renders it, here as a PNG, when it is "
        "shown or saved. Beside each time stands matplotlib's own for as many panels with nothing in them.",
        pages.table(
            ["plot", "data", "the call", "empty panels", "rendering", "empty panels"],
            [row for rows in zip(*figures, strict=True) for row in rows],
        ),
        "`aov` starts from the data. Here two groups of simulated subjects have 12 cells each, the fixed terms are "
        "`group * a * b`, and the fit has a random intercept for each subject. The last rows use the first `aov`.",
        pages.table(
            ["call", *(f"{subjects:,} subjects" for subjects in sizes)],
            list(zip([*AOV_CALLS, *AOV_USES], *(aov_costs(each, args.seed) for each in sizes), strict=True)),
        ),
        "The pairs of k means number k(k − 1)/2. Here simulated varieties stand in four random blocks, and a twentieth "
        "of the plots are lost.",
        pages.table(
            ["call", *(f"{count} varieties" for count in varieties)],
            list(zip(["`fit`", *TRIAL_USES], *(trial_costs(each, args.seed) for each in varieties), strict=True)),
        ),
        pages.measured_by("using", args.seed, args.scale),
    ]
    pages.publish("using-costs", paragraphs, args.write)


if __name__ == "__main__":
    main()
