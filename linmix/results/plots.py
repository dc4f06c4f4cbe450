"""Figures of a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from linmix.arguments import check_choice, factor_named, need_rows
from linmix.exceptions import InputError
from linmix.results.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Plots(Estimates):
    """Each returns a matplotlib figure: a new one, or that of `ax`, which a plot of one panel can be drawn on."""

    def plot_diagnostics(self, panel: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Check the assumptions: residuals against fitted values, and normal Q-Q plots.

        The residuals are scaled by σ and any weights. Under `residual=` or `variance=` they are whitened.
        Shrinkage tilts them against the fitted values even when the model is right, and a dotted line shows how far.

        Parameters
        ----------
        panel : {"residuals", "scale", "qq", "effects"}, optional
            One panel alone: the residuals, or the roots of their sizes, against the fitted values; or the Q-Q plot of
            the residuals, or of the standardised BLUPs.
        ax : matplotlib.axes.Axes, optional
            Where to draw that panel.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> len(res.plot_diagnostics().axes)
        4
        """
        from linmix.inference.checks.diagnostics import standardised_effects, tilt
        from linmix.report.plots import diagnostics

        fit = self._fit
        check_choice("panel", panel, (None, "residuals", "scale", "qq", "effects"))
        need_rows(fit.design, "plot_diagnostics")
        effects = standardised_effects(fit) if panel in (None, "effects") else {}
        if panel == "effects" and not effects:
            raise InputError(f"panel='effects' shows random effects, and {self.formula!r} has none that vary.")
        names = [panel] if panel else ["residuals", "scale", "qq", "effects"][: 3 + bool(effects)]
        kind = "scaled" if fit.problem.residual_model is None else "whitened"
        fitted = fit.design.response - fit.residuals
        return diagnostics.draw(names, fitted, fit.scaled_residuals, tilt(fit, fitted), kind, effects, ax)

    def plot_blups(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        kind: str = "deviation",
        se: str = "corrected",
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """The BLUPs in order, with their intervals: a panel for each term of each grouping factor.

        Parameters
        ----------
        group, term : str, optional
            One grouping factor, and one column of `ranef`.
        kind, se, alpha
            As in `blups`.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one panel.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> [ax.get_title("left") for ax in res.plot_blups().axes]
        ['Intercept', 'Days']
        """
        from linmix.report.plots import effects

        chosen = self._chosen("plot_blups", group, term)
        table = self.blups(kind, se, alpha)
        repeat = table.groupby(["group", "term", "level"], sort=False).cumcount()  # two terms may share a column
        blocks = table.groupby(["group", "term", repeat], sort=False)
        tables = [rows for (name, column, _), rows in blocks if column in chosen.get(str(name), ())]
        centres = [self.params.get(rows["term"].iloc[0], 0.0) * (kind == "total") for rows in tables]
        what = "Deviation" if kind == "deviation" else "Fixed + random"
        return effects.blups(tables, centres, f"{what}, with {100 * (1 - alpha):g}% interval", ax)

    def plot_shrinkage(self, group: str | None = None, term: str | None = None, *, ax: Axes | None = None) -> Figure:
        """How far each level is pulled from its own mean, or own line, to its BLUP.

        A level's own estimate is by least squares on its rows, with the rest of the model held at its estimates.
        A factor with two columns, such as an intercept and a slope, is drawn in their plane.

        Parameters
        ----------
        group, term : str, optional
            One grouping factor, and one column of `ranef`.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one panel.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.plot_shrinkage().axes[0].get_ylabel()
        'Days'
        """
        from linmix.inference.checks.shrinkage import shrinkage
        from linmix.report.plots import effects

        fit = self._fit
        need_rows(fit.design, "plot_shrinkage")
        parts: list[tuple[Any, Sequence[str]]] = []
        for name, terms in self._chosen("plot_shrinkage", group, term).items():
            found = shrinkage(fit, factor_named(fit.spec, name))
            known = [each for each in terms if found.own[each].notna().any()]
            paired = len(known) == 2 and found.own[known].notna().all(axis=1).any()
            parts += [(found, known)] if paired else [(found, [each]) for each in known]
        if not parts:
            raise InputError(
                "plot_shrinkage starts from each level's own estimates, and no level has rows enough, or varied "
                "enough, to give them. See plot_blups()."
            )
        return effects.shrinkage(parts, ax)

    def plot_fit(
        self,
        x: str,
        group: str | None = None,
        *,
        by: str | None = None,
        levels: Any = None,
        at: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Fitted lines over the data: one for each level of a grouping factor, and one for the population.

        Any other covariates are held fixed, the points are adjusted to those values, and the axis says so.

        Parameters
        ----------
        x : str
            A column of the data that the model uses: a number, a date or a factor.
        group : str, optional
            The grouping factor. By default the first with a random slope on `x`, or else the outermost.
        by : str, optional
            A column with up to 10 values, which get a colour and lines each. By default the first such fixed factor.
        levels : list, optional
            The levels to show. Up to 24 get a panel each, unless `ax` is given. Of more than 60, 60 get a line.
        at : dict, optional
            Where to hold other columns. By default a number is at its mean, and a factor at its commonest level.
        ax : matplotlib.axes.Axes, optional
            Where to draw all the lines together.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> [ax.get_title() for ax in res.plot_fit("Days", levels=[308, 309]).axes]
        ['Subject 308', 'Subject 309']
        """
        from linmix.inference.checks.partial_residuals import curves, default_group
        from linmix.report.plots.curves import draw

        need_rows(self._fit.design, "plot_fit")
        if not (self._fit.spec.variables or self._fit.spec.random):
            raise InputError(f"plot_fit draws the fit along a predictor, and {self.formula!r} has none.")
        if not isinstance(x, str):
            raise InputError(f"x must be the name of a column that the model uses, not this {type(x).__name__}.")
        if not isinstance(at, Mapping | None) or not all(map(_is_value, (at or {}).values())):
            raise InputError(f"at must be a dict with one value for each column that it names, not {at!r}.")
        f = default_group(self._fit.spec, x) if group is None else factor_named(self._fit.spec, group)
        return draw(curves(self._fit, x, f, by, levels, at or {}), ax)

    def _chosen(self, caller: str, group: str | None, term: str | None) -> dict[str, list[str]]:
        """The columns of `ranef` that `group` and `term` select, by grouping factor."""
        spec = self._fit.spec
        if not spec.random:
            raise InputError(f"{caller} shows random effects, and {self.formula!r} has no random terms.")
        wanted = range(len(spec.factors)) if group is None else [factor_named(spec, group)]
        found = {spec.factors[f].name: list(dict.fromkeys(spec.effect_names(f))) for f in wanted}
        if term is None:
            return found
        check_choice("term", term, (None, *dict.fromkeys(name for names in found.values() for name in names)))
        return {name: [term] for name, names in found.items() if term in names}


def _is_value(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and not pd.isna(value)
