"""Fits of the same data, each tested against the next smaller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.inference.fitted import Fitted
from linmix.inference.likelihood.likelihood_ratio import TIE, Test, chi_square_test, free_parameters
from linmix.inference.likelihood.nesting import Order, nested, row_order, same_columns
from linmix.inference.simulation.batch import Fits, fit_batch
from linmix.inference.simulation.simulate import Draws, Truth, plan_draws
from linmix.linalg.threads import one_thread
from linmix.parallel import run


def share_likelihood(fits: Sequence[Fitted]) -> bool:
    """Whether the criteria of some fits to the same data can be compared as they are."""
    first = fits[0]
    if not any(fit.restricted for fit in fits):
        return True
    return all(fit.restricted for fit in fits) and all(_same_columns(first, fit) for fit in fits[1:])


def _same_columns(first: Fitted, other: Fitted) -> bool:
    if first.design.in_memory and other.design.in_memory:
        return same_columns(first, other, row_order(first, other))
    return set(first.names) == set(other.names) and abs(first.basis.logdet - other.basis.logdet) < 1e-8


def _fingerprint(fit: Fitted) -> tuple[object, ...]:
    """Without the rows, their number, the response's name and the sum of the log weights have to do."""
    return fit.design.nobs, fit.recipe.response, f"{fit.criterion.products.logdet:.9g}"


def same_data(first: Fitted, other: Fitted) -> bool:
    if not (first.design.in_memory and other.design.in_memory):
        return _fingerprint(first) == _fingerprint(other)
    try:
        row_order(first, other)
    except InputError:
        return False
    return True


def by_ml(fit: Fitted, progress: bool | None) -> Fitted:
    return Fitted.of(fit.problem, False, progress) if fit.restricted else fit


@dataclass(frozen=True)
class Simulation:
    """The user's options for a parametric bootstrap."""

    n: int
    seed: Any
    executor: Any
    progress: bool | None

    def test(self, small: Fitted, large: Fitted, order: Order, observed: Test) -> Test:
        """Count the ratios, among responses from the smaller fit, that are at least the observed one."""
        work = partial(_ratios, Truth.of(small), large, order)
        chunks = plan_draws(large, self.n, self.seed)
        ratios = np.concatenate(run(work, chunks, self.executor, self.progress, "Bootstrap"))
        if not len(ratios):
            raise InputError("No replicate could be fitted by both models.")
        p = (1 + (np.maximum(ratios, 0) >= observed.statistic - TIE).sum()) / (1 + len(ratios))
        failed = f", {self.n - len(ratios)} failed" * (len(ratios) < self.n)
        return observed._replace(p=p, test=f"bootstrap of {self.n}{failed}")


def _deviances(fits: Fits) -> list[Floats]:
    return [fits.deviance]


def _ratios(truth: Truth, large: Fitted, order: Order, draws: Draws) -> Floats:
    responses, deviances = truth.draw(draws), np.full((2, len(draws)), np.nan)
    for row, like, at in zip(deviances, (truth.like, large), (slice(None), order), strict=True):
        found = fit_batch(like, responses[:, at], _deviances)
        if found.values:
            row[found.fitted[found.converged]] = found.values[0][found.converged]
    ratios = deviances[0] - deviances[1]
    return ratios[~np.isnan(ratios)]


@one_thread()
def compare(
    fits: Sequence[Fitted], names: Sequence[str], simulation: Simulation | None, progress: bool | None
) -> pd.DataFrame:
    """The table of `linmix.compare`."""
    for fit, name in zip(fits[1:], names[1:], strict=True):
        row_order(fits[0], fit, f"The fits {names[0]!r} and {name!r}")
    heading = "REML" if fits[0].restricted else "ML"
    if not share_likelihood(fits):
        fits, heading = [by_ml(fit, progress) for fit in fits], "refitted by ML"
    by_size = sorted(range(len(fits)), key=lambda i: free_parameters(fits[i]))
    fits = [fits[i] for i in by_size]
    orders = [row_order(*pair) for pair in pairwise(fits)]
    losses = [nested(*pair, order) for pair, order in zip(pairwise(fits), orders, strict=True)]
    tests = [Test()]
    for i, (small, large) in enumerate(pairwise(fits)):
        if (lost := losses[i]) is None:
            test = Test(test="none: not nested")
        elif free_parameters(small) == free_parameters(large):
            test = Test(test="none: as many parameters")
        elif simulation is None and small.problem.least_squares and large.problem.least_squares:
            test = _f_test(small, large, _largest(fits[i + 1 :], losses[i + 1 :]))
        else:
            test = chi_square_test(small, large, small.deviance - large.deviance, lost)
            if simulation is not None and not np.isnan(test.statistic):
                test = simulation.test(small, large, orders[i], test)
        tests.append(test)
    return tabulate([names[i] for i in by_size], fits, lambda fit: fit.deviance, tests, heading)


def tabulate(
    names: Sequence[str], fits: Sequence[Fitted], deviance: Callable[[Fitted], float], tests: list[Test], heading: str
) -> pd.DataFrame:
    """A row per fit. The `heading` stands in the corner, where a plain frame still prints it."""
    pairs = zip(fits, map(deviance, fits), strict=True)
    rows = [(fit.npar, fit.aic(value), fit.bic(value), -value / 2, value) for fit, value in pairs]
    table = pd.DataFrame(rows, columns=["npar", "aic", "bic", "llf", "deviance"])
    return table.join(pd.DataFrame(tests).astype({"df": float})).set_axis(list(names)).rename_axis(columns=heading)


def _largest(fits: Sequence[Fitted], losses: Sequence[list[int] | None]) -> Fitted:
    """The last of the least-squares fits that each contain the one before."""
    largest = fits[0]
    for fit, lost in zip(fits[1:], losses, strict=True):
        if lost is None or not fit.problem.least_squares:
            break
        largest = fit
    return largest


def _f_test(small: Fitted, large: Fitted, largest: Fitted) -> Test:
    """As in R's anova, the error variance is that of the largest model."""
    df, den_df = large.p - small.p, largest.state.df
    statistic = max(float(small.state.rss[0] - large.state.rss[0]), 0) / df / largest.scale
    return Test(statistic, df, scipy.special.fdtrc(df, den_df, statistic), f"F({df}, {den_df})")
