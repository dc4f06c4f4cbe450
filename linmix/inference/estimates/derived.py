"""Functions of the variance parameters that users write, such as a heritability. See docs/methods/variances.md."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.variance_parameters import Variances, sampling_covariance
from linmix.formula.arithmetic import check_arithmetic, evaluate
from linmix.formula.parser import parse
from linmix.inference.estimates.variance_intervals import VarianceParameters

FUNCTIONS: dict[str, Callable[..., Any]] = {"sqrt": np.sqrt, "log": np.log, "exp": np.exp}
MAX_EXPRESSIONS = 200


class Derived:
    """The user's expressions in a fit's variance parameters."""

    def __init__(self, fit: Fit, expressions: Any) -> None:
        expressions = {expressions: expressions} if isinstance(expressions, str) else expressions
        if not isinstance(expressions, Mapping) or not all(isinstance(text, str) for text in expressions.values()):
            raise InputError("derived takes a dict from names to expressions, such as {'icc': 'g / (g + Residual)'}.")
        if not 0 < len(expressions) <= MAX_EXPRESSIONS:
            raise InputError(f"derived takes 1 to {MAX_EXPRESSIONS} expressions, not {len(expressions):,}.")
        self._fit, self._names, self._parameters = fit, list(expressions), VarianceParameters(fit.problem)
        self._trees = [parse(text) for text in expressions.values()]
        labels = list(self._parameters.named(Variances.of(fit.batch)))
        used = [check_arithmetic(tree, labels, FUNCTIONS) for tree in self._trees]
        self._uses = np.array([[label in names for label in labels] for names in used])

    @np.errstate(all="ignore")  # a ratio of zero variances is NaN
    def __call__(self, at: Variances) -> Floats:
        """(B, expressions): their values."""
        named, one = self._parameters.named(at), np.ones(len(at.reported_scale))
        return np.column_stack([evaluate(tree, named, FUNCTIONS, one) for tree in self._trees])

    @np.errstate(over="ignore")
    def estimates(self) -> pd.DataFrame:
        """The columns `estimate` and `se`."""
        fit, (estimate,) = self._fit, self(Variances.of(self._fit.batch))
        known = self._parameters.has_standard_error(fit, self._uses.shape[1])
        variances = sampling_covariance(fit.batch, lambda at: np.nan_to_num(self(at), posinf=0, neginf=0)).diagonal()
        se = np.where((self._uses & ~known).any(1) | ~np.isfinite(estimate), np.nan, np.sqrt(variances))
        return pd.DataFrame({"estimate": estimate, "se": se}, index=self._names)
