"""New responses from a fit, and fits to them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from linmix.arguments import need_rows
from linmix.design.model_frame import check_room
from linmix.design.responses import read_response
from linmix.exceptions import InputError, warn
from linmix.fitting import refits as batch
from linmix.fitting.fit import Fit
from linmix.inference.notes import doubts
from linmix.inference.simulation import power as planning
from linmix.inference.simulation.bootstrap import Bootstrap
from linmix.inference.simulation.simulate import Truth, plan_draws
from linmix.results.tests import Tests


class Resampling(Tests):
    def simulate(self, n: int = 1, *, seed: Any = None) -> pd.DataFrame:
        """New responses from the fitted model, each with new random effects and new errors.

        They are on the scale of the formula's response, so those of ``log(y) ~ x`` are logarithms.

        Parameters
        ----------
        n : int
            How many.
        seed : int or numpy.random.Generator, optional
            With the same `n` and seed, `bootstrap` fits these very responses.

        Returns
        -------
        DataFrame
            A column per replicate, on the input's index, with NaN where a row was dropped.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.simulate(3, seed=1).shape
        (180, 3)
        """
        design = self._fit.design
        need_rows(design, "simulate")
        truth, chunks = Truth.of(self._fit), plan_draws(self._fit.problem, n, seed)
        check_room(len(design.index), n)
        values = np.full((n, len(design.index)), np.nan)
        for draws in chunks:
            at = slice(draws.places.start, draws.places.stop)
            values[at, design.table.places] = truth.draw(draws)
        return pd.DataFrame(values.T, design.index.view(), pd.RangeIndex(n, name="replicate"), copy=False)

    def refit(self, y: Any, *, progress: bool | None = None) -> Self:
        """The same model, on the same rows, fitted to another response.

        Parameters
        ----------
        y : Series or array
            On the scale of the formula's response, with a value per row of the input or per row used. A Series is
            matched by its index. Rows where it is missing are dropped too.
        progress : bool, optional
            As in `fit`.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("sleepstudy")
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", data)
        >>> res.refit(data.Reaction / 1000).params.round(4).to_dict()
        {'Intercept': 0.2514, 'Days': 0.0105}
        """
        fit = self._fit
        need_rows(fit.design, "refit")
        response = read_response(fit.design, y)
        observed = ~np.isnan(response)
        refitted = batch.refit(batch.on_rows(fit.problem, observed), fit.reml, response[observed], progress)
        warn(*doubts(refitted))
        return type(self)(refitted)

    def bootstrap(
        self,
        n: int = 1000,
        *,
        seed: Any = None,
        statistic: Callable[[Self], Any] | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """The parametric bootstrap: simulate `n` responses, and fit the model to each.

        Parameters
        ----------
        n : int
            The number of replicates.
        seed : int or numpy.random.Generator, optional
            A seed gives the same replicates with any executor and any number of workers.
        statistic : callable, optional
            Takes a replicate's result, and returns a number, or a list, dict or Series of numbers.
        executor : concurrent.futures.Executor or distributed.Client, optional
            Where chunks of replicates are fitted. By default, in this process.
        progress : bool, optional
            As in `fit`.

        Returns
        -------
        Bootstrap
            With `params`, `varcorr` and `statistic`; their intervals `conf_int()`, `varcorr_int()` and
            `statistic_int()`; `is_singular` and `failures`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> boot = res.bootstrap(200, seed=1)
        >>> boot.params.shape, list(boot.conf_int().columns)
        ((200, 2), ['lower', 'upper'])
        """
        need_rows(self._fit.design, "bootstrap")
        if statistic is not None and not callable(statistic):
            raise InputError(f"statistic must be a function of a fit, not {statistic!r}.")
        of_fit = None if statistic is None else partial(_on_result, statistic, type(self))
        return Bootstrap(self._fit, n, seed, of_fit, executor, progress)

    def power(
        self,
        design: Any,
        *,
        params: Any = None,
        varcorr: Any = None,
        sigma: float | None = None,
        weights: Any = None,
        cov: Any = None,
        n: int = 1000,
        seed: Any = None,
        alpha: float = 0.05,
        type: int | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """The power of each term's test in a planned study, taking this pilot's estimates as the truth.

        The groups of `design` are new ones, whatever their labels. Its factors are coded, and `poly` and `scale`
        computed, as in the pilot. `params`, `varcorr` and `sigma` replace the estimates that they name, and `weights`
        and `cov` are those of the planned study. A pilot's `residual=` and `variance=` carry over to a design with the
        same times and levels. For the other arguments and the table, see `linmix.power`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> design = {"Subject": [i // 10 for i in range(300)], "Days": list(range(10)) * 30}
        >>> bool(0.6 < res.power(design, params={"Days": 3}, seed=1).power["Days"] < 0.72)
        True
        """
        like = planning.planned_fit(self._fit, design, weights, cov, sigma)
        truth = planning.stated_truth(like, params, varcorr, sigma, self._fit)
        return planning.power(truth, n, seed, alpha, type, executor, progress)


def _on_result(statistic: Callable[[Any], Any], kind: type[Resampling], fit: Fit) -> Any:
    return statistic(kind(fit))
