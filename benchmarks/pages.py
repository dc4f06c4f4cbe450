"""What the scripts share: their options, and writing measured figures into the docs."""

import argparse
import math
import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PAGE = DOCS / "benchmarks.md"


def options(doc: str | None, *, simulated: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="write the figures into the docs")
    if simulated:
        parser.add_argument("--seed", type=int, default=1)
        parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the simulated data")
    return parser


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """A Markdown table whose first `labels` columns are aligned left, and the rest right."""
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, rule, *rows]
    )


def figure(value: float, digits: int = 2) -> str:
    """At least `digits` significant digits, and never an exponent. Nothing for NaN."""
    if math.isnan(value):
        return ""
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def machine() -> str:
    """The hardware and the versions that a figure depends on."""
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    libraries = ", ".join(f"{name} {version(name)}" for name in ("linmix", "NumPy", "SciPy", "pandas"))
    return (
        f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}, {memory:.0f} GiB, "
        f"{platform.system()}; Python {platform.python_version()}, {libraries}"
    )


def measured_by(script: str, seed: int, scale: float = 1) -> str:
    """The sentence that goes under a script's figures."""
    command = f"uv run --all-extras python -m benchmarks.{script}"
    return f"Measured by `{command}`, with seed {seed} and scale {scale:g}, on {machine()}."


def write_between(marker: str, text: str, page: Path = PAGE) -> None:
    """Put `text` between ``<!-- marker -->`` and ``<!-- /marker -->``, which are added at the end if they are new."""
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    old = page.read_text(encoding="utf-8") if page.exists() else ""
    before, after = (old.split(start)[0], old.split(end)[1]) if start in old else (old + "\n", "\n")
    page.parent.mkdir(exist_ok=True)
    page.write_text(f"{before}{start}\n{text}\n{end}{after}", encoding="utf-8")


def publish(marker: str, paragraphs: Sequence[str], write: bool) -> None:
    text = "\n\n".join(paragraphs)
    print("", text, sep="\n")
    if write:
        write_between(marker, text)
