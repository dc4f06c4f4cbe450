"""Groups of rows that the model takes to be independent of each other."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Ints
from linmix.design import Design
from linmix.design.frames import Frame
from linmix.design.levels import enclosing
from linmix.exceptions import InputError, some
from linmix.inference.problem import Problem


def clusters(problem: Problem, cluster: Any = None) -> Ints:
    """(n,): codes for the user's `cluster`, within which every grouping factor and group of `residual=` is nested.

    By default they are the levels of the outermost of those or, with none, the rows.
    """
    design, model = problem.design, problem.error_model
    factors = [factor.name for factor in design.recipe.factors]
    groups = {name: codes for name, (codes, _) in problem.groups.items()}
    if model is not None and model.repeats is not None and (coupled := model.coupled()):
        raise InputError(
            f"CR2 standard errors are not available where {model.repeats.text} correlates rows in different levels of "
            f"{factors[min(coupled)]}. Leave out its random terms, or use ddf='kenward-roger' without robust=."
        )
    if cluster is None:
        if not groups:
            return np.arange(design.nobs)
        cluster = min(groups, key=lambda name: groups[name].max())
    cluster_codes = groups[cluster] if isinstance(cluster, str) and cluster in groups else _read(design, cluster)
    name = cluster if isinstance(cluster, str) else "the clusters"
    for group, own in groups.items():
        if enclosing(own, cluster_codes) is None:
            what = "random effects" if group in factors else "correlated errors"
            raise InputError(
                f"CR2 standard errors need clusters that are independent of each other, but the {what} of "
                f"{group} cross {name}. Pass a cluster= that holds whole levels of every grouping factor, "
                "or use ddf='kenward-roger' without robust=."
            )
    if not cluster_codes.any():
        raise InputError("CR2 standard errors need at least two clusters, and cluster= has one value in the rows used.")
    return cluster_codes


def _read(design: Design, cluster: Any) -> Ints:
    if isinstance(cluster, str):
        if cluster not in design.frame:
            raise InputError(
                f"cluster={cluster!r} is not among the columns that the model uses ({some(list(design.frame), 10)}), "
                f"and a fit keeps no others. Pass the column itself: cluster=data[{cluster!r}]."
            )
        values = design.frame[cluster]
    else:
        values = Frame(pd.DataFrame(index=design.index)).line_up(cluster, "cluster").iloc[design.table.places]
    try:
        codes = pd.factorize(values)[0]
    except TypeError:
        raise InputError("cluster= holds lists or other compound values. Pass one label for each row.") from None
    if (missing := np.flatnonzero(codes < 0)).size:
        rows = design.table.labels[missing]
        raise InputError(f"cluster= is missing in rows that the fit uses: {some(rows.tolist())}. Drop them and refit.")
    return codes
