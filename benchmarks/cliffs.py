"""Shapes of model that are extreme in one respect: the fit, and then printing it or its ANOVA table.

uv run --all-extras python -m benchmarks.cliffs --write
"""

import warnings
from collections.abc import Callable
from time import process_time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import linmix
from benchmarks import many, pages
from benchmarks.pages import figure

GROUPS = 200
USES = {"print": lambda res: str(res.summary()), "anova": lambda res: res.anova()}

Model = tuple[str, pd.DataFrame, dict[str, str]]  # the formula, the data and the options


def with_groups(data: pd.DataFrame, rng: np.random.Generator) -> Model:
    """All the columns as fixed terms, crossed with a random intercept."""
    g = rng.integers(GROUPS, size=len(data))
    y = rng.normal(size=GROUPS)[g] + rng.normal(size=len(data))
    return f"y ~ {' + '.join(data.columns)} + (1 | g)", data.assign(g=g, y=y), {}


def covariates(count: int, rng: np.random.Generator) -> Model:
    return with_groups(pd.DataFrame(rng.normal(size=(20_000, count))).add_prefix("x"), rng)


def fixed_factor(levels: int, rng: np.random.Generator) -> Model:
    return with_groups(pd.DataFrame({"f": pd.Categorical(np.arange(levels).repeat(20))}), rng)


def level_per_row(rows: int, rng: np.random.Generator) -> Model:
    data = linmix.datasets.load("sleepstudy").iloc[:rows]
    return "Reaction ~ Days + (1 | Subject) + ar1(0 + f | Subject)", data.assign(f=pd.Categorical(range(len(data)))), {}


def visits(count: int, rng: np.random.Generator) -> Model:
    """A third of the subjects drop out in the second half of the trial."""
    subject, visit = np.divmod(np.arange(300 * count), count)
    data = pd.DataFrame({"id": subject, "visit": pd.Categorical(visit), "arm": np.where(subject % 2, "a", "b")})
    data["y"] = rng.normal(size=300)[subject] + rng.normal(size=len(data))
    stays = visit < rng.integers(count // 2, 2 * count, size=300)[subject]
    return "y ~ arm * visit", data[stays], {"residual": "us(visit | id)"}


SHAPES = [
    ("{:,} covariates on 20,000 rows", covariates, 600, ("print", "anova")),
    ("a fixed factor of {:,} levels of 20 rows", fixed_factor, 3000, ("print", "anova")),
    ("a fixed factor of {:,} levels of 20 rows", fixed_factor, 6000, ("print",)),
    ("sleepstudy with `ar1(0 + f | Subject)`, and {:,} levels of `f`", level_per_row, 180, ("print", "anova")),
    ("`us` residuals on {:,} visits of 300 subjects", visits, 30, ("print",)),
]


def timed(call: Callable[..., object], *args: object, **options: object) -> tuple[float, object]:
    start = process_time()
    result = call(*args, **options)
    return process_time() - start, result


def shape_row(label: str, model: Model, uses: tuple[str, ...]) -> list[str]:
    """A result keeps what it has worked out, so each use has a fit of its own."""
    (formula, data, options), fits, seconds = model, [], dict.fromkeys(USES, np.nan)
    for use in uses:
        fitting, res = timed(linmix.fit, formula, data, progress=False, **options)
        fits.append(fitting)
        seconds[use] = timed(USES[use], res)[0]
    cells = [label, figure(min(fits)), *map(figure, seconds.values())]
    print(*cells, sep="\t", flush=True)
    return cells


def gaps_row(slopes: bool, count: int, rng: np.random.Generator) -> list[str]:
    data, formula = many.simulated(slopes, True, count, rng), f"~ x + ({'x' if slopes else 1} | g)"
    Y = data.filter(regex=r"^y\d")
    complete, with_gaps = (
        timed(lambda each: linmix.fit_many(formula, data[["g", "x"]], each, progress=False).coef_table(), each)[0]
        for each in (Y, Y.mask(rng.random(Y.shape) < 0.05))
    )
    return [f"`{formula}`", figure(complete), figure(with_gaps), f"{with_gaps / complete:.1f}×"]


def main() -> None:
    args = pages.options(__doc__).parse_args()

    warnings.simplefilter("ignore", linmix.FitWarning)
    rng, count, rows = np.random.default_rng(args.seed), round(2000 * args.scale), []
    with threadpool_limits(1):
        formula, data, _ = covariates(2, rng)
        USES["print"](linmix.fit(formula, data))  # so that no time below includes an import
        for label, make, full_size, uses in SHAPES:
            size = round(full_size * args.scale)
            rows.append(shape_row(label.format(size), make(size, rng), uses))
        gaps = [gaps_row(slopes, count, rng) for slopes in (False, True)]
    paragraphs = [
        f"Seconds of one run on one thread. The covariates and the fixed factors are crossed with `(1 | g)` of "
        f"{GROUPS} levels. All the data but sleepstudy are simulated.",
        pages.table(["shape", "`fit`", "printing it", "`anova()`"], rows),
        f"`fit_many` with its `coef_table()`, for {count:,} responses of {many.ROWS} rows in {many.GROUPS} groups:",
        pages.table(["model", "complete, s", "5% missing at random, s", "ratio"], gaps),
        pages.measured_by("cliffs", args.seed, args.scale),
    ]
    pages.publish("cliffs", paragraphs, args.write)


if __name__ == "__main__":
    main()
