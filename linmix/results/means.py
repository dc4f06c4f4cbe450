"""Marginal means, slopes and their contrasts, which are one kind of object."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmix.arguments import check_choice, check_flag
from linmix.arrays import Floats, Ints
from linmix.design.grid_averages import check_size
from linmix.exceptions import InputError, some
from linmix.inference.prediction import contrast_sets
from linmix.inference.prediction.back_transforms import BackTransform, back_transformed, of_combinations
from linmix.inference.prediction.contrast_sets import ContrastSet
from linmix.inference.prediction.effect_size import TotalSD, standardised
from linmix.inference.prediction.grid_places import GridPlaces
from linmix.inference.prediction.hypotheses import Hypothesis
from linmix.inference.prediction.labelled_rows import LabelledRows
from linmix.inference.prediction.letters import letters_by_family
from linmix.inference.prediction.linear_functions import LinearEstimates, LinearFunctions, check_correlated
from linmix.inference.prediction.multiplicity import ADJUSTMENTS, Families, are_all_pairs
from linmix.pickling import PicklesWithVersion
from linmix.report.document import Section
from linmix.report.render import Report
from linmix.report.result_table import ResultTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DEFAULT_ADJUSTMENTS = {"control": "dunnett", "poly": "none", "consecutive": "mvt", "effect": "fdr"}
_NOT_ESTIMABLE = "NaN marks what is not estimable: it needs a cell with no rows, or a collinear column."

Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class Means(Report, PicklesWithVersion):
    """Marginal means or slopes, as `Results.emmeans` and `Results.emtrends` return them, or contrasts of those.

    They print as their table, and have its `as_text`, `as_html` and `as_latex`.

    Attributes
    ----------
    table : DataFrame
        `estimate`, `se`, `df`, `lower` and `upper` for each row. Contrasts and tested means also have `t` and `p`.
    names, by : tuple of str
        The levels of the table's index. Contrasts compare `names` within each level of `by`.
    response : str
        What the estimates are of, as a label.
    alpha : float
        The intervals cover 1 − α.
    notes : tuple of str
        What was averaged over, where the covariates stand, and how the rows were tested and adjusted.
    L : DataFrame
        Each row's coefficients on the fixed effects.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
    >>> res.emmeans("group").table["estimate"].round(3).to_dict()
    {'ctrl': 5.032, 'trt1': 4.661, 'trt2': 5.526}
    """

    alpha: float
    _rows: LabelledRows
    _functions: LinearFunctions
    _estimates: LinearEstimates  # on the scale of the fit
    _back: BackTransform
    _total_sd: TotalSD
    _places: GridPlaces
    _inherited_notes: tuple[str, ...]  # those that hold for contrasts of these rows too
    _hypothesis: Hypothesis | None = None  # without one, the table has no tests
    _adjust: str = "none"  # as it was asked for

    @property
    def names(self) -> tuple[str, ...]:
        """The levels of the table's index that contrasts compare."""
        return self._rows.names

    @property
    def by(self) -> tuple[str, ...]:
        """The levels of the table's index that make the families."""
        return self._rows.by

    @property
    def response(self) -> str:
        """What the estimates are of, as a label."""
        return self._back.response

    @property
    def table(self) -> pd.DataFrame:
        """A frame. If some row is not estimable, it holds NaN and a column `estimable` says so."""
        return self._frame(self._columns, self.notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences under the table."""
        method = self._functions.describe()
        intervals = "One-sided intervals" if self._families.sides == 1 else "Intervals"
        notes = [
            *self._inherited_notes,
            f"{intervals} cover {100 * (1 - self.alpha):g}%{method and f', with {method}'}.",
            self._back.note,
            *(() if self._hypothesis is None else self._test_notes(self._hypothesis)),
            _NOT_ESTIMABLE * bool(np.isnan(self._estimates.estimate).any()),
        ]
        return tuple(filter(None, notes))

    @property
    def L(self) -> pd.DataFrame:
        """The rows' coefficients. On the scale of the fit, the estimates are `L @ params` and any offset."""
        functions, coefficients = self._functions, self._functions.coefficients
        values = np.where(functions.estimable[:, None], functions.X[:, coefficients.kept], np.nan)
        return pd.DataFrame(values, self._rows.index.copy(), list(coefficients.names))

    def cov(self) -> pd.DataFrame:
        """The covariance of the table's estimates. Back-transformed ones have the delta method's.

        Returns
        -------
        DataFrame
            A row and a column for each row of the table, with the squares of `se` on the diagonal.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
        >>> res.emmeans("group").pairs().cov().iloc[0].round(4).tolist()
        [0.0777, 0.0389, -0.0389]
        """
        (estimate, se, _), index = self._estimates, self._rows.index
        check_correlated(len(se))
        correlation, varies = np.zeros((len(se), len(se))), np.flatnonzero(se > 0)
        if len(varies):
            correlation[np.ix_(varies, varies)] = self._functions.correlation(varies)
        correlation[np.isinf(se) | np.isinf(se)[:, None]] = np.nan  # as under separation
        signed_se = se * self._back.slope(estimate)
        return pd.DataFrame(correlation * np.outer(signed_se, signed_se), index.copy(), index.copy())

    def test(
        self,
        null: float = 0,
        side: str = "two-sided",
        margin: float | None = None,
        by: Names = None,
        adjust: str | None = None,
    ) -> Means:
        """Test each row: for a difference from a value, for non-inferiority, or for equivalence.

        Parameters
        ----------
        null : float
            The value to test against. Like `side` and `margin` it is on the scale of the fit, so for a ratio of 0.8
            pass `np.log(0.8)`.
        side : {"two-sided", "greater", "less"}
            The alternative. A one-sided test gets a one-sided interval.
        margin : float, optional
            Test equivalence within `null` ± `margin`, by two one-sided tests. With `side="greater"`, test that the
            value is above `null` − `margin`, and with `"less"` that it is below `null` + `margin`.
        by : str or list of str, optional
            The levels of the index that make the families: `[]` for one family. By default, as they are.
        adjust : {"tukey", "dunnett", "mvt", "sidak", "holm", "fdr", "bonferroni", "none"}, optional
            For the p-values and the intervals alike. By default the rows keep their adjustment, and means have none.

        Returns
        -------
        Means
            The same rows, with `t` and `p`.

        References
        ----------
        Schuirmann (1987). A comparison of the two one-sided tests procedure and the power approach for assessing the
        equivalence of average bioavailability. Journal of Pharmacokinetics and Biopharmaceutics 15, 657-680.

        Benjamini and Hochberg (1995). Controlling the false discovery rate. Journal of the Royal Statistical Society B
        57, 289-300.

        Examples
        --------
        >>> import linmix
        >>> means = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).emmeans("group")
        >>> means.test(null=5, side="greater").table["p"].round(3).to_dict()
        {'ctrl': 0.436, 'trt1': 0.952, 'trt2': 0.006}
        """
        check_choice("adjust", adjust, (None, *ADJUSTMENTS))
        hypothesis, rows = Hypothesis(null, side, margin), self._rows.regrouped(by)
        return replace(self, _rows=rows, _hypothesis=hypothesis, _adjust=adjust or self._adjust)

    def pairs(self, adjust: str = "tukey", reverse: bool = False, *, by: Names = None) -> Means:
        """Every difference of two rows, within each level of `by`.

        Parameters
        ----------
        adjust : {"tukey", "dunnett", "mvt", "sidak", "holm", "fdr", "bonferroni", "none"}
            For the p-values and the intervals alike. Each level of `by` is a family of its own.
        reverse : bool
            Later levels less earlier ones, in place of earlier less later.
        by : str or list of str, optional
            As in `test`. On contrasts, `by="contrast"` gives differences of differences.

        Returns
        -------
        Means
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
        check_choice("adjust", adjust, tuple(ADJUSTMENTS))
        check_flag("reverse", reverse)
        rows, operator = self._rows.regrouped(by), self._back.of_contrasts().operator
        rows.need_comparison()
        check_size(sum(len(each) * (len(each) - 1) // 2 for each in rows.families), self._functions.X.shape[1], "pairs")
        sets = [contrast_sets.pairwise(rows.words(family), operator, reverse) for family in rows.families]
        return self._contrasts(rows, sets, adjust)

    def contrast(
        self, which: str | Mapping[Any, Any], ref: Any = None, adjust: str | None = None, *, by: Names = None
    ) -> Means:
        """A named set of contrasts, or your own, within each level of `by`.

        Parameters
        ----------
        which : {"control", "poly", "consecutive", "effect"} or dict
            Each level against a control; polynomial trends over equally spaced levels; each level less the one before;
            or each less the mean of all. A dict gives each contrast's name and coefficients: a list in the order of
            the table, or a dict by level. On the response's scale, coefficients that all sum to zero give ratios,
            those that all sum to one give means, and any others stay on the scale of the fit.
        ref : optional
            The control's level, which is a tuple if there are several `names`. By default it is the first.
        adjust : str, optional
            As in `pairs`. By default "dunnett" for "control", "mvt" for "consecutive", "fdr" for "effect", and
            otherwise "none".
        by : str or list of str, optional
            As in `test`.

        Returns
        -------
        Means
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
        check_choice("adjust", adjust, (None, *ADJUSTMENTS))
        if not (which in _DEFAULT_ADJUSTMENTS if isinstance(which, str) else isinstance(which, Mapping) and which):
            raise InputError(
                "contrast takes 'control', 'poly', 'consecutive', 'effect', or a dict from names to coefficients, "
                f"not {which!r}. For every difference of two, call pairs()."
            )
        if ref is not None and which != "control":
            raise InputError("ref= names the control of contrast('control'), and has no use with other contrasts.")
        rows, operator = self._rows.regrouped(by), self._back.of_contrasts().operator
        if not isinstance(which, str):
            own = (np.array([rows.coefficients(family, *item) for item in which.items()]) for family in rows.families)
            return self._contrasts(rows, [ContrastSet.of(each, list(which)) for each in own], adjust or "none")
        rows.need_comparison()

        def named_set(family: Ints) -> ContrastSet:
            if which == "poly":
                return contrast_sets.polynomials(len(family))
            if which == "effect":
                check_size(len(rows.index), len(family), "effects")
                return contrast_sets.effects(rows.words(family))
            if which == "consecutive":
                return contrast_sets.consecutive(rows.words(family), operator)
            control = 0 if ref is None else rows.position(family, ref)
            return contrast_sets.against_control(rows.words(family), operator, control)

        spacing = []
        if which == "poly":
            order = some(rows.words(rows.families[0]), 10)
            spacing.append(f"The levels of {' and '.join(rows.names)} count as equally spaced, in the order {order}.")
        sets = [named_set(family) for family in rows.families]
        return self._contrasts(rows, sets, adjust or _DEFAULT_ADJUSTMENTS[which], spacing)

    def joint_test(self, by: Names = None) -> pd.DataFrame:
        """An F test in each level of `by`: that the means or slopes are equal, or that the contrasts are all zero.

        Parameters
        ----------
        by : str or list of str, optional
            As in `test`.

        Returns
        -------
        DataFrame
            `num_df`, `den_df`, `F` and `p`. What is not estimable is left out, and `num_df` is then smaller.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("yield ~ factor(nitro) * Variety + (1 | Block/Variety)", linmix.datasets.load("Oats"))
        >>> res.emmeans("nitro", by="Variety").joint_test()["F"].round(2).to_dict()
        {'Golden Rain': 13.02, 'Marvellous': 9.95, 'Victory': 15.32}
        """
        rows, functions = self._rows.regrouped(by), self._functions
        families, claim = rows.families, "contrasts are zero"
        if not rows.are_contrasts:
            rows.need_comparison()
            pairs = [functions.comparable_order(family) for family in families]
            functions = functions.differences(np.vstack([np.c_[each[1:], each[:-1]] for each in pairs]))
            families = np.split(np.arange(len(functions.X)), np.cumsum([len(each) - 1 for each in pairs])[:-1])
            claim = f"levels of {' and '.join(rows.names)} do not differ"
        estimable = functions.estimable
        tests = zip(*(functions.f_test(family[estimable[family]]) for family in families), strict=True)
        notes = [*self._inherited_notes, f"Each F tests that the {claim}."]
        if not estimable.all():
            notes.append("What is not estimable is left out of the tests.")
        return _table(dict(zip(("num_df", "den_df", "F", "p"), tests, strict=True)), rows.family_index, notes)

    def effect_size(self) -> pd.DataFrame:
        """Cohen's d: each row on the scale of the fit, over the total SD of the random effects and the residual.

        Where the residual variance differs between visits or groups, each row has that of its own.
        A generalised fit has both on the scale of its link, with the residual variance that `Results.r2` uses.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `lower` and `upper`. The intervals allow for the error of the SD, and are not adjusted
            for multiplicity. If the rows differ in their SD, `sd` gives it.

        References
        ----------
        Westfall, Kenny and Judd (2014). Statistical power and optimal design in experiments in which samples of
        participants respond to samples of stimuli. Journal of Experimental Psychology: General 143, 2020-2045.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
        >>> res.emmeans("group").pairs().effect_size()["estimate"].round(2).to_dict()
        {'ctrl - trt1': 0.6, 'ctrl - trt2': -0.79, 'trt1 - trt2': -1.39}
        """
        sd, df = self._total_sd(self._places)
        columns = standardised(self._estimates, sd, df, self.alpha)
        unit = f"which is {sd[0]:.4g}" + f" on {df[0]:.1f} df" * bool(df[0] < np.inf)
        if not np.allclose(sd, sd[0], 1e-9, 0):
            columns, unit = columns | {"sd": sd}, "which is that of the visits or groups in each row"
        notes = [
            *self._inherited_notes,
            f"Cohen's d, in units of the total SD, {unit}.",
            f"Intervals cover {100 * (1 - self.alpha):g}% each.",
        ]
        if not self._rows.are_contrasts:
            notes.append("These are distances from zero. For differences, call pairs() first.")
        if self._back.operator == "/":
            notes.append("A row named a / b holds the difference a - b on the scale of the fit, over that SD.")
        return self._frame(columns, notes)

    def letters(self, adjust: str = "tukey", *, by: Names = None) -> pd.DataFrame:
        """The table with a compact letter display: two rows of a family share a letter unless they differ at `alpha`.

        Parameters
        ----------
        adjust : str
            For the tests of the pairs, as in `pairs`.
        by : str or list of str, optional
            As in `test`.

        Returns
        -------
        DataFrame
            The table, with a column `letters`. The lowest estimate of each family has "a".

        References
        ----------
        Piepho (2004). An algorithm for a letter-based representation of all-pairwise comparisons. Journal of
        Computational and Graphical Statistics 13, 456-466.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
        >>> res.emmeans("group").letters()["letters"].to_dict()
        {'ctrl': 'ab', 'trt1': 'a', 'trt2': 'b'}
        """
        rows, pairs, estimate = self._rows.regrouped(by), self.pairs(adjust, by=by), self._columns["estimate"]
        differs = pairs._tests(Hypothesis())["p"] < self.alpha
        estimate = np.where(np.isinf(self._estimates.se), np.nan, estimate)  # what has no test gets no letter
        letters = letters_by_family(estimate, differs, rows.families)
        within = f" within a level of {' and '.join(rows.by)}" * bool(rows.by)
        by_method = f"adjusted by {ADJUSTMENTS[adjust].name}" if adjust != "none" else "not adjusted for multiplicity"
        note = (
            f"Rows{within} share a letter unless they differ at {self.alpha:g}, {by_method}. "
            "A shared letter does not show that they are equal."
        )
        return self._frame(self._columns | {"letters": letters}, [*self.notes, note])

    def plot(self, *, panels: Names = None, ax: Axes | None = None) -> Figure:
        """The rows and their intervals along the first level of the index: error bars, or a band along a covariate.

        Parameters
        ----------
        panels : str or list of str, optional
            The levels of the index that get panels, while the others get colours. By default the third and later ones,
            unless `ax` is given.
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

        limits = np.column_stack([self._columns[name] for name in ("estimate", "lower", "upper")])
        guides = np.empty(0) if self._hypothesis is None else self._hypothesis.bounds(self._back)
        difference = "contrast of " if self._back.operator == "-" else "ratio of "
        label = f"{difference * self._rows.are_contrasts}{self.response}, with {100 * (1 - self.alpha):g}% interval"
        return draw(self._rows, limits, label, guides[np.isfinite(guides)].tolist(), panels, ax)

    def _sections(self) -> list[Section]:
        return self._frame(self._columns, self.notes)._sections()

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self._frame(self._columns, self.notes)._repr_html_()

    def _contrasts(
        self, rows: LabelledRows, sets: Sequence[ContrastSet], adjust: str, notes: Sequence[str] = ()
    ) -> Means:
        """From a set of contrasts for each family of `rows`."""
        contrasts, C = rows.contrasted(sets)
        functions, back = self._functions.combined(C), of_combinations(self._back, C.sum(1))
        estimates, places = functions.estimates(), self._places.combined(C)
        inherited = (*self._inherited_notes, *notes)
        return Means(
            self.alpha, contrasts, functions, estimates, back, self._total_sd, places, inherited, Hypothesis(), adjust
        )

    @cached_property
    def _families(self) -> Families:
        """A row that is not estimable, or that the model fixes, has no test and does not count in its family."""
        hypothesis, adjust, rows = self._hypothesis or Hypothesis(), self._adjust, self._rows
        if adjust == "tukey" and not (hypothesis.tails == 2 and are_all_pairs(rows.ends, rows.families)):
            adjust = "sidak"
        if adjust in ("dunnett", "mvt") and hypothesis.is_equivalence:  # the signs of the correlations are unknown
            adjust = "sidak"
        tested = (self._estimates.se > 0) & (self._estimates.se < np.inf) & ~np.isnan(self._estimates.df)
        members = [each for family in rows.families if len(each := family[tested[family]]) > 1]
        return Families(self._functions, self._estimates.df, members, adjust, 2 - abs(hypothesis.direction), rows.ends)

    def _tests(self, hypothesis: Hypothesis) -> dict[str, Floats]:
        t, evidence = hypothesis.statistics(self._estimates.estimate, self._estimates.se)
        return {"t": t, "p": self._families.pvalues(evidence, hypothesis.tails)}

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        (estimate, se, _), hypothesis = self._estimates, self._hypothesis
        half, direction = self._families.quantiles(self.alpha) * se, hypothesis.direction if hypothesis else 0
        limits = {
            "lower": estimate - (np.inf if direction < 0 else half),
            "upper": estimate + (np.inf if direction > 0 else half),
        }
        tests = self._tests(hypothesis) if hypothesis else {}
        return back_transformed(self._back, self._estimates._asdict() | limits | tests)

    def _test_notes(self, hypothesis: Hypothesis) -> Iterator[str]:
        yield hypothesis.note(self._back)
        used, levels = self._families.adjust, " and ".join(self.by)
        if used == "none":
            yield "Not adjusted for multiplicity." * (len(self._rows.index) > 1)
        elif not self._families.tested:
            if len(self._rows.families) > 1:
                advice = "To adjust across them, call test(by=[])."
                yield f"Each level of {levels} has one test, so p is not adjusted. {advice}"
        else:
            yield f"{ADJUSTMENTS[used].note}{levels and f' within each level of {levels}'}."
            if used != self._adjust:
                is_tukey = self._adjust == "tukey"
                scope = "two-sided tests of one full set of pairs" if is_tukey else "tests of differences"
                yield f"That takes the place of {ADJUSTMENTS[self._adjust].name}, which is only for {scope}."
        if np.isinf(self._estimates.se).any():
            yield "A row with an infinite standard error has no finite estimate, and no test. Use a likelihood ratio."
        if (self._estimates.se == 0).any():
            yield "A row that the form of the model fixes has no standard error and no test."

    def _frame(self, columns: dict[str, Any], notes: Sequence[str]) -> ResultTable:
        if (lost := np.isnan(self._estimates.estimate)).any():
            columns = columns | {"estimable": ~lost}
        return _table(columns, self._rows.index, notes)


def _table(columns: dict[str, Any], index: pd.Index, notes: Sequence[str]) -> ResultTable:
    return ResultTable.of(pd.DataFrame(columns, index=index.copy(), copy=True), notes)
