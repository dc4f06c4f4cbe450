"""From the arguments of `emmeans` and `emtrends` to their `Means`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from linmix.arguments import check_alpha, check_choice
from linmix.design import Design
from linmix.design.columns import as_list
from linmix.design.grid_averages import Trend, averages
from linmix.design.levels import describe_point
from linmix.design.reference_grid import ReferenceGrid
from linmix.exceptions import InputError
from linmix.inference.prediction.back_transforms import BackTransform
from linmix.inference.prediction.effect_size import TotalSD
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.labelled_rows import LabelledRows, labelled_index
from linmix.inference.prediction.linear_functions import Coefficients, LinearFunctions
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


def reference_grid(design: Design, names: Any, by: Any, at: Any, weights: str) -> ReferenceGrid:
    """The grid that the arguments of `emmeans` describe."""
    check_choice("weights", weights, ("equal", "proportional"))
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must be a dict from columns to values, such as {{'dose': [1, 2]}}, not {at!r}.")
    within: list[str] = []
    columns = (name for variable in design.spec.variables.values() for name in variable.columns)
    if isinstance(names, str) and "~" in names and names not in columns:
        names, within = _read_formula(names)
    names, by = ([] if given is None else as_list(given) for given in (names, by))
    return ReferenceGrid(design, names, within + by, at or {}, weights == "proportional")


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
    X, offset = averages(grid, trend)
    index = labelled_index(grid.targets, [grid.axes[name].labels[grid.rows[name]] for name in grid.targets])
    covariates = frozenset(name for name in grid.targets if grid.axes[name].codes is None)
    rows = LabelledRows(index, tuple(grid.names), tuple(grid.by), covariates)
    functions = LinearFunctions(coefficients, X, offset, null.gaps(X))
    return Means(alpha, rows, functions, functions.estimates(), back, total_sd, tuple(_grid_notes(grid)))
