"""Simulated crossed designs that are awkward for an iterative solver, each as the arguments of `linmix.fit`."""

import numpy as np
import pandas as pd

TWO = "y ~ x + (1 | a) + (1 | b)"
THREE = TWO + " + (1 | c)"


def _data(rng, sds, slope_sd=0.0, **codes):
    x = rng.normal(size=len(codes["a"]))
    y = 1 + x + rng.normal(size=len(x))
    for each, sd in zip(codes.values(), sds, strict=True):
        intercepts, slopes = rng.normal(size=(2, each.max() + 1))[:, each]
        y += sd * intercepts + slope_sd * slopes * x
    return pd.DataFrame({"y": y, "x": x, **codes})


def _crossed(rng, n):
    return {"a": rng.integers(n // 5, size=n), "b": rng.integers(n // 10, size=n)}


def thin(rng, n):
    return {"formula": TWO, "data": _data(rng, (0.7, 0.4), **_crossed(rng, n))}


def large_variances(rng, n):
    return {"formula": TWO, "data": _data(rng, (30, 10), **_crossed(rng, n))}


def zero_variance(rng, n):
    """Each level of b has a mean residual of zero."""
    data = _data(rng, (0.3, 0), **_crossed(rng, n))
    return {"formula": TWO, "data": data.assign(y=data.y - (data.y - data.x).groupby(data.b).transform("mean"))}


def zero_leading_variance(rng, n):
    data = _data(rng, (0, 0.3), **_crossed(rng, n))
    return {"formula": TWO, "data": data.assign(y=data.y - (data.y - data.x).groupby(data.a).transform("mean"))}


def _islands(rng, n, count, moving):
    codes = _crossed(rng, n)
    home = codes["b"] // count * count + codes["a"] % count
    return {"a": codes["a"], "b": np.where(rng.random(n) < moving, codes["b"], home)}


def disconnected(rng, n):
    return {"formula": TWO, "data": _data(rng, (1.5, 1), **_islands(rng, n, 12, 0))}


def barely_connected(rng, n):
    return {"formula": TWO, "data": _data(rng, (1.5, 1), **_islands(rng, n, 12, 0.01))}


def nearly_nested(rng, n):
    codes = _crossed(rng, n)
    codes["b"] = np.where(rng.random(n) < 0.05, codes["b"], codes["a"] // 2)
    return {"formula": TWO, "data": _data(rng, (1, 1), **codes)}


def skewed(rng, n):
    shares = (rng.lognormal(sigma=2.5, size=size) for size in (n // 2, n // 4))
    a, b = (rng.choice(len(share), size=n, p=share / share.sum()) for share in shares)
    return {"formula": TWO, "data": _data(rng, (1, 1), a=a, b=b)}


def slopes(rng, n):
    codes = {"a": rng.integers(n // 10, size=n), "b": rng.integers(n // 20, size=n)}
    return {"formula": "y ~ x + (x | a) + (x | b)", "data": _data(rng, (0.7, 0.5), 0.4, **codes)}


def singular_slopes(rng, n):
    """The slopes of b are a multiple of its intercepts."""
    data = _data(rng, (0.7, 0), **_crossed(rng, n))
    data["y"] -= (data.y - data.x).groupby(data.b).transform("mean")
    data["y"] += 0.5 * rng.normal(size=n)[data.b] * data.x
    return {"formula": "y ~ x + (1 | a) + (x | b)", "data": data}


def three_crossed(rng, n):
    return {"formula": THREE, "data": _data(rng, (0.7, 0.5, 0.4), **_crossed(rng, n), c=rng.integers(n // 30, size=n))}


def small_third(rng, n):
    return {"formula": THREE, "data": _data(rng, (0.7, 0.5, 0.2), **_crossed(rng, n), c=rng.integers(6, size=n))}


def nested_third(rng, n):
    codes = _crossed(rng, n)
    return {"formula": THREE, "data": _data(rng, (0.7, 0.5, 0.4), **codes, c=codes["b"] % 40)}


def finely_nested_third(rng, n):
    codes = _crossed(rng, n)
    return {"formula": THREE, "data": _data(rng, (0.7, 0.5, 0.4), **codes, c=codes["b"] // 4)}


def weighted(rng, n):
    data, weights = _data(rng, (0.7, 0.4), **_crossed(rng, n)), 1000 * rng.lognormal(size=n)
    return {"formula": TWO, "data": data, "weights": weights}


DESIGNS = [
    thin,
    large_variances,
    zero_variance,
    zero_leading_variance,
    disconnected,
    barely_connected,
    nearly_nested,
    skewed,
    slopes,
    singular_slopes,
    three_crossed,
    small_third,
    nested_third,
    finely_nested_third,
    weighted,
]
