"""Several fits in one table, a column each, as a paper shows them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from linmix.report import digits
from linmix.report.document import Line, Row, Section, Table
from linmix.report.render import Report
from linmix.report.summary import Summary


class Criteria(NamedTuple):
    """A log-likelihood with its information criteria, and whether it is "ML" or "REML"."""

    likelihood: str
    llf: float
    aic: float
    bic: float


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Report):
    """Fits side by side: print it, or call `as_text`, `as_html` or `as_latex`."""

    summaries: Sequence[Summary]
    names: Sequence[str]
    notes: Sequence[str]
    refitted: Mapping[str, Criteria]

    def _sections(self) -> list[Section]:
        groups = [
            list(_fixed_rows(self.summaries)),
            _aligned([_numbered(_variation(summary)) for summary in self.summaries]),
            _aligned([_counts(summary) for summary in self.summaries])
            + _aligned([self._criteria(*pair) for pair in zip(self.names, self.summaries, strict=True)]),
        ]
        header = _row("", self.names)
        table = Table(header, [rows for rows in groups if rows], "l" + "rm" * len(self.names))
        lines = [
            Line(f"{name}:", "; ".join([summary.formula, *(f"{k.lower()}: {v}" for k, v in summary.settings.items())]))
            for name, summary in zip(self.names, self.summaries, strict=True)
        ]
        lines.append(Line("Standard errors are in parentheses."))
        if any("p" in summary.coefficients for summary in self.summaries):
            lines.append(Line(digits.STARS_LEGEND))
        return [Section("", [table, *lines, *map(Line, self.notes)])]

    def _criteria(self, name: str, summary: Summary) -> dict[str, str]:
        own = Criteria("REML" if summary.method == "REML" else "ML", summary.llf, summary.aic, summary.bic)
        criteria = self.refitted.get(name, own)
        cells = {"Fit by": summary.method} | ({"Criteria by": criteria.likelihood} if self.refitted else {})
        cells |= {
            label: digits.rounded(value, 1) for label, value in zip(("logLik", "AIC", "BIC"), criteria[1:], strict=True)
        }
        if (fit := summary.explained) and fit.df_model:
            cells["R-squared"] = digits.rounded(fit.rsquared, 3)
            cells["Adjusted R-squared"] = digits.rounded(fit.rsquared_adj, 3)
        return cells


def side_by_side(
    summaries: Sequence[Summary],
    names: Sequence[str],
    notes: Sequence[str] = (),
    refitted: Mapping[str, Criteria] | None = None,
) -> SideBySide:
    """Put the summaries in one table, under `names`.

    Under the table come the formulas, each fit's own notes after its name, and then `notes`.
    `refitted` holds, by name, the criteria to show in place of a summary's own.
    """
    own = [f"{name}: {note}" for name, summary in zip(names, summaries, strict=True) for note in summary.notes]
    return SideBySide(tuple(summaries), tuple(map(str, names)), (*own, *notes), refitted or {})


def _row(label: str, cells: Sequence[str], marks: Sequence[str] = ()) -> Row:
    """Each model has two columns: a number, and its stars."""
    return [label, *(cell for pair in zip(cells, marks or [""] * len(cells), strict=True) for cell in pair)]


def _aligned(models: Sequence[dict[str, str]]) -> list[Row]:
    """A row for each label that any model has. The residual's stays last."""
    labels = dict.fromkeys(label for cells in models for label in cells)
    ordered = sorted(labels, key=lambda label: label.startswith("SD Residual"))
    return [_row(label, [cells.get(label, "") for cells in models]) for label in ordered]


def _fixed_rows(summaries: Sequence[Summary]) -> Iterator[Row]:
    """Two rows per coefficient. Its values are in one unit, so they share their decimals across the models."""
    models = [summary.coefficients.to_dict("index") for summary in summaries]
    for label in dict.fromkeys(label for model in models for label in model):
        rows = [model.get(label, {}) for model in models]
        pairs = digits.estimates(*([row["estimate"], row["se"]] if row else [] for row in rows))
        marks = [digits.stars(row["p"]) if "p" in row else "" for row in rows]
        yield _row(str(label), [pair[0] if pair else "" for pair in pairs], marks)
        yield _row("", [f"({pair[1]})" if pair else "" for pair in pairs])


def _variation(summary: Summary) -> Iterator[tuple[str, str]]:
    """SDs, correlations and the parameters of structures. Of a whole matrix, only the diagonal fits in one column."""
    for term in summary.random_terms():
        if term.is_residual:
            continue
        for name in term.shown:
            yield f"SD {term.group}: {name}", digits.number(term.sds[name])
        for first, second in combinations(term.shown, 2):
            if correlation := term.correlation(first, second):
                yield f"Corr {term.group}: {first}, {second}", correlation
    for title, table in summary.structures.items():
        if table.index.equals(table.columns):
            for label, value in zip(table.index, table.to_numpy().diagonal(), strict=True):
                yield f"{title}: {label}, {label}", digits.number(value)
        else:
            for label, value in table.iloc[:, 0].items():
                yield f"{title}: {label}", digits.number(value)
    if summary.sigma is not None:
        yield "SD Residual (known)" if summary.sigma_known else "SD Residual", digits.number(summary.sigma)


def _numbered(cells: Iterator[tuple[str, str]]) -> dict[str, str]:
    """Tell apart the labels that repeat, as when two terms on one factor have the same columns."""
    seen: Counter[str] = Counter()
    numbered = {}
    for label, cell in cells:
        seen[label] += 1
        numbered[label if seen[label] == 1 else f"{label} ({seen[label]})"] = cell
    return numbered


def _counts(summary: Summary) -> dict[str, str]:
    return {"Observations": str(summary.nobs)} | {f"Groups: {group}": str(n) for group, n in summary.ngroups.items()}
