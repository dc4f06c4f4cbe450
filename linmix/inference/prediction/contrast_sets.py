"""The coefficients and labels of the named sets of contrasts, among the rows of one family."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints

_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")


class ContrastSet(NamedTuple):
    """Some contrasts of k rows."""

    coefficients: sparse.coo_array  # (contrasts, k)
    labels: list[Any]
    ends: Ints | None = None  # (contrasts, 2), if each is one row less another

    @classmethod
    def of(cls, coefficients: Floats, labels: Sequence[Any]) -> ContrastSet:
        return cls(sparse.coo_array(coefficients), list(labels))


def _differences(first: Ints, second: Ints, levels: Sequence[str], operator: str) -> ContrastSet:
    ends, count = np.c_[first, second], len(first)
    entries = np.tile([1.0, -1.0], count), (np.arange(count).repeat(2), ends.ravel())
    labels = [f"{levels[i]} {operator} {levels[j]}" for i, j in ends.tolist()]
    return ContrastSet(sparse.coo_array(entries, shape=(count, len(levels))), labels, ends)


def pairwise(levels: Sequence[str], operator: str, reverse: bool) -> ContrastSet:
    """Each level less every later one or, in reverse, less every earlier one."""
    first, second = np.tril_indices(len(levels), -1) if reverse else np.triu_indices(len(levels), 1)
    return _differences(first, second, levels, operator)


def against_control(levels: Sequence[str], operator: str, control: int) -> ContrastSet:
    """Each other level less the one at the position `control`."""
    others = np.delete(np.arange(len(levels)), control)
    return _differences(others, np.full(len(others), control), levels, operator)


def consecutive(levels: Sequence[str], operator: str) -> ContrastSet:
    """Each level less the one before it."""
    return _differences(np.arange(1, len(levels)), np.arange(len(levels) - 1), levels, operator)


def effects(levels: Sequence[str]) -> ContrastSet:
    """Each level less the mean of all."""
    return ContrastSet.of(np.eye(len(levels)) - 1 / len(levels), [f"{level} effect" for level in levels])


def polynomials(k: int) -> ContrastSet:
    """The orthogonal polynomials on k equally spaced levels, in the smallest whole numbers, as tables give them."""
    centred = np.array([Fraction(2 * i - k + 1, 2) for i in range(k)])
    before, current, rows = 0 * centred, 0 * centred + 1, []
    for n in range(min(k - 1, len(_DEGREES))):  # the three-term recurrence of Gram's polynomials
        before, current = current, centred * current - Fraction(n**2 * (k**2 - n**2), 4 * (4 * n**2 - 1)) * before
        whole = [int(each) for each in current * math.lcm(*(each.denominator for each in current))]
        divisor = math.gcd(*whole)
        rows.append([each // divisor for each in whole])
    return ContrastSet.of(np.array(rows, dtype=np.float64).reshape(-1, k), _DEGREES[: len(rows)])
