"""How often the default fit finds the best known optimum of small awkward problems, beside lme4's default.

uv run --all-extras python -m benchmarks.optimum --write
"""

import io

import numpy as np
import pandas as pd
from tqdm import tqdm

import linmix
from benchmarks import awkward, pages
from benchmarks.rscript import r_version, run_r_on
from linmix.optimize.trust_region import minimise

STARTS = 30
NEAR = 0.01

LME4 = """
suppressMessages(library(lme4))
rows <- read.csv(commandArgs(TRUE)[1]); models <- read.csv(commandArgs(TRUE)[2])
data <- split(rows, rows$seed)
for (i in seq_len(nrow(models))) {
  value <- tryCatch(suppressMessages(suppressWarnings(-2 * as.numeric(logLik(
    lmer(as.formula(models$formula[i]), data[[as.character(models$seed[i])]], REML = models$reml[i] == "True"))))),
    error = function(e) NA)
  cat(models$seed[i], format(value, digits = 15), "\\n")
}
"""


@np.errstate(all="ignore")
def examine(problem: awkward.Problem, seed: int) -> dict[str, object]:
    """The default fit, the best of many random starts, and whether any point close to the fit is better."""
    try:
        res = linmix.fit(problem.formula, problem.data, reml=problem.reml)
    except linmix.InputError:
        return {"kind": problem.kind, "refused": True, "converged": False, "false": False}
    objective, rng = res._fit.batch.objective, np.random.default_rng(seed)
    covs = []
    for term in objective.products.layout.terms:
        k = term.structure.size
        axes = np.linalg.qr(rng.normal(size=(STARTS, k, k)))[0]
        covs.append(term.structure.nearest((axes * 10 ** rng.uniform(-3, 3, size=(STARTS, 1, k))) @ axes.mT))
    points, members = np.hstack(covs), np.zeros(STARTS, dtype=np.intp)
    minima = minimise(objective.quadratic_model, points, objective.quadratic_model(points, members), members, 1e-6)
    phi = res._fit.batch.phi
    near = phi + objective.quadratic_model(phi, members[:1]).units * 10 ** rng.uniform(
        -4, -2, (STARTS, 1)
    ) * rng.normal(size=points.shape)
    return {
        "kind": problem.kind,
        "refused": False,
        "converged": res.converged,
        "false": res.converged and objective.at(near).value.min() < res.deviance - 1e-6,
        "linmix": res.deviance,
        "starts": minima.value[minima.converged].min(initial=np.inf),
    }


def with_lme4(problems: dict[int, awkward.Problem]) -> pd.Series:
    """lmer's criterion for each problem, or NaN where it stops with an error."""
    rows = pd.concat(problem.data.assign(seed=seed) for seed, problem in problems.items())
    listed = [(seed, problem.formula, problem.reml) for seed, problem in problems.items()]
    printed = run_r_on(LME4, rows, pd.DataFrame(listed, columns=["seed", "formula", "reml"]))
    return pd.read_csv(io.StringIO(printed), sep=r"\s+", header=None, index_col=0)[1]


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=100_000, help="the seed of the first problem")
    args = parser.parse_args()

    problems = {seed: awkward.draw(seed) for seed in range(args.first, args.first + args.count)}
    results = pd.DataFrame(
        [examine(problems[seed], seed) for seed in tqdm(problems, disable=None)], index=list(problems)
    )
    lme4 = r_version("lme4")
    results["lme4"] = with_lme4(problems) if lme4 else np.nan
    best = results[["linmix", "starts", "lme4"]].min(axis=1)
    results["ours"], results["theirs"] = results.linmix < best + NEAR, results.lme4 < best + NEAR
    print(results[~results.ours | ~results.converged | results.false].to_string())

    def row(label: str, part: pd.DataFrame) -> list[str]:
        rates = [f"{part.ours.mean():.2%}", f"{part.theirs.mean():.2%}" if lme4 else ""]
        return [label, f"{len(part):,}", *rates, str(part.lme4.isna().sum()) if lme4 else ""]

    rows = [row(f"`{awkward.FORMULAS[kind]}`", part) for kind, part in results.groupby("kind", sort=False)]
    paragraphs = [
        f"The share of default fits within {NEAR} of the best known criterion: the lowest that linmix's default, "
        f"{STARTS} random starts or lme4 reached. The problems are simulated, with 3 to 100 unequal groups, "
        "outlying groups, true zero variances, over-specified slopes and wild units; 70% are fitted by REML.",
        pages.table(["model", "problems", "linmix", "lme4", "lme4's errors"], [*rows, row("all", results)]),
        f"linmix refused {results.refused.sum()}. It did not converge on {sum(~results.converged & ~results.refused)}. "
        f"In {results.false.sum()} of its converged fits, one of {STARTS} nearby points had a lower criterion.",
        f"Measured by `uv run --all-extras python -m benchmarks.optimum`, with seeds from {args.first:,}, none of "
        "which was used to choose the rule for starts" + (f", and lme4 {lme4}." if lme4 else "."),
    ]
    pages.publish("optimum", paragraphs, args.write)


if __name__ == "__main__":
    main()
