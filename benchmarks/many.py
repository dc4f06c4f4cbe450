"""Many fits of one model, against a Python loop over glmm.

uv run --all-extras python -m benchmarks.many --write
"""

import numpy as np
import pandas as pd

from benchmarks import pages
from benchmarks.pages import figure
from benchmarks.race import TOLERANCE
from benchmarks.timing import Job, finished, measure
from linmix import datasets, fit

GROUPS, ROWS = 20, 100
SLEEP = "~ Days + (Days | Subject)"
# The responses are the columns y0, y1 and so on. Neither contender is timed while it takes them from the frame.
SPLIT = "Y = data.filter(regex=r'^y\\d'); data = data.drop(columns=Y.columns)"


def glmm_loop(formula: str, satterthwaite: bool) -> Job:
    """It is given what it reads fastest, a dict of arrays."""
    setup = f"import glmm; {SPLIT}; Y = Y.to_numpy().T.copy(); data = {{name: data[name].to_numpy() for name in data}}"
    timed = f"fits = [glmm.fit({{**data, 'y': y}}, 'y {formula}', satterthwaite={satterthwaite}) for y in Y]"
    return Job(setup, timed, "sum(-2 * each.loglik for each in fits) / len(fits)", packages=("glmm",))


def simulated(slopes: bool, balanced: bool, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Each response has its own SDs, from zero up, so that many fits are singular."""
    sizes = 2 + rng.multinomial(ROWS - 2 * GROUPS, rng.dirichlet(np.full(GROUPS, 2)))
    g = np.repeat(np.arange(GROUPS), ROWS // GROUPS if balanced else sizes)
    x = np.arange(ROWS) % (ROWS // GROUPS) if balanced else rng.normal(size=ROWS)
    effects = rng.normal(size=(2, GROUPS, count)) * rng.uniform(size=(2, 1, count))
    Y = rng.normal(size=(ROWS, count)) + 1.5 * effects[0, g] + 0.7 * slopes * x[:, None] * effects[1, g]
    return pd.DataFrame({"g": [f"g{i}" for i in g], "x": x}).join(pd.DataFrame(Y).add_prefix("y"))


def row(label: str, ours: Job, theirs: Job, data: pd.DataFrame) -> list[str]:
    mine, peer = finished(measure(ours, data)), finished(measure(theirs, data))
    if mine.value > peer.value + TOLERANCE / 100:
        raise SystemExit(f"{label}: the mean criterion is {mine.value} for linmix and {peer.value} for glmm")
    cells = [label, figure(mine.seconds), figure(peer.seconds), f"{peer.seconds / mine.seconds:.1f}×"]
    print(*cells, sep="\t", flush=True)
    return cells


def bootstrap_row(count: int, seed: int) -> list[str]:
    data = datasets.load("sleepstudy").astype({"Subject": str})
    data = data.join(fit(f"Reaction {SLEEP}", data).simulate(count, seed=seed).add_prefix("y"))
    ours = Job(
        f"import linmix; {SPLIT}; res = linmix.fit('Reaction {SLEEP}', data)",
        f"res.bootstrap({count}, seed={seed}).conf_int()",
        f"res.bootstrap({count}, seed={seed}, statistic=lambda fit: fit.deviance).statistic.mean(axis=None)",
    )
    return row(f"`bootstrap({count})` of sleepstudy", ours, glmm_loop(SLEEP, satterthwaite=False), data)


def fit_many_row(slopes: bool, balanced: bool, count: int, seed: int) -> list[str]:
    formula = f"~ x + ({'x' if slopes else 1} | g)"
    ours = Job(
        f"import linmix; {SPLIT}",
        f"many = linmix.fit_many({formula!r}, data, Y); many.coef_table()",
        "-2 * many.status.llf.mean(skipna=False)",
    )
    data = simulated(slopes, balanced, count, np.random.default_rng(seed))
    label = f"`fit_many`, `{formula}`, {'equal' if balanced else 'unequal'} groups"
    return row(label, ours, glmm_loop(formula, satterthwaite=True), data)


def main() -> None:
    args = pages.options(__doc__).parse_args()

    count = round(5000 * args.scale)
    rows = [bootstrap_row(count // 5, args.seed)]
    rows += [fit_many_row(slopes, equal, count, args.seed) for slopes in (False, True) for equal in (True, False)]
    paragraphs = [
        f"One process each. `fit_many` has {count:,} simulated responses of {ROWS} rows in {GROUPS} groups, and both "
        "sides compute Satterthwaite's df. In the bootstrap both fit the same responses, which only linmix is timed "
        "drawing. The script stops if linmix's mean REML criterion is worse than glmm's.",
        pages.table(["", "linmix, s", "loop over glmm, s", "ratio"], rows),
        pages.measured_by("many", args.seed, args.scale),
    ]
    pages.publish("many", paragraphs, args.write)


if __name__ == "__main__":
    main()
