"""Responses simulated from a fit, as a table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.design.model_frame import check_room
from linmix.fitting.fit import Fit
from linmix.inference.simulation.simulate import Truth, plan_draws


def simulate(fit: Fit, n: int, seed: Any) -> pd.DataFrame:
    """A column for each of `n` replicates, on the input's index."""
    design, truth, chunks = fit.design, Truth.of(fit), plan_draws(fit.problem, n, seed)
    check_room(len(design.index), n)
    values = np.full((n, len(design.index)), np.nan)
    for draws in chunks:
        values[draws.places.start : draws.places.stop, design.table.places] = truth.draw(draws)
    return pd.DataFrame(values.T, design.index.view(), pd.RangeIndex(n, name="replicate"), copy=False)
