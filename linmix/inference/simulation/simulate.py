"""New responses from a model whose parameters are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.inference.fitted import Fitted
from linmix.inference.simulation.batch import Reader, Readings, chunk_width, fit_batch
from linmix.parallel import run

MAX_REPLICATES = 10_000_000


@dataclass(frozen=True)
class Draws:
    """A chunk of replicates, with a stream of random numbers of its own."""

    places: range
    seed: np.random.SeedSequence

    def __len__(self) -> int:
        return len(self.places)


def plan_draws(like: Fitted, n: Any, seed: Any) -> list[Draws]:
    """Split the user's `n` replicates into chunks."""
    if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= int(n) <= MAX_REPLICATES:
        raise InputError(f"n must be a whole number of replicates, from 1 to {MAX_REPLICATES:,}, not {n!r}.")
    try:
        entropy = np.random.default_rng(seed).integers(2**63, size=2).tolist()
    except (TypeError, ValueError) as error:
        raise InputError(f"seed must be a whole number from zero up, or a NumPy Generator, not {seed!r}.") from error
    every, width = range(int(n)), chunk_width(like)
    starts = every[::width]
    seeds = np.random.SeedSequence(entropy).spawn(len(starts))
    return [Draws(every[start : start + width], seed) for start, seed in zip(starts, seeds, strict=True)]


@dataclass(frozen=True, eq=False)
class Truth:
    """The distribution of the response, on the rows of a fit."""

    like: Fitted
    beta: Floats  # (columns of X,)
    roots: Sequence[Floats]  # per term, (k, k): T, where TTᵀ is the covariance of a level's effects
    errors: Callable[[np.random.Generator, int], Floats]  # as `Fitted.draw_errors`

    @classmethod
    def of(cls, fit: Fitted) -> Truth:
        """At the estimates."""
        return cls(fit, fit.beta, fit.roots, fit.draw_errors)

    def draw(self, draws: Draws) -> Floats:
        """(B, n): responses on the kept rows, with new random effects and errors, and with any offset."""
        rng, design = np.random.default_rng(draws.seed), self.like.design
        rows = design.rows
        responses = self.errors(rng, len(draws))
        for t, (term, z) in enumerate(zip(design.recipe.random, rows.Z, strict=True)):
            effects = self._effects(t, rng, len(draws))
            responses += np.einsum("bkn,kn->bn", effects.take(rows.codes[term.factor], 2), z)
        responses += rows.X @ self.beta + (0 if design.offset is None else design.offset)
        return responses

    def _effects(self, t: int, rng: np.random.Generator, count: int) -> Floats:
        """(count, k, m): new effects of one term, in each of its levels."""
        layout, root = self.like.layout, self.roots[t]
        factor = layout.terms[t].factor
        if (relation := layout.related.get(factor)) is None:
            return root @ rng.standard_normal((count, len(root), layout.levels[factor]))
        return np.tensordot(root @ rng.standard_normal((count, len(root), relation.root.shape[1])), relation.root.T, 1)


def replicate(
    truth: Truth, read: Reader, n: Any, seed: Any, executor: Any, progress: bool | None, title: str
) -> Readings:
    """Draw `n` responses, fit the model to each, and read the fits."""
    chunks = plan_draws(truth.like, n, seed)
    return Readings.join(run(partial(_fit_draws, truth, read), chunks, executor, progress, title))


def _fit_draws(truth: Truth, read: Reader, draws: Draws) -> Readings:
    return fit_batch(truth.like, truth.draw(draws), read, np.array(draws.places))
