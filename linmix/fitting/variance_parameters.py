"""The variance parameters under the user's names, as functions of φ and σ² that need no factorisation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import TimeLabels
from linmix.design.levels import as_text
from linmix.fitting.fits import Fits
from linmix.fitting.parameter_covariance import delta_method
from linmix.fitting.problem import Problem
from linmix.fitting.residual_model import ResidualModel

MAX_GROUPS = 50  # of `variance=`, beyond which its coefficients stand in for the groups' own variances

Named = dict[str, Floats]  # (B,) for each name


@dataclass(frozen=True, eq=False)
class Variances:
    """A batch of values of all the variance parameters."""

    problem: Problem
    phi: Floats  # (B, P)
    reported_scale: Floats  # (B,): σ²

    @classmethod
    def of(cls, fits: Fits) -> Variances:
        return cls(fits.problem, fits.phi, fits.reported_scale)

    @cached_property
    def covs(self) -> list[Floats]:
        """As `Fits.covs`."""
        pairs = zip(self.problem.basis.random, self.problem.parameters.term_covs(self.phi), strict=True)
        return [change @ cov @ change.T * self.reported_scale[:, None, None] for change, cov in pairs]

    @property
    def psi(self) -> Floats:
        return self.phi[:, self.problem.parameters.residual_span]


def sampling_covariance(fits: Fits, read: Callable[[Variances], Floats]) -> Floats:
    """(c, c): for one fit, the covariance of the estimates that `read` gives as (B, c), by the observed information."""
    (with_phi,) = delta_method(fits, lambda each: [read(Variances.of(each))]).changes
    step = 1e-5  # of log σ²
    ahead, behind = read(Variances(fits.problem, fits.phi.repeat(2, 0), fits.reported_scale * np.exp([step, -step])))
    changes = np.vstack([with_phi[0], (ahead - behind) / (2 * step) * np.sqrt(2 / fits.scale_df)])
    return changes.T @ changes


class ResidualParameters:
    """What `residual=` and `variance=` estimate: the variances of some groups of rows, correlations, and coefficients.

    Parameters
    ----------
    by_group
        Whether the groups may include the levels of the factors in `variance=`, in place of its coefficients.
        Otherwise they are the arms and the times of `residual=` that have variances of their own.
    """

    def __init__(self, model: ResidualModel, by_group: bool = True) -> None:
        self._model, repeats, structure, formula = model, model.repeats, model.structure, model.variance
        parts: dict[str, tuple[Ints, list[str]]] = {}  # by the name of what divides the rows: their codes and labels
        if repeats is not None and repeats.arm_cells is not None:
            parts[":".join(repeats.call.outer)] = repeats.arms, as_text(repeats.arm_cells.labels, trim=True)
        self._has_arms = bool(parts)
        if repeats is not None and model.by_time:
            parts[repeats.time_name] = repeats.times, as_text(repeats.time_cells.labels, trim=True)
        of_formula = {} if formula is None or not by_group else _factors(model)
        self.has_coefficients = formula is not None and not of_formula
        parts |= {name: part for name, part in of_formula.items() if name not in parts}
        self.group_names = list(parts)
        first_rows = _first_rows([codes for codes, _ in parts.values()])
        self.groups = [[labels[codes[row]] for codes, labels in parts.values()] for row in first_rows]
        self._columns = structure.variance_columns[:, structure.cells[first_rows]]
        if self.has_coefficients:
            self._columns[len(self._columns) - len(model.kept) :] = 0

    def _name(self, word: str, labels: list[str]) -> str:
        arm, others = (f"{labels[0]}: ", labels[1:]) if self._has_arms else ("", labels)
        return f"{arm}{word}[{', '.join(others)}]" if others else arm + word

    def variances(self, at: Variances, word: str) -> Named:
        """The residual variance of each group, for a weight of one, under names such as `word[label]`."""
        variances = at.reported_scale[:, None] * np.exp(at.psi[:, self._model.structure.n_angles :] @ self._columns)
        return dict(zip((self._name(word, labels) for labels in self.groups), variances.T, strict=True))

    def sds(self, at: Variances) -> Named:
        return {name: np.sqrt(variance) for name, variance in self.variances(at, "sd").items()}

    @cached_property
    def _arms(self) -> list[tuple[str, TimeLabels]]:
        """Per arm, the start of its parameters' names, and the labels of its times."""
        repeats = self._model.repeats
        if repeats is None:
            return []
        arms = [""] if repeats.arm_cells is None else [f"{a}: " for a in as_text(repeats.arm_cells.labels, trim=True)]
        times = (as_text(repeats.time_cells.labels[used], trim=True) for used in self._model.arm_times)
        return [(arm, TimeLabels(each, repeats.call.variables)) for arm, each in zip(arms, times, strict=True)]

    def correlations(self, at: Variances) -> Named:
        """The parameters of the correlation structure, such as `rho` or `range`."""
        structure = self._model.structure
        named: Named = {}
        arms = zip(self._arms, structure.correlations(at.psi), structure.pattern.keys, strict=True)
        for (arm, times), (correlation, r), observed in arms:
            reported = correlation.reported(correlation.identified(r, observed), observed, times)
            named |= {arm + name: values for name, values in reported.items()}
        return named

    def coefficients(self, at: Variances) -> Named:
        """The coefficients of `variance=`, by the names of its columns, unless the groups stand in for them."""
        if self._model.variance is None or not self.has_coefficients:
            return {}
        names = [self._model.variance.spec.x_names[i] for i in self._model.kept.tolist()]
        return dict(zip(names, at.psi[:, at.psi.shape[1] - len(names) :].T, strict=True))

    def beside_variances(self, at: Variances) -> Named:
        """The correlations, and the coefficients under names such as `log_variance[x]`."""
        return self.correlations(at) | {f"log_variance[{name}]": each for name, each in self.coefficients(at).items()}


def _factors(model: ResidualModel) -> dict[str, tuple[Ints, list[str]]]:
    """The codes and labels of each column that `variance=` reads, if it makes factors of them all and few groups."""
    assert model.variance is not None
    spec = model.variance.spec
    if any(term.numeric for term in spec.terms):
        return {}
    coded = {name: pd.factorize(model.design.frame[name], sort=True) for name in spec.bound_formula.columns()}
    if len(_first_rows([codes for codes, _ in coded.values()])) > MAX_GROUPS:
        return {}
    return {name: (codes, as_text(pd.Index(levels.tolist()), trim=True)) for name, (codes, levels) in coded.items()}


def _first_rows(codes: list[Ints]) -> Ints:
    """The first row with each distinct combination of some `codes`, in their order."""
    combined = np.zeros(1, dtype=np.intp)
    for each in codes:
        combined = np.unique(combined * (each.max() + 1) + each, return_inverse=True)[1]
    return np.unique(combined, return_index=True)[1]
