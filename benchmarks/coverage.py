"""How often 95% profile intervals cover the true SDs, and functions of them, in small simulated studies.

uv run python -m benchmarks.coverage --write
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import linmix
from benchmarks import pages


class Design(NamedTuple):
    """Groups with a random intercept. In each, a variety has one row, or x runs from −1.5 to 1.5 over 3 to 20 rows."""

    varieties: int  # zero for the design with few fixed effects
    groups: int
    ratio: float  # τ/σ, where σ = 1

    def rows(self) -> pd.DataFrame:
        if self.varieties:
            variety, g = np.divmod(np.arange(self.varieties * self.groups), self.groups)
            return pd.DataFrame({"variety": variety, "g": g})
        sizes = np.geomspace(3, 20, self.groups).round().astype(int)
        g = np.repeat(np.arange(self.groups), sizes)
        return pd.DataFrame({"treated": g % 2, "x": np.concatenate([np.linspace(-1.5, 1.5, n) for n in sizes]), "g": g})


DESIGNS = [Design(*size, ratio) for size in ((0, 5), (0, 15), (30, 3), (30, 10)) for ratio in (0.3, 3)]
SIZES = {"5": 5, "3 to 20": np.geomspace(3, 20, 10).round().astype(int)}


def coverage(design: Design, seed: int, count: int) -> list[str]:
    """A row of the table."""
    rng, data = np.random.default_rng([seed, design.varieties, design.groups, round(10 * design.ratio)]), design.rows()
    formula = "y ~ factor(variety) + (1 | g)" if design.varieties else "y ~ treated + x + (1 | g)"
    res, covered = linmix.fit(formula, data.assign(y=rng.normal(size=len(data)))), np.zeros(2)
    truth = np.array([design.ratio, 1])
    for _ in range(count):
        y = design.ratio * rng.normal(size=design.groups)[data.g] + rng.normal(size=len(data))
        bounds = res.refit(y).varcorr_int()
        covered += (bounds.lower <= truth) & (truth <= bounds.upper)
    sizes = [len(res.params), len(data), design.groups, design.ratio]
    row = [*(f"{size:g}" for size in sizes), *(f"{100 * each / count:.1f}" for each in covered)]
    print(*row, sep="\t", flush=True)
    return row


def derived_coverage(sizes: str, icc: float, seed: int, count: int) -> list[str]:
    """A row of the table for an ICC and a total SD of 1, with ten groups."""
    g = np.repeat(np.arange(10), SIZES[sizes])
    rng, covered, truth = np.random.default_rng([seed, len(g), round(10 * icc)]), np.zeros(2), np.array([icc, 1])
    res = linmix.fit("y ~ 1 + (1 | g)", pd.DataFrame({"g": g, "y": rng.normal(size=len(g))}))
    for _ in range(count):
        y = icc**0.5 * rng.normal(size=10)[g] + (1 - icc) ** 0.5 * rng.normal(size=len(g))
        bounds = res.refit(y).derived({"icc": "g / (g + Residual)", "total": "sqrt(g + Residual)"})
        covered += (bounds.lower <= truth) & (truth <= bounds.upper)
    row = [sizes, f"{icc:g}", *(f"{100 * each / count:.1f}" for each in covered)]
    print(*row, sep="\t", flush=True)
    return row


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="simulated studies in each row")
    parser.add_argument("--derived", action="store_true", help="the table for an ICC and a total SD")
    args = parser.parse_args()
    if args.derived:
        header = ["rows in a group", "ICC", "ICC covered", "total SD covered"]
        rows = [derived_coverage(sizes, icc, args.seed, args.count) for sizes in SIZES for icc in (0.1, 0.5, 0.9)]
    else:
        header = ["fixed effects", "rows", "groups", "τ/σ", "τ covered", "σ covered"]
        rows = [coverage(design, args.seed, args.count) for design in DESIGNS]
    text = (
        f"{pages.table(header, rows, labels=0)}\n\n"
        f"Per cent of {args.count:,} simulated studies a row, by `uv run python -m benchmarks.coverage "
        f"{'--derived ' * args.derived}--count {args.count}` with seed {args.seed}. The Monte Carlo standard error of "
        f"a rate near 95% is {100 * (0.05 * 0.95 / args.count) ** 0.5:.2f}."
    )
    print("", text, sep="\n")
    if args.write:
        pages.write_between("derived" if args.derived else "coverage", text, pages.DOCS / "calibration.md")


if __name__ == "__main__":
    main()
