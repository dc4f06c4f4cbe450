"""The variance components, as the rows of `varcorr`."""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.forms import TERM_FORMS
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.problem import Problem
from linmix.fitting.variance_parameters import Variances


class Component(NamedTuple):
    """A row of `varcorr`: the covariance of columns i and j of a random term, or with `term` −1 the residual's."""

    term: int
    i: int
    j: int


def components(problem: Problem) -> list[Component]:
    """Each term's variances and then its covariances, and last any residual variance."""
    rows = []
    for t, term in enumerate(problem.spec.random):
        size = len(term.names)
        rows += [Component(t, i, i) for i in range(size)]
        rows += [
            Component(t, i, j) for i, j in combinations(range(size), 2) if TERM_FORMS[term.structure].has_covariances
        ]
    return rows if problem.family else [*rows, Component(-1, 0, 0)]


def component_keys(problem: Problem) -> dict[str, Any]:
    """The columns `group`, `term1` and `term2` of `varcorr`."""
    # As objects, so that a column with no term in it is not taken for numbers.
    spec, rows = problem.spec, components(problem)
    keys = np.tile(np.array(["Residual", np.nan, np.nan], dtype=object), (len(rows), 1))
    for key, (t, i, j) in zip(keys, rows, strict=True):
        if t >= 0:
            term = spec.random[t]
            key[:] = spec.factors[term.factor].name, term.names[i], np.nan if i == j else term.names[j]
    return dict(zip(("group", "term1", "term2"), keys.T, strict=True))


def component_values(at: Fits | Variances) -> tuple[Floats, Floats]:
    """The columns `vcov` and `sdcor` of `varcorr`, (B, rows) each.

    A correlation with a variable that has no variance is NaN.
    """
    matrices = [*at.covs, at.reported_scale[:, None, None]]
    rows = components(at.problem)
    vcov, first, second = (
        np.array([(m[:, i, j], m[:, i, i], m[:, j, j]) for t, i, j in rows for m in [matrices[t]]])
        .reshape(len(rows), 3, len(matrices[-1]))
        .transpose(1, 2, 0)
    )
    sds = np.sqrt(first)
    both = sds * np.sqrt(second)
    correlation = vcov / np.where(both > 0, both, np.nan)
    correlation = np.where(np.abs(correlation) > 1 - 1e-14, np.sign(correlation), correlation)
    return vcov, np.where([i == j for _, i, j in rows], sds, correlation)


def varcorr(fit: Fit) -> dict[str, Any]:
    """The columns of `Results.varcorr`."""
    vcov, sdcor = component_values(fit.batch)
    return {**component_keys(fit.problem), "vcov": vcov[0], "sdcor": sdcor[0]}
