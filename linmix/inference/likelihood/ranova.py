"""A likelihood-ratio test of each random term, or of each slope in it."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from linmix.design.reduced import reductions, with_term
from linmix.exceptions import InputError, some, warn
from linmix.fitting.fit import Fit
from linmix.inference.likelihood.compare import tabulate
from linmix.inference.likelihood.families import shared_quadrature, with_quadrature
from linmix.inference.likelihood.likelihood_ratio import Comparison, chi_square_test, free_parameters
from linmix.progress import Progress


def _deviance(fit: Fit) -> float:
    """Restricted if that was asked for, even when no random term is left."""
    return float(fit.batch.criterion[0]) if fit.reml else fit.deviance


def ranova(fit: Fit, progress: bool | None) -> pd.DataFrame:
    terms = fit.spec.random
    if not terms:
        raise InputError("ranova tests random terms, and the model has none. See anova() for the fixed ones.")
    dropped = [(t, label, left) for t in range(len(terms)) for label, left in reductions(fit.spec, t)]
    fits, tests = [], []
    with Progress(progress, "Testing", "fits", len(dropped)) as tick:
        for t, _, left in dropped:
            design = with_term(fit.design, t, left)
            names = {factor.name for factor in design.spec.factors}
            cov = {name: known for name, known in fit.problem.cov.items() if name in names}
            small = Fit.of(replace(fit.problem, design=design, cov=cov), fit.reml)
            nodes = shared_quadrature([small, fit])
            small, large = (with_quadrature(each, nodes, False) for each in (small, fit))
            lost = [0] * len(terms)
            lost[t] = len(terms[t].names) - (0 if left is None else len(left.names))
            if free_parameters(small) < free_parameters(fit):
                tests.append(chi_square_test(small, large, _deviance(small) - _deviance(large), lost))
            else:
                tests.append(Comparison(test="none: the data do not determine it"))
            fits.append(small)
            tick()
    labels = [label for _, label, _ in dropped]
    if failed := [label for label, small in zip(labels, fits, strict=True) if not small.converged]:
        warn(f"The refits without {some(failed)} did not converge: their rows may be wrong.")
    return tabulate(labels, fits, _deviance, tests, "REML" if fit.reml else "ML")
