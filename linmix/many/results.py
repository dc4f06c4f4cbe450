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
from linmix.fitting.refits import Reader, on_rows
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.choice import check_ddf, model_tester
from linmix.inference.fixed.testers import F_COLUMNS, T_COLUMNS
from linmix.inference.notes import unidentified
from linmix.many.patterns import Labels, Part, Tabulate, fit_patterns
from linmix.pickling import PicklesWithVersion
from linmix.results.results import Results, with_warnings

STATUS = ("nobs", "llf", "aic", "bic", "sigma", "is_singular")


class ManyResults(PicklesWithVersion):
    """One model fitted to many responses. Its tables are long, with the responses in the order of Y.

    A response that could not be fitted has NaN in every table, and the reason in the column `note`. `[name]` gives the
    full result of one response, `len` counts them, and iterating gives their names.
    """

    def __init__(self, template: Fit, responses: Responses, executor: Any, progress: bool | None) -> None:
        self._like, self._responses, self._progress = template, responses, progress
        self._parts = fit_patterns(template, responses, _estimates, executor, progress)
        doubts = list(unidentified(template))
        if places := sorted(i for part in self._parts for i in part.readings.fitted[~part.readings.converged]):
            doubts.append(f"The fits of {some(responses.names[places].tolist())} did not converge: see `status`.")
        warn(*doubts)

    def __len__(self) -> int:
        return len(self._responses.names)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._responses.names)

    def __getitem__(self, name: Any) -> Results:
        """The result that `fit` gives for this response. One that could not be fitted raises its reason."""
        responses, problem = self._responses, self._like.problem
        if not pd.api.types.is_hashable(name) or not isinstance(place := responses.names.get_loc(name), int):
            raise KeyError(name)
        if place in responses.unreadable:
            raise InputError(responses.unreadable[place])
        y = responses.values[place]
        observed = ~np.isnan(y)
        problem = on_rows(problem, observed)
        design = with_named_response(problem.design.with_response(y[observed]), str(name))
        return with_warnings(Fit.of(replace(problem, design=design), self._like.reml, self._progress))

    def coef_table(self, *, executor: Any = None, ddf: str | None = None, **robust: Any) -> pd.DataFrame:
        """`response`, `term`, the columns of a fit's `coef_table`, `q` and `note`.

        `q` is Benjamini and Hochberg's adjustment of `p` among the responses, for each term apart. `ddf`, `robust` and
        `cluster` are as in a fit's `coef_table`. Any but their defaults take new fits, by the `executor`.
        """
        check_ddf(ddf)
        if robust:
            return self._again(partial(_each_coef_table, {"ddf": ddf, **robust}), T_COLUMNS, executor)
        if ddf is not None:
            return self._again(partial(_coef_table, ddf), T_COLUMNS, executor)
        return _with_q(self._table(self._parts, _estimates(self._like)[0], 0, T_COLUMNS))

    def anova(self, type: int | None = None, *, executor: Any = None, ddf: str | None = None) -> pd.DataFrame:
        """`response`, `term`, the columns of a fit's `anova`, `q` and `note`. It takes new fits, by the `executor`."""
        check_ddf(ddf)
        return self._again(partial(_anova, type, ddf), F_COLUMNS, executor)

    @property
    def varcorr(self) -> pd.DataFrame:
        """`response`, the columns of a fit's `varcorr`, and `note`."""
        return self._table(self._parts, _estimates(self._like)[0], 1, ("vcov", "sdcor"))

    @property
    def status(self) -> pd.DataFrame:
        """A row per response: `nobs`, `llf`, `aic`, `bic`, `sigma`, `is_singular`, `converged` and `note`."""
        table = self._table(self._parts, _estimates(self._like)[0], 2, STATUS).set_index("response")
        converged = np.zeros(len(self), dtype=bool)
        for part in self._parts:
            converged[part.readings.fitted] = part.readings.converged
        table.insert(len(STATUS), "converged", converged)
        return table.assign(
            nobs=[np.count_nonzero(y == y) for y in self._responses.values], is_singular=table.is_singular == 1
        )

    def __repr__(self) -> str:
        status = self.status
        return (
            f"{len(self):,} responses {self._like.spec.formula.strip()}\n"
            f"{status.converged.sum():,} fitted, of which {(status.converged & status.is_singular).sum():,} singular; "
            f"{(~status.converged).sum():,} failed"
        )

    def _again(self, tabulate: Tabulate, columns: Sequence[str], executor: Any) -> pd.DataFrame:
        labels = tabulate(self._like)[0]
        parts = fit_patterns(self._like, self._responses, tabulate, executor, self._progress)
        return _with_q(self._table(parts, labels, 0, columns))

    def _table(self, parts: list[Part], usual: list[Labels], which: int, columns: Sequence[str]) -> pd.DataFrame:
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
        return pd.DataFrame({**table, "note": pd.Series(notes[places[order]], dtype=object)})


def _with_q(table: pd.DataFrame) -> pd.DataFrame:
    p, q = table.p.to_numpy(), np.full(len(table), np.nan)
    for rows in table.groupby("term", sort=False).indices.values():
        rows = np.asarray(rows)[~np.isnan(p[rows])]
        q[rows] = benjamini_hochberg(p[rows])
    table.insert(len(table.columns) - 1, "q", q)
    return table


def benjamini_hochberg(p: Floats) -> Floats:
    """As `scipy.stats.false_discovery_control`, whose import takes longer than thousands of fits."""
    falling, q = p.argsort()[::-1], np.empty(len(p))
    q[falling] = np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))
    return q


def _estimates(template: Fit) -> tuple[list[Labels], Reader]:
    """The default tables: the coefficients, `varcorr` and `status`."""

    def read(fits: Fits) -> list[Floats]:
        value = fits.deviance
        columns = (
            template.design.nobs,
            -value / 2,
            template.problem.aic(value),
            template.problem.bic(value),
            fits.reported_scale**0.5,
            fits.is_singular,
        )
        status = np.stack(np.broadcast_arrays(*columns), 1)[:, None]
        return [model_tester(fits).coefficients(), np.stack(component_values(fits), 2), status]

    return [{"term": template.names}, component_keys(template.spec), {}], read


def _coef_table(ddf: str, template: Fit) -> tuple[list[Labels], Reader]:
    return [{"term": template.names}], lambda fits: [model_tester(fits, ddf).coefficients()]


def _anova(type: int | None, ddf: str | None, template: Fit) -> tuple[list[Labels], Reader]:
    terms = TermSpaces(template).hypotheses(type)[0]
    return [{"term": list(terms)}], lambda fits: [model_tester(fits, ddf).f_tests(list(terms.values()))]


def _each_coef_table(options: dict[str, Any], template: Fit) -> tuple[list[Labels], Reader]:
    """Robust tests read the rows, and so are made for one fit at a time."""

    def read(fits: Fits) -> list[Floats]:
        tables = (Results(Fit(fits.member(i))).coef_table(**options)[T_COLUMNS] for i in range(len(fits)))
        return [np.stack([table.to_numpy() for table in tables])]

    return [{"term": Results(template).coef_table(**options).index.tolist()}], read
