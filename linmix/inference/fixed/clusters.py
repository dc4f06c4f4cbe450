"""Groups of rows that the model takes to be independent of each other."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Ints
from linmix.design import Design
from linmix.design.columns import as_factor
from linmix.design.frames import InputFrame
from linmix.design.labels import check_labels, column_name, to_list
from linmix.design.levels import enclosing_levels
from linmix.design.model_frame import read_model_frame
from linmix.exceptions import InputError, some
from linmix.fitting.problem import Problem


def clusters(problem: Problem, cluster: Any = None) -> Ints:
    """(n,): codes for the user's `cluster`, within which every grouping factor and group of `residual=` is nested.

    By default they are the levels of the outermost of those or, with none, the rows.
    """
    design, model = problem.design, problem.residual_model
    factors = [factor.name for factor in design.spec.factors]
    groups = {name: codes for name, (codes, _) in problem.groups.items()}
    if model is not None and model.repeats is not None and (coupled := model.coupled_factors()):
        raise InputError(
            f"CR2 standard errors are not available where {model.repeats.text} correlates rows in different levels of "
            f"{factors[min(coupled)]}. Leave out its random terms, or use ddf='kenward-roger' without robust=."
        )
    if cluster is None:
        if not groups:
            return np.arange(design.nobs)
        cluster = min(groups, key=lambda name: groups[name].max())
    cluster_codes = (
        groups[cluster] if isinstance(cluster, str) and cluster in groups else _given_clusters(design, cluster)
    )
    name = cluster if isinstance(cluster, str) else "the clusters"
    for group, own in groups.items():
        if enclosing_levels(own, cluster_codes) is None:
            what = "random effects" if group in factors else "correlated residuals"
            raise InputError(
                f"CR2 standard errors need clusters that are independent of each other, but the {what} of "
                f"{group} cross {name}. Pass a cluster= that holds whole levels of every grouping factor, "
                "or use ddf='kenward-roger' without robust=."
            )
    if not cluster_codes.any():
        raise InputError("CR2 standard errors need at least two clusters, and cluster= has one value in the rows used.")
    return cluster_codes


def _given_clusters(design: Design, cluster: Any) -> Ints:
    """(n,): codes for a column of the model, or for a label per row of the data."""
    if isinstance(cluster, str):
        if (column := design.model_frame.columns.get(column_name(cluster, design.model_frame.columns))) is None:
            raise InputError(
                f"cluster={cluster!r} is not among the columns that the model uses ({some(list(design.frame), 10)}), "
                f"and a fit keeps no others. Pass the column itself: cluster=data[{cluster!r}]."
            )
        return as_factor(column).codes
    values = InputFrame(pd.DataFrame(index=design.index)).line_up(cluster, "cluster").iloc[design.model_frame.places]
    model_frame = read_model_frame({"cluster=": values}, design.model_frame.labels)
    if model_frame.kept is not None:
        rows = design.model_frame.labels.delete(model_frame.kept)
        raise InputError(f"cluster= is missing in rows that the fit uses: {some(rows.tolist())}. Drop them and refit.")
    for name, coded in model_frame.text_levels.items():
        check_labels(name, to_list(coded.levels), "pass their codes: pandas.factorize(values)[0]")
    return as_factor(model_frame.columns["cluster="]).codes
