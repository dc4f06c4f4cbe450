"""Fits with correlated residuals, each with its coefficient table, side by side with R's mmrm and nlme.

uv run --all-extras python -m benchmarks.structures --write
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import linmix
from benchmarks import pages
from benchmarks.pages import figure
from benchmarks.rscript import r_version
from benchmarks.timing import Job, finished, measure


class Case(NamedTuple):
    name: str
    data: pd.DataFrame
    formula: str
    residual: str
    package: str
    r_fit: str
    target: int
    """How many times as fast linmix is meant to be."""


def trial(subjects: int, visits: int, seed: int) -> pd.DataFrame:
    """A simulated trial of two arms. After each visit 4% leave for good, and 3% of the other visits are missed."""
    rng = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(subjects * visits), visits)
    lags, sds = np.abs(np.subtract.outer(range(visits), range(visits))), np.linspace(2, 4, visits)
    errors = rng.multivariate_normal(np.zeros(visits), (0.3 + 0.7 * 0.6**lags) * np.outer(sds, sds), subjects)
    base, treated = rng.normal(40, 5, subjects)[subject], subject % 2
    data = pd.DataFrame({"id": [f"S{i}" for i in subject], "visit": [f"V{i:02}" for i in visit], "base": base})
    data = data.assign(arm=np.where(treated, "drug", "control"), y=base / 2 + 0.2 * visit * treated + errors.ravel())
    return data[(visit < rng.geometric(0.04, subjects)[subject]) & (rng.uniform(size=len(data)) > 0.03)]


def growth(subjects: int, times: int, seed: int) -> pd.DataFrame:
    """Simulated lines, one for each subject, with AR(1) errors."""
    rng = np.random.default_rng(seed)
    subject, time = np.divmod(np.arange(subjects * times), times)
    lags = np.abs(np.subtract.outer(range(times), range(times)))
    errors = rng.multivariate_normal(np.zeros(times), 0.5**lags, subjects).ravel()
    effects, x = (
        rng.multivariate_normal([5, 0.5], [[2, 0.1], [0.1, 0.1]], subjects)[subject],
        rng.normal(size=len(time)),
    )
    return pd.DataFrame({"id": subject, "t": time, "x": x, "y": effects[:, 0] + effects[:, 1] * time + x + errors})


def cases(seed: int, scale: float) -> Iterator[Case]:
    def repeated(name: str, data: pd.DataFrame, formula: str, residual: str) -> Case:
        return Case(name, data, formula, residual, "mmrm", f"mmrm({formula} + {residual}, data)", 2)

    fev = linmix.datasets.load("fev_data").dropna()
    yield repeated("MMRM, fev_data", fev, "FEV1 ~ RACE + SEX + ARMCD * AVISIT", "us(AVISIT | USUBJID)")
    data = trial(round(1000 * scale), 10, seed)
    yield repeated("MMRM, simulated trial of 10 visits", data, "y ~ base + arm * visit", "us(visit | id)")
    data, lme = growth(round(10_000 * scale), 10, seed), "lme(y ~ t + x, data, ~ t | id, corAR1(form = ~ t | id))"
    yield Case("random slopes with AR(1), simulated", data, "y ~ t + x + (t | id)", "ar1(t | id)", "nlme", lme, 10)


def race(case: Case) -> list[str]:
    """A row of the table."""
    call = f"res = linmix.fit({case.formula!r}, data, residual={case.residual!r}); res.coef_table()"
    ours = finished(measure(Job("import linmix", call, "res.deviance"), case.data))
    call = f"res <- {case.r_fit}; coef(summary(res))"
    job = Job(f"library({case.package})", call, "-2 * as.numeric(logLik(res))", "R", (case.package,))
    theirs = finished(measure(job, case.data, limit=150))
    cells = [case.name, f"{case.package} {r_version(case.package)}", f"{len(case.data):,}"]
    cells += [figure(theirs.seconds, 3), figure(ours.seconds, 3), f"{figure(theirs.seconds / ours.seconds)}×"]
    cells += [f"{case.target}×", f"{ours.value - theirs.value:+.0e}"]
    print(*cells, sep="\t", flush=True)
    return cells


def main() -> None:
    args = pages.options(__doc__).parse_args()

    header = ["model", "against", "rows", "R, seconds", "linmix, seconds", "speed", "target", "criterion less R's"]
    paragraphs = [
        "A REML fit with its coefficient table, from a frame in memory; the best of the runs. The MMRMs are "
        "unstructured. Where the last column is negative, linmix's optimum is the better one.",
        pages.table(header, [race(case) for case in cases(args.seed, args.scale)], labels=2),
        pages.measured_by("structures", args.seed, args.scale),
    ]
    pages.publish("structures", paragraphs, args.write)


if __name__ == "__main__":
    main()
