"""Small simulated problems on which an optimiser is likely to fail."""

from typing import NamedTuple

import numpy as np
import pandas as pd

FORMULAS = {
    "intercept": "y ~ x + (1 | g)",
    "slope": "y ~ x + (x | g)",
    "uncorrelated": "y ~ x + z + (x + z || g)",
    "two slopes": "y ~ x + z + (x + z | g)",
    "three slopes": "y ~ x * z + (x * z | g)",
    "nested": "y ~ x + (1 | g) + (1 | g:k)",
    "crossed": "y ~ x + (1 | g) + (1 | h)",
    "crossed slopes": "y ~ x + (x | g) + (x | h)",
}


class Problem(NamedTuple):
    kind: str
    formula: str
    data: pd.DataFrame
    reml: bool


def draw(seed):
    """Few and unequal groups, some outlying, with variances that are often truly zero, in wild units."""
    rng = np.random.default_rng(seed)
    kind = list(FORMULAS)[seed % len(FORMULAS)]
    m = int(rng.choice([3, 4, 5, 6, 8, 12, 20, 40, 100]))
    typical = rng.choice([3, 6, 12, 25]) + 3 * ("slopes" in kind)
    sizes = np.maximum(1, np.round(typical * rng.lognormal(sigma=rng.choice([0, 0.4, 1.0]), size=m))).astype(int)
    sizes[0] += max(0, 2 * m + 8 * (1 + FORMULAS[kind].count("z") + FORMULAS[kind].count("h")) - sizes.sum())
    g = np.repeat(np.arange(m), sizes)
    n = len(g)
    h, k = rng.permutation(n) % min(rng.choice([3, 5, 10]), n // 4), rng.integers(3, size=n)
    # Covariates may differ between groups in their range and in their centre.
    ranges, centres = (
        rng.lognormal(sigma=rng.choice([0, 1.0]), size=(2, m)),
        rng.choice([0, 1.5]) * rng.normal(size=(2, m)),
    )
    x, z = rng.normal(size=(2, n)) * ranges[:, g] + centres[:, g]

    def effects(codes, column):
        values = rng.choice([0, 0, 0.1, 0.3, 1, 3]) * rng.normal(size=codes.max() + 1)
        if rng.random() < 0.2:
            values[rng.integers(len(values))] += rng.choice([3, 10])
        return values[codes] * column

    y = 1 + x + rng.normal(size=n) + effects(g, 1)
    if "slope" in kind or kind == "uncorrelated":
        y += effects(g, x) + ("z" in FORMULAS[kind]) * effects(g, z)
    if kind == "nested":
        y += effects(3 * g + k, 1)
    if "crossed" in kind:
        y += effects(h, 1) + ("slopes" in kind) * effects(h, x)
    if rng.random() < 0.15:  # x acts differently between groups and within them
        between = rng.normal(size=m)[g]
        x, y = x + 5 * between, y + rng.choice([-5, 0, 15]) * between
    if rng.random() < 0.3:
        x = (x + rng.choice([0, 2000]) * (kind not in ("uncorrelated", "three slopes"))) * 10.0 ** rng.integers(-6, 7)
        y = (y + rng.choice([0, 1e6])) * 10.0 ** rng.integers(-9, 10)
    data = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "k": k})
    return Problem(kind, FORMULAS[kind], data, bool(rng.random() < 0.7))
