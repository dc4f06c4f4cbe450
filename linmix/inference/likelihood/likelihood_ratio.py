"""The distribution of a likelihood ratio between nested models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from linmix.fitting.fit import Fit

TIE = 1e-6  # deviances this close are one optimum, reached twice
MISSED = 1e-3  # a larger model that is worse by this much has not reached its optimum
ERROR_MARGIN = 4  # standard errors, within which estimated deviances count as equal


class Comparison(NamedTuple):
    """The last columns of a table of comparisons."""

    statistic: float = np.nan
    df: float = np.nan
    p: float = np.nan
    test: str = ""


def free_parameters(fit: Fit) -> int:
    """The number of parameters, less those that the design cannot determine."""
    return fit.p + fit.problem.parameters.count + fit.problem.likelihood.extra_count - fit.batch.flat.count


def chi_square_test(small: Fit, large: Fit, gain: float, lost: Sequence[int]) -> Comparison:
    """Test a `gain` in deviance. `lost` is the rank that each term of the larger model loses in the smaller.

    Any further entry counts other parameters that the smaller model has on their boundary.

    Where a deviance is an estimate, a gain within its error is none, and the name of the test gives that error.
    """
    if not (error := np.hypot(small.deviance_error, large.deviance_error)):
        return _chi_square_test(small, large, gain, lost)
    test = _chi_square_test(small, large, gain * (abs(gain) > ERROR_MARGIN * error), lost)
    shown = np.format_float_positional(error, 1, fractional=False, trim="-")
    return test._replace(test=f"{test.test}, statistic ± {shown}")


def _chi_square_test(small: Fit, large: Fit, gain: float, lost: Sequence[int]) -> Comparison:
    df = free_parameters(large) - free_parameters(small)
    if gain < -MISSED:
        return Comparison(df=df, test="none: the larger fit missed its optimum")
    gain, on_boundary = gain if gain > TIE else 0.0, [t for t, rank in enumerate(lost) if rank]
    determined = [t for t in range(len(large.layout.terms)) if t not in large.batch.flat.terms]
    is_mixture = len(on_boundary) == 1 and small.p == large.p
    if is_mixture and on_boundary[0] in determined:
        structure = large.layout.terms[on_boundary[0]].structure
        is_unstructured = 2 * structure.count == structure.size * (structure.size + 1)
        is_mixture = df == 1 or (is_unstructured and sum(lost) == 1 and df == structure.size)
    elif is_mixture:  # a dispersion or a zero inflation
        is_mixture = df == 1 and large.family is not None and on_boundary[0] >= len(large.layout.terms)
    if is_mixture:
        fewer = scipy.special.chdtrc(df - 1, gain) if df > 1 else gain == 0
        return Comparison(gain, df, (fewer + scipy.special.chdtrc(df, gain)) / 2, f"chi2({df - 1}), chi2({df}) mixture")
    # A boundary makes the χ² conservative, but for fixed effects it is liberal: with both, it may be either.
    is_conservative = bool(on_boundary) and small.p == large.p
    return Comparison(gain, df, scipy.special.chdtrc(df, gain), f"chi2({df})" + ", conservative" * is_conservative)
