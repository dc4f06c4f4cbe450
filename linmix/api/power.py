"""`power`: the power of a planned study, by simulation."""

from __future__ import annotations

from typing import Any

import pandas as pd

from linmix.api.fit_many import without_responses
from linmix.api.model import Model, chosen_reml
from linmix.arguments import anova_type
from linmix.design.frames import check_at_hand
from linmix.exceptions import InputError
from linmix.fitting.refits import fit_to_noise
from linmix.formula import parse_formula
from linmix.inference.simulation import power as planning
from linmix.parallel import CLUSTER_ADVICE
from linmix.report.result_table import ResultTable


def power(
    formula: str,
    design: Any,
    *,
    params: Any,
    varcorr: Any = None,
    sigma: float | None = None,
    dispersion: float | None = None,
    n: int = 1000,
    seed: Any = None,
    alpha: float = 0.05,
    type: int | str | None = None,
    reml: bool | None = None,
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
        The true fixed effects, labelled or ordered as a fit's `params`. A Gaussian model's intercept may be left
        out. Under another family they are on the scale of the link.
    varcorr : dict or DataFrame, optional
        The true variances (not SDs) of the random effects. Either a frame like a fit's `varcorr`, or per grouping
        factor a variance, a list of variances, a covariance matrix, or a dict such as
        ``{"Intercept": 600, "Days": 35, ("Intercept", "Days"): 10}``.
    sigma : float
        The true residual SD, unless `varcorr` has the row `Residual`. The simulated fits estimate it.
    dispersion : float
        The true θ, shape or precision of a family that has one.
    n : int
        The number of simulated studies.
    seed : int or numpy.random.Generator, optional
        A seed gives the same result with any executor and any number of workers.
    alpha : float
        The level of the tests.
    type : {1, 2, 3, "I", "II", "III"}, optional
        As in `anova`, whose default F tests these are.
    reml, progress
        As in `fit`.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where chunks of studies are fitted. By default, in this process.
    **options
        `family`, `link`, `quadrature`, `weights` (a binomial's trials), `contrasts`, `cov` and `context`, as in `fit`.

    Returns
    -------
    DataFrame
        A row per term: `power`; its 95% Monte Carlo interval `lower`, `upper`; and the numbers of studies `n`, of
        `singular` fits, and of those that `failed`, which count as finding nothing.

    References
    ----------
    Clopper and Pearson (1934). The use of confidence or fiducial limits illustrated in the case of the binomial.
    Biometrika 26, 404-413.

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
    check_at_hand(design, "power", CLUSTER_ADVICE)
    for name in ("residual", "variance"):
        if options.get(name) is not None:
            raise InputError(f"linmix.power cannot be told the parameters of {name}=. Use the power() of a pilot fit.")
    if (response := parse_formula(formula, ["x"]).response) is not None:
        if response.kind == "call" and response.value == "cbind":
            planning.need_trials(options.get("weights"))
        design = without_responses(design, {node.value for node in response.walk() if node.kind == "name"}, formula)
        formula = formula[formula.index("~", response.stop) :]
    problem = Model(formula, design, **options)._problem
    planning.check_family(problem, sigma)
    truth = planning.stated_truth(fit_to_noise(problem, chosen_reml(problem, reml)), params, varcorr, sigma, dispersion)
    return ResultTable.of(planning.power(truth, n, seed, alpha, anova_type(type), executor, progress))
