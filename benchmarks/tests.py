"""What the tables of tests cost, against the fit that they follow.

uv run --all-extras python -m benchmarks.tests --write
"""

from benchmarks import contenders, pages, workloads
from benchmarks.pages import figure
from benchmarks.scaling import finished
from benchmarks.timing import Job, measure

NAMES = ("sleepstudy", "slopes", "insteval")
CALLS = {
    "Satterthwaite": "coef_table()",
    "Kenward-Roger": "coef_table('kenward-roger')",
    "`anova()`": "anova()",
    "`blups()`": "blups()",
}


def costs(name: str, seed: int, scale: float) -> list[str]:
    """A row of the table. A result keeps what it has worked out, so each call is timed with a fit of its own."""
    workload = workloads.make(name, seed, scale)
    fit = finished(measure(contenders.linmix(workload.formula), workload.data, repeat_for=2)).seconds
    cells = [name + " (stand-in)" * workload.stand_in, f"{len(workload.data):,}", figure(fit, 3)]
    for call in CALLS.values():
        job = Job("import linmix", f"linmix.fit({workload.formula!r}, data).{call}")
        cells.append(f"{finished(measure(job, workload.data, repeat_for=2)).seconds / fit - 1:.2f}")
    print(*cells, sep="\t", flush=True)
    return cells


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.WORKLOADS, default=NAMES)
    args = parser.parse_args()

    rows = [costs(name, args.seed, args.scale) for name in args.workloads]
    paragraphs = [
        "What the first call of each table adds to a fit, as a multiple of the fit's own time. The first two are "
        "`coef_table()` by either method.",
        pages.table(["workload", "rows", "fit, seconds", *CALLS], rows),
        pages.measured_by("tests", args.seed, args.scale),
    ]
    pages.publish("test-costs", paragraphs, args.write)


if __name__ == "__main__":
    main()
