"""The tables and the chart of `benchmarks.speed`."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.pages import figure, table
from benchmarks.race import TOLERANCE, Race

SMALL = ("sleepstudy", "exam")
"""Workloads that take milliseconds, most of them spent before any arithmetic."""


def tables(races: Sequence[Race], conditions: str) -> str:
    """Time, ratios and memory as Markdown, with how they were measured."""
    names = list(dict.fromkeys(name for race in races for name in race.timings))
    times = [
        [race.label, f"{race.rows:,}", *(_time(race, name) for name in names), _ratio(race), f"{race.criterion:.2f}"]
        for race in races
    ]
    memory = [[race.label, *(_memory(race, name) for name in names)] for race in races]
    larger = [race for race in races if race.label.split()[0] not in SMALL]
    means = [_mean(races, "all")] + ([_mean(larger, "the larger")] if 0 < len(larger) < len(races) else [])
    paragraphs = [
        "Seconds from a frame in memory to a REML fit, which for linmix and lme4 includes asking for the standard "
        "errors and variance components. Each contender has a process of its own. A quick fit is repeated and its "
        "best time counts. The fastest is bold, and an empty cell was not run. A fit whose criterion is more than "
        f"{TOLERANCE} above the best has the wrong optimum, or 0.1 on crossed and ratings, which linmix solves "
        "iteratively. gpboost has no REML, so its fit is by ML and is not checked. "
        "The ratio is the fastest peer's time over linmix's.",
        table(["workload", "rows", *names, "ratio", "criterion"], times),
        "The data of sleepstudy, exam, insteval and star are real unless marked; all the rest are simulated.",
        f"The geometric mean of the ratios is {'; '.join(means)}.",
        "Peak memory in MiB during the first fit, above that of the process with the frame loaded:",
        table(["workload", *names], memory),
        conditions,
    ]
    return "\n\n".join(paragraphs)


def _time(race: Race, name: str) -> str:
    if not (timing := race.timings.get(name)):
        return ""
    if name in race.solved:
        return (
            f"**{figure(timing.seconds)}**" if timing.seconds == min(race.solved.values()) else figure(timing.seconds)
        )
    return {"done": "wrong optimum", "stopped": f"over {figure(timing.seconds)} s", "failed": "failed"}[timing.outcome]


def _memory(race: Race, name: str) -> str:
    memory = race.timings[name].memory if name in race.timings else math.nan
    return "" if math.isnan(memory) else f"{memory / 2**20:,.0f}"


def _ratio(race: Race) -> str:
    if "linmix" not in race.solved:
        return "not solved"
    if race.rival is None:
        return "no peer"
    return f"{'over ' if race.ratio_is_a_lower_bound else ''}{figure(race.ratio)}×"


def _mean(races: Sequence[Race], which: str) -> str:
    """There is no mean if a workload has no ratio: leaving one out could hide a loss."""
    ratios = [race.ratio for race in races]
    mean = "undefined" if any(map(math.isnan, ratios)) else f"{figure(geometric_mean(ratios))}×"
    return f"{mean} over {which} {len(races)} workloads"


def chart(races: Sequence[Race], path: Path) -> None:
    """A bar for each workload from 1 to its ratio, on a log scale, so that a loss points to the left."""
    ratios = [1 if math.isnan(race.ratio) else race.ratio for race in races]
    fig = Figure(figsize=(7.5, 1.1 + 0.3 * len(races)), layout="constrained")
    ax = fig.subplots()
    colours = ["#2b7bba" if ratio >= 1 else "#d9822b" for ratio in ratios]
    ax.barh([race.label for race in races], [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colours)
    for row, (race, ratio) in enumerate(zip(races, ratios, strict=True)):
        text = _ratio(race) + ("" if math.isnan(race.ratio) else f" {race.rival}")
        ax.annotate(text, (max(ratio, 1), row), xytext=(4, 0), textcoords="offset points", va="center")
    ax.axvline(1, color="0.2", linewidth=0.8)
    ax.set_xscale("log", base=2)
    ax.set_xlim(min(1, *ratios) / 1.3, max(2, *ratios) * 2.5)
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}")
    ax.set_xlabel("Speed of linmix, relative to the fastest peer on that workload")
    ax.invert_yaxis()
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": "linmix"}):  # the same figures give the same file
        fig.savefig(path, metadata={"Date": None, "Creator": None})
