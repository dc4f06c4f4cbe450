"""Prediction intervals for new responses of a generalised model. See docs/methods/prediction.md."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.families.protocols import Outcomes
from linmix.fitting.family_model import FamilyModel

_NODES = np.linspace(-5, 5, 81)[:, None]  # of the trapezoid rule over the error of η, in its SDs
_WEIGHTS = np.exp(-(_NODES[:, 0] ** 2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_ROWS = 2**10  # worked on at once
_LARGEST = 1e15  # of a response; a limit beyond it is infinite
_HALVINGS = 32  # of a range of logarithms, which leaves seven digits


@np.errstate(all="ignore")
def predictive_columns(
    model: FamilyModel, eta: Floats, sd: Floats, extras: Sequence[Floats], trials: Floats | None, alpha: float
) -> dict[str, Floats]:
    """The SD and the central limits of each row's response, whose η is normal about `eta`. All arrays are (n,)."""
    columns = np.full((3, len(eta)), np.nan)
    known = np.flatnonzero(np.isfinite(np.sum([eta, sd, *extras], axis=0)))
    for rows in np.split(known, range(_ROWS, len(known), _ROWS)) if len(known) else ():
        at, own = eta[rows] + _NODES * sd[rows], [each[None, rows] for each in extras]
        size = None if trials is None else trials[rows]
        means = model.family.mean(at, own)
        variance = _WEIGHTS @ (model.family.variance(at, own, size) + (means - _WEIGHTS @ means) ** 2)
        limits = (_quantile(model, at, own, size, level) for level in (alpha / 2, 1 - alpha / 2))
        columns[:, rows] = np.sqrt(variance), *limits
    return dict(zip(("se", "lower", "upper"), columns, strict=True))


def _quantile(model: FamilyModel, eta: Floats, extras: Sequence[Floats], trials: Floats | None, level: float) -> Floats:
    """(n,): the least response whose probability of not being exceeded is at least `level`, by bisection."""
    form, ones = model.call.form, np.ones(eta.shape[1])

    def is_reached(values: Floats) -> Flags:
        return _WEIGHTS @ model.family.cdf(Outcomes(values[None], trials), eta, extras) >= level

    if form.is_discrete:
        size = ones if trials is None else trials
        low, high = -ones, size
        while form.support == "counts" and (short := ~is_reached(high) & (high < _LARGEST)).any():
            low, high = np.where(short, high, low), np.where(short, 4 * high, high)
        while (high - low).max() > 1:
            reached = is_reached(middle := np.ceil((low + high) / 2))
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.where(high < _LARGEST, high / size, np.inf)
    link = model.call.link
    low, high = eta[0] - 100, eta[-1] + 30
    for _ in range(_HALVINGS):
        reached = is_reached(link.inverse(middle := (low + high) / 2))
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return link.inverse(high)
