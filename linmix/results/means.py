"""Marginal means and their contrasts, as `emmeans` and `emtrends` return them."""

from __future__ import annotations

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arguments import check_alpha, check_choice, check_flag
from linmix.arrays import Floats, Ints
from linmix.design import Design
from linmix.design.columns import as_list
from linmix.design.grid_averages import Trend, averages, check_size
from linmix.design.levels import as_text, cell_codes, describe_point, match
from linmix.design.reference_grid import ReferenceGrid
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError, some
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.means import ADJUSTMENTS, BackTransform, LinearFunctions, adjusted_tests, inverse_of
from linmix.pickling import PicklesWithVersion
from linmix.report.render import NO_MATH

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ADJUSTED = {
    "tukey": "P-values and intervals are adjusted by Tukey's method",
    "dunnett": "P-values and intervals are adjusted by Dunnett's method (the multivariate t)",
    "holm": "P-values are adjusted by Holm's method and intervals by Bonferroni's",
    "bonferroni": "P-values and intervals are adjusted by Bonferroni's method",
}


@dataclass(frozen=True, eq=False, repr=False)
class _Shown(PicklesWithVersion):
    _table: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A plain frame. If some row is not estimable, it holds NaN and a column `estimable` says so."""
        return self._table.copy()

    def __repr__(self) -> str:
        return "\n".join([self._table.to_string(max_rows=60), "", *self.notes])

    def _repr_html_(self) -> str:
        notes = "<br>".join(html.escape(note) for note in self.notes)
        return f'<div class="{NO_MATH}">{self._table.to_html(max_rows=60, border=0)}<p>{notes}</p></div>'


class Contrasts(_Shown):
    """Contrasts of marginal means, as `Means.pairs` and `Means.contrast` return them.

    Attributes
    ----------
    table : DataFrame
        A row per contrast: `estimate`, `se`, `df`, `lower`, `upper`, `t` and `p`.
    notes : tuple of str
        How the contrasts were estimated, tested and adjusted.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
    >>> res.emmeans("group").pairs().table["estimate"].round(3).to_dict()
    {'ctrl - trt1': 0.371, 'ctrl - trt2': -0.494, 'trt1 - trt2': -0.865}
    """


@dataclass(frozen=True, eq=False, repr=False)
class Means(_Shown):
    """Marginal means or slopes, as `Results.emmeans` and `Results.emtrends` return them.

    Attributes
    ----------
    table : DataFrame
        A row per mean: `estimate`, `se`, `df`, `lower` and `upper`.
    names, by : tuple of str
        The levels of the table's index, in that order. Contrasts compare `names` within each level of `by`.
    response : str
        What the estimates are of, as a label.
    alpha : float
        The intervals cover 1 − α.
    notes : tuple of str
        What was averaged over, and where the covariates stand.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
    >>> res.emmeans("group").table["estimate"].round(3).to_dict()
    {'ctrl': 5.032, 'trt1': 4.661, 'trt2': 5.526}
    """

    names: tuple[str, ...]
    by: tuple[str, ...]
    response: str
    alpha: float
    _functions: LinearFunctions
    _tester: Tester
    _back: bool  # whether the table is back-transformed
    _grid_notes: tuple[str, ...]  # the notes that hold for contrasts too

    def pairs(self, adjust: str = "tukey", reverse: bool = False) -> Contrasts:
        """Every difference of two means, within each level of `by`.

        Parameters
        ----------
        adjust : {"tukey", "dunnett", "holm", "bonferroni", "none"}
            For the p-values and the intervals alike. Each level of `by` is a family of its own.
        reverse : bool
            Later levels less earlier ones, in place of earlier less later.

        Returns
        -------
        Contrasts
            A row for each pair.

        References
        ----------
        Kramer (1956). Extension of multiple range tests to group means with unequal numbers of replications. Biometrics
        12, 307-310.

        Holm (1979). A simple sequentially rejective multiple test procedure. Scandinavian Journal of Statistics 6,
        65-70.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
        >>> res.emmeans("group").pairs().table["p"].round(3).to_dict()
        {'ctrl - trt1': 0.391, 'ctrl - trt2': 0.198, 'trt1 - trt2': 0.012}
        """
        check_choice("adjust", adjust, ADJUSTMENTS)
        check_flag("reverse", reverse)
        families = self._families()
        check_size(sum(len(rows) * (len(rows) - 1) // 2 for rows in families), self._functions.X.shape[1], "pairs")
        ends = [
            rows[np.array(np.tril_indices(len(rows), -1) if reverse else np.triu_indices(len(rows), 1))]
            for rows in families
        ]
        return self._differences(ends, adjust)

    def contrast(self, which: str | Mapping[Any, Any], ref: Any = None, adjust: str | None = None) -> Contrasts:
        """Each mean against a control, or contrasts of your own, within each level of `by`.

        Parameters
        ----------
        which : "control" or dict
            A dict gives each contrast's name and coefficients: a list in the order of the table, or a dict by level.
        ref : optional
            The control's level, which is a tuple if there are several `names`. By default it is the first.
        adjust : {"dunnett", "holm", "bonferroni", "none"}, optional
            By default Dunnett's against a control, and none for your own.

        Returns
        -------
        Contrasts
            A row for each contrast.

        References
        ----------
        Dunnett (1955). A multiple comparison procedure for comparing several treatments with a control. Journal of the
        American Statistical Association 50, 1096-1121.

        Examples
        --------
        >>> import linmix
        >>> means = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).emmeans("group")
        >>> means.contrast("control", ref="ctrl").table["p"].round(3).to_dict()
        {'trt1 - ctrl': 0.323, 'trt2 - ctrl': 0.153}
        >>> means.contrast({"treated": [-1, 0.5, 0.5]}).table["estimate"].round(4).to_dict()
        {'treated': 0.0615}
        """
        check_choice("adjust", adjust, (None, *ADJUSTMENTS[1:]))
        if isinstance(which, str) and which == "control":
            ends = []
            for rows in self._families():
                at = 0 if ref is None else self._position(rows, ref)
                ends.append(np.array([np.delete(rows, at), np.full(len(rows) - 1, rows[at])]))
            return self._differences(ends, adjust or "dunnett")
        if not isinstance(which, Mapping) or not which:
            raise InputError(f"contrast takes 'control', or a dict from names to coefficients, not {which!r}.")
        if ref is not None:
            raise InputError("ref= names the control of contrast('control'), and has no use with coefficients.")
        families = self._families(compared=False)
        blocks = [
            sparse.coo_array(np.array([self._coefficients(rows, *item) for item in which.items()])) for rows in families
        ]
        C = sparse.block_diag(blocks, format="csc")[:, np.argsort(np.concatenate(families))]
        labels, firsts = list(which) * len(families), np.repeat([rows[0] for rows in families], len(which))
        return self._contrasts(sparse.csr_array(C), labels, firsts, [len(which)] * len(families), adjust or "none")

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The means and their intervals along the first of `names`, with a colour for the other names and `by`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, or that of `ax`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
        >>> res.emmeans("group").plot().axes[0].get_ylabel()
        'weight, with 95% interval'
        """
        from linmix.report.plots.means import draw

        return draw(self._table, self.response, self.alpha, ax)

    def _families(self, compared: bool = True) -> list[Ints]:
        """The table's rows in each level of `by`."""
        index = self._table.index
        codes = cell_codes((pd.factorize(index.get_level_values(name))[0] for name in self.by), len(index))
        families = [np.flatnonzero(codes == code) for code in pd.unique(codes)]
        if compared and max(map(len, families)) < 2:
            raise InputError(
                f"There is only one mean{' in each level of by=' * bool(self.by)}, so nothing to compare. "
                "Name a factor, or give a covariate several values with at=."
            )
        return families

    def _position(self, rows: Ints, level: Any) -> int:
        """Where a level of `names` stands among a family's rows."""
        parts = level if isinstance(level, tuple) else (level,)
        matches = np.full(len(rows), len(parts) == len(self.names) and all(map(pd.api.types.is_scalar, parts)))
        for name, part in zip(self.names, parts, strict=True) if matches.any() else ():
            matches &= match(pd.Index([part]), self._table.index.get_level_values(name)[rows]) == 0
        if not matches.any():
            known = self._table.index[rows].droplevel(list[Any](self.by)).tolist()
            raise InputError(f"{level!r} is not among the levels of {' and '.join(self.names)}: {some(known, 10)}.")
        return int(matches.argmax())

    def _coefficients(self, rows: Ints, name: Any, given: Any) -> Floats:
        if isinstance(given, Mapping | pd.Series):
            places = {self._position(rows, level): value for level, value in given.items()}
            given = [places.get(place, 0) for place in range(len(rows))]
        try:
            values = np.array(given, dtype=np.float64)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != rows.shape or not np.isfinite(values).all() or not values.any():
            raise InputError(
                f"The contrast {name!r} needs a number for each of {len(rows):,} means"
                f"{' in a level of by=' * bool(self.by)}, not all of them zero, but has {given!r}."
            )
        return values

    def _labels(self) -> Iterator[str]:
        words = []
        for name in self.names:
            levels = self._table.index.get_level_values(name)
            words.append([name * (levels.dtype.kind in "iuf") + word for word in as_text(levels, trim=True)])
        for label in map(" ".join, zip(*words, strict=True)):
            yield f"({label})" if " - " in label or " / " in label else label

    @property
    def _inverse(self) -> BackTransform | None:
        return inverse_of(self._tester.fits.problem.spec) if self._back else None

    def _differences(self, ends: Sequence[Ints], adjust: str) -> Contrasts:
        """From each family's (2, contrasts): the rows to subtract from, and those to subtract."""
        pairs = np.hstack(ends).T
        shape = len(pairs), len(self._table)
        C = sparse.csr_array((np.tile([1.0, -1.0], len(pairs)), pairs.flatten(), 2 * np.arange(len(pairs) + 1)), shape)
        words, sign = list(self._labels()), "/" if self._inverse and self._inverse.gives_ratios else "-"
        labels = [f"{words[first]} {sign} {words[second]}" for first, second in pairs.tolist()]
        return self._contrasts(C, labels, pairs[:, 0], [each.shape[1] for each in ends], adjust)

    def _contrasts(
        self, C: sparse.csr_array, labels: list[Any], beside: Ints, sizes: list[int], adjust: str
    ) -> Contrasts:
        """`beside` holds, for each contrast, a row of the means in its level of `by`."""
        C.eliminate_zeros()
        families = np.split(np.arange(len(labels)), np.cumsum(sizes)[:-1])
        estimates, tests = adjusted_tests(self._functions, C, self._tester, families, adjust, self.alpha)
        columns = estimates._asdict() | tests
        notes = [*self._grid_notes, _method_note(self._functions.combined(C), self._tester, self.alpha)]
        if inverse := self._inverse:
            columns = inverse(columns) if inverse.gives_ratios else columns
            subject = "Estimates are ratios, tested" if inverse.gives_ratios else "Contrasts are"
            notes.append(f"{subject} on the scale of {self._tester.fits.problem.spec.response}.")
        if max(sizes) > 1:
            within = f" within each level of {' and '.join(self.by)}" * bool(self.by)
            notes.append(f"{_ADJUSTED[adjust]}{within}." if adjust != "none" else "Not adjusted for multiplicity.")
        if (estimates.se == 0).any():
            notes.append("A contrast that the form of the model fixes has no standard error and no test.")
        levels = [self._table.index.get_level_values(name)[beside] for name in self.by]
        return Contrasts(*_marked(columns, _index(["contrast", *self.by], [labels, *levels]), notes))


def _index(names: list[str], arrays: Sequence[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_arrays(arrays, names=names)
    return pd.Index(arrays[0], name=names[0], tupleize_cols=False) if names else pd.Index(["overall"])


def _marked(columns: dict[str, Any], index: pd.Index, notes: list[str]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    if (lost := np.isnan(columns["estimate"])).any():
        columns = columns | {"estimable": ~lost}
        notes = [*notes, "NaN marks what is not estimable: it needs a cell with no rows, or a collinear column."]
    return pd.DataFrame(columns, index=index), tuple(notes)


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


def _method_note(functions: LinearFunctions, tester: Tester, alpha: float) -> str:
    name = tester.method.describe(functions.X[functions.estimable] @ tester.fits.problem.basis.fixed)
    return f"Intervals cover {100 * (1 - alpha):g}%{name and f', with {name}'}."


def reference_grid(design: Design, names: Any, by: Any, at: Any, weights: str) -> ReferenceGrid:
    """The grid that the arguments of `emmeans` describe."""
    check_choice("weights", weights, ("equal", "proportional"))
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must be a dict from columns to values, such as {{'dose': [1, 2]}}, not {at!r}.")
    names, by = ([] if given is None else as_list(given) for given in (names, by))
    return ReferenceGrid(design, names, by, at or {}, weights == "proportional")


def marginal_means(
    grid: ReferenceGrid, trend: Trend | None, null: NullSpace, tester: Tester, alpha: float, back: bool = False
) -> Means:
    """`back` asks for the scale of the response."""
    check_alpha(alpha)
    spec = grid.design.spec
    X, offset = averages(grid, trend)
    functions = LinearFunctions(X, offset, null.gaps(X))
    means = functions.estimates(tester)
    half = t_quantiles(means.df, alpha) * means.se
    columns = means._asdict() | {"lower": means.estimate - half, "upper": means.estimate + half}
    about = tuple(_grid_notes(grid))
    response, notes = str(spec.response), [*about, _method_note(functions, tester, alpha)]
    if back and (inverse := inverse_of(spec)):
        notes = [*notes, f"Back-transformed from {response} to {inverse.response}."]
        columns, response = inverse(columns), inverse.response
    if trend is not None:
        response = f"slope of {response} on {trend.name}"
    index = _index(grid.targets, [grid.axes[name].labels[grid.rows[name]] for name in grid.targets])
    names, within = tuple(grid.names), tuple(grid.by)
    return Means(*_marked(columns, index, notes), names, within, response, alpha, functions, tester, back, about)
