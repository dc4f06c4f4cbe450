"""Why a model cannot be fitted, in the user's own names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from linmix.design import Design
from linmix.exceptions import InputError
from linmix.fitting.known_covariance import KnownCovariance
from linmix.fitting.residual_model import ResidualModel
from linmix.linalg.limits import MEMORY_LIMIT, RESIDUAL, OutOfRangeError, TooLargeError
from linmix.optimize.identifiability import UnidentifiedError
from linmix.optimize.search import Optima
from linmix.optimize.zero_sigma import PerfectFitError


@contextmanager
def in_users_words(
    design: Design, model: ResidualModel | None = None, cov: Mapping[str, KnownCovariance] | None = None
) -> Iterator[None]:
    """Turn the engine's refusals into an `InputError`."""
    try:
        yield
    except TooLargeError as error:
        raise InputError(_too_large(design, model, cov or {}, error)) from None
    except OutOfRangeError as error:
        spec = design.spec
        names = [*spec.x_names, spec.response or "y", *(name for term in spec.random for name in term.names)]
        raise InputError(
            f"The values of {names[error.column]} are too large or too small to be squared, with any weights. "
            "Change the units, and look for a code that stands for a missing value."
        ) from None
    except UnidentifiedError as error:
        raise InputError(_unidentified(design, model, error.terms)) from None
    except PerfectFitError:
        if model is not None and len(model.structure.variance_columns):
            raise InputError(_no_variance(model)) from None
        raise InputError(
            f"No residual variance is left: {design.spec.response or 'the response'} is constant, or the model's "
            "terms reproduce it exactly, or too nearly to tell. Check that no predictor is the response in disguise, "
            "and that rows are not repeated copies of one measurement."
        ) from None


@contextmanager
def needing_factorization(design: Design, what: str, advice: str) -> Iterator[None]:
    """Refuse `what` the user asked of an iterative fit, if it needs the exact solver and the model is too large."""
    try:
        yield
    except TooLargeError as error:
        texts = " and ".join(term.text for term in design.spec.random)
        raise InputError(
            f"{what} needs the exact solver, for which {texts} are too large: it would need at least "
            f"{error.size / 2**30:,.1f} GiB, and the limit is {MEMORY_LIMIT // 2**30} GiB. {advice}"
        ) from None


def check_counts(design: Design, p: int, known_sigma: bool) -> None:
    """Refuse what the numbers of rows and levels alone rule out."""
    spec = design.spec
    for term in spec.random:
        if (factor := spec.factors[term.factor]).size == 1:
            raise InputError(
                f"{term.text} has no variance to estimate: {factor.name} has one level, {factor.levels[0]}, in the "
                "rows used. Remove the term."
            )
    if design.nobs <= p and (spec.random or not known_sigma):
        raise InputError(
            f"No residual variance is left: the {design.nobs:,} rows used are no more than the fixed effects. "
            "Fit fewer terms, or more rows."
        )


def check_bounded(model: ResidualModel, optimum: Optima) -> None:
    """Refuse a fit whose likelihood grows without bound as the residuals' covariance becomes singular."""
    objective, structure, converged = optimum.objective, model.structure, optimum.converged[0]
    psi = optimum.phi[:, objective.parameters.residual_span]
    # Several correlations can make a block singular between them, long before any one is at its bound.
    running = not converged and structure.has_determined_row(psi)[0]
    if not (running or objective.parameters.residual_is_singular(optimum.phi)[0]):
        return
    bound = structure.at_bound(psi)[0]
    if not (converged or running or bound.any()):
        raise InputError(_no_variance(model))
    if any(each.low_is_attainable for each in structure.structures):
        bound &= psi[0, : structure.n_angles] > 0
    near = np.repeat(optimum.phi, 2, 0)
    near[1, objective.parameters.residual_span] = structure.backed_off(psi, bound)
    if running or (bound.any() and not (converged and np.diff(objective.at(near).value)[0] < 1)):
        raise InputError(
            f"{model.text} cannot be estimated: the likelihood grows without bound as the residual covariance becomes "
            "singular. There are too few groups for so many parameters, or the values at some times determine those "
            "at another, as a change from baseline does at the baseline. Use a simpler form, or leave that time out."
        )


def _no_variance(model: ResidualModel) -> str:
    return (
        f"No residual variance is left in some rows under {model.text}: the response is constant there, as a change "
        "from baseline is at the baseline, or the model's terms reproduce it exactly. Leave those rows out, merge "
        "small groups, or simplify the variance."
    )


def _too_large(
    design: Design, model: ResidualModel | None, cov: Mapping[str, KnownCovariance], error: TooLargeError
) -> str:
    spec = design.spec
    if model is not None and RESIDUAL in error.factors:
        cause, advice = model.text, "It needs smaller groups, fewer gaps or fewer columns. ar1 and ar1 * ar1 are cheap."
    elif error.factors:
        terms = [term for term in spec.random if term.factor in error.factors]
        cause = " and ".join(f"{term.text}, with {spec.factors[term.factor].size:,} levels," for term in terms)
        known = (cov[name].advice for term in terms if (name := spec.factors[term.factor].name) in cov)
        advice = next(known, "Drop a term, or fit a part of the data.")
    else:
        widest = max(spec.terms, key=lambda term: term.columns.stop - term.columns.start)
        cause = f"{widest.name}, with {widest.columns.stop - widest.columns.start:,} fixed columns,"
        advice = "A factor of many levels is cheap as a random term."
    return (
        f"The model is too large: {cause} would need at least {error.size / 2**30:,.1f} GiB, and the limit is "
        f"{MEMORY_LIMIT // 2**30} GiB. {advice}"
    )


def _unidentified(design: Design, model: ResidualModel | None, which: tuple[int, ...]) -> str:
    spec = design.spec
    terms = [spec.random[t] for t in which if t != RESIDUAL]
    if model is not None and not terms:
        return (
            f"{model.text} has no correlation to estimate: the fixed effects already fit what the rows of a group "
            "share. Remove the group from the fixed effects, or the structure."
        )
    texts, factor = " and ".join(term.text for term in terms), spec.factors[terms[0].factor]
    if RESIDUAL not in which:
        return (
            f"{texts} has no variance to estimate: the fixed effects already fit every level of {factor.name}, or the "
            f"term's columns are zero. Make {factor.name} either fixed or random."
        )
    if factor.size == design.nobs:
        return (
            f"{texts} cannot be told from the residual variance: {factor.name} has one row per level. Remove the term."
        )
    times = ":".join(dict.fromkeys(name for term in terms for name in spec.slope_columns(term))) or "time"
    return (
        f"{texts} cannot be told from the residual variance: the levels of {factor.name} have too few rows for so many "
        f"random effects. Simplify the term, or put residual='us({times} | {factor.name})' in its place, which gives "
        "those rows any covariance."
    )
