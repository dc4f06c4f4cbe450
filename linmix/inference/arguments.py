"""Checks of what several methods are given."""

from __future__ import annotations

from numbers import Real

from linmix.design import Design
from linmix.errors import InputError


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1, such as 0.05, not {alpha!r}.")


def need_rows(design: Design, what: str) -> None:
    """Refuse, by its name, something that a fit to a Dask frame cannot give."""
    if not design.in_memory:
        raise InputError(
            f"{what} needs all the rows, and those of a Dask frame are not at hand. "
            "Fit data.compute() if memory allows."
        )
