"""Animal models, field trials and meta-analyses on simulated data, side by side with R or with a dense baseline.

uv run --all-extras python -m benchmarks.breeding --write
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import linmix
from benchmarks import breeding_data as simulated
from benchmarks import pages
from benchmarks.pages import figure
from benchmarks.rscript import r_version
from benchmarks.timing import Job, Timing, finished, measure

SETUP = f"""
import sys; sys.path.append({str(Path(__file__).parent.parent)!r})
import linmix
from benchmarks import breeding_data as simulated, dense_reml
"""
# lme4 with the animals' columns of Z times a sparse root of their A, much as the package pedigreemm does.
LME4 = """
animals <- data[is.na(data$y), ]; records <- data[!is.na(data$y), ]; m <- nrow(animals)
parents <- c(animals$sire, animals$dam); known <- parents > 0
M <- Diagonal(m) - sparseMatrix(rep(1:m, 2)[known], parents[known], x = 0.5, dims = c(m, m))
d <- 1 - rowSums(matrix(c(0, 1 + animals$inbreeding)[parents + 1], m)) / 4
model <- lFormula(y ~ x + (1 | id) + (1 | cow) + (1 | farm), records)
at <- as.integer(levels(model$reTrms$flist$id))
root <- sqrt(d) * solve(triu(t(M)), sparseMatrix(at, seq_along(at), x = 1, dims = c(m, length(at))))
blocks <- model$reTrms$Ztlist; blocks[["1 | id"]] <- root[rowSums(root) > 0, ] %*% blocks[["1 | id"]]
sizes <- sapply(blocks, nrow); q <- sum(sizes)
model$reTrms[c("Zt", "Lambdat", "Lind", "Gp")] <- list(
  do.call(rbind, blocks), sparseMatrix(1:q, 1:q, x = 1), rep(1:3, sizes), c(0L, cumsum(sizes)))
criterion <- do.call(mkLmerDevfun, model); optimum <- optimizeLmer(criterion)
res <- mkMerMod(environment(criterion), optimum, model$reTrms, model$fr); summary(res)
"""
R_CRITERION = "-2 * as.numeric(logLik(res))"


class Case(NamedTuple):
    name: str
    data: pd.DataFrame
    ours: Job
    peer: Job | None = None
    peer_data: pd.DataFrame | None = None


def fitting(formula: str, options: str = "", setup: str = "", then: str = "") -> Job:
    call = f"res = linmix.fit({formula!r}, data, {options}); str(res.summary()); {then}"
    return Job(SETUP + setup, call, "res.deviance")


def in_r(package: str, call: str, value: str = R_CRITERION) -> Job:
    return Job(f"library({package}); library(Matrix)", call, value, "R", (package,))


def animal_models(seed: int, scale: float) -> Iterator[Case]:
    def population(*sizes: int) -> tuple[pd.DataFrame, str]:
        return simulated.herd(*sizes, seed), f"animals = simulated.herd(*{sizes}, {seed}); "

    by_pedigree, dense, matrix = (
        "cov={'id': linmix.Pedigree(animals)}",
        "cov={'id': A}",
        "A = simulated.relationships(animals)",
    )
    animals, setup = population(round(6550 * scale), 5, 60)
    data, formula = simulated.lactations(animals, seed), "y ~ x + (1 | id) + (1 | cow) + (1 | farm)"
    listed = animals[["sire", "dam"]].assign(inbreeding=linmix.Pedigree(animals).inbreeding.to_numpy())
    both = pd.concat([listed, data], ignore_index=True)
    name = f"repeated records, {len(animals):,} animals"
    yield Case(f"{name}, by pedigree", data, fitting(formula, by_pedigree, setup), in_r("lme4", LME4), both)
    yield Case(f"{name}, by dense A", data, fitting(formula, dense, setup + matrix), in_r("lme4", LME4), both)

    animals, setup = population(round(1040 * scale), 5, 40)
    data, formula = simulated.nestlings(animals, seed), "y ~ 0 + trait + (0 + trait | id) + (0 + trait | nest)"
    name, residual = f"two traits, {len(animals):,} animals", ", residual='us(trait | id)'"
    baseline = Job(SETUP + setup + matrix, "res = dense_reml.two_traits(data, A)", "res")
    yield Case(f"{name}, by pedigree", data, fitting(formula, by_pedigree + residual, setup), baseline)
    yield Case(f"{name}, by dense A", data, fitting(formula, dense + residual, setup + matrix), baseline)


def trials(seed: int, scale: float) -> Iterator[Case]:
    ours = fitting("y ~ (1 | gen)", "residual='ar1(row) * ar1(col)'")
    for side, peer in ((50, Job(SETUP, "res = dense_reml.field(data)", "res")), (100, None)):
        side = round(side * scale**0.5)
        yield Case(f"field of {side} × {side}, {side * side // 5:,} genotypes", simulated.field(side, seed), ours, peer)
    formula = "y ~ env + rr(0 + env | gen, d = 2) + diag(0 + env | gen)"
    peer = in_r("glmmTMB", f"res <- glmmTMB({formula}, data, REML = TRUE); summary(res)")
    yield Case(
        "factor analytic, 10 environments", simulated.environments(round(200 * scale), 10, seed), fitting(formula), peer
    )
    ours = fitting("y ~ (1 | study) + (1 | effect)", "residual=simulated.sampling_covariance(data), sigma=1")
    call = """V <- tcrossprod(sparseMatrix(data$effect + 1, data$study + 1, x = sqrt(data$shared)))
    V <- V + Diagonal(x = data$own)
    res <- rma.mv(y, V, random = ~ 1 | study / effect, data = data, sparse = TRUE, control = list(REMLf = FALSE))"""
    yield Case(
        "meta-analysis with shared controls", simulated.studies(round(400 * scale), seed), ours, in_r("metafor", call)
    )


def race(case: Case, peers: dict[Job, Timing]) -> list[str]:
    """A row of the table. `peers` keeps the timings that serve two cases."""
    ours, against = finished(measure(case.ours, case.data)), ["", "", "", ""]
    if (peer := case.peer) is not None:
        if peer not in peers:
            peers[peer] = finished(measure(peer, case.data if case.peer_data is None else case.peer_data))
        theirs, name = peers[peer], " ".join(f"{each} {r_version(each)}" for each in peer.packages) or "dense baseline"
        against = [name, figure(theirs.seconds), f"{figure(theirs.seconds / ours.seconds)}×"]
        against.append(f"{ours.value - theirs.value:+.0e}")
    cells = [case.name, against[0], f"{len(case.data):,}", figure(ours.seconds), *against[1:]]
    print(*cells, sep="\t", flush=True)
    return cells


def large_herd(seed: int, scale: float) -> str:
    data = simulated.herd(round(200_000 * scale), 10, 100, seed)
    call = "res = linmix.fit('y ~ (1 | id)', data, cov={'id': linmix.Pedigree(data)}); blups = res.blups()"
    call += "; h2 = res.derived('id / (id + Residual)', 'wald').iloc[0]"
    # A job has one value, so the standard error rides behind the estimate's first four decimals.
    run = finished(measure(Job(SETUP, call, "round(1e4 * h2.estimate) + h2.se"), data, limit=240))
    return (
        f"A herd of {len(data):,} animals in ten generations, with 100 sires in each and random dams, takes "
        f"{figure(run.seconds)} s and {figure(run.memory / 2**30)} GiB for the fit, h² with its standard error, and "
        f"all BLUPs with theirs. The estimate of h² is {run.value // 1 / 1e4:.3f} ± {run.value % 1:.3f}, and the truth "
        f"{simulated.HERITABILITY}. A dense covariance of its rows would take {len(data) ** 2 / 2**27:,.0f} GiB."
    )


def main() -> None:
    args, peers = pages.options(__doc__).parse_args(), {}
    cases = [*animal_models(args.seed, args.scale), *trials(args.seed, args.scale)]
    header = [
        "simulated data",
        "against",
        "rows",
        "linmix, seconds",
        "peer, seconds",
        "speed",
        "criterion less the peer's",
    ]
    paragraphs = [
        "A REML fit with its printed summary, and with the reading of any pedigree. lme4 fits Z times a sparse root of "
        "A, and is given the inbreeding. The dense baseline is average-information REML on the n × n covariance in "
        "NumPy (`benchmarks/dense_reml.py`). It is given A, and finds the optimum without any tests. ASReml, sommer "
        "and WOMBAT are not measured.",
        pages.table(header, [race(case, peers) for case in cases], labels=2),
        large_herd(args.seed, args.scale),
        pages.measured_by("breeding", args.seed, args.scale),
    ]
    pages.publish("breeding", paragraphs, args.write)


if __name__ == "__main__":
    main()
