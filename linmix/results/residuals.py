"""What a residual structure or variance model estimated."""

from __future__ import annotations

from typing import Any

import pandas as pd

from linmix.inference.estimates import residual_covariance as residuals
from linmix.results.estimates import Estimates


class Residuals(Estimates):
    def residual_cov(self, level: Any = None) -> pd.DataFrame:
        """The covariance of the errors, as `residual=` and `variance=` estimated it.

        Parameters
        ----------
        level : optional
            A group of `residual=`, for the matrix among its own rows, with their weights and variances.

        Returns
        -------
        DataFrame
            Times by times, for a weight of one, with a block of rows for each arm. It includes `variance=` where arm
            and time determine that. With `variance=` alone: the `variance` at each value of its columns.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("Orthodont")
        >>> res = linmix.fit("distance ~ age * Sex", data, residual="cs(age | Subject)")
        >>> res.residual_cov().loc[8].round(2).to_dict()
        {8: 5.22, 10: 3.3, 12: 3.3, 14: 3.3}
        """
        return residuals.residual_cov(self._fit, level)

    def residual_params(self) -> pd.Series:
        """The parameters of `residual=` and `variance=`: SDs, correlations or a range, and log-variance coefficients.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("Orthodont")
        >>> linmix.fit("distance ~ age * Sex", data, residual="cs(age | Subject)").residual_params().round(2).to_dict()
        {'sd': 2.28, 'rho': 0.63}
        """
        return residuals.residual_params(self._fit)
