"""The compact letter display: two means share a letter exactly if they do not differ significantly."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from linmix.arrays import Flags, Floats, Ints


def letters_by_family(estimate: Floats, differs: Flags, families: Sequence[Ints]) -> np.ndarray:
    """Each row's letters, or none if its `estimate` is NaN. `differs` runs over the pairs of each family in turn."""
    letters, start = np.full(len(estimate), "", dtype=object), 0
    for family in families:
        alike, above = np.ones((len(family), len(family)), dtype=bool), np.triu_indices(len(family), 1)
        alike[above] = alike.T[above] = ~differs[start : start + len(above[0])]
        order = estimate[family].argsort(kind="stable")[: (~np.isnan(estimate[family])).sum()]
        letters[family[order]], start = letter_display(alike[np.ix_(order, order)]), start + len(above[0])
    return letters


def letter_display(alike: Flags) -> list[str]:
    """The letters of k means in ascending order, given which pairs are `alike` (k, k), the diagonal included.

    Each letter marks a largest set of means that are all alike. Sets are grown from the pairs that have no letter in
    common yet, and one that the others make needless is then dropped, as in Piepho's (2004) sweep.
    """
    covered, sets = np.zeros(alike.shape, dtype=np.intp), []
    for i in range(len(alike)):
        while (uncovered := alike[i] & (covered[i] == 0)).any():
            j = len(alike) - 1 - uncovered[::-1].argmax()
            members, candidates = {i, j}, alike[i] & alike[j]
            for other in np.flatnonzero(candidates):
                if candidates[other]:
                    members.add(other)
                    candidates &= alike[other]
            sets.append(sorted(members))
            covered[np.ix_(sets[-1], sets[-1])] += 1
    needed = []
    for each in sets:
        if covered[np.ix_(each, each)].min() > 1:
            covered[np.ix_(each, each)] -= 1
        else:
            needed.append(each)
    words = [""] * len(alike)
    for position, each in enumerate(sorted(needed)):
        round_, letter = divmod(position, len(ascii_letters))  # after Z come a1, b1, …
        for member in each:
            words[member] += f"{ascii_letters[letter]}{round_ or ''}"
    return words
