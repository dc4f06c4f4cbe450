"""All the profile intervals of a model, against lme4's confint.

uv run --all-extras python -m benchmarks.profiles --write
"""

from benchmarks import pages
from benchmarks.pages import figure
from benchmarks.rscript import r_version
from benchmarks.timing import Job, finished, measure
from linmix import datasets

MODELS = [
    ("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    ("sleepstudy", "Reaction ~ Days + (1 | Subject)"),
    ("Oats", "yield ~ nitro + Variety + (1 | Block/Variety)"),
]
TOLERANCE = 1e-3  # in the sum of the logs of the intervals' widths


def row(name: str, formula: str) -> list[str]:
    data = datasets.load(name)
    ours = Job(
        f"import linmix, numpy, pandas; res = linmix.fit({formula!r}, data, reml=False)",
        "ends = pandas.concat([res.conf_int(method='profile'), res.varcorr_int()])",
        "numpy.log(ends.upper - ends.lower).sum()",
    )
    theirs = Job(
        f"library(lme4); model <- lmer({formula}, data, REML = FALSE)",
        "ends <- confint(model, quiet = TRUE)",
        "sum(log(ends[, 2] - ends[, 1]))",
        "R",
        ("lme4",),
    )
    mine, peer = finished(measure(ours, data)), finished(measure(theirs, data))
    if not abs(mine.value - peer.value) < TOLERANCE:
        raise SystemExit(f"{formula}: the log widths add up to {mine.value} for linmix and {peer.value} for lme4")
    cells = [f"{name}, `{formula}`", figure(mine.seconds), figure(peer.seconds), f"{peer.seconds / mine.seconds:.0f}×"]
    print(*cells, sep="\t", flush=True)
    return cells


def main() -> None:
    args = pages.options(__doc__, simulated=False).parse_args()
    if not (version := r_version("lme4")):
        raise SystemExit("This needs R with lme4. Put Rscript on the PATH, or name it in $RSCRIPT.")

    paragraphs = [
        "95% profile intervals of every fixed effect, SD and correlation, from a fit that is not timed. It is by ML, "
        "since lme4 profiles no other likelihood. The script stops if the products of the intervals' widths "
        f"differ by over {TOLERANCE:.1%}.",
        pages.table(["model", "linmix, s", "lme4's `confint`, s", "ratio"], [row(*model) for model in MODELS]),
        f"Measured by `uv run --all-extras python -m benchmarks.profiles`, on {pages.machine()}, lme4 {version}.",
    ]
    pages.publish("profiles", paragraphs, args.write)


if __name__ == "__main__":
    main()
