"""The bias of a generalised model's SD beside Laplace's, and how often its tests of a between-group effect reject.

uv run python -m benchmarks.generalised_calibration --write
"""

import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import linmix
from benchmarks import pages

BIAS = [("binomial", 2, 1.0), ("binomial", 2, 2.0), ("binomial", 5, 1.0), ("binomial", 5, 2.0), ("binomial", 5, 4.0)]
BIAS += [("poisson", 2, 1.0)]
TESTS = [(family, 20, sd) for family in ("binomial", "poisson", "ordinal") for sd in (0.3, 1.0)]
TESTS += [("binomial", 5, 1.0), ("negative_binomial", 20, 1.0)]


def studies(family: str, groups: int, size: int, sd: float, count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A design, and `count` responses on which `treated` has no effect."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    design = pd.DataFrame({"g": g, "treated": g % 2, "x": np.tile(np.linspace(-1, 1, size), groups)})
    eta = -0.5 + 0.5 * design[["x"]].to_numpy() + sd * rng.standard_normal((groups, count))[g]
    if family == "binomial":
        return design, rng.binomial(1, special.expit(eta))
    if family == "ordinal":
        return design, np.digitize(eta + rng.logistic(size=eta.shape), [-1.5, -0.5, 0.5])
    return design, rng.poisson(np.exp(eta) * (1 if family == "poisson" else rng.gamma(2, 1 / 2, eta.shape)))


def bias(family: str, size: int, sd: float, count: int, seed: int) -> list[str]:
    design, Y = studies(family, 200, size, sd, count, seed)
    fits = [linmix.fit_many("~ x + (1 | g)", design, Y, family=family, quadrature=nodes) for nodes in (None, 1)]
    errors = [100 * (each.varcorr.sdcor / sd - 1) for each in fits]
    return [family, str(size), f"{sd:g}", *(f"{each.mean():+.1f} ± {each.sem():.1f}" for each in errors)]


def rejections(family: str, size: int, sd: float, count: int, seed: int) -> list[str]:
    design, Y = studies(family, 10, size, sd, count, seed)
    full, null = (linmix.fit_many(f"~ {x} + (1 | g)", design, Y, family=family) for x in ("treated + x", "x"))
    tests = full.coef_table().query("term == 'treated'")
    ratios = 2 * (full.status.llf - null.status.llf).to_numpy()
    p = tests.p, 2 * stats.norm.sf(tests.t.abs()), stats.chi2.sf(ratios, 1)
    shares = full.status.is_singular, *(each < 0.05 for each in p)
    return [family, str(size), f"{sd:g}", *(f"{100 * np.mean(each):.1f}" for each in shares)]


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="simulated studies in each row of the tests")
    args = parser.parse_args()
    warnings.simplefilter("ignore", linmix.FitWarning)
    command = f"by `uv run python -m benchmarks.generalised_calibration --count {args.count}` with seed {args.seed}"
    error = f" The Monte Carlo standard error of a rate near 7% is {100 * (0.07 * 0.93 / args.count) ** 0.5:.1f}."
    for marker, study, designs, count, header, last in (
        ("generalised tests", rejections, TESTS, args.count, ["singular", "default", "z", "χ² of the ratio"], error),
        ("generalised bias", bias, BIAS, args.count // 5, ["default", "Laplace"], ""),
    ):
        rows = []
        for i, design in enumerate(designs):
            rows.append(study(*design, count, args.seed * 100 + i))
            print(*rows[-1], sep="\t", flush=True)
        table = pages.table(["family", "rows in a group", "SD", *header], rows)
        text = f"{table}\n\nPer cent, from {count:,} simulated studies a row, {command}.{last}"
        print("", text, sep="\n")
        if args.write:
            pages.write_between(marker, text, pages.DOCS / "calibration.md")


if __name__ == "__main__":
    main()
