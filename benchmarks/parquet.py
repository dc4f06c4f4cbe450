"""A random slope on 100 million simulated rows of Parquet, which take 2 GB of a temporary folder while this runs.

uv run --all-extras python -m benchmarks.parquet --write
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import pages
from benchmarks.pages import figure
from benchmarks.timing import Job, finished, measure

FORMULA = "y ~ x + (x | g)"
GROUPS, FILE_ROWS, FILES = 100_000, 1_000_000, 100
SLOPE_SD = 0.5
# The peak that `measure` reports is the rise above this.
SETUP = "import linmix, dask.dataframe as dd, psutil; before = psutil.Process().memory_info().rss"


def write_files(folder: Path, count: int, seed: int) -> None:
    """The rows are in random order, so every group is spread over every file: the hardest case."""
    rng = np.random.default_rng(seed)
    intercepts, slopes = rng.normal([[2], [1]], [[1], [SLOPE_SD]], (2, GROUPS))
    for i in range(count):
        g, (x, noise) = rng.integers(GROUPS, size=FILE_ROWS), rng.standard_normal((2, FILE_ROWS))
        rows = pd.DataFrame({"y": intercepts[g] + slopes[g] * x + noise, "x": x, "g": g})
        rows.to_parquet(folder / f"{i:04}.parquet", compression=None, use_dictionary=["g"])


def main() -> None:
    args = pages.options(__doc__).parse_args()

    count = max(1, round(FILES * args.scale))
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), count, args.seed)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        timed = f"res = linmix.fit({FORMULA!r}, dd.read_parquet({folder!r})); str(res)"
        check = f"assert res.converged and abs(res.varcorr.sdcor[1] - {SLOPE_SD}) < 0.01, res"
        timing = finished(measure(Job(SETUP, f"{timed}; {check}", "before"), limit=900, repeat_for=0))
    peak = timing.value + timing.memory
    cells = [
        f"{count * FILE_ROWS:,}",
        f"{GROUPS:,}",
        figure(size / 2**30),
        figure(timing.seconds),
        figure(peak / 2**30),
    ]
    paragraphs = [
        f"`{FORMULA}` with its summary, from {count} uncompressed Parquet files of simulated rows in random order, on "
        "Dask's default threaded scheduler. The files were just written, so the system's cache may hold them. The "
        "memory is the peak of the whole process.",
        pages.table(["rows", "groups", "files, GiB", "seconds", "memory, GiB"], [cells], labels=0),
        pages.measured_by("parquet", args.seed, args.scale),
    ]
    pages.publish("parquet", paragraphs, args.write)


if __name__ == "__main__":
    main()
