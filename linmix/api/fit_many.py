"""`fit_many`: one model, fitted to many responses."""

from __future__ import annotations

from typing import Any

from linmix.api.model import Model, chosen_reml
from linmix.design.frames import InputFrame, check_at_hand
from linmix.design.responses import lists_names, read_responses
from linmix.fitting.refits import fit_to_noise, with_usual_categories
from linmix.formula import parse_formula
from linmix.formula.parser import parse
from linmix.many.results import ManyResults
from linmix.parallel import CLUSTER_ADVICE


def fit_many(
    formula: str,
    data: Any,
    Y: Any,
    *,
    reml: bool | None = None,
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
        The other options of `fit`, such as `family`, `weights` and `contrasts`. Responses are as in `fit`,
        except that successes out of trials are proportions, with the trials as `weights`.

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
    check_at_hand(data, "fit_many", CLUSTER_ADVICE)
    if (response := parse_formula(formula, ["x"]).response) is not None:
        raise response.error("The responses of fit_many are the columns of Y. Start the formula at the ~.")
    predictors = without_responses(data, set(map(str, Y)), formula) if lists_names(Y) else data
    problem = Model(formula, predictors, **options)._problem
    family = problem.family
    takes_labels = family is not None and family.form.support in ("successes", "categories")
    responses = read_responses(problem.design, data, Y, family.read_response if family and takes_labels else None)
    if problem.is_ordinal:
        problem = with_usual_categories(problem, responses.values)
    return ManyResults(fit_to_noise(problem, chosen_reml(problem, reml)), responses, executor, progress)


def without_responses(data: Any, responses: set[str], formula: str) -> Any:
    """The data without its responses, if the formula has a `.` that would stand for them too."""
    if not any(node.kind == "name" and node.text == "." for node in parse(formula).walk()):
        return data
    frame = InputFrame(data)
    return {name: frame[name] for name in frame.keys if name not in responses}
