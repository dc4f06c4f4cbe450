"""`Pedigree`: a table of animals and their parents, checked and put in order."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Ints
from linmix.covariance.pedigree import Ancestry, PedigreeLevels, generations
from linmix.design.frames import InputFrame, is_partitioned
from linmix.design.labels import MARKS_AMONG_NUMBERS, MISSING_MARKS, tidy
from linmix.design.levels import match
from linmix.exceptions import InputError, some
from linmix.linalg.limits import MEMORY_LIMIT

TOO_LARGE_ADVICE = (
    "The cost of a pedigree grows with the number of parents that have several mates. Keep only the animals with "
    "records and a few generations of their ancestors, or fit a part of the data."
)
_BLANK = MISSING_MARKS | {mark for mark in MARKS_AMONG_NUMBERS if not mark.isalpha()} | {"None", "unknown", "Unknown"}


class Pedigree:
    """The animals or plants of a population and their parents, for ``fit(..., cov={"animal": Pedigree(frame)})``.

    The factor's effects then have the additive relationship matrix A, with inbreeding, as their covariance. Only its
    sparse inverse is formed, and every animal gets a BLUP, whether it has records or not.

    Parameters
    ----------
    frame : frame
        Its first three columns are the animal and its two parents, and the rows may be in any order. An unknown parent
        is missing, blank or 0, unless an animal is itself called 0. A parent without a row is a founder. Under selfing
        both parents are the same.

    Attributes
    ----------
    labels : pandas.Index
        The animals as they are listed, and then the parents that have no row.
    inbreeding : pandas.Series
        Each animal's coefficient of inbreeding.

    Raises
    ------
    InputError
        If an animal is its own ancestor, or is listed twice with different parents.

    References
    ----------
    Henderson (1976), Biometrics 32, 69–83. Colleau (2002), Genetics Selection Evolution 34, 409–421.

    Examples
    --------
    >>> import linmix
    >>> pedigree = linmix.Pedigree({"id": [3, 4, 5], "sire": [1, 1, 3], "dam": [2, 2, 4]})
    >>> pedigree.inbreeding.to_dict()
    {3: 0.0, 4: 0.0, 5: 0.25, 1: 0.0, 2: 0.0}
    """

    def __init__(self, frame: Any) -> None:
        self._labels, parents = _read(frame)
        generation = generations(parents)
        if (generation < 0).any():
            circle = self.labels[_circle(parents, generation < 0)].tolist()
            raise InputError(
                f"In the pedigree, {circle[0]!r} is its own ancestor: its line of parents runs through "
                f"{some([*circle[1:], circle[0]], 10)}. Correct one of those rows."
            )
        order = generation.argsort(kind="stable")
        self._places = order.argsort()
        self._ancestry = Ancestry(np.append(self._places, -1)[parents[:, order]], generation[order])

    def __repr__(self) -> str:
        return f"<Pedigree of {len(self.labels):,} animals in {self._ancestry.generation[-1] + 1:,} generations>"

    @property
    def labels(self) -> pd.Index:
        """The animals as they are listed, and then the parents that have no row."""
        return self._labels

    @property
    def inbreeding(self) -> pd.Series:
        """Each animal's coefficient of inbreeding, which is its diagonal entry of A less one."""
        return pd.Series(self._ancestry.inbreeding[self._places], index=self.labels, name="inbreeding")


def pedigree_levels(pedigree: Pedigree, levels: pd.Index, observed: int) -> PedigreeLevels:
    """For a grouping factor whose `levels` are all the animals, of which the first `observed` have rows."""
    if pedigree._ancestry.is_too_large:
        raise InputError(
            f"The pedigree is too large: the equations of its {len(levels):,} animals would need more than the limit "
            f"of {MEMORY_LIMIT // 2**30} GiB. {TOO_LARGE_ADVICE}"
        )
    return PedigreeLevels(pedigree._ancestry, pedigree._places[match(pedigree.labels, levels)], observed)


def _labels(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Each row's code, which is −1 where it is blank, and the distinct labels, with whole numbers as integers."""
    codes, distinct = pd.factorize(column)
    values = [int(each) if isinstance(each, float) and each.is_integer() else each for each in tidy(distinct.tolist())]
    filled = np.array([each not in _BLANK for each in values] + [False])
    labels = pd.Index([each for each in values if each not in _BLANK], tupleize_cols=False)
    return np.where(filled, filled.cumsum() - 1, -1)[codes], labels


def _as_text(labels: pd.Index) -> pd.Index:
    """Labels as text, in which 12, "12" and "12.0" are spelled alike."""
    return labels.astype(str).str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def _read(frame: Any) -> tuple[pd.Index, Ints]:
    """All the animals, and the positions of their parents among them, (2, m), with −1 for an unknown one."""
    table = InputFrame(frame.compute() if is_partitioned(frame) else frame)
    names = list(table.keys)[:3]
    if len(names) < 3 or not len(table.index):
        raise InputError("A pedigree needs some rows and three columns: the animal, its sire and its dam.")
    columns = [_labels(table[name]) for name in names]
    if (nameless := columns[0][0] < 0).any():
        raise InputError(f"In the pedigree, {names[0]!r} is missing in rows {some(table.index[nameless].tolist())}.")
    distinct = [labels for _, labels in columns]
    is_number = [labels.dtype.kind in "iuf" for labels in distinct if len(labels)]
    if not all(is_number):
        distinct = [_as_text(labels) for labels in distinct]
    used = [labels for labels in distinct if len(labels)]
    places, uniques = used[0].append(used[1:]).factorize()
    labels = pd.Index(uniques)
    if any(is_number) and not all(is_number) and (padded := labels.str.fullmatch(r"0\d+")).any():
        raise InputError(
            f"The pedigree has labels with leading zeros, such as {labels[padded][0]!r}, beside a column of numbers "
            "that may have lost theirs. Read all three columns as text."
        )
    parts = np.split(places, np.cumsum([len(each) for each in distinct[:2]]))
    rows = np.array([np.append(part, -1)[codes] for part, (codes, _) in zip(parts, columns, strict=True)])
    listed = np.arange(len(labels)) <= rows[0].max()
    numbers = pd.to_numeric(labels[~listed], errors="coerce").to_numpy(dtype=float)
    if (numbers < 0).any():
        raise InputError(
            f"In the pedigree, the parent {labels[~listed][numbers < 0].tolist()[0]!r} has no row, and may stand for "
            "an unknown one. If it does, write 0 or leave it blank. If it is an animal, give it a row."
        )
    kept = np.r_[listed[listed], numbers != 0]
    rows, labels = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[rows], labels[np.flatnonzero(kept)]
    parents = np.full((2, len(labels)), -1)
    parents[:, rows[0]] = rows[1:]
    if (differs := (np.sort(parents[:, rows[0]], 0) != np.sort(rows[1:], 0)).any(0)).any():
        twice = labels[np.unique(rows[0, differs])].tolist()
        raise InputError(f"The pedigree lists {some(twice)} more than once, with different parents. Keep one row.")
    return labels.rename(names[0]), parents


def _circle(parents: Ints, stuck: Any) -> list[int]:
    """Some animals of which each is a parent of the one before, and the first a parent of the last."""
    seen: dict[int, int] = {}
    animal = int(stuck.argmax())
    while animal not in seen:
        seen[animal] = len(seen)
        animal = next(parent for parent in parents[:, animal].tolist() if parent >= 0 and stuck[parent])
    return list(seen)[seen[animal] :]
