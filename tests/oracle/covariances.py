"""G and R as functions of the variance parameters that a result publishes."""

import re
from itertools import combinations, pairwise

import numpy as np

from tests.oracle.matrices import Columns, levels_of


def term_estimates(term, varcorr):
    """A random term's free parameters, by name, from the next of the rows of `varcorr`, an iterator.

    They are variances, and then covariances if the term is unstructured, or else any one correlation.
    Those of a term of reduced rank are its loadings.
    """
    pairs = [] if term.structure == "diag" else list(combinations(term.names, 2))
    variances, covariances = [next(varcorr) for _ in term.names], [next(varcorr) for _ in pairs]
    assert [(row.group, row.term1) for row in variances] == [(term.group, name) for name in term.names]
    assert [(row.term1, row.term2) for row in covariances] == pairs
    if term.structure == "rr":
        cov = np.diag([row.vcov for row in variances]) / 2
        cov[np.triu_indices(len(cov), 1)] = [row.vcov for row in covariances]
        columns = (cov + cov.T)[:, : term.rank]
        loadings = np.linalg.solve(np.linalg.cholesky(columns[: term.rank]), columns.T).T
        return {
            f"loading {i}, {j}": loadings[i, j] for i, j in zip(*np.tril_indices(len(cov), 0, term.rank), strict=True)
        }
    estimates = {f"variance {row.term1}": row.vcov for row in variances[: 1 if term.one_variance else None]}
    if term.structure == "us":
        return estimates | {f"covariance {row.term1}, {row.term2}": row.vcov for row in covariances}
    return estimates | ({"rho": covariances[0].sdcor} if covariances else {})


def term_covariance(term, values):
    """(k, k): of one level's effects, from values of the parameters of `term_estimates`."""
    k = len(term.names)
    if term.structure == "rr":
        loadings = np.zeros((k, term.rank))
        loadings[np.tril_indices(k, 0, term.rank)] = values
        return loadings @ loadings.T
    count = 1 if term.one_variance else k
    variances, others = values[:count] * np.ones(k), values[count:]
    if term.structure in ("cs", "ar1"):
        lags = np.abs(np.subtract.outer(range(k), range(k)))
        return others[0] ** (lags if term.structure == "ar1" else lags > 0) * np.sqrt(np.outer(variances, variances))
    upper = np.zeros((k, k))
    upper[np.triu_indices(k, 1)] = others if len(others) else 0
    return np.diag(variances) + upper + upper.T


def _correlation(form, params, times, s, t):
    """Between the places `s` and `t`, from the parameters by their printed names. `times` are all those of the arm."""
    if form.startswith("sp_"):
        h = np.linalg.norm(np.subtract(s, t)) / params["range"]
        return {"sp_exp": np.exp(-h), "sp_gau": np.exp(-h * h), "sp_sph": (1 - 1.5 * h + h**3 / 2) * (h < 1)}[form]
    s, t = sorted([s[0], t[0]])
    if form == "cs":
        return params["rho"]
    if form == "ar1":
        return params["rho"] ** (t - s)
    if form == "toep":
        return params[f"rho[lag {t - s}]"]
    if form == "us":
        return params[f"rho[{s}, {t}]"]
    between = [time for (time,) in times if s <= time <= t]
    return np.prod([params[f"rho[{a}, {b}]"] for a, b in pairwise(between)])


class ResidualCovariance:
    """R, from parameters named as in `residual_params`. With neither `residual` nor `variance` there is only `sd`."""

    def __init__(self, data, weights, residual, variance, is_sigma_known):
        self._log_weights, self._arms, self._predictors = np.log(weights), [], {}
        self._known = np.eye(len(data))
        if isinstance(residual, str):
            calls = [
                re.fullmatch(r"(\w+)\((.*?)(?: \| (?:(\w+)/)?(.*))?\)", each).groups() for each in residual.split(" * ")
            ]
            (form, _, arm, group), self._axes = calls[0], [name for call in calls for name in call[1].split(", ")]
            self._form = "separable" if len(calls) > 1 else form if form == "sp_sph" else form.removesuffix("h")
            groups = levels_of(data, group).to_numpy() if group else np.zeros(len(data))
            self._same_group, places = groups[:, None] == groups, data[self._axes].to_numpy()
            for label, rows in (data.groupby(arm).indices if arm else {"": np.arange(len(data))}).items():
                times, at = np.unique(places[rows], axis=0, return_inverse=True)
                self._arms.append((f"{label}: " if arm else "", np.ix_(rows, rows), times.tolist(), np.ix_(at, at)))
        elif residual is not None:  # the correlations of a known V
            self._known = residual * np.sqrt(np.outer(weights, weights))
        if variance:
            columns = Columns(variance.removeprefix("~"), data)
            for name, column in zip(columns.names[1:], columns(data).T[1:], strict=True):
                is_centred = "[" not in name and not is_sigma_known
                self._predictors[f"log_variance[{name}]"] = column - is_centred * column.mean()

    def __call__(self, params):
        n = len(self._log_weights)
        R = np.zeros((n, n)) if self._arms else self._known * params["sd"] ** 2
        for prefix, block, times, at in self._arms:
            own = {name.removeprefix(prefix): value for name, value in params.items() if name.startswith(prefix)}
            sds = [own["sd"] if "sd" in own else own[f"sd[{time[0]}]"] for time in times]
            if self._form == "separable":
                lags = np.abs(np.array(times)[:, None] - times)
                table = np.prod(np.array([own[f"rho[{axis}]"] for axis in self._axes]) ** lags, 2)
            else:
                table = [[1 if s == t else _correlation(self._form, own, times, s, t) for s in times] for t in times]
            R[block] = (table * np.outer(sds, sds))[at] * self._same_group[block]
        log_variances = sum(params[name] * column for name, column in self._predictors.items()) - self._log_weights
        return R * np.outer(*[np.exp(log_variances / 2)] * 2)
