"""Twelve shapes of mixed model, each with its data: ``make(name, seed, scale)``."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from benchmarks.rscript import r_version, run_r
from linmix import datasets


@dataclass(frozen=True)
class Workload:
    """A model and its complete rows. `stand_in` marks simulated data in place of a real set that was not at hand."""

    formula: str
    data: pd.DataFrame
    stand_in: bool = False


@dataclass(frozen=True)
class Draw:
    """Random ingredients of a data set."""

    rng: np.random.Generator
    scale: float

    def count(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def normal(self, rows: int) -> NDArray:
        return self.rng.standard_normal(rows)

    def levels(self, rows: int, levels: int, spread: float = 0) -> NDArray:
        """A level for each row. The levels' shares are log-normal, with SD `spread` on the log scale."""
        shares = np.exp(spread * self.normal(levels))
        return self.rng.permutation(np.repeat(np.arange(levels), self.rng.multinomial(rows, shares / shares.sum())))

    def response(self, fixed: ArrayLike, *terms: tuple[NDArray, float, ArrayLike], sigma: float = 1) -> NDArray:
        """The fixed part, noise, and for each (levels, SD, covariate) an independent random effect."""
        y = fixed + sigma * self.normal(len(terms[0][0]))
        for levels, sd, covariate in terms:
            y += sd * self.normal(levels.max() + 1)[levels] * covariate
        return y


Columns = dict[str, ArrayLike]


def _exam(draw: Draw) -> Columns:
    school, score = draw.levels(4059, 65, 0.45), draw.normal(4059)
    male = draw.rng.random(4059) < 0.4
    y = draw.response(0.55 * score - 0.17 * male, (school, 0.3, 1), (school, 0.12, score), sigma=0.74)
    return {"normexam": y, "standLRT": score, "sex": np.where(male, "M", "F"), "school": school}


def _maximal(draw: Draw) -> Columns:
    """Each subject sees each of 32 items once, in one of four conditions that rotate as in a Latin square."""
    subject, item = np.indices((max(8, draw.count(56)), 32)).reshape(2, -1)
    condition = (subject + item) % 4
    a, b = np.where(condition & 1, 0.5, -0.5), np.where(condition & 2, 0.5, -0.5)
    slopes = [(0.6, 1), (0.3, a), (0.2, b), (0.1, a * b)]
    terms = [(factor, sd, covariate) for factor in (subject, item) for sd, covariate in slopes]
    y = draw.response(1 + 0.3 * a + 0.2 * b + 0.1 * a * b, *terms)
    # The interaction is a column of its own, since not every peer reads `a*b` before a bar.
    return {"y": y, "a": a, "b": b, "ab": a * b, "subject": subject, "item": item}


def _one_factor(draw: Draw, slope_sd: float) -> Columns:
    rows = draw.count(1_000_000)
    g = draw.levels(rows, draw.count(50_000))
    x = {name: draw.normal(rows) for name in ("x1", "x2", "x3")}
    return {"y": draw.response(1 + sum(x.values()) / 2, (g, 0.8, 1), (g, slope_sd, x["x1"])), **x, "g": g}


def _wide(draw: Draw) -> Columns:
    rows = draw.count(200_000)
    g, site, x = draw.levels(rows, draw.count(10_000)), draw.levels(rows, 150), draw.normal(rows)
    y = draw.response(x, (site, 0.5, 1), (g, 0.8, 1))
    return {"y": y, "x": x, "site": np.char.add("site ", site.astype(str)), "g": g}


def _nested(draw: Draw) -> Columns:
    """Six visits, at slightly irregular times, of children within schools."""
    children = draw.count(60_000)
    child, visit = np.indices((children, 6)).reshape(2, -1)
    school = draw.levels(children, draw.count(3000))[child]
    t = visit + 0.6 * (draw.rng.random(visit.size) - 0.5)
    y = draw.response(t / 2, (child, 1, 1), (child, 0.2, t), (school, 0.5, 1), (school, 0.1, t))
    return {"y": y, "t": t, "child": child, "school": school}


def _insteval(draw: Draw) -> Columns:
    """Students rate lecturers, each of whom belongs to one department."""
    rows = 73_421
    student, lecturer = draw.levels(rows, 2972, 0.55), draw.levels(rows, 1128, 0.95)
    dept, service = draw.levels(1128, 14)[lecturer], draw.levels(rows, 2)
    y = draw.response(3.3 - 0.1 * service, (student, 0.33, 1), (lecturer, 0.5, 1), (dept, 0.08, 1), sigma=1.18)
    return {"y": y, "service": service, "s": student, "d": lecturer, "dept": dept}


def _schooling(draw: Draw, pupils: int, schools: int, classes: int, moving: float, reach: int) -> Columns:
    """Four years of each pupil, with a new teacher in each.

    A school has `classes` teachers for each year. Schools stand in a ring, and in any year a share `moving` of the
    pupils go to one at most `reach` places away.
    """
    school, years = draw.levels(pupils, schools), []
    for _ in range(4):
        steps = draw.rng.integers(-reach, reach, pupils, endpoint=True)
        school = np.where(draw.rng.random(pupils) < moving, (school + steps) % schools, school)
        years.append(school)
    pupil, year = np.indices((pupils, 4)).reshape(2, -1)
    school = np.column_stack(years).ravel()
    teacher = np.ravel_multi_index((school, year, draw.levels(year.size, classes)), (schools, 4, classes))
    return {"pupil": pupil, "year": year, "teacher": teacher, "school": school}


def _star(draw: Draw) -> Columns:
    """As `_schooling`, with many years unobserved and with slopes."""
    seen = np.sort(draw.rng.choice(4 * 11_200, 24_613, replace=False))
    pupil, year, teacher, school = (column[seen] for column in _schooling(draw, 11_200, 80, 4, 0.025, 40).values())
    size = teacher % 3
    terms = [(pupil, 33, 1), (pupil, 5, year), (teacher, 17, 1), (school, 15, 1), (school, 5, year)]
    math = draw.response(485 + 44 * year + 8 * (size == 2), *terms, sigma=20)
    grade, cltype = np.array(["K", "1", "2", "3"])[year], np.array(["reg", "reg+A", "small"])[size]
    return {"math": math, "gr": grade, "cltype": cltype, "yrs": year, "id": pupil, "tch": teacher, "sch": school}


def _crossed(draw: Draw) -> Columns:
    rows = draw.count(500_000)
    a, b, x = draw.levels(rows, draw.count(25_000)), draw.levels(rows, draw.count(2500)), draw.normal(rows)
    return {"y": draw.response(x, (a, 0.7, 1), (b, 0.4, 1)), "x": x, "a": a, "b": b}


def _ratings(draw: Draw) -> Columns:
    """A few users and a few films have most of the ratings."""
    rows = draw.count(1_000_000)
    user, film = draw.levels(rows, draw.count(6000), 1), draw.levels(rows, draw.count(3700), 1)
    return {"y": draw.response(3.5, (user, 0.4, 1), (film, 0.5, 1), sigma=0.9), "user": user, "film": film}


def _districts(draw: Draw) -> Columns:
    d = _schooling(draw, draw.count(120_000), draw.count(1000), 5, 0.05, 5)
    return d | {"y": draw.response(0.3 * d["year"], (d["pupil"], 1, 1), (d["teacher"], 0.4, 1), (d["school"], 0.3, 1))}


WORKLOADS: dict[str, tuple[str, Callable[[Draw], Columns | pd.DataFrame]]] = {
    "sleepstudy": (
        "Reaction ~ Days + (1 + Days | Subject)",
        lambda _: datasets.load("sleepstudy").astype({"Subject": int}),
    ),
    "exam": ("normexam ~ standLRT + sex + (1 + standLRT | school)", _exam),
    "maximal": ("y ~ a + b + ab + (1 + a + b + ab | subject) + (1 + a + b + ab | item)", _maximal),
    "intercepts": ("y ~ x1 + x2 + x3 + (1 | g)", lambda draw: _one_factor(draw, 0)),
    "slopes": ("y ~ x1 + x2 + x3 + (1 + x1 | g)", lambda draw: _one_factor(draw, 0.4)),
    "wide": ("y ~ x + site + (1 | g)", _wide),
    "nested": ("y ~ t + (1 + t | child) + (1 + t | school)", _nested),
    "insteval": ("y ~ service + (1 | s) + (1 | d) + (1 | dept)", _insteval),
    "star": ("math ~ gr + cltype + (1 + yrs | id) + (1 | tch) + (1 + yrs | sch)", _star),
    "crossed": ("y ~ x + (1 | a) + (1 | b)", _crossed),
    "ratings": ("y ~ 1 + (1 | user) + (1 | film)", _ratings),
    "districts": ("y ~ year + (1 | pupil) + (1 | teacher) + (1 | school)", _districts),
}

REAL = {"exam": ("mlmRev", "Exam"), "insteval": ("lme4", "InstEval"), "star": ("mlmRev", "star")}
"""The R package and the name of each real data set that is too large to keep here."""


def make(name: str, seed: int = 1, scale: float = 1, folder: Path | None = None) -> Workload:
    """Build a workload. `scale` multiplies the rows and levels of all but the real data sets and their stand-ins.

    A real data set is read from `folder` (as ``Exam.csv`` or ``Exam.csv.gz``), or else from R, or else simulated.
    """
    formula, simulate = WORKLOADS[name]
    real = _real(*REAL[name], folder) if name in REAL else None
    data = pd.DataFrame(simulate(Draw(np.random.default_rng(seed), scale))) if real is None else real
    used = data.columns.intersection(re.findall(r"\w+", formula))
    return Workload(formula, data[used].dropna(ignore_index=True), stand_in=name in REAL and real is None)


def _real(package: str, name: str, folder: Path | None) -> pd.DataFrame | None:
    if folder and (files := sorted(folder.glob(f"{name}.csv*"))):
        return pd.read_csv(files[0])
    if r_version(package):
        return pd.read_csv(io.StringIO(run_r(f"write.csv({package}::{name}, row.names = FALSE)")))
    return None
