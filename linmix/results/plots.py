"""What each figure of a fit shows. `linmix.report.plots` draws it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from linmix.arguments import check_choice, factor_named, need_rows
from linmix.design import ModelSpec
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.checks.diagnostics import standardised_effects, tilt
from linmix.inference.checks.partial_residuals import curves, default_group
from linmix.inference.checks.shrinkage import shrinkage
from linmix.report.plots import diagnostics, effects
from linmix.report.plots.curves import draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_diagnostics(fit: Fit, panel: str | None, ax: Axes | None) -> Figure:
    check_choice("panel", panel, (None, "residuals", "scale", "qq", "effects"))
    need_rows(fit.design, "plot_diagnostics")
    blups = standardised_effects(fit) if panel in (None, "effects") else {}
    if panel == "effects" and not blups:
        raise InputError(f"panel='effects' shows random effects, and {fit.spec.formula!r} has none that vary.")
    names = [panel] if panel else ["residuals", "scale", "qq", "effects"][: 3 + bool(blups)]
    kind = "scaled" if fit.problem.residual_model is None else "whitened"
    fitted = fit.design.response - fit.residuals
    return diagnostics.draw(names, fitted, fit.scaled_residuals, tilt(fit, fitted), kind, blups, ax)


def plot_blups(
    fit: Fit, table: pd.DataFrame, group: str | None, term: str | None, kind: str, alpha: float, ax: Axes | None
) -> Figure:
    """`table` is that of `Results.blups`, for the same `kind` and `alpha`."""
    chosen = _chosen(fit.spec, "plot_blups", group, term)
    repeat = table.groupby(["group", "term", "level"], sort=False).cumcount()  # two terms may share a column
    blocks = table.groupby(["group", "term", repeat], sort=False)
    tables = [rows for (name, column, _), rows in blocks if column in chosen.get(str(name), ())]
    params = dict(zip(fit.names, fit.params, strict=True))
    centres = [params.get(rows["term"].iloc[0], 0.0) * (kind == "total") for rows in tables]
    what = "Deviation" if kind == "deviation" else "Fixed + random"
    return effects.blups(tables, centres, f"{what}, with {100 * (1 - alpha):g}% interval", ax)


def plot_shrinkage(fit: Fit, group: str | None, term: str | None, ax: Axes | None) -> Figure:
    need_rows(fit.design, "plot_shrinkage")
    parts: list[tuple[Any, Sequence[str]]] = []
    for name, terms in _chosen(fit.spec, "plot_shrinkage", group, term).items():
        levels = shrinkage(fit, factor_named(fit.spec, name))
        known = [each for each in terms if levels.own[each].notna().any()]
        paired = len(known) == 2 and levels.own[known].notna().all(axis=1).any()
        parts += [(levels, known)] if paired else [(levels, [each]) for each in known]
    if not parts:
        raise InputError(
            "plot_shrinkage starts from each level's own estimates, and no level has rows enough, or varied "
            "enough, to give them. See plot_blups()."
        )
    return effects.shrinkage(parts, ax)


def plot_fit(fit: Fit, x: str, group: str | None, by: str | None, levels: Any, at: Any, ax: Axes | None) -> Figure:
    need_rows(fit.design, "plot_fit")
    if not (fit.spec.variables or fit.spec.random):
        raise InputError(f"plot_fit draws the fit along a predictor, and {fit.spec.formula!r} has none.")
    if not isinstance(x, str):
        raise InputError(f"x must be the name of a column that the model uses, not this {type(x).__name__}.")
    if not isinstance(at, Mapping | None) or not all(map(_is_value, (at or {}).values())):
        raise InputError(f"at must be a dict with one value for each column that it names, not {at!r}.")
    f = default_group(fit.spec, x) if group is None else factor_named(fit.spec, group)
    return draw(curves(fit, x, f, by, levels, at or {}), ax)


def _chosen(spec: ModelSpec, caller: str, group: str | None, term: str | None) -> dict[str, list[str]]:
    """The columns of `ranef` that `group` and `term` select, by grouping factor."""
    if not spec.random:
        raise InputError(f"{caller} shows random effects, and {spec.formula!r} has no random terms.")
    wanted = range(len(spec.factors)) if group is None else [factor_named(spec, group)]
    columns = {spec.factors[f].name: list(dict.fromkeys(spec.effect_names(f))) for f in wanted}
    if term is None:
        return columns
    check_choice("term", term, (None, *dict.fromkeys(name for names in columns.values() for name in names)))
    return {name: [term] for name, names in columns.items() if term in names}


def _is_value(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and not pd.isna(value)
