"""`fit_many` and `power`."""

from __future__ import annotations

from typing import Any

import pandas as pd

from linmix.arguments import check_at_hand, check_flag
from linmix.design.frames import InputFrame
from linmix.design.responses import lists_names, read_responses
from linmix.exceptions import InputError
from linmix.fitting.refits import fit_to_noise
from linmix.formula import parse_formula
from linmix.formula.parser import parse
from linmix.inference.simulation import power as planning
from linmix.many.results import ManyResults
from linmix.model import Model


def fit_many(
    formula: str,
    data: Any,
    Y: Any,
    *,
    reml: bool = True,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> ManyResults:
    """Fit one model to each of many responses. Each fit is the one that `fit` gives.

    Parameters
    ----------
    formula : str
        Without a response, such as ``"~ treatment + (1 | subject)"``.
    data : frame
        pandas, polars or Arrow, or a dict of columns.
    Y : frame, 2-D array or list of str
        A column per response, or the names of some columns of `data`. Two pandas frames are matched by their indexes,
        and anything else by position. Each response may have its own missing values.
    reml, progress
        As in `fit`.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where chunks of responses are fitted. By default, in this process.
    **options
        The other options of `fit`, such as `weights` and `contrasts`.

    Returns
    -------
    ManyResults
        With the long tables `coef_table()`, `anova()` and `varcorr`, and `status`. `[name]` gives a full result.

    Raises
    ------
    InputError
        If no response could be fitted on this design. One that fails by itself is reported in the tables.

    Examples
    --------
    >>> import linmix
    >>> data = linmix.datasets.load("sleepstudy").eval("Speed = 1000 / Reaction")
    >>> many = linmix.fit_many("~ Days + (Days | Subject)", data, ["Reaction", "Speed"])
    >>> many.coef_table()[["response", "term", "estimate", "df"]].round(2)
       response       term  estimate    df
    0  Reaction  Intercept    251.41  17.0
    1  Reaction       Days     10.47  17.0
    2     Speed  Intercept      3.97  17.0
    3     Speed       Days     -0.11  17.0
    """
    check_flag("reml", reml)
    check_at_hand(data, "fit_many")
    if (response := parse_formula(formula, ["x"]).response) is not None:
        raise response.error("The responses of fit_many are the columns of Y. Start the formula at the ~.")
    predictors = data
    if lists_names(Y):
        predictors = _without(data, set(map(str, Y)), formula)
    problem = Model(formula, predictors, **options)._problem
    responses = read_responses(problem.design, data, Y)
    return ManyResults(fit_to_noise(problem, bool(reml)), responses, executor, progress)


def power(
    formula: str,
    design: Any,
    *,
    params: Any,
    varcorr: Any = None,
    sigma: float | None = None,
    n: int = 1000,
    seed: Any = None,
    alpha: float = 0.05,
    type: int | None = None,
    reml: bool = True,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The power of each term's test in a planned study, by simulating the study `n` times.

    Parameters
    ----------
    formula : str
        The model that will be fitted. Any response in it is ignored.
    design : frame
        The planned rows, with every column that the formula uses but the response.
    params : dict, Series or list
        The true fixed effects, labelled or ordered as a fit's `params`. The intercept may be left out.
    varcorr : dict or DataFrame, optional
        The true variances (not SDs) of the random effects. Either a frame like a fit's `varcorr`, or per grouping
        factor a variance, a list of variances, a covariance matrix, or a dict such as
        ``{"Intercept": 600, "Days": 35, ("Intercept", "Days"): 10}``.
    sigma : float
        The true residual SD, unless `varcorr` has the row `Residual`. The simulated fits estimate it.
    n : int
        The number of simulated studies.
    seed : int or numpy.random.Generator, optional
        A seed gives the same result with any executor and any number of workers.
    alpha : float
        The level of the tests.
    type : {1, 2, 3}, optional
        As in `anova`, whose default F tests these are.
    reml, progress
        As in `fit`.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where chunks of studies are fitted. By default, in this process.
    **options
        `weights`, `contrasts` and `cov`, as in `fit`.

    Returns
    -------
    DataFrame
        A row per term: `power`; its 95% Monte Carlo interval `lower`, `upper`; and the numbers of studies `n`, of
        `singular` fits, and of those that `failed`, which count as finding nothing.

    Examples
    --------
    >>> import linmix
    >>> design = {"subject": [i // 4 for i in range(80)], "treated": [0, 1] * 40}
    >>> table = linmix.power(
    ...     "~ treated + (1 | subject)", design, params={"treated": 0.6}, varcorr={"subject": 4}, sigma=1, seed=1
    ... )
    >>> bool(0.7 < table.power["treated"] < 0.8)
    True
    """
    check_flag("reml", reml)
    check_at_hand(design, "power")
    for name in ("residual", "variance"):
        if options.get(name) is not None:
            raise InputError(f"linmix.power cannot be told the parameters of {name}=. Use the power() of a pilot fit.")
    if (response := parse_formula(formula, ["x"]).response) is not None:
        design = _without(design, {node.value for node in response.walk() if node.kind == "name"}, formula)
        formula = formula[formula.index("~", response.stop) :]
    problem = Model(formula, design, **options)._problem
    truth = planning.stated_truth(fit_to_noise(problem, bool(reml)), params, varcorr, sigma)
    return planning.power(truth, n, seed, alpha, type, executor, progress)


def _without(data: Any, responses: set[str], formula: str) -> Any:
    """The data without its responses, if the formula has a `.` that would stand for them too."""
    if not any(node.kind == "name" and node.text == "." for node in parse(formula).walk()):
        return data
    frame = InputFrame(data)
    return {name: frame[name] for name in frame.keys if name not in responses}
