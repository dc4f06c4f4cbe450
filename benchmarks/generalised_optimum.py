"""How often a generalised fit finds the best known optimum of small awkward problems, beside glmer and glmmTMB.

uv run --all-extras python -m benchmarks.generalised_optimum --write
"""

import io
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit
from tqdm import tqdm

import linmix
from benchmarks import pages
from benchmarks.rscript import r_version, run_r_on
from linmix.optimize.trust_region import minimise

STARTS, NEIGHBOURS = 6, 10
NEAR = 0.01
RANDOM = [
    "(1 | g)",
    "(1 | g)",
    "(x | g)",
    "(x + z | g)",
    "(1 | g) + (1 | g:h)",
    "(1 | g) + (1 | h)",
    "(x | g) + (z | h)",
]
KINDS = {  # the family, and its share of the problems
    "binary": ("binomial", 0.35),
    "trials": ("binomial", 0.1),
    "counts": ("poisson", 0.2),
    "negative binomial": ("negative_binomial", 0.12),
    "zero-inflated": ("poisson", 0.06),
    "beta-binomial": ("beta_binomial", 0.04),
    "gamma": ("gamma", 0.05),
    "beta": ("beta", 0.03),
    "ordinal": ("ordinal", 0.05),
}

PEERS = """
suppressMessages({library(lme4); library(glmmTMB)})
rows <- read.csv(commandArgs(TRUE)[1]); models <- read.csv(commandArgs(TRUE)[2])
rows$g <- factor(rows$g); rows$h <- factor(rows$h)
data <- split(rows, rows$seed)
families <- list(binomial = binomial(), poisson = poisson(), negative_binomial = nbinom2(),
                 beta_binomial = betabinomial(), gamma = Gamma("log"), beta = beta_family())
attempt <- function(code) sprintf("%.6f", tryCatch(suppressMessages(suppressWarnings(code)), error = function(e) NA))
for (i in seq_len(nrow(models))) {
  f <- as.formula(models$formula[i]); d <- data[[as.character(models$seed[i])]]; family <- families[[models$family[i]]]
  zi <- if (models$kind[i] == "zero-inflated") ~1 else ~0
  cat(models$seed[i], attempt(2 * glmmTMB(f, d, family, ziformula = zi, se = FALSE)$fit$objective),
      if (models$glmer[i] == "True") attempt(-2 * as.numeric(logLik(glmer(f, d, family)))) else NA, "\\n")
}
"""
GLMER_KINDS = "binary", "trials", "counts"  # where its criterion is Laplace's approximation


@dataclass(frozen=True)
class Problem:
    kind: str
    formula: str
    data: pd.DataFrame

    def fit(self, quadrature: int | None) -> linmix.Results:
        inflation = "~ 1" if self.kind == "zero-inflated" else None
        family = KINDS[self.kind][0]
        return linmix.fit(self.formula, self.data, family=family, zero_inflation=inflation, quadrature=quadrature)


def draw(seed: int) -> Problem:
    """Rare events, tiny groups, variances of zero, wild units and more slopes than the data support."""
    rng = np.random.default_rng(seed)
    kind = str(rng.choice(list(KINDS), p=[share for _, share in KINDS.values()]))
    groups = int(np.exp(rng.uniform(np.log(4), np.log(50))))
    g = np.arange(groups).repeat(1 + rng.poisson(np.exp(rng.uniform(0, 2.3)) * rng.gamma(3, 1 / 3, groups)))
    g = np.tile(g, 1 + (len(g) < 30))
    h, (x, z) = rng.integers(rng.integers(3, 10), size=len(g)), rng.normal(size=(2, len(g)))
    eta = rng.choice([-3.0, -1.5, 0, 1.5]) + rng.normal(0, 0.6) * x + rng.normal(0, 0.4) * (g % 2)
    for codes, column, sds in ((g, 1, [0, 0.3, 1, 2]), (g, x, [0, 0, 0.5, 1]), (h, 1, [0, 0, 0.7])):
        eta = eta + rng.choice(sds) * rng.normal(size=codes.max() + 1)[codes] * column
    n, size = rng.integers(1, 15, len(g)), rng.choice([0.7, 5, 1e4])
    chance = expit(eta).clip(1e-3, 1 - 1e-3)
    y = {
        "binary": lambda: rng.binomial(1, chance),
        "trials": lambda: rng.binomial(n, chance),
        "counts": lambda: rng.poisson(np.exp(eta + rng.choice([0, 0, 6]))),
        "negative binomial": lambda: rng.poisson(rng.gamma(size, np.exp(eta + 1) / size)),
        "zero-inflated": lambda: rng.poisson(np.exp(eta + 2)) * (rng.random(len(g)) > rng.choice([0, 0.3])),
        "beta-binomial": lambda: rng.binomial(n, rng.beta(2 * size * chance, 2 * size * (1 - chance))),
        "gamma": lambda: rng.gamma(size, np.exp(eta) / size) * 10.0 ** rng.integers(-6, 7),
        "beta": lambda: rng.beta(4 * size * chance, 4 * size * (1 - chance)).clip(1e-6, 1 - 1e-6),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=len(g)), [-3, -1, 0.5, 2]),
    }[kind]()
    x = (x + rng.choice([0, 0, 50])) * 10.0 ** rng.choice([0, 0, -4, 4])
    response = "cbind(y, n - y)" if kind in ("trials", "beta-binomial") else "y"
    data = pd.DataFrame({"y": y, "n": n, "x": x, "z": z, "arm": g % 2, "g": g, "h": h})
    return Problem(kind, f"{response} ~ x + arm + {rng.choice(RANDOM)}", data)


def _is_no_optimum(res: linmix.Results, rng: np.random.Generator) -> bool:
    """Whether the fit says that it converged, though some point close to it is better."""
    objective, members = res._fit.batch.objective, np.zeros(NEIGHBOURS, dtype=np.intp)
    moves = 10 ** rng.uniform(-4, -2, (NEIGHBOURS, 1)) * rng.normal(size=(NEIGHBOURS, objective.optimum.x.shape[1]))
    values = objective.laplace.at(objective.optimum.x + moves, members).value
    return res.converged and bool((values < res.deviance - 1e-4).any())


@np.errstate(all="ignore")
def examine(problem: Problem, seed: int) -> dict[str, object]:
    """The fit by Laplace's approximation and the best of some random starts; and the default fit with its summary."""
    try:
        res, default = problem.fit(1), problem.fit(None)
    except linmix.InputError:
        return {"kind": problem.kind, "refused": True}
    str(default)
    objective, rng, members = res._fit.batch.objective, np.random.default_rng(seed), np.zeros(STARTS, dtype=np.intp)
    laplace = replace(objective.laplace, working=objective.laplace.working[members[:1]])
    points = objective.optimum.x.clip(-30, 30).repeat(STARTS, 0)
    for structure, span in laplace.parameters:
        axes = np.linalg.qr(rng.normal(size=(STARTS, structure.size, structure.size)))[0]
        points[:, span] = structure.nearest((axes * 10 ** rng.uniform(-2, 1.5, (STARTS, 1, structure.size))) @ axes.mT)
    for extra in laplace.rows.extras if problem.kind != "ordinal" else ():
        points[::2, laplace.parameters.count + extra.span.start] = rng.normal(size=STARTS // 2)
    minima = minimise(
        laplace.quadratic_model, points, laplace.quadratic_model(points, members), members, 1e-5, steps=60
    )
    # Under zero inflation Laplace's approximation can fall without bound, where a mode loses its curvature.
    return {
        "kind": problem.kind,
        "refused": False,
        "converged": res.converged,
        "default_converged": default.converged,
        "false": _is_no_optimum(res, rng) or _is_no_optimum(default, rng),
        "linmix": res.deviance,
        "starts": minima.value[minima.converged | (problem.kind != "zero-inflated")].min(initial=np.inf),
    }


def with_peers(problems: dict[int, Problem]) -> pd.DataFrame:
    """glmmTMB's and glmer's criteria, with NaN where one stops with an error or is not run."""
    rows = pd.concat(each.data.assign(seed=seed) for seed, each in problems.items())
    listed = [(seed, p.formula, p.kind, KINDS[p.kind][0], p.kind in GLMER_KINDS) for seed, p in problems.items()]
    printed = run_r_on(PEERS, rows, pd.DataFrame(listed, columns=["seed", "formula", "kind", "family", "glmer"]))
    return pd.read_csv(io.StringIO(printed), sep=r"\s+", names=["glmmTMB", "glmer"], index_col=0)


def main() -> None:
    parser = pages.options(__doc__, simulated=False)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--peers", type=int, default=100, help="how many of the problems R's packages fit too")
    parser.add_argument("--first", type=int, default=100_012, help="the seed of the first problem")
    args = parser.parse_args()
    warnings.simplefilter("ignore", linmix.FitWarning)

    problems = {seed: draw(seed) for seed in range(args.first, args.first + args.count)}
    results = pd.DataFrame([examine(problems[seed], seed) for seed in tqdm(problems, disable=None)], list(problems))
    fits = results[~results.refused].astype(dict.fromkeys(["converged", "default_converged", "false"], bool))
    versions = {name: r_version(name) for name in ("glmmTMB", "lme4")}
    shared = fits.index[fits.kind != "ordinal"][: args.peers * all(versions.values())]
    peers = with_peers({seed: problems[seed] for seed in shared}) if len(shared) else {"glmmTMB": [], "glmer": []}
    fits = fits.join(pd.DataFrame(peers, dtype=float))
    criteria = fits[["linmix", "starts", "glmmTMB", "glmer"]]
    is_best = criteria.lt(criteria.min(axis=1) + NEAR, axis=0)
    print(fits[~(is_best.linmix & fits.converged & fits.default_converged) | fits.false].to_string())

    subsets = {"linmix": fits.index, "glmmTMB": shared, "glmer": shared[fits.kind[shared].isin(GLMER_KINDS)]}
    rows = [
        [name, f"{len(at):,}", f"{is_best[name][at].mean():.1%}", f"{is_best.linmix[at].mean():.1%}"]
        for name, at in subsets.items()
        if len(at)
    ]
    paragraphs = [
        f"The share of fits by Laplace's approximation within {NEAR} of the best known −2 log L: the lowest that "
        f"linmix, {STARTS} random starts or a peer reached. The problems are simulated from every family, with 4 to 50 "
        "unequal groups, rare events, true zero variances, over-specified slopes and wild units. glmer fitted only "
        "binomial and Poisson ones, and an error counts as a miss.",
        pages.table(["package", "problems", "at the best", "linmix on the same problems"], rows),
        f"linmix refused {results.refused.sum()} more, naming the cause, and no fit or summary crashed. Of its fits, "
        f"{sum(~fits.converged)} by Laplace's approximation and {sum(~fits.default_converged)} by the default "
        f"quadrature did not converge. In {fits.false.sum()} of the converged ones, one of {NEIGHBOURS} nearby points "
        "was better.",
        f"Measured by `uv run --all-extras python -m benchmarks.generalised_optimum --count {args.count} --peers "
        f"{args.peers}`, with seeds from {args.first:,}, none of which was used to tune the search"
        + "".join(f"; {name} {version}" for name, version in versions.items() if len(shared))
        + ".",
    ]
    pages.publish("generalised-optimum", paragraphs, args.write)


if __name__ == "__main__":
    main()
