"""The labels of a table of means or contrasts, and the families that `by` makes of its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.design.columns import as_list
from linmix.design.levels import cell_codes, match
from linmix.design.rounded_labels import rounded_labels
from linmix.exceptions import InputError, some, suggestion
from linmix.inference.prediction.contrast_sets import ContrastSet


def labelled_index(names: Sequence[str], arrays: Sequence[Any]) -> pd.Index:
    """An index with a level for each name. With none, it has the one row "overall"."""
    if len(names) > 1:
        return pd.MultiIndex.from_arrays(arrays, names=list(names))
    return pd.Index(arrays[0], name=names[0], tupleize_cols=False) if names else pd.Index(["overall"])


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Each level of the index is one of `names`, which are compared, or of `by`, within whose levels they are."""

    index: pd.Index
    names: tuple[str, ...]
    by: tuple[str, ...]
    covariates: frozenset[str]  # the levels of the index that hold values of a covariate
    are_contrasts: bool = False
    ends: Ints | None = None  # (rows, 2), if each row is a difference: the positions of its two means

    def checked(self, argument: str, given: Any) -> tuple[str, ...]:
        """The levels of the index that an argument names."""
        known, chosen = [*self.names, *self.by], as_list(given)
        for name in chosen:
            if not isinstance(name, str) or name not in known:
                raise InputError(
                    f"{argument}= takes names of the table's index, which has {some(known, 10) or 'none'}, "
                    f"not {name!r}.{suggestion(str(name), known)}"
                )
        return tuple(dict.fromkeys(chosen))

    def regrouped(self, by: Any) -> LabelledRows:
        """The same rows in the families that the user's `by` names. None keeps them."""
        if by is None:
            return self
        by = self.checked("by", by)
        return replace(self, names=tuple(str(name) for name in self.index.names if name not in (*by, None)), by=by)

    @cached_property
    def families(self) -> list[Ints]:
        """The rows in each level of `by`."""
        codes = cell_codes((pd.factorize(self.index.get_level_values(name))[0] for name in self.by), len(self.index))
        codes = pd.factorize(codes)[0]
        return np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])

    @property
    def family_index(self) -> pd.Index:
        """The label of each family."""
        firsts = [rows[0] for rows in self.families]
        return labelled_index(self.by, [self.index.get_level_values(name)[firsts] for name in self.by])

    def need_comparison(self) -> None:
        if max(map(len, self.families)) < 2:
            within, row = " in each level of by=" * bool(self.by), "contrast" if self.are_contrasts else "mean"
            advice = "Name a factor, or give a covariate several values with at=."
            if self.are_contrasts and self.by:
                advice = f"To compare it between the levels of {' and '.join(self.by)}, pass by={self.names[0]!r}."
            raise InputError(f"There is only one {row}{within}, so nothing to compare. {advice}")

    @cached_property
    def _words(self) -> list[str]:
        columns = []
        for name in self.names:
            levels = self.index.get_level_values(name)
            words = [f"({word})" if " - " in word or " / " in word else word for word in rounded_labels(levels)]
            columns.append([name * (levels.dtype.kind in "iuf") + word for word in words])
        return list(map(" ".join, zip(*columns, strict=True)))

    def words(self, rows: Ints) -> list[str]:
        """What some rows are called in the labels of their contrasts."""
        return [self._words[row] for row in rows.tolist()]

    def position(self, rows: Ints, level: Any) -> int:
        """Where a level of `names` stands among a family's rows."""
        parts = level if isinstance(level, tuple) else (level,)
        matches = np.full(len(rows), len(parts) == len(self.names) and all(map(pd.api.types.is_scalar, parts)))
        for name, part in zip(self.names, parts, strict=True) if matches.any() else ():
            matches &= match(pd.Index([part]), self.index.get_level_values(name)[rows]) == 0
        if not matches.any():
            known = labelled_index(self.names, [self.index.get_level_values(name)[rows] for name in self.names])
            raise InputError(
                f"{level!r} is not among the levels of {' and '.join(self.names)}: {some(known.tolist(), 10)}."
            )
        return int(matches.argmax())

    def coefficients(self, rows: Ints, name: Any, given: Any) -> Floats:
        """The user's contrast of a family's rows, from a list in their order or a dict by level."""
        if isinstance(given, Mapping | pd.Series):
            places = {self.position(rows, level): value for level, value in given.items()}
            given = [places.get(place, 0) for place in range(len(rows))]
        try:
            values = np.array(given, dtype=np.float64)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != rows.shape or not np.isfinite(values).all() or not values.any():
            raise InputError(
                f"The contrast {name!r} needs a number for each of {len(rows):,} "
                f"{'contrasts' if self.are_contrasts else 'means'}{' in a level of by=' * bool(self.by)}, "
                f"not all of them zero, but has {given!r}."
            )
        return values

    def contrasted(self, sets: Sequence[ContrastSet]) -> tuple[LabelledRows, sparse.csr_array]:
        """From a set of contrasts for each family: their rows, and their coefficients over all of these rows."""
        pairs, sizes = list(zip(self.families, sets, strict=True)), [len(each.labels) for each in sets]
        starts = np.cumsum([0, *sizes])
        places = (
            np.concatenate([start + each.coefficients.row for start, each in zip(starts, sets, strict=False)]),
            np.concatenate([rows[each.coefficients.col] for rows, each in pairs]),
        )
        entries = np.concatenate([each.coefficients.data for each in sets])
        C = sparse.csr_array((entries, places), shape=(starts[-1], len(self.index)))
        ends = [rows[each.ends] for rows, each in pairs if each.ends is not None]
        name = next(name for name in (f"contrast{i or ''}" for i in count()) if name not in self.by)
        beside = np.repeat([rows[0] for rows in self.families], sizes)
        labels = list(chain.from_iterable(each.labels for each in sets))
        index = labelled_index([name, *self.by], [labels, *(self.index.get_level_values(b)[beside] for b in self.by)])
        covariates = self.covariates.intersection(self.by)
        return LabelledRows(index, (name,), self.by, covariates, True, np.vstack(ends) if ends else None), C
