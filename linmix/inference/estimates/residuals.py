"""What `residual=` and `variance=` estimated, in the data's units and the user's names."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import Correlation
from linmix.design.levels import match, spell
from linmix.exceptions import InputError
from linmix.inference.fitted import Fitted
from linmix.inference.structured import ErrorModel

MOST_ROWS = 5000  # of a matrix that is handed out
MOST_SHOWN = 12  # times in a matrix that the summary prints


def _model(fit: Fitted, what: str) -> ErrorModel:
    if fit.problem.error_model is None:
        raise InputError(f"{what} shows what residual= or variance= estimated, and this fit has neither. See sigma.")
    return fit.problem.error_model


def among_rows(fit: Fitted, at: Ints) -> Floats:
    """The covariance of the errors of some kept rows."""
    sds, matrix, model = np.sqrt(fit.error_variances[at]), np.eye(len(at)), fit.problem.error_model
    if model is not None and (series := model.series) is not None:
        first, second = np.nonzero(series.groups[at, None] == series.groups[at])
        for arm, (family, r) in enumerate(model.errors.correlations(fit.psi)):
            i, j = (each[series.arms[at[first]] == arm] for each in (first, second))
            matrix[i, j] = family.at(r, family.keys(series.times[at[i]], series.times[at[j]]))[0]
    return matrix * sds * sds[:, None]


def _arm_names(model: ErrorModel) -> list[str]:
    assert model.repeats is not None
    return [""] if model.repeats.arm_cells is None else spell(model.repeats.arm_cells.labels, trim=True)


def _time_variances(fit: Fitted, model: ErrorModel, arm: int, with_formula: bool) -> Floats:
    """(times of the arm,), for a weight of one. `variance=` counts only where arm and time determine it."""
    repeats, logs = model.repeats, model.errors.log_variances(fit.psi)[0, model.errors.cells]
    assert repeats is not None
    cells = repeats.arms * len(repeats.time_cells) + repeats.times
    distinct, first, places = np.unique(cells, return_index=True, return_inverse=True)
    if model.variance is not None and not (with_formula and np.allclose(logs, logs[first][places], 0, 1e-10)):
        logs = logs - model.formula_part(fit.psi[0], model.formula_columns)
    return fit.scale * np.exp(logs[first[distinct // len(repeats.time_cells) == arm]])


def _time_matrix(fit: Fitted, model: ErrorModel, arm: int, with_formula: bool = True) -> pd.DataFrame:
    assert model.repeats is not None
    used, name = model.arm_times[arm], model.repeats.call.name
    if len(used) > MOST_ROWS:
        raise InputError(
            f"{model.repeats.time_name} has {len(used):,} distinct values, and residual_cov shows at most "
            f"{MOST_ROWS:,}. Name one level of {model.repeats.group_name}, or see residual_params()."
        )
    family, r = list(model.errors.correlations(fit.psi))[arm]
    keys = family.keys(*np.broadcast_arrays(np.arange(len(used))[:, None], np.arange(len(used))))
    matrix = family.at(_signed(model, arm, r), keys.ravel()).reshape(keys.shape)
    if name in ("us", "toep", "toeph") and model.unseen:
        matrix = np.where(np.isin(keys, model.errors.pattern.keys[arm]), matrix, np.nan)
    sds = np.sqrt(_time_variances(fit, model, arm, with_formula))
    labels = model.repeats.time_cells.labels[used].rename(model.repeats.time_name)
    return pd.DataFrame(matrix * sds * sds[:, None], index=labels, columns=labels)


def _signed(model: ErrorModel, arm: int, r: Floats) -> Floats:
    """Lags that are all even say nothing of the sign of an autoregression, which is then given as positive."""
    assert model.residual is not None
    even = model.residual.name.startswith("ar1") and not (model.errors.pattern.keys[arm] % 2).any()
    return np.abs(r) if even else r


def residual_cov(fit: Fitted, level: Any) -> pd.DataFrame:
    model = _model(fit, "residual_cov")
    repeats = model.repeats
    if repeats is None:
        if level is not None:
            raise InputError("residual_cov takes a level only with residual=. For a group's rows, see marginal_cov.")
        return _by_covariates(fit, model)
    if level is not None:
        (code,) = match(repeats.group_cells.labels, pd.Index([level]))
        if code < 0:
            example = repeats.group_cells.labels.tolist()[0]
            raise InputError(f"{level!r} is not a level of {repeats.group_name}, such as {example!r}.")
        at = repeats.order[repeats.groups[repeats.order] == code]
        if len(at) > MOST_ROWS:
            raise InputError(f"Level {level!r} has {len(at):,} rows, and residual_cov shows at most {MOST_ROWS:,}.")
        labels = repeats.time_cells.labels[repeats.times[at]].rename(repeats.time_name)
        return pd.DataFrame(among_rows(fit, at), index=labels, columns=labels)
    if repeats.arm_cells is None:
        return _time_matrix(fit, model, 0)
    parts = {label: _time_matrix(fit, model, arm) for arm, label in enumerate(repeats.arm_cells.labels)}
    stacked = pd.concat(parts, names=[":".join(repeats.call.outer)])
    return stacked[repeats.time_cells.labels].rename_axis(columns=repeats.time_name)


def _by_covariates(fit: Fitted, model: ErrorModel) -> pd.DataFrame:
    assert model.variance is not None
    names = list(model.variance.recipe.plan.columns())
    variances = fit.error_variances * (1 if fit.design.weights is None else fit.design.weights)
    keys = [fit.design.frame[name] for name in names]
    return pd.DataFrame({"variance": variances}).groupby(keys, observed=True).first()


def _correlations(model: ErrorModel, arm: int, family: Correlation, r: Floats) -> dict[str, float]:
    repeats = model.repeats
    assert repeats is not None
    name, used = repeats.call.name.removesuffix("h"), model.arm_times[arm]
    if name == "sp_exp":
        return {"range": family.gap * float(np.exp(r[0, 0]))}
    if name in ("cs", "ar1"):
        return {"rho": float(_signed(model, arm, r)[0, 0])}
    if name == "ad":
        keys = family.keys(np.arange(1, family.size), np.arange(family.size - 1))
    else:
        keys = model.errors.pattern.keys[arm][1:]
    if name == "toep":
        unit = np.ptp(repeats.coordinates[used]) / family.count
        labels = [f"lag {key * unit:.0f}" for key in keys]
    else:
        times = spell(repeats.time_cells.labels[used], trim=True)
        labels = [f"{times[int(key) % family.size]}, {times[int(key) // family.size]}" for key in keys]
    return {f"rho[{label}]": value for label, value in zip(labels, family.at(r, keys)[0].tolist(), strict=True)}


def _structure_params(fit: Fitted, model: ErrorModel) -> dict[str, float]:
    found: dict[str, float] = {}
    if model.repeats is None:
        return found
    arms = zip(_arm_names(model), model.errors.correlations(fit.psi), strict=True)
    for arm, (arm_name, (family, r)) in enumerate(arms):
        sds = np.sqrt(_time_variances(fit, model, arm, with_formula=False)).tolist()
        own = {"sd": sds[0]}
        if model.by_time:
            times = spell(model.repeats.time_cells.labels[model.arm_times[arm]], trim=True)
            own = {f"sd[{time}]": sd for time, sd in zip(times, sds, strict=True)}
        own |= _correlations(model, arm, family, r)
        found |= {f"{arm_name}: {name}" if model.repeats.call.outer else name: value for name, value in own.items()}
    return found


def _variance_params(fit: Fitted, model: ErrorModel) -> dict[str, float]:
    if model.variance is None:
        return {}
    names = [model.variance.recipe.x_names[i] for i in model.kept.tolist()]
    return dict(zip(names, fit.psi[0, model.errors.count - len(names) :].tolist(), strict=True))


def residual_params(fit: Fitted) -> pd.Series:
    model = _model(fit, "residual_params")
    logs = {f"log_variance[{name}]": value for name, value in _variance_params(fit, model).items()}
    return pd.Series((_structure_params(fit, model) or {"sd": fit.scale**0.5}) | logs)


def tables(fit: Fitted) -> dict[str, pd.DataFrame]:
    """For the summary, by title."""
    model, found = fit.problem.error_model, {}
    if model is None:
        return {}
    if (repeats := model.repeats) is not None:
        if repeats.call.name == "us" and len(repeats.time_cells) <= MOST_SHOWN:
            for arm, name in enumerate(_arm_names(model)):
                matrix = _time_matrix(fit, model, arm, with_formula=False)
                title = f"Residual covariance within {repeats.call.groups[-1] if name else repeats.group_name}"
                found[f"{title}, in {name}" if name else title] = matrix.where(np.tri(len(matrix), dtype=bool))
        else:
            params = pd.Series(_structure_params(fit, model))
            if repeats.call.name == "us":
                params = params[~params.index.str.contains("rho[", regex=False)]
            found[f"Residual structure ({repeats.call.name})"] = params.to_frame("Estimate")
    if logs := _variance_params(fit, model):
        ratios = pd.DataFrame({"Coefficient": pd.Series(logs)})
        found["Log of the residual variance"] = ratios.assign(**{"SD ratio": np.exp(ratios.Coefficient / 2)})
    return found


def settings(fit: Fitted) -> dict[str, str]:
    """The arguments beside the formula that define the model."""
    problem = fit.problem
    found = {} if problem.weights_name is None else {"Weights": problem.weights_name}
    if problem.error_model is not None:
        found |= {name.capitalize(): text for name, text in problem.error_model.settings.items()}
    if problem.repeats is not None and problem.repeats.time_scale is not None:
        found["Times"] = problem.repeats.time_scale
    return found | ({"Known covariance among": ", ".join(problem.cov)} if problem.cov else {})
