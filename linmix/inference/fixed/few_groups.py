"""The default tests: Satterthwaite's, or a corrected Kenward-Roger test where the design has too few groups for those.

κ is Kenward and Roger's inflation of an estimate's variance. See docs/methods/few-groups.md.
"""

from __future__ import annotations

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.fitting.covariance_derivatives import expected_errors, level_count_errors
from linmix.fitting.fits import Fits
from linmix.fitting.problem import Problem
from linmix.inference.fixed.kenward_roger import KenwardRoger
from linmix.inference.fixed.satterthwaite import Satterthwaite
from linmix.pickling import PicklesWithoutCache

LARGE_VARIANCE = 100.0  # over σ², of random effects on columns that have a mean square of one
MAX_INFLATION = 1.1  # a hypothesis is corrected if its κ exceeds this even at those variances
DF_EXPONENT = 1.2  # of κ, which divides the df; chosen by simulation
NEGLIGIBLE_INFLATION = 1.025  # a κ estimated from counts that is safely below that

_AT_LARGE_VARIANCES: WeakKeyDictionary[Problem, KenwardRoger | None] = WeakKeyDictionary()


class FewGroups(PicklesWithoutCache):
    """A `Method` that chooses between the two for each hypothesis. Each is set up when it is first needed."""

    def __init__(self, fits: Fits) -> None:
        self._fits = fits

    @cached_property
    def _satterthwaite(self) -> Satterthwaite:
        return Satterthwaite(self._fits)

    @cached_property
    def _kenward_roger(self) -> KenwardRoger:
        return KenwardRoger(self._fits.by_reml())

    def describe(self, L: Floats) -> str:
        corrected = corrected_rows(self._fits.problem, L)
        if not corrected.any():
            return "Satterthwaite's df"
        return ("" if corrected.all() else "Satterthwaite's df or ") + "Kenward-Roger's method with lowered df"

    def cov(self, L: Floats) -> Floats:
        return (self._kenward_roger if corrected_rows(self._fits.problem, L).any() else self._satterthwaite).cov(L)

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        corrected = corrected_rows(self._fits.problem, L)
        se, df = np.empty((2, len(self._fits), len(L)))
        if not corrected.all():
            se[:, ~corrected], df[:, ~corrected] = self._satterthwaite.t_test(L[~corrected])
        if corrected.any() and (large := _at_large_variances(self._fits.problem)):
            rows, fitted = L[corrected], self._kenward_roger
            se[:, corrected], own_df = fitted.t_test(rows)
            floor = _lowered_df(large.t_test(rows)[1], large.inflation(rows))
            df[:, corrected] = np.maximum(_lowered_df(own_df, fitted.inflation(rows)), floor)
        return se, df

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        large = _at_large_variances(self._fits.problem)
        if large is None or large.joint_inflation(L)[0] <= MAX_INFLATION:
            return self._satterthwaite.f_test(L, values)
        wald, F, df = self._kenward_roger.f_test(L, values)
        floor = _lowered_df(large.f_scaling(L)[1], large.joint_inflation(L))
        return wald, F, np.maximum(_lowered_df(df, self._kenward_roger.joint_inflation(L)), floor)


def corrected_rows(problem: Problem, L: Floats) -> Flags:
    """(c,): which rows' t tests are corrected. It depends on the design alone, and not on the response."""
    large = _at_large_variances(problem)
    return np.zeros(len(L), dtype=bool) if large is None else large.inflation(L)[0] > MAX_INFLATION


def _lowered_df(df: Floats, inflation: Floats) -> Floats:
    """An estimated adjustment costs df, as a covariate does. One df is always left."""
    return np.maximum(df / np.fmax(inflation, 1) ** DF_EXPONENT, np.minimum(df, 1))


def is_never_corrected(problem: Problem, responses: Floats, levels: Ints) -> Flags:
    """(B,): whether no test is corrected, either on the whole design or on the rows where a response is not NaN.

    The `responses` (B, n) have the same number of such rows, and in them `levels` (B, factors).
    """
    if _at_large_variances(problem) is not None:
        return np.zeros(len(responses), dtype=bool)
    never = _has_many_groups(problem, levels) | (problem.p == 0)
    if (unsure := ~never & (levels == problem.layout.observed).all(1)).any():
        never[unsure] = _is_negligible(Fits.at_variance(problem, LARGE_VARIANCE, responses[unsure]))
    return never


def _has_many_groups(problem: Problem, levels: Ints) -> Flags:
    """Whether the counts alone keep κ small: a factor with k effects a level and ν df adds at most (2k − 1)/ν to it."""
    widths, df = np.array(problem.layout.widths), np.maximum(levels - problem.p, 1)
    return np.asarray(1 + ((2 * widths - 1) / df).sum(-1) < MAX_INFLATION)


def _is_negligible(fits: Fits) -> Flags:
    """(B,): whether κ is safely small at large variances, with their errors judged from the counts of levels."""
    return KenwardRoger(fits, level_count_errors(fits, LARGE_VARIANCE)).is_inflation_below(NEGLIGIBLE_INFLATION)


def _at_large_variances(problem: Problem) -> KenwardRoger | None:
    """The method on the design with large variances, or None if a cheaper check shows that κ is always small.

    A generalised model has no REML fit to correct.
    """
    if not problem.p or problem.family is not None or _has_many_groups(problem, np.array(problem.layout.observed)):
        return None
    if problem not in _AT_LARGE_VARIANCES:
        fits = Fits.at_variance(problem, LARGE_VARIANCE)
        _AT_LARGE_VARIANCES[problem] = None if _is_negligible(fits)[0] else KenwardRoger(fits, expected_errors(fits))
    return _AT_LARGE_VARIANCES[problem]
