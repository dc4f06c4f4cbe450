"""Time linmix beside gpboost on large crossed factors, which both solve iteratively. It takes about five minutes.

    uv run --all-extras python -m benchmarks.crossed --write

uv fetches gpboost. All the data are simulated.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import contenders, pages
from benchmarks.timing import Job, Timing, finished, measure, version
from benchmarks.workloads import Draw


class Crossing(NamedTuple):
    """Two factors that are crossed at random. Their levels' shares of the rows are log-normal, with these `spreads`."""

    rows: int
    levels: tuple[int, int]
    spreads: tuple[float, float] = (0, 0)

    @property
    def formula(self) -> str:
        """Ratings have only a mean, and the evenly spread designs a covariate."""
        return f"y ~ {1 if any(self.spreads) else 'x'} + (1 | a) + (1 | b)"

    def data(self, draw: Draw) -> pd.DataFrame:
        rows = draw.count(self.rows)
        a, b = (draw.levels(rows, draw.count(m), sd) for m, sd in zip(self.levels, self.spreads, strict=True))
        if any(self.spreads):
            return pd.DataFrame({"y": draw.response(3.5, (a, 0.4, 1), (b, 0.5, 1), sigma=0.9), "a": a, "b": b})
        x = draw.normal(rows)
        return pd.DataFrame({"y": draw.response(x, (a, 0.7, 1), (b, 0.4, 1)), "x": x, "a": a, "b": b})


RACED = {
    "thin": Crossing(60_000, (12_000, 6000)),
    "ratings": Crossing(1_000_000, (6000, 3700), (1, 1)),
    "market": Crossing(2_000_000, (400_000, 200_000)),
    "films": Crossing(10_000_000, (70_000, 40_000), (1, 2)),
}
MOVIELENS = Crossing(32_000_000, (200_000, 85_000), (1, 2))


def linmix(crossing: Crossing, reml: bool = False, wanted: str = "res.bse, res.varcorr, res.llf") -> Job:
    timed = f"res = linmix.fit({crossing.formula!r}, data, reml={reml}); {wanted}"
    return Job("import linmix", timed, "res.deviance")


def _row(name: str, data: pd.DataFrame, ours: Timing, theirs: Timing) -> list[str]:
    over = "over " * (theirs.outcome == "stopped")
    return [
        name,
        f"{len(data):,}",
        f"{data.a.nunique():,} × {data.b.nunique():,}",
        pages.figure(ours.seconds),
        "failed" if theirs.outcome == "failed" else over + pages.figure(theirs.seconds),
        "" if theirs.outcome == "failed" else f"{over}{pages.figure(theirs.seconds / ours.seconds)}×",
        pages.figure(ours.memory / 2**30),
        f"{ours.value:.2f}",
        "" if np.isnan(theirs.value) else f"{theirs.value - ours.value:+.2f}",
    ]


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--limit", type=float, default=110, help="seconds after which gpboost is stopped (%(default)s)")
    args, rows = parser.parse_args(), []
    peer = version(contenders.gpboost(MOVIELENS.formula))
    for name, crossing in RACED.items():
        data = crossing.data(Draw(np.random.default_rng(args.seed), args.scale))
        ours = finished(measure(linmix(crossing), data))
        theirs = measure(contenders.gpboost(crossing.formula), data, limit=args.limit)
        rows.append(_row(name, data, ours, theirs))
        print(*rows[-1], theirs.error, sep="  ", flush=True)
    data = MOVIELENS.data(Draw(np.random.default_rng(args.seed), args.scale))
    largest = finished(measure(linmix(MOVIELENS, True, "str(res)"), data, limit=300))
    header = [
        "workload",
        "rows",
        "levels",
        "linmix",
        "gpboost",
        "ratio",
        "linmix's GiB",
        "deviance",
        "gpboost's, less that",
    ]
    paragraphs = [
        "Seconds from a frame in memory to a fit by ML with its standard errors and likelihood. The memory is the peak "
        "above that of the process with the frame loaded. Both deviances are estimates.",
        pages.table(header, rows),
        f"Simulated ratings of the size of MovieLens, {len(data):,} rows and {data.a.nunique():,} × "
        f"{data.b.nunique():,} levels, are fitted by REML and summarised in {pages.figure(largest.seconds)} s and "
        f"{pages.figure(largest.memory / 2**30)} GiB.",
        f"{pages.measured_by('crossed', args.seed, args.scale)} Peer: gpboost {peer or '(not available)'}.",
    ]
    pages.publish("crossed", paragraphs, args.write)


if __name__ == "__main__":
    main()
