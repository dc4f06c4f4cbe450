"""Categories as integer codes: finding levels, crossing factors, merging parts and matching new labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmix.arrays import Ints
from linmix.design.labels import is_text, tidy_index, to_list


@dataclass(frozen=True, eq=False)
class CodedColumn:
    """A column stored as integer codes among its levels, as R stores a factor."""

    codes: Ints  # (n,); -1 is a missing value, until such rows are dropped
    levels: pd.Index  # those that occur, sorted or in the declared order
    is_factor: bool = True  # False for numbers and times, which are categories only where the formula says so
    declared: pd.CategoricalDtype | None = None  # the listed categories, with those that have no rows
    contrast: Any = None  # as asked for by C()
    has_lost_levels: bool = False  # some may have no rows left, and `declared` does not say which
    # Whether the declared order means nothing, as when Dask found it. None: it means nothing if it is alphabetical.
    order_is_incidental: bool | None = False
    is_clean: bool = False  # its text labels were cleared as they were read, and need no further check
    # Signs that numbers were read as text, from dropped rows too: marks such as "" or "NA", or a padded value.
    misread_signs: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | slice) -> CodedColumn:
        codes, used = renumber(self.codes[rows], len(self.levels))
        if len(used) == len(self.levels):
            return replace(self, codes=codes)
        has_lost_levels = self.has_lost_levels or self.declared is None
        return replace(self, codes=codes, levels=self.levels[used], has_lost_levels=has_lost_levels)

    @property
    def all_levels(self) -> pd.Index:
        """The levels, with any declared ones that have no rows."""
        return self.levels if self.declared is None else self.declared.categories

    def without_unused_levels(self) -> CodedColumn:
        return self[:]


def renumber(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """Each key's rank among those of 0, ..., size - 1 that occur, and those keys."""
    if size > 4 * len(keys) + 1024:  # a look-up table would be mostly empty
        return pd.factorize(keys, sort=True)
    seen = np.zeros(size, dtype=bool)
    seen[keys] = True
    used = seen.nonzero()[0]
    if len(used) == size:
        return keys, used
    ranks = np.empty(size, dtype=np.intp)
    ranks[used] = np.arange(len(used))
    return ranks.take(keys), used


def cell_codes(codes: Iterable[Ints], size: int) -> Ints:
    """(size,): one code for each combination that occurs, in sorted order with the first of `codes` slowest."""
    cells, count = np.zeros(size, dtype=np.intp), 1
    for each in codes:
        width = int(each.max(initial=0)) + 2  # room for −1
        cells, used = renumber(cells * width + each + 1, count * width)
        count = len(used)
    return cells


def enclosing_levels(inner: Ints, outer: Ints) -> Ints | None:
    """For each level of the codes `inner`, the level of `outer` that holds it; None unless they are nested."""
    parents = np.zeros(inner.max() + 1, dtype=np.intp)
    parents[inner] = outer
    return parents if np.array_equal(parents[inner], outer) else None


def ranks_within(codes: Ints) -> Ints:
    """Each row's position among the rows that have its code: 0, 1, 2 and so on."""
    sizes, places = np.bincount(codes), np.empty_like(codes)
    places[np.argsort(codes, kind="stable")] = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places


def factorise(values: NDArray[Any]) -> CodedColumn:
    """Code numbers or booleans that have no missing values."""
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if abs(low) + abs(high) < 2**62:
            codes, used = renumber(np.subtract(values, low, dtype=np.intp, casting="unsafe"), high - low + 1)
            return CodedColumn(codes, pd.Index(used + low, copy=False), is_factor=False)
    codes, levels = pd.factorize(values, sort=True)
    return CodedColumn(codes, pd.Index(levels), is_factor=values.dtype.kind == "b")


def as_text(levels: pd.Index, *, trim: bool = False) -> list[str]:
    """Levels as text. With `trim`, 2.0 is spelled 2, as R spells it."""
    if levels.dtype.kind == "f":
        return [str(level).removesuffix(".0" * trim) for level in levels.to_numpy()]
    return levels.astype(str).tolist() if levels.dtype.kind == "M" else list(map(str, to_list(levels)))


def describe_point(held: Mapping[str, Any], digits: int = 4) -> str:
    """The values at which some columns are held, as `x = 1.5, arm = b`."""
    return ", ".join(f"{name} = {f'{v:.{digits}g}' if isinstance(v, float) else v}" for name, v in held.items())


def match(levels: pd.Index, labels: pd.Index) -> Ints:
    """The position of each label among the levels, or -1. Across types, 1, 1.0 and "1" are one label.

    Surrounding spaces and the composition of accents are ignored, as they are when a column is read.
    """
    positions = _match_exactly(levels, labels)
    if (positions < 0).any():
        tidy_levels, tidy_labels = tidy_index(levels), tidy_index(labels)
        if (tidy_levels is not levels or tidy_labels is not labels) and tidy_levels.is_unique:
            return _match_exactly(tidy_levels, tidy_labels)
    return positions


def _match_exactly(levels: pd.Index, labels: pd.Index) -> Ints:
    is_alike = levels.dtype == labels.dtype or {levels.dtype.kind, labels.dtype.kind} in ({"M"}, {"m"})
    if is_alike and levels.equals(labels):
        return np.arange(len(levels))
    if is_alike and (labels.dtype != object or pd.api.types.is_hashable(tuple(labels.to_numpy()))):
        # A new Index, since pandas fills an Index's hash table on first use, which is not safe across Dask's threads.
        return pd.Index(levels.array, dtype=levels.dtype, copy=False).get_indexer(labels)
    if {levels.dtype.kind, labels.dtype.kind} in ({"b", "i"}, {"b", "u"}, {"b", "f"}):
        return levels.astype(float).get_indexer(labels.astype(float))
    positions = np.full(len(labels), -1)
    for trim in (True, False):
        known = {text: position for position, text in enumerate(as_text(levels, trim=trim))}
        positions = np.where(positions < 0, [known.get(text, -1) for text in as_text(labels, trim=trim)], positions)
    return positions.astype(np.intp)


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of some factors' levels that occur, the first factor varying slowest."""

    parts: tuple[CodedColumn, ...]  # per factor, its level in each cell

    def __len__(self) -> int:
        return len(self.parts[0])

    @cached_property
    def labels(self) -> pd.Index:
        """The original values for one factor; text such as `a:A` for several."""
        if len(self.parts) == 1:
            return self.parts[0].levels
        words = [as_text(part.levels, trim=True) for part in self.parts]
        labels = self.join(words)
        if labels.is_unique:
            return labels
        return self.join([[repr(word) if ":" in word else word for word in part] for part in words])

    def join(self, words: list[list[str]], sep: str = ":") -> pd.Index:
        """A label for each cell, from the spelling of each factor's levels."""
        columns = (np.array(text, dtype=object)[part.codes] for text, part in zip(words, self.parts, strict=True))
        return pd.Index(list(map(sep.join, zip(*columns, strict=True))), dtype=str)

    def __add__(self, other: Cells) -> Cells:
        return cross([concatenate(*pair) for pair in zip(self.parts, other.parts, strict=True)])[1]

    def find(self, other: Cells) -> Ints:
        """The position of each of the other's cells among these, or -1."""
        theirs = [match(a.levels, b.levels)[b.codes] for a, b in zip(self.parts, other.parts, strict=True)]
        if len(theirs) == 1:
            return theirs[0]
        ours = pd.MultiIndex.from_arrays([part.codes for part in self.parts])
        return ours.get_indexer(pd.MultiIndex.from_arrays(theirs))


def cross(factors: Sequence[CodedColumn]) -> tuple[Ints, Cells]:
    """Each row's cell, and the cells. Codes are crossed, since joined labels such as 1, 11 and 11, 1 may clash."""
    codes = factors[0].codes
    parts = [np.arange(len(factors[0].levels))]
    for factor in factors[1:]:
        size = len(factor.levels)
        codes, used = renumber(codes * size + factor.codes, len(parts[0]) * size)
        before, last = np.divmod(used, max(size, 1))
        parts = [*(part[before] for part in parts), last]
    return codes, Cells(tuple(replace(factor, codes=part) for factor, part in zip(factors, parts, strict=True)))


def concatenate(top: CodedColumn, bottom: CodedColumn) -> CodedColumn:
    """Two parts of one column, end to end. If one holds numbers and the other text, all its levels become text."""
    if is_text(top.levels) != is_text(bottom.levels):
        top, bottom = (replace(c, levels=pd.Index(as_text(c.levels, trim=True)), declared=None) for c in (top, bottom))
    levels = top.levels.append(bottom.levels).unique()
    declared, incidental = None, top.order_is_incidental or bottom.order_is_incidental
    if top.declared is None or bottom.declared is None:
        levels = levels.sort_values()
    else:
        fewer, declared = sorted((top.declared, bottom.declared), key=lambda dtype: len(dtype.categories))
        if (np.diff(declared.categories.get_indexer(fewer.categories), prepend=-1) <= 0).any():  # they disagree
            declared, incidental = pd.CategoricalDtype(declared.categories.union(fewer.categories).sort_values()), True
        levels = declared.categories[declared.categories.isin(levels)]
    codes = np.concatenate([levels.get_indexer(part.levels)[part.codes] for part in (top, bottom)])
    has_lost_levels, signs = top.has_lost_levels or bottom.has_lost_levels, top.misread_signs | bottom.misread_signs
    both = replace(top, codes=codes, levels=levels, declared=declared, order_is_incidental=incidental)
    return replace(both, has_lost_levels=has_lost_levels, is_clean=False, misread_signs=signs)
