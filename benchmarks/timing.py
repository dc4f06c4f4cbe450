"""Time a piece of Python or R in a process of its own, with a time limit, and see how much memory it takes.

The child loads the data, runs the setup and replies with its process id. Each request is then a number of seconds:
the child repeats the job for that long, at least once, and replies with its best time and the job's value.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from benchmarks.rscript import RSCRIPT, r_version

HERE = Path(__file__).parent
SETUP_LIMIT = 300
"""Seconds allowed for loading the data and the setup, which are not timed."""


@dataclass(frozen=True)
class Job:
    """Code to time. It finds the frame in the variable ``data``.

    `setup` runs once. `timed` is what is timed. `value` is an expression for one number, evaluated after it, by which
    answers are compared. `packages` come from PyPI, or for R must be installed; the first names the contender.
    """

    setup: str
    timed: str
    value: str = "0"
    language: Literal["Python", "R"] = "Python"
    packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    """How a job went. One that was stopped has its limit as `seconds`."""

    outcome: Literal["done", "stopped", "failed"]
    seconds: float = np.nan
    value: float = np.nan
    memory: float = np.nan
    """Bytes by which the first run raised the peak resident memory above that after the setup."""
    error: str = ""


def finished(timing: Timing) -> Timing:
    if timing.outcome != "done":
        raise SystemExit(f"The job {timing.outcome}: {timing.error or f'over {timing.seconds:g} s'}")
    return timing


def version(job: Job) -> str | None:
    """The version of the job's first package, which is installed now if need be; None if it cannot be had."""
    if job.language == "R":
        return r_version(job.packages[0])
    code = f"from importlib.metadata import version; print(version({job.packages[0]!r}))"
    return subprocess.run([*_python(job), "-c", code], stdout=subprocess.PIPE, text=True).stdout.strip() or None


def measure(job: Job, data: pd.DataFrame | None = None, *, limit: float = 120, repeat_for: float = 1) -> Timing:
    """Run the job once, within `limit` seconds; then, if that took less than twice `repeat_for`, for `repeat_for` more.

    The time is the best of all runs.
    """
    with tempfile.TemporaryDirectory() as folder:
        _hand_over(job, pd.DataFrame() if data is None else data, Path(folder))
        script = [RSCRIPT, HERE / "child.R"] if job.language == "R" else [*_python(job), "-P", HERE / "child.py"]
        with contextlib.closing(_Child([*script, folder])) as child:
            pid = None
            try:
                pid = int(child.reply(SETUP_LIMIT)[0])
                before = _peak_memory(pid, reset=True)
                seconds, value = child.run(0, limit)
                memory = _peak_memory(pid) - before
                if seconds < 2 * repeat_for:
                    seconds = min(seconds, child.run(repeat_for, limit + 4 * repeat_for)[0])
            except EOFError as end:
                return Timing("stopped", limit) if pid and child.killed else Timing("failed", error=str(end))
    return Timing("done", seconds, value, memory)


def _python(job: Job) -> list[str]:
    """This interpreter. uv lays any packages over its environment, which stays as it is."""
    if not job.packages:
        return [sys.executable]
    extra = [f"--with={package}" for package in job.packages]
    return ["uv", "run", "--quiet", "--no-project", f"--python={sys.executable}", *extra, "python"]


def _hand_over(job: Job, data: pd.DataFrame, folder: Path) -> None:
    """Write the job and its data. Columns are numbers or text; R gets text as factors."""
    for name in ("setup", "timed", "value"):
        (folder / name).write_text(getattr(job, name) + "\n", encoding="utf-8")
    numeric = {name: pd.api.types.is_numeric_dtype(data[name]) for name in data}
    columns = {name: data[name].to_numpy(None if numeric[name] else str) for name in data}
    if job.language == "R":
        classes = ({"i": "integer", "U": "factor"}.get(column.dtype.kind, "numeric") for column in columns.values())
        (folder / "classes").write_text("".join(f"{name}\n" for name in classes))
        pyarrow.csv.write_csv(pyarrow.table(columns), folder / "data.csv")
    else:
        np.savez(folder / "data.npz", **columns)


def _peak_memory(pid: int, reset: bool = False) -> float:
    """A process's peak resident memory in bytes, which `reset` first brings down to what it holds now."""
    if sys.platform != "linux":
        return np.nan
    if reset:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


class _Child:
    """A process that is asked to run and replies. It leads a process group, so that all it started can be stopped."""

    def __init__(self, command: list[str | Path]) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, **pipes, text=True, errors="replace", start_new_session=True)
        self.killed = False

    def run(self, seconds: float, limit: float) -> list[float]:
        print(seconds, file=self.process.stdin, flush=True)
        return self.reply(limit)

    def reply(self, limit: float) -> list[float]:
        """The next reply. If none comes, raise EOFError with the last that the process said."""
        timer = threading.Timer(limit, self._kill)
        timer.start()
        said = "ended without a word"
        try:
            for line in self.process.stdout:
                if line.startswith("@reply"):
                    return [float(word) for word in line.split()[1:]]
                if line.strip() and not line.startswith(("Execution halted", "Calls:")):
                    said = line.strip()
            raise EOFError(said)
        finally:
            timer.cancel()

    def close(self) -> None:
        with self.process:
            self._kill()

    def _kill(self) -> None:
        self.killed = True
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
