"""Fits of one model to other responses, as a batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.objectives.protocols import in_batches
from linmix.exceptions import InputError
from linmix.fitting.family_response import MAX_CATEGORIES
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.problem import Problem

CHUNK_MEMORY = 2**21  # floats in the responses of one chunk and their cross-products
CHUNK_FITS = 1000

Reader = Callable[[Fits], Sequence[Any]]  # gives the arrays that are wanted of some fits, each with their leading axis


def chunk_width(problem: Problem) -> int:
    """How many responses go in a chunk. It depends on the design alone, so that no result depends on the workers."""
    columns, layout = problem.p + 1, problem.layout
    memory = problem.design.nobs * (1 + max(layout.widths, default=0)) + columns * (columns + layout.size)
    return min(max(CHUNK_MEMORY // memory, 1), CHUNK_FITS)


def on_rows(problem: Problem, observed: Flags) -> Problem:
    """The same model on some of its rows, as if the others had missing values."""
    if not observed.any():
        raise InputError("The response is missing in every row that the model uses.")
    return problem if observed.all() else replace(problem, design=problem.design.subset(observed))


def refit(problem: Problem, reml: bool, response: Floats, progress: bool | None = False) -> Fit:
    """The fit to one `response` (n,), with any offset still in it."""
    return Fit.of(replace(problem, design=problem.design.with_response(response)), reml, progress)


def with_usual_categories(problem: Problem, responses: Floats) -> Problem:
    """An ordinal model with a response that has the commonest set of categories among `responses` (B, n)."""
    sets = Counter(tuple(np.unique(y[np.isfinite(y)]).tolist()) for y in responses)
    usual = next(
        (each for each, _ in sets.most_common() if 1 < len(each) <= MAX_CATEGORIES and not np.mod(each, 1).any()),
        (0, 1),
    )
    return replace(problem, design=problem.design.with_response(np.resize(usual, problem.design.nobs)))


def fit_to_noise(problem: Problem, reml: bool) -> Fit:
    """A template for `fit_batch`. It refuses a design on which no response could be fitted."""
    *first, last = problem.likelihood.noise()
    for y in first:
        with suppress(InputError):
            return refit(problem, reml, y)
    return refit(problem, reml, last)


class Readings(NamedTuple):
    """What a `Reader` gave for the fits of a batch."""

    fitted: Ints  # (F,): the places of the responses that could be fitted, in order
    converged: Flags  # (F,)
    values: list[Any]  # arrays (F, ...); there are none if F is zero
    refused: dict[int, str]  # by place, why each of the others could not

    @classmethod
    def of(cls, place: int, make_fit: Callable[[], Fit], read: Reader) -> Readings:
        """Those of a single fit."""
        try:
            fit = make_fit()
        except InputError as error:
            return cls.refusing([place], error)
        return cls(np.array([place]), fit.batch.converged, list(read(fit.batch)), {})

    @classmethod
    def of_settled(cls, fits: Fits, settled: Flags, read: Reader, places: Ints) -> Readings:
        """Those of the `settled` members of a batch."""
        if not len(members := np.flatnonzero(settled)):
            return cls.refusing([], None)
        values = in_batches(fits.objective, lambda *chosen: read(fits.at(*chosen)), fits.phi[members], members)
        return cls(places[members], settled[members], list(values), {})

    @classmethod
    def refusing(cls, places: Sequence[int], reason: object) -> Readings:
        return cls(np.empty(0, dtype=np.intp), np.empty(0, dtype=bool), [], dict.fromkeys(places, str(reason)))

    @classmethod
    def join(cls, parts: Sequence[Readings]) -> Readings:
        fitted = np.concatenate([part.fitted for part in parts])
        order = fitted.argsort()
        columns = zip(*(part.values for part in parts if len(part.fitted)), strict=True)
        return cls(
            fitted[order],
            np.concatenate([part.converged for part in parts])[order],
            [np.concatenate(arrays)[order] for arrays in columns],
            dict(sorted(item for part in parts for item in part.refused.items())),
        )


def fit_batch(template: Fit, responses: Floats, read: Reader, places: Ints | None = None) -> Readings:
    """Fit the model of `template` to `responses` (B, n), with any offset still in them, and read the fits.

    Those that the batch cannot settle, such as one with a tiny σ, are fitted or refused singly. `places` (B,) numbers
    the responses in the result, from zero by default.
    """
    problem, reml = template.problem, template.reml
    places = np.arange(len(responses)) if places is None else places
    estimates = problem.likelihood.fit_batch(reml, responses, template.batch.flat)
    fits, settled = Fits.of(problem, reml, estimates, responses), estimates.is_settled
    parts = [
        Readings.of(int(places[i]), partial(refit, problem, reml, responses[i]), read) for i in np.flatnonzero(~settled)
    ]
    return Readings.join([*parts, Readings.of_settled(fits, settled, read, places)])
