"""New responses from a model whose parameters are given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import random_generator
from linmix.arrays import Floats
from linmix.design.model_frame import check_room
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.problem import Problem
from linmix.fitting.refits import Reader, Readings, chunk_width, fit_batch
from linmix.inference.simulation.row_distributions import RowDistribution, estimated_distribution
from linmix.parallel import run

MAX_REPLICATES = 10_000_000


@dataclass(frozen=True)
class Draws:
    """A chunk of replicates, with a stream of random numbers of its own."""

    places: range
    seed: np.random.SeedSequence

    def __len__(self) -> int:
        return len(self.places)


def plan_draws(problem: Problem, n: Any, seed: Any) -> list[Draws]:
    """Split the user's `n` replicates into chunks."""
    if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= int(n) <= MAX_REPLICATES:
        raise InputError(f"n must be a whole number of replicates, from 1 to {MAX_REPLICATES:,}, not {n!r}.")
    entropy = random_generator(seed).integers(2**63, size=2).tolist()
    every, width = range(int(n)), chunk_width(problem)
    starts = every[::width]
    seeds = np.random.SeedSequence(entropy).spawn(len(starts))
    return [Draws(every[start : start + width], seed) for start, seed in zip(starts, seeds, strict=True)]


@dataclass(frozen=True, eq=False)
class Truth:
    """The distribution of the response, on the rows of a fit."""

    template: Fit  # it gives the design and the model, and its estimates play no part
    beta: Floats  # (columns of X,)
    roots: Sequence[Floats]  # per term, (k, k): T, where TTᵀ is the covariance of a level's effects
    given_effects: RowDistribution

    @classmethod
    def of(cls, fit: Fit) -> Truth:
        """The distribution at a fit's estimates."""
        return cls(fit, fit.beta, fit.roots, estimated_distribution(fit))

    def draw(self, draws: Draws) -> Floats:
        """(B, n): responses on the rows used, with new random effects and residuals, and with any offset."""
        rng, shape = np.random.default_rng(draws.seed), (len(draws), self.template.design.nobs)
        return self.given_effects.draw(rng, shape, partial(self._predictors, rng, len(draws)))

    def _predictors(self, rng: np.random.Generator, count: int) -> Floats:
        design, layout = self.template.design, self.template.layout
        effects = np.empty((count, layout.size))
        for term, columns, root in zip(layout.terms, layout.columns, self.roots, strict=True):
            level_cov = layout.level_covs[term.factor]
            independent = root @ rng.standard_normal((count, len(root), level_cov.rank))
            layout.part(effects, term.factor)[:, columns] = level_cov.root_times(independent)
        fixed = design.rows.X @ self.beta + (0 if design.offset is None else design.offset)
        return self.template.problem.Z.times(effects) + np.tile(fixed, (count, 1))


def simulate(fit: Fit, n: int, seed: Any) -> pd.DataFrame:
    """A column for each of `n` replicates, on the input's index."""
    design, truth, chunks = fit.design, Truth.of(fit), plan_draws(fit.problem, n, seed)
    check_room(len(design.index), n)
    values = np.full((n, len(design.index)), np.nan)
    for draws in chunks:
        values[draws.places.start : draws.places.stop, design.model_frame.places] = truth.draw(draws)
    table = pd.DataFrame(values.T, design.index.view(), pd.RangeIndex(n, name="replicate"), copy=False)
    labels = fit.spec.bound_formula.response_labels
    if labels is None or not fit.problem.is_ordinal:
        return table
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    columns = {i: pd.Categorical.from_codes(each, labels, ordered=True) for i, each in enumerate(codes)}
    return pd.DataFrame(columns, table.index).set_axis(table.columns, axis=1)


def check_repeatable(problem: Problem) -> None:
    """Refuse to fit simulated responses where one draw would count as several observations."""
    weights = None if problem.family_model is None else problem.family_model.response.weights
    if weights is not None and (weights != 1).any():
        raise InputError(
            "This simulates the data, but here weights= multiplies each row's log-likelihood, which describes no "
            "distribution to draw from. If the weights count identical rows, repeat those rows instead."
        )


def replicate(
    truth: Truth, read: Reader, n: Any, seed: Any, executor: Any, progress: bool | None, title: str
) -> Readings:
    """Draw `n` responses, fit the model to each, and read the fits. One that does not converge counts as refused."""
    check_repeatable(truth.template.problem)
    chunks = plan_draws(truth.template.problem, n, seed)
    work = partial(_fit_draws, truth, read)
    fitted, converged, values, refused = Readings.join(run(work, chunks, executor, progress, title))
    refused |= dict.fromkeys(fitted[~converged].tolist(), "The fit did not converge.")
    if not converged.any():
        raise InputError(f"No replicate could be fitted. {next(iter(refused.values()))}")
    return Readings(fitted[converged], converged[converged], [each[converged] for each in values], refused)


def _fit_draws(truth: Truth, read: Reader, draws: Draws) -> Readings:
    return fit_batch(truth.template, truth.draw(draws), read, np.array(draws.places))
