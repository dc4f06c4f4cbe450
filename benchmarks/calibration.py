"""How often 5% tests reject a true null, and 95% BLUP intervals cover, in small simulated studies.

uv run python -m benchmarks.calibration --write

The study "pbkrtest" needs R, and runs only when it is named.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import linmix
from benchmarks import pages
from benchmarks.rscript import run_r
from linmix.inference.distributions import f_pvalues, t_pvalues, t_quantiles
from linmix.inference.estimates import blups
from linmix.inference.estimates.corrected import corrected_errors
from linmix.inference.fixed.kenward_roger import KenwardRoger
from linmix.inference.fixed.satterthwaite import Satterthwaite
from linmix.inference.simulation.batch import Fits, fit_batch

GROUPS = (5, 8, 15, 30)
RATIOS = (0.1, 0.3, 1, 3)
ALPHA = 0.05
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


def read_all(formula: str, data: pd.DataFrame, responses: np.ndarray, read) -> list[np.ndarray]:
    readings = fit_batch(linmix.fit(formula, data)._fit, responses, read)
    assert not readings.refused, readings.refused
    return readings.values


def p_values(fits: Fits) -> list[np.ndarray]:
    """Whether each fit is singular; and p by z, Satterthwaite and Kenward-Roger, for `treated`, `x`, and both."""
    rows, state = fits.like.basis.fixed[1:3], fits.state
    both = np.linalg.qr(rows.T)[0].T
    batch = Satterthwaite(fits.criterion, fits.phi, fits.members, state)
    t = fits.beta[:, 1:3] / np.sqrt(batch.variances(rows))
    F, df = batch.f_test(both, state.gamma @ both.T)
    naive = np.c_[t_pvalues(t, np.inf), f_pvalues(F, 2, np.inf)]
    satterthwaite = np.c_[t_pvalues(t, batch.df(rows)), f_pvalues(F, 2, df)]
    adjusted = np.empty(naive.shape)
    for i, beta in enumerate(fits.beta):
        tester = KenwardRoger(fits.member(i))
        adjusted[i] = *t_pvalues(beta[1:3] / tester.se(rows), tester.df(rows)), tester.f_test(both).p
    return [fits.is_singular, np.stack([naive, satterthwaite, adjusted], axis=2).reshape(len(t), -1)]


def rejections(cell: Cell, seed: int, count: int, fixed: str = "treated + x") -> list[float]:
    data, responses, _ = cell.draw(seed, count)
    singular, p = read_all(f"y ~ {fixed} + ({'x' if cell.slopes else 1} | g)", data, responses, p_values)
    assert np.isfinite(p).all()
    return [singular.mean(), *(p < ALPHA).mean(0)]


def beside_pbkrtest(cell: Cell, seed: int, count: int) -> list[float]:
    """Kenward-Roger's tests of `treated` and of both, here and in R: who rejects, and how often only one does."""
    data, responses, _ = cell.draw(seed, count)
    singular, p = read_all("y ~ treated + x + (x | g)", data, responses, p_values)
    with tempfile.TemporaryDirectory() as folder:
        data.join(pd.DataFrame(responses.T).add_prefix("y")).to_csv(path := Path(folder, "studies.csv"))
        printed = run_r(PBKRTEST, str(path))
    ours, theirs = p[:, [2, 8]] < ALPHA, np.array(printed.split(), dtype=float).reshape(count, 2) < ALPHA
    return [singular.mean(), *np.stack([ours, theirs, ours != theirs], axis=2).mean(0).ravel()]


def intervals(fits: Fits) -> list[np.ndarray]:
    """Whether each fit is singular; then for deviations and totals, the BLUPs and the half-widths of three kinds."""
    found, z = [fits.is_singular], t_quantiles(np.inf, ALPHA)
    for kind in ("deviation", "total"):
        targets = [blups.target_of(fits.like, 0, kind)]
        read = partial(blups.predictions, targets=targets)
        estimate, prediction = read(fits.state)
        if kind == "total":  # the engine keeps the response's level apart from the intercept
            estimate[:, : fits.like.layout.levels[0]] += fits.state.border.level[:, None]
        variance, df = corrected_errors(fits.criterion, fits.phi, fits.members, fits.state, read)
        halves = [z * np.sqrt(each) for each in (blups.conditional_variances(fits.state, targets), prediction)]
        found += [estimate, np.stack([*halves, t_quantiles(df, ALPHA) * np.sqrt(variance)], axis=1)]
    return found


def coverages(cell: Cell, seed: int, count: int) -> list[float]:
    data, responses, effects = cell.draw(seed, count)
    singular, *found = read_all("y ~ x + (x | g)" if cell.slopes else "y ~ (1 | g)", data, responses, intervals)
    row = [singular.mean()]
    for estimate, halves in zip(found[::2], found[1::2], strict=True):
        row += list((np.abs(estimate - effects)[:, None] <= halves).mean((0, 2)))
    return row


def table(study: str, measure, cells: list[Cell], header: list[str], seed: int, count: int) -> str:
    rows = []
    for cell in cells:
        rows.append([*cell.labels, *(f"{100 * share:.1f}" for share in measure(cell, seed, count))])
        print(*rows[-1], sep="\t", flush=True)
    command = f"uv run python -m benchmarks.calibration --studies {study} --count {count}"
    error = 100 * (ALPHA * (1 - ALPHA) / count) ** 0.5
    return (
        f"{pages.table(['model', 'groups', 'τ/σ', 'singular', *header], rows)}\n\n"
        f"Per cent of {count:,} simulated studies a row, by `{command}` with seed {seed}. "
        f"The Monte Carlo standard error of a rate near 5% or 95% is at most {error:.2f}."
    )


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    tests = list(product(("treated", "x", "both"), ("z", "S", "KR")))
    studies = {
        "tests": (rejections, CELLS, tests),
        "interaction": (partial(rejections, fixed="treated * x"), HARDEST, tests),
        "blups": (coverages, CELLS, product(("deviation", "total"), ("conditional", "prediction", "corrected"))),
        "pbkrtest": (beside_pbkrtest, HARDEST[:1], product(("treated", "both"), ("linmix", "pbkrtest", "differ"))),
    }
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies)[:-1])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=4000, help="simulated studies in each cell")
    args = parser.parse_args()
    for name in args.studies:
        measure, cells, columns = studies[name]
        text = table(name, measure, cells, [": ".join(column) for column in columns], args.seed, args.count)
        if args.write:
            pages.write_between(name, text, pages.DOCS / "calibration.md")


if __name__ == "__main__":
    main()
