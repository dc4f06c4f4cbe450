"""Whether a factor's levels have an order, for models in which it matters: AR(1) residuals, a polynomial trend."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from linmix.design.labels import ISO_DATE, is_text, to_list
from linmix.design.levels import CodedColumn
from linmix.exceptions import InputError, some

# A hyphen after a letter or digit, as in "visit-2", is no minus sign. "01.02" is two numbers, a day and a month.
_NUMBER_IN_LABEL = re.compile(r"((?:(?<![^\s_(=])-)?(?:(?!0\d)\d+\.\d+|\d+))")


def in_order(name: str, factor: CodedColumn, needed_by: str, is_scale: bool = False) -> CodedColumn:
    """The factor with its levels in the order that the user listed, or else that their values or labels tell.

    The alphabet may tell that of times, but not that of a rating scale, such as L, M and H.
    """
    is_incidental = factor.order_is_incidental
    if factor.declared is not None and not (_is_sorted(factor.all_levels) if is_incidental is None else is_incidental):
        return factor
    if (levels := _sorted(factor.levels, not is_scale)) is None:
        raise InputError(
            f"{needed_by} needs the order of {name!r}, and its labels do not tell it: {some(factor.levels.tolist())}. "
            "Make it a number or a date, or list its levels in order with pd.Categorical(values, levels, ordered=True) "
            "or a polars Enum."
        )
    categories = None if factor.declared is None else _sorted(factor.declared.categories, not is_scale)
    if categories is None:  # categories without rows count as steps only where their place is known
        categories = levels
    levels = categories[categories.isin(levels)]
    codes, declared = levels.get_indexer(factor.levels)[factor.codes], pd.CategoricalDtype(categories, ordered=True)
    return replace(factor, codes=codes, levels=levels, declared=declared, order_is_incidental=False)


def _is_sorted(levels: pd.Index) -> bool:
    """Whether levels are sorted as pandas sorts them, by code point, or as R does, without regard to case."""
    return levels.is_monotonic_increasing or (is_text(levels) and levels.str.lower().is_monotonic_increasing)


def _sorted(levels: pd.Index, by_alphabet: bool) -> pd.Index | None:
    """The levels in the order that their values or labels tell, or None."""
    if not is_text(levels):
        return levels.sort_values()
    keys = _sort_keys(to_list(levels), by_alphabet)
    if keys is not None and len(set(keys)) == len(keys):
        return levels[sorted(range(len(keys)), key=keys.__getitem__)]
    return levels if len(levels) <= 1 + by_alphabet else None


def _sort_keys(labels: list[str], by_alphabet: bool) -> Sequence[Any] | None:
    """What the labels differ in, if that is a date, one number or, `by_alphabet`, one letter."""
    if all(map(ISO_DATE.fullmatch, labels)):
        dates = pd.to_datetime(labels, format="ISO8601", utc=True, errors="coerce")
        return None if dates.hasnans else dates.tolist()
    if (numbers := _only_difference(list(map(_NUMBER_IN_LABEL.split, labels)))) and all(
        map(_NUMBER_IN_LABEL.fullmatch, numbers)
    ):
        return list(map(float, numbers))
    letters = _only_difference(labels)
    return list(map(str.lower, letters)) if by_alphabet and letters and all(map(str.isalpha, letters)) else None


def _only_difference(labels: Sequence[Sequence[str]]) -> tuple[str, ...] | None:
    """Each label's piece at the one position where they differ, or None."""
    if len(set(map(len, labels))) > 1:
        return None
    differing = [pieces for pieces in zip(*labels, strict=True) if len(set(pieces)) > 1]
    return differing[0] if len(differing) == 1 else None
