"""How often 5% tests reject a true null, and 95% BLUP intervals cover, in small simulated studies.

uv run python -m benchmarks.calibration --write

The study "pbkrtest" needs R, and runs only when it is named.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import linmix
from benchmarks import pages
from benchmarks.rscript import run_r_on
from linmix.distributions import f_pvalues, t_pvalues, t_quantiles
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.refits import fit_batch
from linmix.inference.estimates import blups
from linmix.inference.estimates.kackar_harville import corrected_variances
from linmix.inference.fixed.choice import model_tester

GROUPS = (5, 8, 15, 30)
RATIOS = (0.1, 0.3, 1, 3)
EFFECTS = (1, 2, 5)  # of `treated`, over σ
DESIGNS = {  # the groups' sizes, the arms, the levels of a crossed factor, and whether the fits are by REML
    "4 groups of 10": ([10] * 4, 2, 0, True),
    "5 groups of 30": ([30] * 5, 2, 0, True),
    "6 groups of 4": ([4] * 6, 2, 0, True),
    "7 groups of 2 to 40": ([2, 40, 3, 25, 4, 6, 9], 2, 0, True),
    "12 groups of 5": ([5] * 12, 2, 0, True),
    "24 groups of 6": ([6] * 24, 2, 0, True),
    "6 groups of 10 in 3 arms": ([10] * 6, 3, 0, True),
    "9 groups of 4 to 12 in 3 arms": (range(4, 13), 3, 0, True),
    "6 groups of 12, crossed with 6 raters": ([12] * 6, 2, 6, True),
    "6 groups of 10, by ML": ([10] * 6, 2, 0, False),
}
ALPHA = 0.05
METHODS = {"default": None, "S": "satterthwaite", "KR": "kenward-roger"}
PBKRTEST = """
data <- read.csv(commandArgs(TRUE)[1])
control <- lme4::lmerControl("bobyqa", calc.derivs = FALSE, check.conv.singular = "ignore")
for (column in grep("^y[0-9]", names(data))) {
  data$y <- data[[column]]
  model <- lme4::lmer(y ~ treated + x + (x | g), data[c("y", "treated", "x", "g")], control = control)
  for (rows in list(2, 2:3)) cat(pbkrtest::KRmodcomp(model, diag(3)[rows, , drop = FALSE])$stats$p.value, "")
}
"""


@dataclass(frozen=True)
class Cell:
    slopes: bool
    groups: int
    ratio: float  # τ/σ, of intercepts and slopes alike

    @property
    def labels(self) -> list[str]:
        return ["slopes" if self.slopes else "intercepts", str(self.groups), f"{self.ratio:g}"]

    def draw(self, seed: int, count: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """A design; `count` responses whose fixed effects are all zero; and their random effects, term by term."""
        rng = np.random.default_rng([seed, self.slopes, self.groups, round(10 * self.ratio)])
        g = np.repeat(np.arange(self.groups), np.geomspace(3, 20, self.groups).round().astype(int))
        x = np.concatenate([np.linspace(-1.5, 1.5, size) for size in np.bincount(g)])
        effects = self.ratio * rng.standard_normal((count, 1 + self.slopes, self.groups))
        y = rng.standard_normal((count, len(g))) + effects[:, 0, g] + (effects[:, 1, g] * x if self.slopes else 0)
        return pd.DataFrame({"y": y[0], "g": g, "x": x, "treated": g % 2}), y, effects.reshape(count, -1)


CELLS = [Cell(*values) for values in product((False, True), GROUPS, RATIOS)]
HARDEST = [Cell(True, groups, RATIOS[-1]) for groups in GROUPS[:2]]
SMALL_VARIANCES = [Cell(True, groups, ratio) for groups in GROUPS[:2] for ratio in RATIOS[1:3]]


def read_all(formula: str, data: pd.DataFrame, responses: np.ndarray, read) -> list[np.ndarray]:
    readings = fit_batch(linmix.fit(formula, data)._fit, responses, read)
    assert not readings.refused, readings.refused
    return readings.values


def p_values(fits: Fits) -> list[np.ndarray]:
    """Whether each fit is singular; and p (fits, tests, methods) for `treated`, `x` and both, by `METHODS` and z."""
    rows, p = fits.problem.basis.fixed[1:3], []
    for ddf in METHODS.values():
        tester = model_tester(fits, ddf)
        t, F = tester.coefficients()[:, 1:3], tester.f_test(rows, fits.estimates(rows))
        p.append(np.c_[t[..., -1], F[:, -1]])
        if ddf == "satterthwaite":
            z = np.c_[t_pvalues(t[..., -2], np.inf), f_pvalues(F[:, -2], 2, np.inf)]
    return [fits.is_singular, np.stack([*p, z], axis=2)]


def rejections(cell: Cell, seed: int, count: int, fixed: str = "treated + x") -> list[float]:
    data, responses, _ = cell.draw(seed, count)
    singular, p = read_all(f"y ~ {fixed} + ({'x' if cell.slopes else 1} | g)", data, responses, p_values)
    assert np.isfinite(p).all()
    return [singular.mean(), *(p < ALPHA).mean(0).ravel()]


def detections(cell: Cell, seed: int, count: int) -> list[float]:
    """The power of the test of `treated`, by each of `METHODS`, at each of `EFFECTS`."""
    data, responses, _ = cell.draw(seed, count)
    row = []
    for effect in EFFECTS:
        shifted = responses + effect * data.treated.to_numpy()
        singular, p = read_all("y ~ treated + x + (x | g)", data, shifted, p_values)
        row += list((p[:, 0, :-1] < ALPHA).mean(0))
    return [singular.mean(), *row]


def other_designs(seed: int, count: int) -> str:
    """The F test of a between-group factor beside a random slope, at the τ/σ at which each method rejects most."""
    rows = []
    for name, (sizes, arms, raters, reml) in DESIGNS.items():
        rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
        x, rater = rng.standard_normal(len(g)), rng.permutation(len(g)) % (raters or 1)
        data, rates = pd.DataFrame({"arm": g % arms, "x": x, "g": g, "rater": rater}), []
        for ratio in RATIOS:
            a, b, c = ratio * rng.standard_normal((3, count, max(len(sizes), raters)))
            Y = a[:, g] + b[:, g] * x + c[:, rater] * bool(raters) + rng.standard_normal((count, len(g)))
            formula = "~ factor(arm) + x + (x | g)" + " + (1 | rater)" * bool(raters)
            many = linmix.fit_many(formula, data, Y.T, reml=reml, progress=False)
            tables = (many.anova(ddf=ddf) for ddf in (None, "satterthwaite"))
            rates.append([(table.p[table.term == "factor(arm)"] < ALPHA).mean() for table in tables])
        rows.append([name, *(f"{100 * share:.1f}" for share in np.max(rates, axis=0))])
        print(*rows[-1], sep="\t", flush=True)
    return f"{pages.table(['design', 'default', 'S'], rows)}\n\n{method('designs', seed, count)}"


def beside_pbkrtest(cell: Cell, seed: int, count: int) -> list[float]:
    """Kenward-Roger's tests of `treated` and of both, here and in R: who rejects, and how often only one does."""
    data, responses, _ = cell.draw(seed, count)
    singular, p = read_all("y ~ treated + x + (x | g)", data, responses, p_values)
    printed = run_r_on(PBKRTEST, data.join(pd.DataFrame(responses.T).add_prefix("y")))
    ours, theirs = p[:, [0, 2], 2] < ALPHA, np.array(printed.split(), dtype=float).reshape(count, 2) < ALPHA
    return [singular.mean(), *np.stack([ours, theirs, ours != theirs], axis=2).mean(0).ravel()]


def intervals(fits: Fits) -> list[np.ndarray]:
    """Whether each fit is singular; then for deviations and totals, the BLUPs and the half-widths of three kinds."""
    readings, z = [fits.is_singular], t_quantiles(np.inf, ALPHA)
    for kind in ("deviation", "total"):
        targets = [blups.level_effects(Fit(fits), 0, kind)]
        read = partial(blups.predictions, targets=targets)
        estimate, prediction = read(fits)
        if kind == "total":  # the engine keeps the response's level apart from the intercept
            estimate[:, : fits.problem.layout.levels[0]] += fits.solution.level[:, None]
        variance, df = corrected_variances(fits, read)
        halves = [z * np.sqrt(each) for each in (blups.conditional_variances(fits, targets), prediction)]
        readings += [estimate, np.stack([*halves, t_quantiles(df, ALPHA) * np.sqrt(variance)], axis=1)]
    return readings


def coverages(cell: Cell, seed: int, count: int) -> list[float]:
    data, responses, effects = cell.draw(seed, count)
    singular, *readings = read_all("y ~ x + (x | g)" if cell.slopes else "y ~ (1 | g)", data, responses, intervals)
    row = [singular.mean()]
    for estimate, halves in zip(readings[::2], readings[1::2], strict=True):
        row += list((np.abs(estimate - effects)[:, None] <= halves).mean((0, 2)))
    return row


def table(study: str, measure, cells: list[Cell], header: list[str], seed: int, count: int) -> str:
    rows = []
    for cell in cells:
        rows.append([*cell.labels, *(f"{100 * share:.1f}" for share in measure(cell, seed, count))])
        print(*rows[-1], sep="\t", flush=True)
    return f"{pages.table(['model', 'groups', 'τ/σ', 'singular', *header], rows)}\n\n{method(study, seed, count)}"


def method(study: str, seed: int, count: int) -> str:
    command = f"uv run python -m benchmarks.calibration --studies {study} --count {count}"
    error = 100 * (ALPHA * (1 - ALPHA) / count) ** 0.5
    return (
        f"Per cent of {count:,} simulated studies a row, by `{command}` with seed {seed}. "
        f"The Monte Carlo standard error of a rate near 5% or 95% is at most {error:.2f}."
    )


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    tests = list(product(("treated", "x", "both"), (*METHODS, "z")))
    studies = {
        "tests": (rejections, CELLS, tests),
        "interaction": (partial(rejections, fixed="treated * x"), HARDEST, tests),
        "power": (detections, SMALL_VARIANCES, product((f"{size}σ" for size in EFFECTS), METHODS)),
        "blups": (coverages, CELLS, product(("deviation", "total"), ("conditional", "prediction", "corrected"))),
        "pbkrtest": (beside_pbkrtest, HARDEST[:1], product(("treated", "both"), ("linmix", "pbkrtest", "differ"))),
    }
    parser.add_argument("--studies", nargs="+", choices=["designs", *studies], default=["designs", *studies][:-1])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=4000, help="simulated studies in each cell")
    args = parser.parse_args()
    for name in args.studies:
        if name == "designs":
            text = other_designs(args.seed, args.count)
        else:
            measure, cells, columns = studies[name]
            text = table(name, measure, cells, [": ".join(column) for column in columns], args.seed, args.count)
        if args.write:
            pages.write_between(name, text, pages.DOCS / "calibration.md")


if __name__ == "__main__":
    main()
