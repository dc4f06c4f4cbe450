"""Text labels: how they are tidied, and which ones are refused as probably misread.

Everything here works on the distinct labels of a column, never on its rows.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import pandas as pd

from linmix.exceptions import InputError, some

MAX_NUMERIC_LABELS = 20

# What statistical programs, databases and spreadsheets write for a missing value. These are refused among any labels.
MISSING_MARKS = frozenset(
    r". NA N/A n/a <NA> NaN nan NaT NULL \N #N/A #NA #DIV/0! #NAME? #NULL! #NUM! #REF! #VALUE!".split()  # noqa: SIM905
)
# Among numbers these mean a missing value too. Among words they are labels: sodium, a null genotype, no dose.
MARKS_AMONG_NUMBERS = frozenset(
    spelling
    for mark in (*MISSING_MARKS, "", "?", "*", "-", "--", "–", "—", "..", "n.a.", "nd", "n.d.", "none", "missing")
    for spelling in (mark, mark.lower(), mark.upper(), mark.title())
)
_ASCII_SPACES = [*filter(str.isspace, map(chr, range(128)))]

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:.*)?)?")
# A number that may have separators, a currency or a percent sign: 12%, $1,200.50, 0,5 €.
_AMOUNT = re.compile(r"[-+−]?(?:[A-Z]{0,2}[$€£¥₹]\s?)?[-+−]?[.,]?\d+(?:[.,'’]\d+|\s\d{3})*\s?[%‰$€£¥₹]?")
_WITH_UNIT = re.compile(r"[-+−]?\d+(?:[.,]\d+)?\s?([^\W\d][^\d]*|°.?)")


def is_text(values: pd.Index) -> bool:
    return values.dtype.kind in "OU" and values.inferred_type == "string"


def to_list(values: pd.Index) -> list[Any]:
    """Faster than `tolist` for text that Arrow stores."""
    return values.to_numpy(dtype=object).tolist()


def tidy(labels: list[Any]) -> list[Any]:
    """Remove the spaces around each text label, and compose its accents (Unicode's form NFC).

    Bytes, as pandas reads them from SAS files, are text too.
    """
    try:
        joined = "".join(labels)
        if joined.isascii() and not any(space in joined for space in _ASCII_SPACES):
            return labels
        if "\u200b" not in joined and "\ufeff" not in joined and unicodedata.is_normalized("NFC", joined):
            return list(map(str.strip, labels))
    except TypeError:  # not all are text
        labels = [label.decode(errors="backslashreplace") if isinstance(label, bytes) else label for label in labels]
    return [
        unicodedata.normalize("NFC", label.strip().strip("\u200b\ufeff").strip()) if isinstance(label, str) else label
        for label in labels
    ]


def tidy_index(labels: pd.Index) -> pd.Index:
    """`tidy` for an index, which is returned itself if nothing changes."""
    if labels.dtype.kind not in "OU" or (tidied := tidy(given := to_list(labels))) == given:
        return labels
    return pd.Index(tidied, tupleize_cols=False)


def _is_amount(label: str) -> bool:
    return bool(NUMBER.fullmatch(label) or _AMOUNT.fullmatch(label))


def why_text(labels: list[str]) -> str:
    """What keeps some labels from being numbers, for a message."""
    if words := [label for label in labels if not NUMBER.fullmatch(label)]:
        return some(words)
    return f"every value, such as {labels[0]!r}, is a number stored as text"


def _differ_only_in_case(labels: list[str]) -> bool:
    """Whether any two labels do. They cannot unless some letter occurs in both cases, which is quick to see."""
    joined = "".join(labels)
    letters = string.ascii_lowercase
    both_cases = any(c in joined and c.upper() in joined for c in letters) if joined.isascii() else not joined.islower()
    return both_cases and len(set(map(str.lower, labels))) < len(labels)


def are_clean(labels: list[str]) -> bool:
    """Whether labels are tidy, and `check_labels` would pass them and any subset of them."""
    return MARKS_AMONG_NUMBERS.isdisjoint(labels) and tidy(labels) == labels and not _differ_only_in_case(labels)


def check_labels(name: str, labels: list[str], if_meant: str | None = None) -> None:
    """Refuse a factor's labels if one may stand for a missing value, or two differ only in case.

    `if_meant` says how to keep them, where `factor(name)` cannot be written.
    """
    if_meant = if_meant or f"write {as_factor_call(name)}"
    marks = MARKS_AMONG_NUMBERS.intersection(labels)
    if marks and not all(label in marks or _is_amount(label) for label in labels):
        marks &= MISSING_MARKS
    if marks:
        raise InputError(
            f"{name!r} holds {some(sorted(marks))}, which may be a missing value or a label. If it is missing, tell "
            f"the reader of the file so (na_values= in pandas, null_values= in polars). If it is a label, {if_meant}."
        )
    if _differ_only_in_case(labels):
        counts = Counter(map(str.lower, labels))
        alike = sorted((label for label in labels if counts[label.lower()] > 1), key=str.lower)
        raise InputError(
            f"Some labels of {name!r} differ only in case: {some(alike, 6)}. If they are the same, spell them alike, "
            f"as .str.lower() does. If they are distinct, {if_meant}."
        )


def check_not_measurement(name: str, labels: list[str], marks: Collection[str]) -> None:
    """Refuse a text predictor that is probably a number. `marks` are its `CodedColumn.misread_signs`."""
    amounts = list(filter(_is_amount, labels))
    only_amounts = amounts and len(amounts) == sum(label not in marks for label in labels)
    units = Counter(unit[1] for unit in map(_WITH_UNIT.fullmatch, labels) if unit)
    count = len(amounts) + max(units.values(), default=0)
    if count > MAX_NUMERIC_LABELS or (only_amounts and (marks or not all(map(NUMBER.fullmatch, amounts)))):
        raise InputError(
            f"{name!r} is text, but {count:,} of its distinct values look like numbers. What keeps it text: "
            f"{why_text(list(dict.fromkeys([*sorted(marks), *labels])))}. Convert it to numbers, as pandas.to_numeric "
            f"does, or write {as_factor_call(name)} if these are categories."
        )


def as_factor_call(name: str) -> str:
    """`factor(name)` as it is typed in a formula."""
    return f"factor({name})" if name.replace(".", "_").isidentifier() else f"factor(`{name}`)"


def column_name(text: str, columns: Collection[str]) -> str:
    """The column that an argument names, by itself or as `factor(name)`."""
    return text if text in columns else next((name for name in columns if as_factor_call(name) == text), text)
