"""What `residual=` and `variance=` estimated, in the data's units and the user's names."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.levels import match
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.residual_model import ResidualModel
from linmix.fitting.residual_parameters import Named, ResidualParameters
from linmix.fitting.variance_parameters import Variances

MAX_ROWS = 5000  # of a matrix that is returned to the user
MAX_SUMMARY_TIMES = 12  # times in a matrix that the summary prints


def _residual_model(fit: Fit, what: str) -> ResidualModel:
    if fit.problem.residual_model is None:
        raise InputError(f"{what} shows what residual= or variance= estimated, and this fit has neither. See sigma.")
    return fit.problem.residual_model


def among_rows(fit: Fit, at: Ints) -> Floats:
    """The covariance of the residuals of some of the rows used."""
    sds, matrix, model = np.sqrt(fit.residual_variances[at]), np.eye(len(at)), fit.problem.residual_model
    if model is not None and (blocks := model.blocks) is not None:
        first, second = np.nonzero(blocks.groups[at, None] == blocks.groups[at])
        for arm, (structure, r) in enumerate(model.structure.correlations(fit.batch.psi)):
            i, j = (each[blocks.arms[at[first]] == arm] for each in (first, second))
            matrix[i, j] = structure.correlations(r, structure.keys(blocks.times[at[i]], blocks.times[at[j]]))[0]
    return matrix * sds * sds[:, None]


def _time_variances(fit: Fit, model: ResidualModel, arm: int, with_formula: bool) -> Floats:
    """(times of the arm,), for a weight of one. `variance=` counts only where arm and time determine it."""
    repeats, logs = model.repeats, model.structure.log_variances(fit.batch.psi)[0, model.structure.cells]
    assert repeats is not None
    cells = repeats.arms * len(repeats.time_cells) + repeats.times
    distinct, first, places = np.unique(cells, return_index=True, return_inverse=True)
    if model.variance is not None and not (with_formula and np.allclose(logs, logs[first][places], 0, 1e-10)):
        logs = logs - model.formula_part(fit.batch.psi[0], model.formula_columns)
    return fit.scale * np.exp(logs[first[distinct // len(repeats.time_cells) == arm]])


def _time_matrix(fit: Fit, model: ResidualModel, arm: int, with_formula: bool = True) -> pd.DataFrame:
    """The residual covariance among the times of one arm, with NaN where it cannot be estimated."""
    assert model.repeats is not None
    used, observed = model.arm_times[arm], model.structure.pattern.keys[arm]
    if len(used) > MAX_ROWS:
        raise InputError(
            f"{model.repeats.time_name} has {len(used):,} distinct values, and residual_cov shows at most "
            f"{MAX_ROWS:,}. Name one level of {model.repeats.group_name}, or see residual_params()."
        )
    structure, r = list(model.structure.correlations(fit.batch.psi))[arm]
    keys = structure.keys(*np.broadcast_arrays(np.arange(len(used))[:, None], np.arange(len(used))))
    matrix = structure.correlations(structure.identified(r, observed), keys.ravel()).reshape(keys.shape)
    if structure.unobserved(observed):
        matrix = np.where(np.isin(keys, observed), matrix, np.nan)
    sds = np.sqrt(_time_variances(fit, model, arm, with_formula))
    labels = model.repeats.time_cells.labels[used].rename(model.repeats.time_name)
    return pd.DataFrame(matrix * sds * sds[:, None], index=labels, columns=labels)


def residual_cov(fit: Fit, level: Any) -> pd.DataFrame:
    model = _residual_model(fit, "residual_cov")
    repeats = model.repeats
    if level is not None and (repeats is None or not repeats.call.groups):
        raise InputError("residual_cov takes a level only where residual= names a group. See also marginal_cov.")
    if repeats is None:
        return _by_covariates(fit, model)
    if level is not None:
        (code,) = match(repeats.group_cells.labels, pd.Index([level]))
        if code < 0:
            example = repeats.group_cells.labels.tolist()[0]
            raise InputError(f"{level!r} is not a level of {repeats.group_name}, such as {example!r}.")
        at = repeats.order[repeats.groups[repeats.order] == code]
        if len(at) > MAX_ROWS:
            raise InputError(f"Level {level!r} has {len(at):,} rows, and residual_cov shows at most {MAX_ROWS:,}.")
        labels = repeats.time_cells.labels[repeats.times[at]].rename(repeats.time_name)
        return pd.DataFrame(among_rows(fit, at), index=labels, columns=labels)
    if not repeats.call.groups:  # each row is a time of its own
        if len(at := repeats.times.argsort()) > MAX_ROWS:
            raise InputError(f"The fit has {len(at):,} rows, and residual_cov shows at most {MAX_ROWS:,}.")
        labels = repeats.time_cells.labels.rename(repeats.time_name)
        return pd.DataFrame(among_rows(fit, at), index=labels, columns=labels)
    if repeats.arm_cells is None:
        return _time_matrix(fit, model, 0)
    parts = {label: _time_matrix(fit, model, arm) for arm, label in enumerate(repeats.arm_cells.labels)}
    stacked = pd.concat(parts, names=[":".join(repeats.call.outer)])
    return stacked[repeats.time_cells.labels].rename_axis(columns=repeats.time_name)


def _by_covariates(fit: Fit, model: ResidualModel) -> pd.DataFrame:
    """The residual variance, for a weight of one, at each distinct value of the columns of `variance=`."""
    assert model.variance is not None
    names = list(model.variance.spec.bound_formula.columns())
    variances = fit.residual_variances * (1 if fit.design.weights is None else fit.design.weights)
    keys = [fit.design.frame[name] for name in names]
    return pd.DataFrame({"variance": variances}).groupby(keys, observed=True).first()


def _first(named: Named) -> pd.Series:
    return pd.Series({name: values[0] for name, values in named.items()}, dtype=float)


def residual_params(fit: Fit) -> pd.Series:
    model, at = _residual_model(fit, "residual_params"), Variances.of(fit.batch)
    parameters = ResidualParameters(model, by_group=False)
    params = _first(parameters.sds(at) | parameters.beside_variances(at))
    by_arm = [name for arm in model.arm_names for name in params.index if name.startswith(f"{arm}: ")]
    return params[list(dict.fromkeys([*by_arm, *params.index]))]


def has_several_variances(fit: Fit) -> bool:
    """Whether the summary lists a residual variance for each of some groups, so that it shows no single one."""
    return (parameters := fit.problem.residual_parameters) is not None and len(parameters.groups) > 1


def tables(fit: Fit) -> dict[str, pd.DataFrame]:
    """The summary's tables of the residual covariance, by title."""
    model, parameters, by_title = fit.problem.residual_model, fit.problem.residual_parameters, {}
    if model is None or parameters is None:
        return {}
    at, repeats = Variances.of(fit.batch), model.repeats
    by_formula = model.variance is not None and not parameters.has_coefficients
    is_general = repeats is not None and repeats.call.form.correlation.is_general
    is_too_long = repeats is not None and is_general and len(repeats.time_cells) > MAX_SUMMARY_TIMES
    if repeats is not None and is_general and not is_too_long and not by_formula:
        for arm, name in enumerate(model.arm_names):
            matrix = _time_matrix(fit, model, arm, with_formula=False)
            title = f"Residual covariance within {repeats.call.groups[-1] if name else repeats.group_name}"
            by_title[f"{title}, in {name}" if name else title] = matrix.where(np.tri(len(matrix), dtype=bool))
    else:
        own = {} if is_too_long else parameters.correlations(at)
        if len(parameters.groups) > 1:
            variances = _first(parameters.variances(at, "")).set_axis([", ".join(each) for each in parameters.groups])
            title = f"Residual variance by {' and '.join(parameters.group_names)}"
            by_title[title] = pd.DataFrame({"Variance": variances, "Std.Dev.": np.sqrt(variances)})
        elif own or fit.problem.sigma is None:
            own = parameters.sds(at) | own
        if repeats is not None and own:
            by_title[f"Residual structure ({repeats.call.name})"] = _first(own).to_frame("Estimate")
    if logs := parameters.coefficients(at):
        ratios = {"Coefficient": _first(logs), "SD ratio": np.exp(_first(logs) / 2)}
        by_title["Log of the residual variance"] = pd.DataFrame(ratios)
    return by_title


def settings(fit: Fit) -> dict[str, str]:
    """The arguments beside the formula that define the model."""
    problem = fit.problem
    texts = {} if problem.weights_name is None else {"Weights": problem.weights_name}
    if problem.residual_model is not None:
        texts |= {name.capitalize(): text for name, text in problem.residual_model.settings.items()}
    if problem.repeats is not None and problem.repeats.time_scale is not None:
        texts["Times"] = problem.repeats.time_scale
    return texts | ({"Known covariance among": ", ".join(problem.cov)} if problem.cov else {})
