"""Responses fitted together as far as their missing rows allow, each as on the design that it would have alone."""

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
from linmix.fitting.gaps import fit_with_gaps, keeps_design, observed_levels, takes_gaps
from linmix.fitting.refits import Reader, Readings, chunk_width, fit_batch, fit_to_noise, on_rows, refit
from linmix.inference.fixed.few_groups import is_never_corrected
from linmix.parallel import run

PATTERN_COST = 30  # of making a design, in fits of a batch
MIN_MIXED = 4  # responses with different patterns, below which a batch is slower than a design for each

Labels = dict[str, list[Any]]  # the columns that name the rows of a table
# For a fit on some rows: the labels of each table, and what reads the tables' columns from others on those rows.
Tabulate = Callable[[Fit], tuple[list[Labels], Reader]]


class PatternFits(NamedTuple):
    """Some responses with one pattern."""

    readings: Readings
    labels: list[Labels]
    note: str | None  # how their coefficients differ from those of a complete response


@dataclass(frozen=True, eq=False)
class _Chunk:
    places: Ints  # (B,)
    patterns: Ints  # (B,), with equal ones together
    values: Floats  # (B, n)

    def __len__(self) -> int:
        return len(self.places)


def fit_patterns(
    template: Fit, responses: Responses, tabulate: Tabulate, executor: Any, progress: bool | None, mix: bool = False
) -> list[PatternFits]:
    """Fit every response. `template` is a fit on all the rows.

    With `mix`, one batch may hold different patterns. That is for tables that read no more of the design than the
    default t tests do.
    """
    numbers: dict[bytes, int] = {}
    missing, mix = np.isnan(responses.values), mix and takes_gaps(template)
    patterns = np.array([numbers.setdefault(each.tobytes(), len(numbers)) for each in np.packbits(missing, axis=1)])
    counts = missing.sum(1)
    order = np.lexsort((patterns, counts))
    values = responses.values if (order[1:] > order[:-1]).all() else responses.values[order]
    costs = np.r_[0, 1 + PATTERN_COST * (np.diff((counts if mix else patterns)[order]) != 0)].cumsum()
    cuts = np.flatnonzero(np.diff(costs // chunk_width(template.problem))) + 1
    chunks = list(map(_Chunk, *(np.split(each, cuts) for each in (order, patterns[order], values))))
    done = run(partial(_fit_chunk, template, tabulate, mix), chunks, executor, progress, "Fitting")
    return [part for parts in done for part in parts]


def _fit_chunk(template: Fit, tabulate: Tabulate, mix: bool, chunk: _Chunk) -> list[PatternFits]:
    parts = list(_fit_mixed(template, tabulate, chunk)) if mix else []
    left = np.flatnonzero(~np.isin(chunk.places, [i for part in parts for i in part.readings.fitted]))
    groups = np.split(left, np.flatnonzero(np.diff(chunk.patterns[left])) + 1)
    return parts + [_fit_pattern(template, tabulate, chunk.places[at], chunk.values[at]) for at in groups if len(at)]


def _fit_mixed(template: Fit, tabulate: Tabulate, chunk: _Chunk) -> Iterator[PatternFits]:
    """The responses whose gaps leave the design and the choice of tests as they are, in a batch for each count."""
    observed = ~np.isnan(chunk.values)
    counts, (labels, read) = observed.sum(1), tabulate(template)
    for count in np.flatnonzero(np.bincount(counts)[: observed.shape[1]] >= MIN_MIXED):
        at = np.flatnonzero(counts == count)
        if len(at := at[keeps_design(template, observed[at])]):
            at = at[is_never_corrected(template.problem, chunk.values[at], observed_levels(template, observed[at]))]
        if len(at):
            yield PatternFits(fit_with_gaps(template, chunk.values[at], read, chunk.places[at]), labels, None)


def _fit_pattern(whole: Fit, tabulate: Tabulate, places: Ints, values: Floats) -> PatternFits:
    template, observed = whole, ~np.isnan(values[0])
    alone = len(places) == 1 and not observed.all()
    if not observed.all():
        values = values[:, observed]
        try:
            problem = on_rows(whole.problem, observed)
            template = refit(problem, whole.reml, values[0]) if alone else fit_to_noise(problem, whole.reml)
        except InputError as error:
            return PatternFits(Readings.refusing(places.tolist(), error), [], None)
    labels, read = tabulate(template)
    readings = (
        Readings.of(int(places[0]), lambda: template, read) if alone else fit_batch(template, values, read, places)
    )
    return PatternFits(readings, labels, " ".join(_differences(whole, template)) or None)


def _differences(whole: Fit, part: Fit) -> Iterator[str]:
    """A lost reference level or column changes what the other coefficients mean, under the same labels."""
    for name, variable in part.spec.variables.items():
        levels = whole.spec.variables[name].levels
        if levels is not None and variable.levels is not None and not levels.equals(variable.levels):
            lost = some(levels.difference(variable.levels, sort=False).tolist())
            yield f"No value where {name} is {lost}: it is coded on its other levels."
    if dropped := [name for name in part.problem.dropped if name in whole.names]:
        yield f"Dropped, being empty or collinear on this response's rows: {some(dropped)}."
