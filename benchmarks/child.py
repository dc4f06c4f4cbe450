"""The process in which `timing.measure` runs a Python job. child.R does the same for R."""

import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def reply(*numbers: float) -> None:
    print("\n@reply", *numbers, flush=True)


def serve(folder: Path) -> None:
    setup, timed, value = ((folder / name).read_text(encoding="utf-8") for name in ("setup", "timed", "value"))
    with np.load(folder / "data.npz") as columns:
        names: dict[str, Any] = {"data": pd.DataFrame(dict(columns))}
    warnings.simplefilter("ignore")
    exec(setup, names)
    code = compile(timed, "<timed>", "exec")
    reply(os.getpid())

    for request in sys.stdin:
        stop, best, now = time.perf_counter() + float(request), np.inf, -np.inf
        while now < stop:
            scope = dict(names)  # frees the last run's results, outside the timing
            start = time.perf_counter()
            exec(code, scope)
            now = time.perf_counter()
            best = min(best, now - start)
        reply(best, float(eval(value, scope)))


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
