"""Responses fitted together where they have the same missing rows, each on the design that it would have alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.design.responses import Responses
from linmix.exceptions import InputError, some
from linmix.fitting.fit import Fit
from linmix.fitting.refits import Reader, Readings, chunk_width, fit_batch, fit_to_noise, on_rows, refit
from linmix.parallel import run

PATTERN_COST = 30  # of making a design, in fits of a batch

Labels = dict[str, list[Any]]  # the columns that name the rows of a table
# For a fit on some rows: the labels of each table, and what reads the tables' columns from others on those rows.
Tabulate = Callable[[Fit], tuple[list[Labels], Reader]]


class Part(NamedTuple):
    """Some responses with one pattern."""

    readings: Readings
    labels: list[Labels]
    note: str | None  # how their coefficients differ from those of a complete response


@dataclass(frozen=True, eq=False)
class _Chunk:
    places: Ints  # (B,)
    patterns: Ints  # (B,), sorted
    values: Floats  # (B, n)

    def __len__(self) -> int:
        return len(self.places)


def fit_patterns(
    template: Fit, responses: Responses, tabulate: Tabulate, executor: Any, progress: bool | None
) -> list[Part]:
    """Fit every response. `template` is a fit on all the rows."""
    numbers: dict[bytes, int] = {}
    gaps = np.packbits(np.isnan(responses.values), axis=1)
    patterns = np.array([numbers.setdefault(each.tobytes(), len(numbers)) for each in gaps])
    order = patterns.argsort(kind="stable")
    values = responses.values if (order[1:] > order[:-1]).all() else responses.values[order]
    costs = np.r_[0, 1 + PATTERN_COST * np.diff(patterns[order])].cumsum()
    cuts = np.flatnonzero(np.diff(costs // chunk_width(template.problem))) + 1
    chunks = list(map(_Chunk, *(np.split(each, cuts) for each in (order, patterns[order], values))))
    done = run(partial(_fit_chunk, template, tabulate), chunks, executor, progress, "Fitting")
    return [part for parts in done for part in parts]


def _fit_chunk(template: Fit, tabulate: Tabulate, chunk: _Chunk) -> list[Part]:
    cuts = np.flatnonzero(np.diff(chunk.patterns)) + 1
    return list(
        map(partial(_fit_pattern, template, tabulate), np.split(chunk.places, cuts), np.split(chunk.values, cuts))
    )


def _fit_pattern(whole: Fit, tabulate: Tabulate, places: Ints, values: Floats) -> Part:
    template, observed = whole, ~np.isnan(values[0])
    alone = len(places) == 1 and not observed.all()
    if not observed.all():
        values = values[:, observed]
        try:
            problem = on_rows(whole.problem, observed)
            template = refit(problem, whole.reml, values[0]) if alone else fit_to_noise(problem, whole.reml)
        except InputError as error:
            return Part(Readings.refusing(places.tolist(), error), [], None)
    labels, read = tabulate(template)
    readings = (
        Readings.of(int(places[0]), lambda: template, read) if alone else fit_batch(template, values, read, places)
    )
    return Part(readings, labels, " ".join(_differences(whole, template)) or None)


def _differences(whole: Fit, part: Fit) -> Iterator[str]:
    """A lost reference level or column changes what the other coefficients mean, under the same labels."""
    for name, variable in part.spec.variables.items():
        levels = whole.spec.variables[name].levels
        if levels is not None and variable.levels is not None and not levels.equals(variable.levels):
            lost = some(levels.difference(variable.levels, sort=False).tolist())
            yield f"No value where {name} is {lost}: it is coded on its other levels."
    if dropped := [name for name in part.problem.dropped if name in whole.names]:
        yield f"Dropped, being empty or collinear on this response's rows: {some(dropped)}."
