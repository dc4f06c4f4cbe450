"""A simulated stand-in for Walker's (2007) measurements of cars overtaking a bicycle."""

import numpy as np
import pandas as pd

# All that is taken from the real data. These are sufficient for every one-way model of the distance by the kerb.
KERB = np.array([0.25, 0.5, 0.75, 1.0, 1.25])
SIZES = np.array([670, 545, 339, 469, 332])
TOTALS = np.array([1137.696, 866.808, 510.371, 699.084, 469.054])
WITHIN_SUM_OF_SQUARES = 322.42788290018825


def simulate_bikes() -> pd.DataFrame:
    """Draw right-skewed distances, then shift and scale them to the real group means and sum of squares."""
    rng = np.random.RandomState(2007)  # unlike Generator, its stream is the same in every version of NumPy
    group = np.repeat(np.arange(KERB.size), SIZES)
    helmet = rng.uniform(size=group.size) < 0.5
    # Speed varies with the kerb, so that adjusting for it changes the groups' means: the point of an ANCOVA.
    speed = np.round(rng.normal(48 - 8 * KERB[group], 7), 1)
    distance = rng.lognormal(0.7, 0.17, size=group.size) - 0.08 * helmet + 0.012 * speed

    within = distance - (np.bincount(group, distance) / SIZES)[group]
    within *= np.sqrt(WITHIN_SUM_OF_SQUARES / (within @ within))
    return pd.DataFrame(
        {
            "passing distance": (TOTALS / SIZES)[group] + within,
            "kerb": KERB[group],
            "helmet": np.where(helmet, "yes", "no"),
            "speed": speed,
        }
    )
