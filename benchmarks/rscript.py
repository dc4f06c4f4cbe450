"""Running R: the Rscript that $RSCRIPT names, or else the one on the PATH."""

import os
import shutil
import subprocess
import tempfile

import pandas as pd

RSCRIPT = os.environ.get("RSCRIPT", "Rscript")


def run_r(code: str, *arguments: str) -> str:
    """Run R code, which finds `arguments` in ``commandArgs(TRUE)``, and return what it prints."""
    command = [RSCRIPT, "-e", "source(file('stdin'))", *arguments]
    return subprocess.run(command, input=code, stdout=subprocess.PIPE, text=True, check=True).stdout


def r_version(package: str) -> str | None:
    """The version of an R package; None without it, or without R."""
    if not shutil.which(RSCRIPT):
        return None
    return run_r(f'if (nzchar(system.file(package = "{package}"))) cat(format(packageVersion("{package}")))') or None


def run_r_on(code: str, *frames: pd.DataFrame) -> str:
    """As `run_r`, where the arguments are the paths of CSV files that hold the `frames`."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, f"{i}.csv") for i in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
        return run_r(code, *paths)
