"""The registry: every form of covariance that a formula or `residual=` can name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from linmix.covariance import correlations, terms
from linmix.covariance.correlations import CorrelationStructure
from linmix.covariance.reduced_rank import ReducedRank
from linmix.covariance.terms import TermStructure


class ResidualForm(NamedTuple):
    """What `residual="name(time | group)"` means."""

    correlation: type[CorrelationStructure]
    heterogeneous: bool = False  # whether each time has a variance of its own


class TermForm(NamedTuple):
    """What `name(columns | group)` means in a formula."""

    build: Callable[[int, Any], TermStructure]  # from the number of columns, and the value of its option
    homogeneous: bool | None  # the default of the option `hom`, or None if the form does not take it
    has_covariances: bool = True
    is_series: bool = False  # whether the columns are the times of one factor, whose order matters
    rank: int | None = None  # the default of the option `d`, or None if the form does not take it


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
    "sp_gau": ResidualForm(correlations.Gaussian),
    "sp_sph": ResidualForm(correlations.Spherical),
}

OTHER_RESIDUAL_FORMS = {  # not written as one call: a product of two, and a matrix
    "ar1 * ar1": ResidualForm(correlations.SeparableAutoregressive),
    "known": ResidualForm(correlations.KnownCorrelation),
}

TERM_FORMS = {
    "us": TermForm(lambda size, _: terms.Unstructured(size), homogeneous=None),
    "diag": TermForm(terms.Diagonal, homogeneous=False, has_covariances=False),
    "cs": TermForm(terms.compound_symmetry, homogeneous=False),
    "ar1": TermForm(partial(terms.scaled_correlation, correlations.Autoregressive), homogeneous=True, is_series=True),
    "rr": TermForm(ReducedRank, homogeneous=None, rank=2),
}


def term_structure(form: str, size: int, homogeneous: bool, rank: int | None = None) -> TermStructure:
    """The structure of a random term. With one column every form is a variance, and at full rank `rr` is `us`."""
    if size == 1 or rank == size:
        return TERM_FORMS["diag" if size == 1 else "us"].build(size, homogeneous)
    return TERM_FORMS[form].build(size, rank or homogeneous)
