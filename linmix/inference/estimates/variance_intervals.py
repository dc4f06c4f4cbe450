"""Standard errors and intervals of the variance parameters, and of functions of them. See docs/methods/variances.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.components import component_keys, component_values, components
from linmix.fitting.fit import Fit
from linmix.fitting.problem import Problem
from linmix.fitting.variance_parameters import Named, ResidualParameters, Variances, sampling_covariance
from linmix.formula.arithmetic import check_arithmetic, evaluate
from linmix.formula.parser import parse

FUNCTIONS: dict[str, Callable[..., Any]] = {"sqrt": np.sqrt, "log": np.log, "exp": np.exp}
MAX_EXPRESSIONS = 200


class VarianceParameters:
    """All the variance parameters of a model, on the scale of `cov_varcorr` and on that of `varcorr_int`."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._components = problem, components(problem)
        self._residual = None if problem.residual_model is None else ResidualParameters(problem.residual_model)
        # With a variance for each of several groups there is no one residual variance, and that name is not offered.
        self._by_group = self._residual is not None and len(self._residual.groups) > 1

    @cached_property
    def _labels(self) -> list[str]:
        """Those of the rows of `varcorr`. A label that two terms would share gets each term's number."""
        spec, labels = self._problem.spec, []
        for t, i, j in self._components:
            if t < 0:
                labels.append("Residual")
                continue
            term, f = spec.random[t], spec.random[t].factor
            columns = ", ".join(dict.fromkeys([term.names[i], term.names[j]]))
            labels.append(spec.factors[f].name + f"[{columns}]" * (len(spec.effect_names(f)) > 1))
        counts, pairs = Counter(labels), zip(labels, self._components, strict=True)
        return [label + f" in term {row.term + 1}" * (counts[label] > 1 and row.term >= 0) for label, row in pairs]

    def named(self, at: Variances) -> Named:
        """Variances, covariances and the residuals' other parameters, by the labels of `cov_varcorr`."""
        named = dict(zip(self._labels, component_values(at)[0].T, strict=True))
        if self._residual is None:
            return named
        if self._by_group:
            del named["Residual"]
        return named | self._residual.variances(at, "Residual") | self._residual.beside_variances(at)

    def own_rows(self, at: Variances) -> Named:
        """The rows that `varcorr_int` has after those of `varcorr`: SDs, correlations and coefficients."""
        if self._residual is None:
            return {}
        return (self._residual.sds(at) if self._by_group else {}) | self._residual.beside_variances(at)

    def rows(self, at: Variances) -> Floats:
        """(B, rows of `varcorr_int`)."""
        return np.column_stack([component_values(at)[1], *self.own_rows(at).values()])

    def keys(self, at: Variances) -> pd.DataFrame:
        """The columns `group`, `term1` and `term2` of `varcorr_int`."""
        own = np.array([("Residual", name, np.nan) for name in self.own_rows(at)], dtype=object).reshape(-1, 3).T
        return pd.DataFrame(
            {k: np.r_[v, more] for (k, v), more in zip(component_keys(self._problem).items(), own, strict=True)}
        )

    def has_standard_error(self, fit: Fit, count: int) -> Flags:
        """For `count` parameters, those of the random terms first: whether each is off the boundary and determined."""
        fits, flat, flags = fit.batch, fit.batch.flat, []
        for t, i, j in (row for row in self._components if row.term >= 0):
            varies = fit.covs[t].diagonal() > 0
            flags.append(varies[i] and varies[j] and fits.ranks[t][0] == varies.sum() and t not in flat.terms)
        unobserved = 0 if fit.problem.residual_model is None else fit.problem.residual_model.unobserved
        of_residual = not (fits.sigma_is_zero[0] or fits.has_singular_residual[0] or flat.residual > unobserved)
        return np.array(flags + [of_residual] * (count - len(flags)))


def _stacked(named: Named) -> Floats:
    return np.column_stack(list(named.values()))


def _covariance(fit: Fit, parameters: VarianceParameters, read: Callable[[Variances], Floats]) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):  # a correlation with a zero variance is NaN
        cov = sampling_covariance(fit.batch, lambda at: np.nan_to_num(read(at)))
    known = parameters.has_standard_error(fit, len(cov))
    return np.where(known & known[:, None], cov, np.nan)


def cov_varcorr(fit: Fit) -> pd.DataFrame:
    parameters = VarianceParameters(fit.problem)
    labels = list(parameters.named(Variances.of(fit.batch)))
    cov = _covariance(fit, parameters, lambda at: _stacked(parameters.named(at)))
    return pd.DataFrame(cov, index=labels, columns=labels)


def variance_estimates(fit: Fit) -> pd.DataFrame:
    """The table of `Results.varcorr_int`, but for its bounds."""
    parameters, at = VarianceParameters(fit.problem), Variances.of(fit.batch)
    se = np.sqrt(_covariance(fit, parameters, parameters.rows).diagonal())
    return parameters.keys(at).assign(estimate=parameters.rows(at)[0], se=se)


def varcorr_int(fit: Fit, alpha: float, method: str, progress: bool | None) -> pd.DataFrame:
    """The table of `Results.varcorr_int`, by "profile" or "wald"."""
    from linmix.fitting import profile

    table, parameters = variance_estimates(fit), VarianceParameters(fit.problem)
    if method == "wald":
        bounds = _wald_bounds(table, table.estimate.to_numpy(), table.se.to_numpy() * t_quantiles(np.inf, alpha))
    else:
        bounds = profile.component_intervals(fit, alpha, progress)
        if len(bounds) < len(table):
            own = profile.function_intervals(fit, lambda at: _stacked(parameters.own_rows(at)), alpha, progress)
            bounds = np.vstack([bounds, own])
    return table.assign(lower=bounds[:, 0], upper=bounds[:, 1])


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _wald_bounds(keys: pd.DataFrame, estimate: Floats, half_width: Floats) -> Floats:
    """Symmetric on the log of an SD or a range, and on Fisher's z of a correlation, as in nlme."""
    own = keys.term1.astype(object).fillna("").where(keys.group == "Residual", "")
    is_correlation = (keys.term2.notna() | own.str.contains(r"(?:^|: )rho")).to_numpy()[:, None]
    is_coefficient = own.str.startswith("log_variance[").to_numpy()[:, None]
    centre, steps = estimate[:, None], np.outer(half_width, [-1, 1])
    correlation = np.tanh(np.arctanh(centre) + steps / (1 - centre**2))
    return np.select([is_correlation, is_coefficient], [correlation, centre + steps], centre * np.exp(steps / centre))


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

    def table(self, bounds: Callable[[Floats, Floats], Floats]) -> pd.DataFrame:
        """With the `bounds` (expressions, 2) that a function gives for the estimates and their standard errors."""
        fit, (estimate,) = self._fit, self(Variances.of(self._fit.batch))
        known = self._parameters.has_standard_error(fit, self._uses.shape[1])
        variances = sampling_covariance(fit.batch, lambda at: np.nan_to_num(self(at), posinf=0, neginf=0)).diagonal()
        se = np.where((self._uses & ~known).any(1) | ~np.isfinite(estimate), np.nan, np.sqrt(variances))
        columns = np.column_stack([estimate, se, bounds(estimate, se)])
        return pd.DataFrame(columns, index=self._names, columns=["estimate", "se", "lower", "upper"])
