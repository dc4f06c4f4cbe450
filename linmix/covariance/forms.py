"""The registry: every form of covariance that a formula or `residual=` can name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from linmix.covariance import correlations, terms
from linmix.covariance.correlations import CorrelationStructure
from linmix.covariance.terms import TermStructure


class ResidualForm(NamedTuple):
    """What `residual="name(time | group)"` means."""

    correlation: type[CorrelationStructure]
    heterogeneous: bool = False  # whether each time has a variance of its own


class TermForm(NamedTuple):
    """What `name(columns | group)` means in a formula."""

    build: Callable[[int, bool], TermStructure]  # from the number of columns, and whether they share one variance
    homogeneous: bool | None  # the default of the option `hom`, or None if the form does not take it
    has_covariances: bool = True
    is_series: bool = False  # whether the columns are the times of one factor, whose order matters


RESIDUAL_FORMS = {
    "us": ResidualForm(correlations.GeneralCorrelation, heterogeneous=True),
    "cs": ResidualForm(correlations.Exchangeable),
    "csh": ResidualForm(correlations.Exchangeable, heterogeneous=True),
    "ar1": ResidualForm(correlations.Autoregressive),
    "ar1h": ResidualForm(correlations.Autoregressive, heterogeneous=True),
    "toep": ResidualForm(correlations.Toeplitz),
    "toeph": ResidualForm(correlations.Toeplitz, heterogeneous=True),
    "ad": ResidualForm(correlations.AnteDependent),
    "adh": ResidualForm(correlations.AnteDependent, heterogeneous=True),
    "sp_exp": ResidualForm(correlations.Exponential),
}

TERM_FORMS = {
    "us": TermForm(lambda size, _: terms.Unstructured(size), homogeneous=None),
    "diag": TermForm(terms.Diagonal, homogeneous=False, has_covariances=False),
    "cs": TermForm(terms.compound_symmetry, homogeneous=False),
    "ar1": TermForm(partial(terms.ScaledCorrelation, correlations.Autoregressive), homogeneous=True, is_series=True),
}


def term_structure(form: str, size: int, homogeneous: bool) -> TermStructure:
    """The covariance structure of a random term. With one column every form is a single variance."""
    return TERM_FORMS["diag" if size == 1 else form].build(size, homogeneous)
