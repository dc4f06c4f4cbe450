"""Whether a response varies as much as its family says, by the parametric bootstrap. See docs/methods/checking.md."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.inference.simulation.simulate import Truth, replicate


@np.errstate(all="ignore")
def _statistics(fits: Fits) -> list[Floats]:
    """(B,) each: the mean squared Pearson residual, the number of zeros, and the number that the fit expects."""
    estimates = fits.family
    assert estimates is not None
    y, eta = estimates.outcomes, estimates.eta
    zeros = np.broadcast_to(y.values == 0, eta.shape).sum(1)
    expected = np.zeros(len(fits))
    if estimates.model.call.form.is_discrete:
        expected = estimates.model.family.cdf(y._replace(values=0 * y.values), eta, estimates.extras).sum(1)
    return [np.square(estimates.pearson_residuals).mean(1), zeros, expected]


def _tail(values: Floats, observed: float) -> float:
    """The share of the replicates and the data that are at least the `observed` value."""
    return (1 + int((values >= observed - 1e-9).sum())) / (1 + len(values))


def check_dispersion(fit: Fit, n: int, seed: Any, executor: Any, progress: bool | None) -> pd.DataFrame:
    """The table of `Results.check_dispersion`."""
    if fit.family is None:
        raise InputError(
            "check_dispersion is for a family whose variance follows from its mean, and a Gaussian fit estimates its "
            "own. See plot_diagnostics() and variance=."
        )
    response = fit.family.model.response
    if response.call.form.support in ("successes", "categories") and response.has_single_trials:
        raise InputError(
            "A single yes/no or ordinal response cannot vary more or less than its probabilities say, so there is no "
            "dispersion to check. See plot_diagnostics(), or sum the rows into cbind(successes, failures)."
        )
    (spread,), (zeros,), (fitted_zeros,) = _statistics(fit.batch)
    spreads, *of_zeros = replicate(Truth.of(fit), _statistics, n, seed, executor, progress, "Checking").values
    rows = {"dispersion": (spread, spreads.mean(), min(2 * min(_tail(spreads, spread), _tail(-spreads, -spread)), 1))}
    if response.call.form.is_discrete:
        excesses = of_zeros[0] - of_zeros[1]
        rows["zeros"] = zeros, max(fitted_zeros + excesses.mean(), 0), _tail(excesses, zeros - fitted_zeros)
    table = pd.DataFrame(list(rows.values()), list(rows), ["observed", "expected", "p"], dtype=np.float64)
    table.insert(2, "ratio", table.observed / table.expected)
    return table
