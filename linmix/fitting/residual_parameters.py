"""What `residual=` and `variance=` estimate, under the user's names."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import TimeLabels
from linmix.design.levels import as_text, cell_codes
from linmix.fitting.residual_model import ResidualModel

if TYPE_CHECKING:
    from linmix.fitting.variance_parameters import Variances

MAX_GROUPS = 50  # of `variance=`, beyond which its coefficients stand in for the groups' own variances

Named = dict[str, Floats]  # (B,) for each name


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
            parts[":".join(repeats.call.outer)] = repeats.arms, model.arm_names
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
    def _time_labels(self) -> list[TimeLabels]:
        """Per arm, the labels of the times that it has."""
        repeats = self._model.repeats
        assert repeats is not None
        times = (as_text(repeats.time_cells.labels[used], trim=True) for used in self._model.arm_times)
        return [TimeLabels(each, repeats.call.variables) for each in times]

    def correlations(self, at: Variances) -> Named:
        """The parameters of the correlation structure, such as `rho` or `range`."""
        model, structure = self._model, self._model.structure
        named: Named = {}
        for arm, (correlation, r) in enumerate(structure.correlations(at.psi)):
            observed, prefix = structure.pattern.keys[arm], f"{model.arm_names[arm]}: " * self._has_arms
            reported = correlation.reported(correlation.identified(r, observed), observed, self._time_labels[arm])
            named |= {prefix + name: values for name, values in reported.items()}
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
    return np.unique(cell_codes(codes, len(codes[0]) if codes else 1), return_index=True)[1]
