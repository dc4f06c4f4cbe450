"""`Bootstrap`, which `Results.bootstrap` returns."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.exceptions import InputError, warn
from linmix.fitting.components import component_keys
from linmix.fitting.fit import Fit
from linmix.inference.estimates.variance_intervals import variance_estimates
from linmix.inference.notes import unidentified
from linmix.inference.simulation.bootstrap import Statistic, as_series, percentiles, replicate_estimates
from linmix.inference.simulation.simulate import Truth, replicate
from linmix.pickling import PicklesWithVersion
from linmix.report.result_table import ResultTable, coverage_note


class Bootstrap(PicklesWithVersion):
    """Fits to responses simulated from a fit, as `Results.bootstrap` returns them.

    Replicates are numbered as the columns of `simulate` under the same seed. Singular ones are kept. Those that could
    not be fitted have no row in the tables, and are listed in `failures`.

    For a linear fit by ML, `conf_int` and `varcorr_int` come from as many further replicates of the same model fitted
    by REML.

    Attributes
    ----------
    params, varcorr, statistic : DataFrame
        The fixed effects, the variance components and the values of `statistic=` of each replicate.
    is_singular : Series
        Whether each replicate is singular.
    failures : Series
        The reason for each replicate that could not be fitted.

    References
    ----------
    Efron and Tibshirani (1993). An Introduction to the Bootstrap. Chapman and Hall.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
    >>> boot = res.bootstrap(200, seed=1)
    >>> boot.params.shape
    (200, 2)
    """

    def __init__(
        self, fit: Fit, n: int, seed: Any, statistic: Statistic | None, executor: Any, progress: bool | None
    ) -> None:
        self._names, self._keys = fit.names, pd.DataFrame(component_keys(fit.problem))
        self._variance_estimates = variance_estimates(fit)
        self._doubts = list(unidentified(fit))
        self._labels = None if statistic is None else as_series(statistic(fit)).index
        read = partial(replicate_estimates, statistic=statistic, labels=self._labels)
        readings = replicate(Truth.of(fit), read, n, seed, executor, progress, "Bootstrap")
        self._replicates, self._failures = pd.Index(readings.fitted, name="replicate"), readings.refused
        self._beta, self._vcov, self._rows, self._singular, runs_off, self._statistic = readings.values
        # ML variances are too small, and the replicates of an ML fit are so twice over. REML's give the intervals.
        restricted = self
        if not (fit.reml or fit.family):
            restricted = Bootstrap(Fit.of(fit.problem, True, progress), n, seed, None, executor, progress)
        # Under separation an estimate is infinite, wherever its search stopped.
        self._reml_beta: Floats = restricted._beta
        if runs_off.any():
            self._reml_beta = np.where(runs_off, np.copysign(np.inf, self._beta), self._beta)
        self._runs_off = fit.params_run_off
        self._reml_rows: Floats = restricted._rows

    @property
    def params(self) -> pd.DataFrame:
        """The fixed effects, a row per replicate."""
        return pd.DataFrame(self._beta, index=self._replicates.view(), columns=self._names, copy=True)

    @property
    def varcorr(self) -> pd.DataFrame:
        """The rows of each replicate's `varcorr`, one after another, with the further column `replicate`."""
        count, rows = self._vcov.shape
        table = self._keys.take(np.tile(np.arange(rows), count)).reset_index(drop=True)
        table.insert(0, "replicate", self._replicates.repeat(rows))
        return table.assign(vcov=self._vcov.flatten(), sdcor=self._rows[:, :rows].flatten())

    @property
    def statistic(self) -> pd.DataFrame | None:
        """The values of `statistic=`, a row per replicate; None if there was none."""
        if self._labels is None:
            return None
        return pd.DataFrame(self._statistic, index=self._replicates.view(), columns=self._labels.view(), copy=True)

    @property
    def is_singular(self) -> pd.Series:
        """Whether each replicate's fit is singular."""
        return pd.Series(self._singular, index=self._replicates.view(), name="is_singular", copy=True)

    @property
    def failures(self) -> pd.Series:
        """The reason for each replicate that could not be fitted."""
        return pd.Series(self._failures, dtype=object, name="reason").sort_index().rename_axis("replicate")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals of the fixed effects.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 − α.

        Returns
        -------
        DataFrame
            `lower` and `upper`, with a row per coefficient.

        References
        ----------
        Efron and Tibshirani (1993). An Introduction to the Bootstrap. Chapman and Hall.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> boot = res.bootstrap(200, seed=1)
        >>> lower, upper = boot.conf_int().loc["Days"]
        >>> 6 < lower < 9 and 12 < upper < 15
        True
        """
        table = percentiles(self._reml_beta, alpha, self._names)
        table.loc[self._runs_off] = -np.inf, np.inf
        return _with_notes(table, alpha)

    def varcorr_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals of the SDs and correlations.

        A correlation has no value in a replicate where one of its variances is zero, and is taken from the others.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 − α.

        Returns
        -------
        DataFrame
            As `Results.varcorr_int`.

        References
        ----------
        Efron and Tibshirani (1993). An Introduction to the Bootstrap. Chapman and Hall.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> boot = res.bootstrap(200, seed=1)
        >>> list(boot.varcorr_int().columns)
        ['group', 'term1', 'term2', 'estimate', 'se', 'lower', 'upper']
        """
        warn(*self._doubts)
        estimates = self._variance_estimates
        return _with_notes(estimates.join(percentiles(self._reml_rows, alpha, estimates.index)), alpha)

    def statistic_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals of the values of `statistic=`.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 − α.

        Returns
        -------
        DataFrame
            `lower` and `upper`, with a row for each value of the statistic.

        References
        ----------
        Efron and Tibshirani (1993). An Introduction to the Bootstrap. Chapman and Hall.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> boot = res.bootstrap(20, seed=1, statistic=lambda fit: fit.r2())
        >>> list(boot.statistic_int().index)
        ['marginal', 'conditional']
        """
        if self._labels is None:
            raise InputError("This bootstrap has no statistic. Pass one, as in bootstrap(1000, statistic=function).")
        return _with_notes(percentiles(self._statistic, alpha, self._labels.view()), alpha)

    def __repr__(self) -> str:
        count = len(self._replicates) + len(self._failures)
        return (
            f"Parametric bootstrap: {count:,} replicates, {self._singular.sum():,} singular, "
            f"{len(self._failures):,} failed"
        )


def _with_notes(table: pd.DataFrame, alpha: float) -> ResultTable:
    return ResultTable.of(table, [f"{coverage_note(alpha)} They are percentiles of a parametric bootstrap."])
