"""From the arguments of `emmeans` and `emtrends` to their `Means`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linmix.arguments import check_alpha, check_choice
from linmix.design import Design
from linmix.design.columns import as_list
from linmix.design.grid_averages import Trend, averages
from linmix.design.levels import describe_point
from linmix.design.reference_grid import ReferenceGrid
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.back_transforms import BackTransform
from linmix.inference.prediction.effect_size import TotalSD, no_total_sd, total_sd
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.grid_places import GridPlaces
from linmix.inference.prediction.labelled_rows import LabelledRows, labelled_index
from linmix.inference.prediction.linear_functions import Coefficients, LinearFunctions
from linmix.inference.prediction.linearised import latent_means, linearised_means
from linmix.inference.prediction.response_means import response_scale
from linmix.results.means import Means

_NAME = r"(?:`[^`]+`|\([^()]*\)|[^`()*:+|~])+"
_NAMES = rf"{_NAME}(?:[*:+]{_NAME})*"


def _read_formula(text: str) -> tuple[list[str], list[str]]:
    """The columns before and after the bar of `~ a * b | c`."""
    sides = re.fullmatch(rf"\s*~({_NAMES})(?:\|({_NAMES}))?", text)
    if sides is None:
        raise InputError(
            f"A formula of means is written '~ a', '~ a * b' or '~ a | b', not {text!r}. "
            "For contrasts, call .pairs() or .contrast() on the means."
        )
    names, by = ([name.strip() for name in re.findall(_NAME, side or "")] for side in sides.groups())
    return [re.sub("^`(.*)`$", r"\1", n) for n in names if n != "1"], [re.sub("^`(.*)`$", r"\1", n) for n in by]


def reference_grid(
    design: Design, names: Any, by: Any, at: Any, weights: str, further: Sequence[Design] = ()
) -> ReferenceGrid:
    """The grid that the arguments of `emmeans` describe."""
    check_choice("weights", weights, ("equal", "proportional"))
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must be a dict from columns to values, such as {{'dose': [1, 2]}}, not {at!r}.")
    within: list[str] = []
    columns = (name for variable in design.spec.variables.values() for name in variable.columns)
    if isinstance(names, str) and "~" in names and names not in columns:
        names, within = _read_formula(names)
    names, by = ([] if given is None else as_list(given) for given in (names, by))
    return ReferenceGrid(design, names, within + by, at or {}, weights == "proportional", further)


def further_designs(fit: Fit, type: str) -> list[Design]:
    """That of a zero inflation, on which the means depend on the response's scale."""
    designs = {} if fit.problem.family is None or type == "link" else fit.problem.family.designs
    return [design for part, design in designs.items() if part == "zero_inflation"]


def _grid_notes(grid: ReferenceGrid) -> Iterator[str]:
    others = {name: axis for name, axis in grid.axes.items() if name not in grid.targets}
    if averaged := [name for name, axis in others.items() if len(axis.values) > 1]:
        yield f"Averaged over {', '.join(averaged)}, with {'proportional' if grid.proportional else 'equal'} weights."
    held = {name: axis.values.iloc[0] for name, axis in others.items() if len(axis.values) == 1}
    if held:
        yield f"At {describe_point(held, 6)}."
    for name, parents in grid.parents.items():
        if parents:
            yield f"{name} is nested in {' and '.join(parents)}: only their observed combinations count."


def marginal_means(
    grid: ReferenceGrid,
    trend: Trend | None,
    null: NullSpace,
    coefficients: Coefficients,
    back: BackTransform,
    total_sd: TotalSD,
    alpha: float,
) -> Means:
    """The means over a grid or, with a `trend`, their slopes."""
    check_alpha(alpha)
    rows, functions = _linear_means(grid, trend, null, coefficients)
    return Means(
        alpha, rows, functions, functions.estimates(), back, total_sd, GridPlaces.of(grid), tuple(_grid_notes(grid))
    )


def _linear_means(
    grid: ReferenceGrid, trend: Trend | None, null: NullSpace, coefficients: Coefficients
) -> tuple[LabelledRows, LinearFunctions]:
    X, offset = averages(grid, trend)
    index = labelled_index(grid.targets, [grid.axes[name].labels[grid.rows[name]] for name in grid.targets])
    covariates = frozenset(name for name in grid.targets if grid.axes[name].codes is None)
    rows = LabelledRows(index, tuple(grid.names), tuple(grid.by), covariates)
    return rows, LinearFunctions(coefficients, X, offset, null.estimability(X))


def fitted_means(
    fit: Fit, grid: ReferenceGrid, null: NullSpace, tester: Tester, type: str, marginal: bool, alpha: float
) -> Means:
    """Those of `Results.emmeans`. The categories of an ordinal response are a further level of `by`."""
    check_alpha(alpha)
    back, mean = response_scale(fit, type, marginal)
    rows, functions = _linear_means(grid, None, null, Coefficients.of(tester))
    if mean is not None:
        functions = linearised_means(fit, mean, grid, functions, marginal)
    elif fit.family is not None and fit.family.model.has_thresholds:
        functions = latent_means(fit, fit.family, functions)
    if mean is not None and (categories := mean.categories) is not None:
        levels = [
            rows.index.get_level_values(name)[np.tile(np.arange(grid.size), len(categories))] for name in grid.targets
        ]
        index = labelled_index([*grid.targets, str(categories.name)], [*levels, categories.repeat(grid.size)])
        rows = replace(rows, index=index, by=(*rows.by, str(categories.name)))
    notes = (*_grid_notes(grid), *_family_notes(fit, type, marginal))
    unit = partial(total_sd, fit) if mean is None else no_total_sd
    return Means(alpha, rows, functions, functions.estimates(), back, unit, GridPlaces.of(grid), notes)


def _family_notes(fit: Fit, type: str, marginal: bool) -> Iterator[str]:
    if (call := fit.problem.family) is None:
        return
    if groups := " and ".join(factor.name for factor in fit.spec.factors):
        typical = f"For a typical {groups}, with random effects of zero. marginal=True averages over them."
        yield f"Averaged over the random effects of {groups}." if marginal else typical
    if offsets := " + ".join(each.node.label for each in fit.spec.bound_formula.offsets):
        yield f"The offset {offsets} is included, at the values of its columns that are given here."
    if "zero_inflation" in call.formulas:
        yield f"The extra zeros are {'included' if type == 'response' else 'left out'}."
    if call.form.support == "categories" and type == "link":
        yield "The means are of the latent variable, measured from the mean of the thresholds."
