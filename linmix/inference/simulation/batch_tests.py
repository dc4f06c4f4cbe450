"""The default tests of a batch of fits: what `coef_table()` and `anova()` give for each."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from linmix.arrays import Floats
from linmix.inference.distributions import f_pvalues, t_pvalues
from linmix.inference.fitted import Fitted
from linmix.inference.fixed import anova
from linmix.inference.fixed.hypotheses import TermSpaces
from linmix.inference.fixed.satterthwaite import Satterthwaite
from linmix.inference.fixed.testers import estimates
from linmix.inference.simulation.batch import Fits


def _tester(fits: Fits) -> Satterthwaite:
    return Satterthwaite(fits.criterion, fits.phi, fits.members, fits.state)


def coefficients(fits: Fits) -> Floats:
    """(B, p, 5): estimate, se, df, t and p."""
    basis, beta = fits.state.products.basis, fits.beta
    if not beta.size:
        return np.empty((len(beta), 0, 5))
    L, tester = basis.fixed[basis.kept], _tester(fits)
    lengths = np.linalg.norm(L, axis=1)
    L = L / lengths[:, None]
    se, df = np.sqrt(tester.variances(L)) * lengths, tester.df(L)
    return np.stack([beta, se, df, beta / se, t_pvalues(beta / se, df)], axis=2)


def term_hypotheses(like: Fitted, type: int | None) -> dict[str, Floats]:
    return anova.hypotheses(like, TermSpaces(like), type)[0]


def terms(fits: Fits, hypotheses: Mapping[str, Floats]) -> Floats:
    """(B, terms, 6): sum_sq, mean_sq, num_df, den_df, F and p, for hypotheses of orthonormal rows."""
    table = np.tile([0, np.nan, 0, np.nan, np.nan, np.nan], (len(fits.phi), len(hypotheses), 1))
    tested = [(i, L) for i, L in enumerate(hypotheses.values()) if len(L)]
    if tested:
        tester = _tester(fits)
    for i, L in tested:
        F, den_df = tester.f_test(L, estimates(fits.state, L))
        mean_sq = F * fits.state.scale
        columns = mean_sq * len(L), mean_sq, np.full(len(F), len(L)), den_df, F, f_pvalues(F, len(L), den_df)
        table[:, i] = np.stack(columns, axis=1)
    return table
