"""Time generalised fits beside their peers. It takes about four minutes.

    uv run --all-extras python -m benchmarks.generalised --write

uv fetches glmm and gpboost. glmmTMB takes part if Rscript, on the PATH or in $RSCRIPT, has it.
"""

from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import contenders, pages
from benchmarks.race import Race
from benchmarks.timing import Job, Timing, finished, measure, version
from benchmarks.workloads import Columns, Draw
from linmix import datasets

QUICK = 0.3  # seconds for which a quick fit is repeated


def _yes_or_no(draw: Draw, eta: np.ndarray) -> np.ndarray:
    return draw.rng.binomial(1, expit(eta))


def _survey(draw: Draw) -> Columns:
    district, age, urban, children = (
        draw.levels(1934, 60, 0.6),
        draw.normal(1934),
        draw.levels(1934, 2),
        draw.levels(1934, 4),
    )
    eta = draw.response(
        0.7 * urban - 0.2 * age + 0.4 * children - 1.5, (district, 0.6, 1), (district, 0.7, urban), sigma=0
    )
    children = np.array(["none", "one", "two", "more"])[children]
    return {"y": _yes_or_no(draw, eta), "age": age, "urban": urban, "children": children, "district": district}


def _items(draw: Draw) -> Columns:
    person, item = np.indices((316, 24)).reshape(2, -1)
    trait, sex, kind = draw.normal(316)[person], person % 2, item % 3
    eta = draw.response(0.3 * (trait + sex) - kind + item // 12, (person, 1.3, 1), (item, 0.5, 1), sigma=0)
    columns = {"trait": trait, "sex": sex, "kind": np.array(["a", "b", "c"])[kind], "half": item // 12}
    return {"y": _yes_or_no(draw, eta), **columns, "person": person, "item": item}


def _groups_of_twenty(draw: Draw, rows: int, mean: float, slope: float, sds: tuple[float, float]) -> Columns:
    """With the linear predictor as the response."""
    rows = draw.count(rows)
    g, x = draw.levels(rows, max(rows // 20, 2)), {name: draw.normal(rows) for name in ("x1", "x2", "x3")}
    return {
        "y": draw.response(mean + slope * sum(x.values()), (g, sds[0], 1), (g, sds[1], x["x1"]), sigma=0),
        **x,
        "g": g,
    }


def _binary(draw: Draw) -> Columns:
    columns = _groups_of_twenty(draw, 1_000_000, -1, 0.5, (0.8, 0))
    return columns | {"y": _yes_or_no(draw, columns["y"])}


def _counts(draw: Draw) -> Columns:
    columns = _groups_of_twenty(draw, 300_000, 0.5, 0.2, (0.6, 0.25))
    return columns | {"y": draw.rng.poisson(np.exp(columns["y"]))}


def _overdispersed(draw: Draw) -> Columns:
    columns = _groups_of_twenty(draw, 200_000, 0.5, 0.2, (0.6, 0))
    return columns | {"y": draw.rng.poisson(draw.rng.gamma(2, np.exp(columns["y"]) / 2))}


def _accuracy(draw: Draw) -> Columns:
    subject, item = np.indices((max(16, draw.count(120)), 64)).reshape(2, -1)
    condition = (subject + item) % 4
    a, b = np.where(condition & 1, 0.5, -0.5), np.where(condition & 2, 0.5, -0.5)
    terms = [(f, sd, column) for f in (subject, item) for sd, column in [(0.8, 1), (0.6, a), (0.5, b), (0.5, a * b)]]
    eta = draw.response(1 + 0.5 * a + 0.3 * b + 0.2 * a * b, *terms, sigma=0)
    return {"y": _yes_or_no(draw, eta), "a": a, "b": b, "ab": a * b, "subject": subject, "item": item}


def _households(draw: Draw) -> Columns:
    rows, streets = draw.count(200_000), draw.count(20_000)
    street, x = draw.levels(rows, streets), draw.normal(rows)
    town = draw.levels(streets, draw.count(1000))[street]
    eta = draw.response((x - 1) / 2, (street, 0.7, 1), (town, 0.5, 1), sigma=0)
    return {"y": _yes_or_no(draw, eta), "x": x, "street": street, "town": town}


def _answers(draw: Draw) -> Columns:
    rows = draw.count(200_000)
    pupil, question, x = draw.levels(rows, draw.count(10_000)), draw.levels(rows, draw.count(1000)), draw.normal(rows)
    eta = draw.response(x / 2, (pupil, 1, 1), (question, 0.8, 1), sigma=0)
    return {"y": _yes_or_no(draw, eta), "x": x, "pupil": pupil, "question": question}


class Workload(NamedTuple):
    formula: str
    family: str
    simulate: Callable[[Draw], Columns]

    def data(self, seed: int, scale: float) -> pd.DataFrame:
        return pd.DataFrame(self.simulate(Draw(np.random.default_rng(seed), scale)))


MAXIMAL = "a + b + ab"
SMALL = {
    "survey": Workload("y ~ age + urban + children + (1 + urban | district)", "binomial", _survey),
    "items": Workload("y ~ trait + sex + kind + half + (1 | person) + (1 | item)", "binomial", _items),
}
LARGE = {
    "binary": Workload("y ~ x1 + x2 + x3 + (1 | g)", "binomial", _binary),
    "counts": Workload("y ~ x1 + x2 + x3 + (1 + x1 | g)", "poisson", _counts),
    "overdispersed": Workload("y ~ x1 + x2 + x3 + (1 | g)", "negative_binomial", _overdispersed),
    "accuracy": Workload(f"y ~ {MAXIMAL} + (1 + {MAXIMAL} | subject) + (1 + {MAXIMAL} | item)", "binomial", _accuracy),
    "households": Workload("y ~ x + (1 | street) + (1 | town)", "binomial", _households),
    "answers": Workload("y ~ x + (1 | pupil) + (1 | question)", "binomial", _answers),
}


def linmix(workload: Workload, nodes: int | None = 1) -> Job:
    fit = f"linmix.fit({workload.formula!r}, data, family={workload.family!r}, quadrature={nodes})"
    return Job("import linmix", f"res = {fit}; res.params, res.bse, res.varcorr", "res.deviance")


def glmm(workload: Workload, nodes: int = 1) -> Job:
    options = f"family={workload.family.replace('_', '')!r}, nagq={nodes}, satterthwaite=False, anova_test='Wald'"
    timed = f"res = glmm.fit(data, {workload.formula!r}, {options})"
    return Job("import glmm", timed, "-2 * res.loglik", packages=("glmm",))


def gpboost(workload: Workload) -> Job | None:
    return contenders.gpboost(workload.formula, "bernoulli_logit" if workload.family == "binomial" else workload.family)


def glmm_tmb(workload: Workload) -> Job:
    family = workload.family.replace("negative_binomial", "nbinom2")
    timed = f"res <- glmmTMB({workload.formula}, data, {family}); vcov(res); VarCorr(res)"
    return Job("library(glmmTMB)", timed, "2 * res$fit$objective", "R", ("glmmTMB",))


PEERS: dict[str, Callable[[Workload], Job | None]] = {"glmm": glmm, "gpboost": gpboost, "glmmTMB": glmm_tmb}


def race(name: str, workload: Workload, data: pd.DataFrame, peers: list[str], limit: float) -> Race:
    """On a large workload a peer is stopped once another has beaten it."""
    ours = finished(measure(linmix(workload), data, repeat_for=3 * QUICK))
    result = Race(name, len(data), {"linmix": ours})
    for peer in peers:
        if job := PEERS[peer](workload):
            best = min((seconds for who, seconds in result.solved.items() if who != "linmix"), default=limit)
            timing = measure(job, data, limit=min(max(best, 3), limit), repeat_for=QUICK)
            result.timings[peer] = timing
            print(name, peer, timing.outcome, timing.error or f"{timing.seconds:.3g} s", flush=True)
    return result


def batches(seed: int) -> list[list[str]]:
    """The default fits of many responses, beside a loop over glmm's Laplace fits, timed on a tenth of them."""
    rng = np.random.default_rng(seed)
    herds = datasets.load("cbpp").assign(period=lambda d: "p" + d.period.astype(str))
    herds["healthy"] = herds["size"] - herds.incidence
    g, x = np.arange(200) // 10, rng.standard_normal(200)
    counts = rng.poisson(np.exp(1 + 0.3 * x + 0.5 * rng.standard_normal((2000, 20))[:, g]))
    genes = pd.DataFrame(counts.T).add_prefix("y").assign(x=x, g=g)
    formula, options = "'cbind(incidence, healthy) ~ period + (1 | herd)'", "satterthwaite=False, anova_test='Wald'"
    cases = [
        (
            "1,000 bootstrap replicates of cbpp",
            herds,
            f"linmix.fit({formula}, data, family='binomial').bootstrap(1000, seed=1)",
            "import numpy; Y = numpy.random.default_rng(1).binomial(data['size'], "
            "(data.incidence + 1) / (data['size'] + 6), (100, len(data)))",
            f"[glmm.fit(data.assign(incidence=y, healthy=data['size'] - y), {formula}, family='binomial', {options}) "
            "for y in Y]",
        ),
        (
            "`fit_many` on 2,000 count responses, with their tests",
            genes,
            "linmix.fit_many('~ x + (1 | g)', data[['x', 'g']], data.filter(like='y'), family='poisson').coef_table()",
            "frames = [data[['x', 'g']].assign(y=data[f'y{i}']) for i in range(200)]",
            f"[glmm.fit(frame, 'y ~ x + (1 | g)', family='poisson', {options}) for frame in frames]",
        ),
    ]
    rows = []
    for label, data, timed, setup, loop in cases:
        ours = finished(measure(Job("import linmix", timed), data, repeat_for=QUICK)).seconds
        theirs = 10 * measure(Job(f"import glmm; {setup}", loop, packages=("glmm",)), data, repeat_for=QUICK).seconds
        rows.append([label, pages.figure(ours), pages.figure(theirs), f"{pages.figure(theirs / ours)}×"])
    return rows


def _seconds(timing: Timing | None, is_solved: bool = True) -> str:
    if timing is None or timing.outcome == "failed":
        return "" if timing is None else "failed"
    if timing.outcome == "stopped":
        return f"over {pages.figure(timing.seconds)}"
    return pages.figure(timing.seconds) if is_solved else "wrong optimum"


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=SMALL | LARGE, default=list(SMALL | LARGE), metavar="NAME")
    parser.add_argument("--limit", type=float, default=10, help="seconds after which a peer is stopped (%(default)s)")
    args = parser.parse_args()
    versions = {peer: version(make(LARGE["binary"])) for peer, make in PEERS.items()}
    peers, rows, ratios = [peer for peer in PEERS if versions[peer]], [], []
    for name in args.workloads:
        workload = (SMALL | LARGE)[name]
        data = workload.data(args.seed, args.scale)
        result = race(name, workload, data, peers, args.limit)
        default = measure(linmix(workload, None), data, repeat_for=QUICK)
        times = [_seconds(result.timings.get(who), who in result.solved) for who in ("linmix", *peers)]
        ratio = f"{'over ' * result.ratio_is_a_lower_bound}{pages.figure(result.ratio)}×"
        rows.append([name, workload.family.replace("_", " "), f"{len(data):,}", *times, ratio, _seconds(default)])
        ratios += [result.ratio] * (name in LARGE)
    binary = LARGE["binary"]
    tenth, whole = (finished(measure(linmix(binary), binary.data(args.seed, args.scale * s))) for s in (0.1, 1))
    seven = measure(glmm(binary, 7), binary.data(args.seed, args.scale), limit=3 * args.limit, repeat_for=QUICK)
    paragraphs = [
        "Seconds from a frame in memory to a fit by Laplace's approximation, with its standard errors. The ratio is "
        "the fastest peer's time over linmix's, and an empty cell is a model that the peer cannot fit. The last column "
        "is linmix's default fit, which adds quadrature. gpboost's criterion is a random estimate, so it is not "
        "checked, and its standard errors take the variances as known. These data are simulated.",
        pages.table(["workload", "family", "rows", "linmix", *peers, "ratio", "linmix's default"], rows, labels=2),
        f"Without survey and items, the ratios' geometric mean is {pages.figure(geometric_mean(ratios or [1]))}×. "
        f"With seven nodes glmm takes {_seconds(seven)} s on binary. With ten times the rows of a tenth of binary, "
        f"linmix takes {whole.seconds / tenth.seconds:.1f} times as long.",
        "Many responses are fitted as one batch, here with the default quadrature. glmm's loop is by Laplace's "
        "approximation, and its time is ten times that of a tenth of the responses.",
        pages.table(["seconds", "linmix", "a loop over glmm", "ratio"], batches(args.seed)),
        f"{pages.measured_by('generalised', args.seed, args.scale)} Peers: "
        f"{', '.join(f'{peer} {versions[peer]}' for peer in peers)}.",
    ]
    pages.publish("generalised", paragraphs, args.write)


if __name__ == "__main__":
    main()
