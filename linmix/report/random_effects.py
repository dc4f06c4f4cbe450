"""From the long `varcorr` frame to lmer's table of random effects."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from linmix.report import digits
from linmix.report.document import Table

MAX_COLUMNS = 10
"""How many columns of one term are shown. An autoregression over many times has more than anyone would read."""


@dataclass(frozen=True)
class PrintedTerm:
    """The rows of `varcorr` for one term. The residual is a term whose one column has no name."""

    group: str
    variances: dict[str, float] = field(default_factory=dict)
    sds: dict[str, float] = field(default_factory=dict)
    correlations: dict[frozenset[str], float] = field(default_factory=dict)

    @property
    def is_residual(self) -> bool:
        return "" in self.sds

    @property
    def shown(self) -> list[str]:
        """The names of the columns that are printed."""
        return list(self.sds)[:MAX_COLUMNS]

    def correlation(self, first: str, second: str) -> str:
        """A correlation as it is printed; nothing if the term does not have it."""
        value = self.correlations.get(frozenset((first, second)))
        return "" if value is None else digits.rounded(value, 2)


def random_terms(varcorr: pd.DataFrame | None, term_numbers: Sequence[int] | None) -> list[PrintedTerm]:
    """Gather the rows of `varcorr` that share a group and a term number, in their order.

    The residual comes last. A model with nothing else has no table of random effects, and gets an empty list.
    """
    if varcorr is None or varcorr["term1"].isna().all():
        return []
    terms: dict[Hashable, PrintedTerm] = {}
    rows = zip(*(varcorr[name].tolist() for name in ("group", "term1", "term2", "vcov", "sdcor")), strict=True)
    for i, (group, first, second, vcov, sdcor) in enumerate(rows):
        name = "" if pd.isna(first) else str(first)
        key = (group, None if term_numbers is None else term_numbers[i]) if name else None
        term = terms.setdefault(key, PrintedTerm(str(group)))
        if pd.isna(second):
            term.variances[name], term.sds[name] = vcov, sdcor
        else:
            term.correlations[frozenset((name, str(second)))] = sdcor
    return list(terms.values())


def random_effects_table(terms: Sequence[PrintedTerm], sigma_known: bool) -> Table:
    """Variances and SDs, and beside each term the lower triangle of its correlations."""
    variances = iter(digits.column(term.variances[name] for term in terms for name in term.shown))
    sds = iter(digits.column(term.sds[name] for term in terms for name in term.shown))
    rows = []
    for term in terms:
        for i, name in enumerate(term.shown):
            label = "(known)" if term.is_residual and sigma_known else name
            correlations = [term.correlation(earlier, name) for earlier in term.shown[:i] if term.correlations]
            rows.append(["" if i else term.group, label, next(variances), next(sds), *correlations])
        if len(term.sds) > MAX_COLUMNS:
            rows.append(["", f"and {len(term.sds) - MAX_COLUMNS} more", "", ""])
    width = max(map(len, rows))
    header = ["Groups", "Name", "Variance", "Std.Dev.", "Corr"][:width]
    header, *rows = [row + [""] * (width - len(row)) for row in [header, *rows]]
    return Table(header, [rows], "ll" + "r" * (width - 2))
