"""The rows of X for any data, with a column for each estimated coefficient."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import need_rows
from linmix.design.model_frame import check_room
from linmix.exceptions import warn
from linmix.fitting.fit import Fit
from linmix.inference.prediction.estimable import NullSpace


def model_matrix(fit: Fit, null: NullSpace, data: Any) -> pd.DataFrame:
    """The table of `Results.model_matrix`."""
    if data is None:
        need_rows(fit.design, "model_matrix without new rows")
        new = fit.design.as_new
    else:
        fixed_part = replace(fit.spec, bound_formula=replace(fit.spec.bound_formula, offsets=()), random=())
        new = fixed_part.apply(data, factors=())
    check_room(len(new.index), fit.spec.layout.width)
    X = new.rows.X
    values = np.full((len(new.index), len(fit.names)), np.nan)
    values[new.model_frame.places] = X.toarray()[:, fit.basis.kept]
    if null.slack.size and (inestimable := ~null.estimability(X).estimable).any():
        values[np.arange(len(values))[new.model_frame.places][inestimable]] = np.nan
        warn(
            f"The model matrix is NaN in {new.model_frame.where(inestimable)}, whose mean is not estimable: it depends "
            "on a column that was dropped as empty or collinear. The summary names those columns."
        )
    return pd.DataFrame(values, new.index.view(), fit.names, copy=False)
