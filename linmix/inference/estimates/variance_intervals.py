"""Standard errors and intervals of the variance parameters. See docs/methods/variances.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.components import component_keys, component_values, components
from linmix.fitting.fit import Fit
from linmix.fitting.problem import Problem
from linmix.fitting.residual_parameters import Named
from linmix.fitting.variance_parameters import Variances, sampling_covariance


class VarianceParameters:
    """All the variance parameters of a model, on the scale of `cov_varcorr` and on that of `varcorr_int`."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._components, self._residual = problem, components(problem), problem.residual_parameters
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

    def kinds(self, at: Variances) -> list[str]:
        """What each of the `rows` is: "sd", "correlation", "range" or "coefficient"."""
        kinds = ["sd" if i == j else "correlation" for _, i, j in self._components]
        if (residual := self._residual) is not None:
            is_range = any(each.reports_range for each in self._problem.residual_structure.structures)
            kinds += ["sd"] * len(residual.groups) * self._by_group
            kinds += ["range" if is_range else "correlation"] * len(residual.correlations(at))
            kinds += ["coefficient"] * len(residual.coefficients(at))
        return kinds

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
            has_full_rank = fits.ranks[t][0] == min(varies.sum(), fit.problem.parameters.terms[t].full_rank)
            flags.append(varies[i] and varies[j] and has_full_rank and t not in flat.terms)
        unobserved = 0 if fit.problem.residual_model is None else fit.problem.residual_model.unobserved
        of_residual = not (fits.sigma_is_zero[0] or fits.has_singular_residual[0] or flat.residual > unobserved)
        return np.array(flags + [of_residual] * (count - len(flags)), dtype=bool)


def _stacked(named: Named) -> Floats:
    return np.column_stack(list(named.values()))


def _covariance(fit: Fit, parameters: VarianceParameters, read: Callable[[Variances], Floats]) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):  # a correlation with a zero variance is NaN
        cov = sampling_covariance(fit.batch, lambda at: np.nan_to_num(read(at)))
    known = parameters.has_standard_error(fit, len(cov))
    return np.where(known & known[:, None], cov, np.nan)


def need_variances(problem: Problem, caller: str) -> None:
    if not components(problem):
        raise InputError(
            f"{caller} is for variances, and this fit has neither random terms nor a residual variance. For any "
            "dispersion, see coef_table(part='dispersion')."
        )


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


def profile_intervals(fit: Fit, alpha: float, with_own_rows: bool, progress: bool | None) -> Floats:
    """(rows, 2): the bounds of the rows of `varcorr`, and perhaps of those after them."""
    from linmix.fitting import profile

    bounds, parameters = profile.component_intervals(fit, alpha, progress), VarianceParameters(fit.problem)
    if not with_own_rows:
        return bounds
    own = profile.function_intervals(fit, lambda at: _stacked(parameters.own_rows(at)), alpha, progress)
    return np.vstack([bounds, own])


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def wald_intervals(fit: Fit, table: pd.DataFrame, alpha: float) -> Floats:
    """For `variance_estimates`: symmetric on the log of an SD or a range, and on Fisher's z of a correlation."""
    kinds = np.array(VarianceParameters(fit.problem).kinds(Variances.of(fit.batch)))[:, None]
    centre, steps = table[["estimate"]].to_numpy(), np.outer(table.se * t_quantiles(np.inf, alpha), [-1, 1])
    correlation, positive = np.tanh(np.arctanh(centre) + steps / (1 - centre**2)), centre * np.exp(steps / centre)
    return np.select([kinds == "correlation", kinds == "coefficient"], [correlation, centre + steps], positive)
