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
from linmix.exceptions import InputError, warn
from linmix.fitting.fit import Fit
from linmix.fitting.refits import fit_batch
from linmix.inference.fixed.choice import model_tester
from linmix.inference.likelihood.families import shared_quadrature, with_quadrature
from linmix.inference.likelihood.likelihood_ratio import TIE, Comparison, chi_square_test, free_parameters
from linmix.inference.likelihood.nesting import RowOrder, nested, restriction, row_order, same_columns
from linmix.inference.simulation.simulate import Draws, Truth, check_repeatable, plan_draws
from linmix.linalg.threads import one_thread
from linmix.parallel import run

LARGE_DF = 1000  # of the denominator, beyond which F is as good as χ²


def share_likelihood(fits: Sequence[Fit]) -> bool:
    """Whether the criteria of some fits to the same data can be compared as they are."""
    first = fits[0]
    if not any(fit.restricted for fit in fits):
        return True
    return all(fit.restricted for fit in fits) and all(_same_columns(first, fit) for fit in fits[1:])


def _same_columns(first: Fit, other: Fit) -> bool:
    if first.design.in_memory and other.design.in_memory:
        return same_columns(first, other, row_order(first, other))
    return set(first.names) == set(other.names) and abs(first.basis.logdet - other.basis.logdet) < 1e-8


def _fingerprint(fit: Fit) -> tuple[object, ...]:
    """What tells data apart without the rows: their number, the response's name and the sum of the log weights."""
    return fit.design.nobs, fit.spec.response, f"{fit.problem.log_weights:.9g}"


def same_data(first: Fit, other: Fit) -> bool:
    """Whether two fits have the same rows, response and weights."""
    if not (first.design.in_memory and other.design.in_memory):
        return _fingerprint(first) == _fingerprint(other)
    try:
        row_order(first, other)
    except InputError:
        return False
    return True


def by_ml(fit: Fit, progress: bool | None) -> Fit:
    """The fit itself, or its refit by maximum likelihood if its deviance is a REML criterion."""
    return _refit(fit, False, progress) if fit.restricted else fit


def _by_reml(fit: Fit, progress: bool | None) -> Fit:
    return fit if fit.reml else _refit(fit, True, progress)


def _refit(fit: Fit, reml: bool, progress: bool | None) -> Fit:
    refitted = Fit.of(fit.problem, reml, progress)
    if not refitted.converged:
        method = "REML" if reml else "ML"
        warn(f"The refit of {fit.spec.formula!r} by {method} did not converge: the table may be wrong.")
    return refitted


@dataclass(frozen=True)
class Simulation:
    """The user's options for a parametric bootstrap."""

    n: int
    seed: Any
    executor: Any
    progress: bool | None

    def test(self, small: Fit, large: Fit, order: RowOrder, observed: Comparison) -> Comparison:
        """Count the ratios, among responses from the smaller fit, that are at least the observed one."""
        check_repeatable(large.problem)
        work = partial(_ratios, Truth.of(small), large, order)
        chunks = plan_draws(large.problem, self.n, self.seed)
        ratios = np.concatenate(run(work, chunks, self.executor, self.progress, "Bootstrap"))
        if not len(ratios):
            raise InputError("No replicate could be fitted by both models.")
        p = (1 + (np.maximum(ratios, 0) >= observed.statistic - TIE).sum()) / (1 + len(ratios))
        failed = f", {self.n - len(ratios)} failed" * (len(ratios) < self.n)
        return observed._replace(p=p, test=f"bootstrap of {self.n}{failed}")


def _ratios(truth: Truth, large: Fit, order: RowOrder, draws: Draws) -> Floats:
    """The likelihood-ratio statistics of the simulated responses that both models could fit."""
    responses, deviances = truth.draw(draws), np.full((2, len(draws)), np.nan)
    for row, template, at in zip(deviances, (truth.template, large), (slice(None), order), strict=True):
        batch = fit_batch(template, responses[:, at], lambda fits: [fits.deviance])
        if batch.values:
            row[batch.fitted[batch.converged]] = batch.values[0][batch.converged]
    ratios = deviances[0] - deviances[1]
    return ratios[~np.isnan(ratios)]


@one_thread()
def compare(
    fits: Sequence[Fit], names: Sequence[str], method: str | None, simulation: Simulation, progress: bool | None
) -> pd.DataFrame:
    """The table of `linmix.compare`. With a `method`, every test is a ratio of the table's likelihoods."""
    by_default = method is None
    for fit, name in zip(fits[1:], names[1:], strict=True):
        row_order(fits[0], fit, f"The fits {names[0]!r} and {name!r}")
    shown, heading = fits, "REML" if fits[0].restricted else "ML"  # the fits whose criteria the table shows
    if not share_likelihood(fits):
        shown, heading = [by_ml(fit, progress) for fit in fits], "refitted by ML"
    nodes = shared_quadrature(fits)
    alike = [with_quadrature(fit, nodes, progress) for fit in shown]
    if any(new is not old for new, old in zip(alike, shown, strict=True)):
        shown, heading = alike, f"refitted with quadrature={nodes}"
    by_size = sorted(range(len(fits)), key=lambda i: free_parameters(shown[i]))
    fits, shown = [fits[i] for i in by_size], [shown[i] for i in by_size]
    orders = [row_order(*pair) for pair in pairwise(fits)]
    losses = [nested(*pair, order) for pair, order in zip(pairwise(fits), orders, strict=True)]
    tests = [Comparison()]
    for i, (small, large) in enumerate(pairwise(shown)):
        df = free_parameters(large) - free_parameters(small)
        if (lost := losses[i]) is None:
            test = Comparison(test="none: not nested")
        elif not df:
            test = Comparison(test="none: as many parameters")
        elif by_default and large.family is not None:
            test = _ratio_test_of_family(small, large, orders[i], lost)
        elif by_default and small.problem.least_squares and large.problem.least_squares:
            test = _least_squares_f_test(small, large, _largest(fits[i + 1 :], losses[i + 1 :]))
        elif by_default and df == large.p - small.p:
            # ML variances are too small by a factor of about (n − p)/n, which would inflate the F as much.
            test = _wald_f_test(small, _by_reml(fits[i + 1], progress), orders[i])
        elif by_default and small.p == large.p and fits[i + 1].restricted and heading != "REML":
            test = _restricted_ratio_test(_by_reml(fits[i], progress), fits[i + 1], lost)
        elif by_default and small.p == large.p and heading != "REML":
            test = _ratio_test_of_ml_variances(small, large, lost, progress)
        else:
            test = chi_square_test(small, large, small.deviance - large.deviance, lost)
            is_doubtful = by_default and small.p < large.p and _is_chi_square_liberal(small, large, orders[i], df)
            if (is_doubtful or method == "bootstrap") and not np.isnan(test.statistic):
                test = simulation.test(small, large, orders[i], test)
        tests.append(test)
    table = tabulate([names[i] for i in by_size], shown, lambda fit: fit.deviance, tests, heading)
    return _with_akaike_weights(table, fits[0].design.nobs)


def _with_akaike_weights(table: pd.DataFrame, nobs: int) -> pd.DataFrame:
    """Add Hurvich and Tsai's corrected AIC, and each model's share of the sum of exp(−AICc/2)."""
    spare = nobs - table["npar"] - 1
    aicc = (table["aic"] + 2 * table["npar"] * (table["npar"] + 1) / spare).where(spare > 0, np.inf)
    support = np.exp((aicc.min() - aicc) / 2)
    return table.assign(aicc=aicc, weight=support / support.sum())


def tabulate(
    names: Sequence[str], fits: Sequence[Fit], deviance: Callable[[Fit], float], tests: list[Comparison], heading: str
) -> pd.DataFrame:
    """A row per fit. The `heading` stands in the corner, where a plain frame still prints it."""
    pairs = zip(fits, map(deviance, fits), strict=True)
    rows = [(fit.batch.npar, fit.batch.aic(value), fit.batch.bic(value), -value / 2, value) for fit, value in pairs]
    table = pd.DataFrame(rows, columns=["npar", "aic", "bic", "llf", "deviance"])
    return table.join(pd.DataFrame(tests).astype({"df": float})).set_axis(list(names)).rename_axis(columns=heading)


def _largest(fits: Sequence[Fit], losses: Sequence[list[int] | None]) -> Fit:
    """The last of the least-squares fits that each contain the one before."""
    largest = fits[0]
    for fit, lost in zip(fits[1:], losses, strict=True):
        if lost is None or not fit.problem.least_squares:
            break
        largest = fit
    return largest


def _least_squares_f_test(small: Fit, large: Fit, largest: Fit) -> Comparison:
    """As in R's anova, the residual variance is that of the largest model."""
    df, den_df = large.p - small.p, int(largest.batch.scale_df)
    statistic = max(float(small.batch.rss[0] - large.batch.rss[0]), 0) / df / largest.scale
    return Comparison(statistic, df, scipy.special.fdtrc(df, den_df, statistic), f"F({df}, {den_df})")


def _wald_f_test(small: Fit, large: Fit, order: RowOrder) -> Comparison:
    """The default F test, in the larger fit, of the fixed effects that `small` lacks."""
    L, null = restriction(small, large, order)
    *_, den_df, F, p = model_tester(large.batch).f_test(L, large.batch.estimates(L) - null)[0]
    return Comparison(F, len(L), p, f"F({len(L)}, {np.format_float_positional(den_df, 1, trim='-')}), by REML")


def _is_chi_square_liberal(small: Fit, large: Fit, order: RowOrder, df: int) -> bool:
    """Whether the fixed effects raise the mean of the ratio by ML by over a tenth of the SD of its χ²(`df`).

    In least squares, q of p fixed effects on ν residual df raise it by about q((q/2 + 1)/ν + (p − q)/n).
    Here ν is the denominator df of their F test, which is small for effects between few groups.
    """
    q = large.p - small.p
    excess = q * ((q / 2 + 1) / _denominator_df(small, large, order) + small.p / large.design.nobs)
    return bool(excess > np.sqrt(2 * df) / 10)


def _denominator_df(small: Fit, large: Fit, order: RowOrder) -> float:
    """Satterthwaite's, for the fixed effects that `small` lacks."""
    L, _ = restriction(small, large, order)
    *_, den_df, _, _ = model_tester(large.batch, "satterthwaite").f_test(L, large.batch.estimates(L))[0]
    return float(den_df)


def _ratio_test_of_family(small: Fit, large: Fit, order: RowOrder, lost: Sequence[int]) -> Comparison:
    """The χ² test. Where that is liberal, the ratio over its df is referred to F, which is close in least squares."""
    test = chi_square_test(small, large, small.deviance - large.deviance, lost)
    df = int(test.df)
    if small.p == large.p or np.isnan(test.p) or not _is_chi_square_liberal(small, large, order, df):
        return test
    if (den_df := _denominator_df(small, large, order)) > LARGE_DF:
        return test
    label = f"{df} F({df}, {np.format_float_positional(den_df, 1, trim='-')})".removeprefix("1 ")
    return test._replace(p=scipy.special.fdtrc(df, den_df, test.statistic / df), test=label)


def _restricted_ratio_test(small: Fit, large: Fit, lost: Sequence[int]) -> Comparison:
    """Test variance parameters by REML, between fits whose X have the same span.

    Less log|XᵀWX|, the REML criterion does not depend on the units or coding of X.
    """
    small_criterion, large_criterion = (float(fit.batch.criterion[0]) - fit.basis.logdet for fit in (small, large))
    test = chi_square_test(small, large, small_criterion - large_criterion, lost)
    return test._replace(test=f"{test.test}, by REML")


def _ratio_test_of_ml_variances(small: Fit, large: Fit, lost: Sequence[int], progress: bool | None) -> Comparison:
    """The ratio by ML, or that by REML where fitting the fixed effects has raised it by over a tenth."""
    test = chi_square_test(small, large, small.deviance - large.deviance, lost)
    restricted = _restricted_ratio_test(_by_reml(small, progress), _by_reml(large, progress), lost)
    return restricted if test.statistic > 1.1 * restricted.statistic + 0.1 else test
