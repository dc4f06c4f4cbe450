"""What `fit_many` returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.derived import with_named_response
from linmix.design.responses import Responses
from linmix.exceptions import InputError, some, warn
from linmix.fitting.components import component_keys, component_values
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.refits import Reader, Readings, on_rows
from linmix.inference.family_notes import overdispersion, overdispersion_note
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.choice import check_ddf, choose_tester, model_tester
from linmix.inference.fixed.testers import F_COLUMNS, T_COLUMNS
from linmix.inference.notes import unidentified
from linmix.inference.prediction.multiplicity import benjamini_hochberg
from linmix.many.patterns import Labels, PatternFits, Tabulate, fit_patterns
from linmix.pickling import PicklesWithVersion
from linmix.report.result_table import ResultTable
from linmix.results.results import Results, with_warnings

STATUS = ("llf", "aic", "bic", "sigma", "is_singular")


class ManyResults(PicklesWithVersion):
    """One model fitted to many responses. Its tables are long, with the responses in the order of Y.

    A response that could not be fitted has NaN in every table, and the reason in the column `note`. `[name]` gives the
    full result of one response, `len` counts them, and iterating gives their names.

    Attributes
    ----------
    status : DataFrame
        A row per response, with its criteria and whether it converged.
    varcorr : DataFrame
        The variance components of every response.

    Examples
    --------
    >>> import linmix
    >>> data = linmix.datasets.load("sleepstudy").eval("Speed = 1000 / Reaction")
    >>> many = linmix.fit_many("~ Days + (Days | Subject)", data, ["Reaction", "Speed"])
    >>> list(many), many["Speed"].formula
    (['Reaction', 'Speed'], 'Speed ~ Days + (Days | Subject)')
    """

    def __init__(self, template: Fit, responses: Responses, executor: Any, progress: bool | None) -> None:
        self._template, self._responses, self._progress = template, responses, progress
        self._labels, self._parts = (
            _estimates(template)[0],
            fit_patterns(template, responses, _estimates, executor, progress, mix=True),
        )
        doubts = list(unidentified(template))
        if places := sorted(i for part in self._parts for i in part.readings.fitted[~part.readings.converged]):
            doubts.append(f"The fits of {some(responses.names[places].tolist())} did not converge: see `status`.")
        self._doubts = dict(sorted(item for part in self._parts for item in _family_doubts(template, part.readings)))
        if self._doubts:
            names = some(responses.names[list(self._doubts)].tolist())
            doubts.append(f"The fits of {names} show overdispersion or separation: see the column `note`.")
        warn(*doubts)

    def __len__(self) -> int:
        return len(self._responses.names)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._responses.names)

    def __getitem__(self, name: Any) -> Results:
        """The result that `fit` gives for this response. One that could not be fitted raises its reason."""
        responses, problem = self._responses, self._template.problem
        if not pd.api.types.is_hashable(name) or not isinstance(place := responses.names.get_loc(name), int):
            raise KeyError(name)
        if place in responses.unreadable:
            raise InputError(responses.unreadable[place])
        y = responses.values[place]
        observed = ~np.isnan(y)
        problem = on_rows(problem, observed)
        design = with_named_response(problem.design.with_response(y[observed]), str(name), responses.labels.get(place))
        return with_warnings(Fit.of(replace(problem, design=design), self._template.reml, self._progress))

    def coef_table(self, *, executor: Any = None, ddf: str | None = None, **robust: Any) -> pd.DataFrame:
        """A t test of each fixed effect of each response. Any test but the default takes new fits.

        Parameters
        ----------
        executor : concurrent.futures.Executor or distributed.Client, optional
            Where chunks of responses are fitted. By default, in this process.
        ddf : {None, "satterthwaite", "kenward-roger"}
            As in `Results.coef_table`.
        **robust
            `robust` and `cluster`, as in `Results.coef_table`.

        Returns
        -------
        DataFrame
            `response`, `term`, the columns of a fit's `coef_table`, `q` and `note`. `q` is Benjamini and Hochberg's
            adjustment of `p` among the responses, for each term apart.

        References
        ----------
        Benjamini and Hochberg (1995). Controlling the false discovery rate: a practical and powerful approach to
        multiple testing. Journal of the Royal Statistical Society B 57, 289-300.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("sleepstudy").eval("Speed = 1000 / Reaction")
        >>> many = linmix.fit_many("~ Days + (Days | Subject)", data, ["Reaction", "Speed"])
        >>> many.coef_table().query("term == 'Days'")[["response", "t"]].round(2)
           response     t
        1  Reaction  6.77
        3     Speed -7.16
        """
        check_ddf(ddf)
        if robust or ddf is not None:
            tabulate = partial(_robust_tests, ddf, robust) if robust else partial(_t_tests, ddf)
            return self._refitted(tabulate, T_COLUMNS, executor)
        return _with_q(self._table(self._parts, self._labels, 0, T_COLUMNS))

    def anova(self, type: int | str | None = None, *, executor: Any = None, ddf: str | None = None) -> pd.DataFrame:
        """An F test of each fixed term of each response. It takes new fits.

        Parameters
        ----------
        type, ddf
            As in `Results.anova`.
        executor : concurrent.futures.Executor or distributed.Client, optional
            Where chunks of responses are fitted. By default, in this process.

        Returns
        -------
        DataFrame
            `response`, `term`, the columns of a fit's `anova`, and `q` and `note` as in `coef_table`.

        References
        ----------
        Benjamini and Hochberg (1995). Controlling the false discovery rate: a practical and powerful approach to
        multiple testing. Journal of the Royal Statistical Society B 57, 289-300.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("sleepstudy").eval("Speed = 1000 / Reaction")
        >>> many = linmix.fit_many("~ Days + (Days | Subject)", data, ["Reaction", "Speed"])
        >>> many.anova()[["response", "term", "F"]].round(2)
           response  term      F
        0  Reaction  Days  45.85
        1     Speed  Days  51.27
        """
        check_ddf(ddf)
        return self._refitted(partial(_f_tests, type, ddf), F_COLUMNS, executor)

    @property
    def varcorr(self) -> pd.DataFrame:
        """`response`, the columns of a fit's `varcorr`, and `note`."""
        return self._table(self._parts, self._labels, 1, ("vcov", "sdcor"))

    @property
    def status(self) -> pd.DataFrame:
        """A row per response: `nobs`, `llf`, `aic`, `bic`, `sigma`, `is_singular`, `converged` and `note`."""
        table = self._table(self._parts, self._labels, 2, STATUS).set_index("response")
        table.insert(0, "nobs", np.count_nonzero(~np.isnan(self._responses.values), axis=1))
        converged = np.zeros(len(self), dtype=bool)
        for part in self._parts:
            converged[part.readings.fitted] = part.readings.converged
        table.insert(len(table.columns) - 1, "converged", converged)
        return table.assign(is_singular=table.is_singular == 1)

    def __repr__(self) -> str:
        status = self.status
        return (
            f"{len(self):,} responses {self._template.spec.formula.strip()}\n"
            f"{status.converged.sum():,} fitted, of which {(status.converged & status.is_singular).sum():,} singular; "
            f"{(~status.converged).sum():,} failed"
        )

    def _refitted(self, tabulate: Tabulate, columns: Sequence[str], executor: Any) -> pd.DataFrame:
        labels = tabulate(self._template)[0]  # first, since it checks the options
        parts = fit_patterns(self._template, self._responses, tabulate, executor, self._progress)
        return _with_q(self._table(parts, labels, 0, columns))

    def _table(self, parts: list[PatternFits], usual: list[Labels], which: int, columns: Sequence[str]) -> pd.DataFrame:
        """Stack one table of every response. Those that were refused get the `usual` rows, with no numbers."""
        notes = np.full(len(self), None, dtype=object)
        blocks: list[tuple[Any, Labels, Floats]] = []  # places (B,), labels, values (B, rows, columns)
        refused: dict[int, str] = {}
        for readings, labels, note in parts:
            refused |= readings.refused
            notes[readings.fitted] = note
            notes[readings.fitted[~readings.converged]] = f"The fit did not converge. {note or ''}".strip()
            if len(readings.fitted):
                blocks.append((readings.fitted, labels[which], readings.values[which]))
        for place, doubt in self._doubts.items():
            notes[place] = f"{notes[place] or ''} {doubt}".strip()
        refused |= self._responses.unreadable
        places, rows = np.fromiter(refused, np.intp), max(map(len, usual[which].values()), default=1)
        notes[places] = list(refused.values())
        blocks.append((places, usual[which], np.full((len(places), rows, len(columns)), np.nan)))

        places = np.concatenate([at.repeat(values.shape[1]) for at, _, values in blocks])
        order = places.argsort(kind="stable")
        table: dict[str, Any] = {"response": self._responses.names[places[order]]}
        for key in usual[which]:
            tiled = [np.tile(np.array(labels[key], dtype=object), len(at)) for at, labels, _ in blocks]
            table[key] = np.concatenate(tiled)[order]
        numbers = np.concatenate([values.reshape(-1, len(columns)) for _, _, values in blocks])[order]
        table.update(zip(columns, numbers.T, strict=True))
        return ResultTable.of(pd.DataFrame({**table, "note": pd.Series(notes[places[order]], dtype=object)}))


def _with_q(table: pd.DataFrame) -> pd.DataFrame:
    p, q = table.p.to_numpy(), np.full(len(table), np.nan)
    for rows in table.groupby("term", sort=False).indices.values():
        rows = np.asarray(rows)[~np.isnan(p[rows])]
        q[rows] = benjamini_hochberg(p[rows])
    table.insert(len(table.columns) - 1, "q", q)
    return table


def _estimates(template: Fit) -> tuple[list[Labels], Reader]:
    """The default tables: the coefficients, `varcorr` and `status`. After them comes any overdispersion."""

    def read(fits: Fits) -> list[Floats]:
        deviance, sigma = fits.deviance, fits.reported_scale**0.5 * (np.nan if fits.problem.family else 1)
        columns = -deviance / 2, fits.aic(deviance), fits.bic(deviance), sigma, fits.is_singular
        status = np.stack(columns, 1, dtype=np.float64)[:, None]
        ratios = [] if fits.family is None else [overdispersion(fits.family)]
        return [model_tester(fits).coefficients(), np.stack(component_values(fits), 2), status, *ratios]

    return [{"term": template.names}, component_keys(template.problem), {}], read


def _family_doubts(template: Fit, readings: Readings) -> Iterator[tuple[int, str]]:
    """The places of the generalised fits whose numbers are in doubt, each with its note."""
    if (call := template.problem.family) is None or not readings.values:
        return
    coefficients, *_, ratios = readings.values
    runs_off = np.isinf(coefficients[..., T_COLUMNS.index("se")]).any(1)
    for i in np.flatnonzero(runs_off | (ratios > 1)):
        notes = ["There is separation: a coefficient whose standard error is infinite has no finite estimate."]
        notes = notes[: int(runs_off[i])] + ([overdispersion_note(call, ratios[i])] if ratios[i] > 1 else [])
        yield int(readings.fitted[i]), " ".join(notes)


def _t_tests(ddf: str | None, template: Fit) -> tuple[list[Labels], Reader]:
    return [{"term": template.names}], lambda fits: [model_tester(fits, ddf).coefficients()]


def _f_tests(type: int | str | None, ddf: str | None, template: Fit) -> tuple[list[Labels], Reader]:
    terms = TermSpaces(template).hypotheses(type)[0]
    return [{"term": list(terms)}], lambda fits: [model_tester(fits, ddf).f_tests(list(terms.values()))]


def _robust_tests(ddf: str | None, robust: dict[str, Any], template: Fit) -> tuple[list[Labels], Reader]:
    """Robust tests read the rows, and so are made for one fit at a time."""
    choose_tester(template, ddf, **robust)  # which refuses options that this model cannot have

    def read(fits: Fits) -> list[Floats]:
        return [np.vstack([choose_tester(Fit(fits.member(i)), ddf, **robust).coefficients() for i in range(len(fits))])]

    return [{"term": template.names}], read
