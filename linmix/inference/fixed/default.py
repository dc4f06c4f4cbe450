"""The default tests of the fixed effects."""

from __future__ import annotations

from linmix.arrays import Floats
from linmix.inference.fitted import Fitted
from linmix.inference.fixed.testers import Approximate, Exact, FTest


def default_f_test(fit: Fitted, L: Floats) -> FTest:
    """The default F test of Lγ = 0, for independent rows L (c, p). A row l over X's columns is `l @ basis.fixed`."""
    return (Approximate(fit) if fit.criterion.count and fit.p else Exact(fit)).f_test(L)
