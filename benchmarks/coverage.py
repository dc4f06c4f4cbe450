"""How often 95% profile intervals cover the true SDs, in small simulated studies.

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


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="simulated studies in each row")
    args = parser.parse_args()
    rows = [coverage(design, args.seed, args.count) for design in DESIGNS]
    text = (
        f"{pages.table(['fixed effects', 'rows', 'groups', 'τ/σ', 'τ covered', 'σ covered'], rows, labels=0)}\n\n"
        f"Per cent of {args.count:,} simulated studies a row, by `uv run python -m benchmarks.coverage --count "
        f"{args.count}` with seed {args.seed}. The Monte Carlo standard error of a rate near 95% is "
        f"{100 * (0.05 * 0.95 / args.count) ** 0.5:.2f}."
    )
    print("", text, sep="\n")
    if args.write:
        pages.write_between("coverage", text, pages.DOCS / "calibration.md")


if __name__ == "__main__":
    main()
