"""How linmix's time and memory grow with the rows, and what importing it costs.

uv run --all-extras python -m benchmarks.scaling --write
"""

import tempfile

from benchmarks import contenders, pages, workloads
from benchmarks.pages import figure
from benchmarks.timing import Job, finished, measure

NAMES = ("intercepts", "slopes", "nested", "districts")
IMPORTS = 5
REPEAT = 10  # seconds, so that both sizes run more than once: a first run also pays for touching new memory


def growth(name: str, seed: int, scale: float) -> list[str]:
    """A row of the table: a workload, and the same with ten times the rows and levels."""
    cells, timings = [name], []
    for size in (scale, 10 * scale):
        workload = workloads.make(name, seed, size)
        job = contenders.linmix(workload.formula)
        timings.append(finished(measure(job, workload.data, limit=300, repeat_for=REPEAT)))
        cells += [f"{len(workload.data):,}", figure(timings[-1].seconds, 3)]
    small, large = timings
    frame = workload.data.memory_usage(deep=True).sum()
    cells += [f"{large.seconds / small.seconds:.1f}×", figure(frame / 2**20), figure(large.memory / 2**20)]
    print(*cells, sep="\t", flush=True)
    return [*cells, f"{large.memory / frame:.2f}×"]


def import_seconds(cached: bool) -> float:
    """With bytecode, as after any installation or first import, or compiling each module that it loads."""
    with tempfile.TemporaryDirectory() as folder:
        cache = f"import sys; sys.pycache_prefix, sys.dont_write_bytecode = {folder!r}, {not cached}"
        job = Job(f"import pandas, formulaic, scipy.linalg; {cache}", "import linmix")
        return min(finished(measure(job, repeat_for=0)).seconds for _ in range(IMPORTS))


def main() -> None:
    parser = pages.options(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()

    header = ["workload", "rows", "seconds", "rows", "seconds", "growth", "frame, MiB", "extra, MiB", "extra / frame"]
    paragraphs = [
        "Each workload, and then the same with ten times the rows and levels. Memory is of the larger: the frame's "
        "own, and the peak that the fit adds to it.",
        pages.table(header, [growth(name, args.seed, args.scale) for name in args.workloads]),
        f"`import linmix` adds {figure(import_seconds(True))} s to importing pandas, formulaic and `scipy.linalg`, or "
        f"{figure(import_seconds(False))} s with no cached bytecode (each the best of {IMPORTS} fresh processes).",
        pages.measured_by("scaling", args.seed, args.scale),
    ]
    pages.publish("scaling", paragraphs, args.write)


if __name__ == "__main__":
    main()
