"""Fits of one model to a batch of responses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.criterion import Criterion
from linmix.engine.responses import noise
from linmix.engine.saturated import noiseless
from linmix.engine.search import optima
from linmix.engine.state import State
from linmix.exceptions import InputError
from linmix.inference.estimates.components import component_values
from linmix.inference.fitted import Fitted, coefficients, covariances
from linmix.inference.problem import Problem
from linmix.pickling import PicklesWithoutCache

CHUNK_NUMBERS = 2**21  # in the responses of one chunk and their cross-products
CHUNK_FITS = 1000
TRIALS = 10  # responses of noise that must all be refused before their design is
LARGEST = 1e150  # of a response whose squares can be added up


def chunk_width(like: Fitted) -> int:
    """How many responses go in a chunk. It depends on the design alone, so that no result depends on the workers."""
    columns, layout = like.p + 1, like.layout
    numbers = like.design.nobs * (1 + max(layout.widths, default=0)) + columns * (columns + layout.size)
    return min(max(CHUNK_NUMBERS // numbers, 1), CHUNK_FITS)


def on_rows(problem: Problem, observed: Flags) -> Problem:
    """The same model on some of its rows, as if the others had missing values."""
    if not observed.any():
        raise InputError("The response is missing in every row that the model uses.")
    return problem if observed.all() else replace(problem, design=problem.design.subset(observed))


def refit(problem: Problem, reml: bool, response: Floats, progress: bool | None = False) -> Fitted:
    """The fit to one `response` (n,), with any offset still in it."""
    return Fitted.of(replace(problem, design=problem.design.with_response(response)), reml, progress)


def accept(problem: Problem, reml: bool) -> Fitted:
    """A fit to noise. It refuses a design that no response could be fitted on, and is the `like` of a batch."""
    design = problem.design
    # With few groups, the likelihood of structured errors is unbounded for some responses and not for others.
    draws = noise(design.rows, 1 if problem.independent_errors else TRIALS) * (problem.sigma or 1)
    *first, last = draws if design.offset is None else draws + design.offset
    for y in first:
        with suppress(InputError):
            return refit(problem, reml, y)
    return refit(problem, reml, last)


@dataclass(frozen=True, eq=False)
class Fits(PicklesWithoutCache):
    """The optima of B responses, from which arrays with a leading axis of B are read."""

    like: Fitted  # a fit of the same model
    criterion: Criterion
    phi: Floats  # (B, P)
    members: Ints  # (B,): their places among the criterion's responses
    responses: Floats  # (all the criterion's, n); none are kept for a fit that is `alone`
    alone: bool = False  # whether `like` is itself the one fit

    @classmethod
    def of(cls, fit: Fitted) -> Fits:
        return cls(fit, fit.criterion, fit.optimum.phi, np.zeros(1, dtype=np.intp), np.empty((1, 0)), True)

    @cached_property
    def state(self) -> State:
        return self.like.state if self.alone else self.criterion.at(self.phi, self.members)

    @property
    def beta(self) -> Floats:
        """(B, p): the coefficients that were kept."""
        basis = self.criterion.products.basis
        return coefficients(basis, self.state.border.level, self.state.gamma)[:, basis.kept]

    @property
    def scale(self) -> Floats:
        """(B,): σ² as a result reports it."""
        like, state = self.like, self.state
        return state.rss / like.design.nobs if like.problem.least_squares and not like.reml else state.scale

    @property
    def deviance(self) -> Floats:
        """(B,): as `Fitted.deviance`."""
        if not self.like.problem.least_squares:
            return self.state.value
        return self.like.deviance + self.like.design.nobs * np.log(self.state.rss / self.like.state.rss)

    @property
    def varcorr(self) -> tuple[Floats, Floats]:
        """The columns `vcov` and `sdcor` of `varcorr`, (B, rows) each."""
        return component_values(self.like.recipe, covariances(self.criterion, self.phi, self.state.scale), self.scale)

    @property
    def is_singular(self) -> Flags:
        """(B,)"""
        singular = np.full(len(self.phi), self.alone and self.like.is_singular) | noiseless(self.criterion, self.phi)
        for term, span in zip(self.like.layout.terms, self.criterion.spans, strict=False):
            singular |= term.structure.rank(self.phi[:, span]) < term.structure.size
        return singular

    def member(self, i: int) -> Fitted:
        """One of them as a fit of its own."""
        like = self.like
        if self.alone:
            return like
        design, phi = like.design.with_response(self.responses[self.members[i]]), self.phi[i : i + 1]
        criterion = like.criterion.with_responses(design.rows, design.rows.y[None])
        state, zero = criterion.at(phi), bool(noiseless(criterion, phi)[0])
        found = replace(like.optimum, criterion=criterion, phi=phi, state=state, converged=True, noiseless=zero)
        return replace(like, problem=replace(like.problem, design=design), optimum=found)


Reader = Callable[[Fits], Sequence[Any]]


class Readings(NamedTuple):
    """What was read from the fits of a batch."""

    fitted: Ints  # (F,): the places of the responses that could be fitted, in order
    converged: Flags  # (F,)
    values: list[Any]  # arrays (F, ...); there are none if F is zero
    refused: dict[int, str]  # by place, why each of the others could not

    @classmethod
    def of(cls, place: int, fit: Callable[[], Fitted], read: Reader) -> Readings:
        """Those of a single fit."""
        try:
            fitted = fit()
        except InputError as error:
            return cls.refusing([place], error)
        return cls(np.array([place]), np.array([fitted.optimum.converged]), list(read(Fits.of(fitted))), {})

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


def fit_batch(like: Fitted, responses: Floats, read: Reader, places: Ints | None = None) -> Readings:
    """Fit the model of `like` to `responses` (B, n), with any offset still in them, and read the fits.

    Those that the batch cannot settle, such as one with a tiny σ, are fitted or refused singly. `places` (B,) numbers
    the responses in the result, from zero by default.
    """
    design = like.design
    places = np.arange(len(responses)) if places is None else places
    left = responses if design.offset is None else responses - design.offset
    # An infinite response goes through the batch as zeros, and is then refused singly.
    finite = np.abs(left).max(1) < LARGEST
    criterion = like.criterion.with_responses(design.rows, left if finite.all() else np.where(finite[:, None], left, 0))
    phi, converged = optima(criterion)
    converged = converged & finite
    parts = [
        Readings.of(int(places[i]), partial(refit, like.problem, like.reml, responses[i]), read)
        for i in np.flatnonzero(~converged)
    ]
    if len(sound := np.flatnonzero(converged)):
        values = criterion.map(
            lambda phi, members: read(Fits(like, criterion, phi, members, responses)), phi[sound], sound
        )
        parts.append(Readings(places[sound], converged[sound], list(values), {}))
    return Readings.join(parts)
