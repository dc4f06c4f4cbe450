"""Conjugate gradients (Hestenes and Stiefel 1952) for several right-hand sides, which share each matrix product."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats

MAX_STEPS = 5000

Operator = Callable[[Floats], Floats]  # a symmetric matrix times some columns (n, c), as a new array


class Iterations(NamedTuple):
    """The solutions, and the coefficients of the recurrence, which are zero once a column has converged."""

    solutions: Floats  # (n, c): NaN if the matrix is not positive definite, or if `MAX_STEPS` were too few
    step_lengths: Floats  # (steps, c)
    residual_ratios: Floats  # (steps, c): each squared residual over the one before


def column_products(first: Floats, second: Floats) -> Floats:
    """(c,): the inner products of matching columns."""
    return np.einsum("nc,nc->c", first, second)


def conjugate_gradients(times: Operator, sides: Floats, allowed: Floats | float) -> Iterations:
    """Solve for each column of `sides` (n, c), until the length of every residual is within what is `allowed`."""
    solutions, residuals, directions = np.zeros(sides.shape), sides.copy(), sides.copy()
    squares = column_products(sides, sides)
    lengths: list[Floats] = []
    ratios: list[Floats] = []
    while (squares > allowed**2).any() and len(lengths) < MAX_STEPS:
        # A column goes on with the others, so that the solutions are smooth in the matrix, until only rounding is left.
        moving = squares > 1e-12 * allowed**2
        images = times(directions)
        curvatures = column_products(directions, images)
        if not (curvatures[moving] > 0).all():
            break
        lengths.append(np.divide(squares, curvatures, out=np.zeros(len(squares)), where=moving))
        residuals -= np.multiply(images, lengths[-1], out=images)
        solutions += np.multiply(directions, lengths[-1], out=images)
        earlier, squares = squares, column_products(residuals, residuals)
        ratios.append(np.divide(squares, earlier, out=np.zeros(len(squares)), where=moving))
        directions *= ratios[-1]
        directions += residuals
    solutions[:, ~(squares <= allowed**2)] = np.nan
    shape = len(lengths), len(squares)
    return Iterations(solutions, np.reshape(lengths, shape), np.reshape(ratios, shape))
