"""Why a model cannot be fitted, in the user's own names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from linmix.covariance.series import ERRORS
from linmix.design import Design
from linmix.engine.identify import RESIDUAL, UnidentifiedError
from linmix.engine.search import Optimum, PerfectFitError
from linmix.exceptions import InputError
from linmix.inference.structured import ErrorModel
from linmix.linalg.limits import MEMORY_LIMIT, OutOfRangeError, TooLargeError


@contextmanager
def in_users_words(design: Design, errors: ErrorModel | None = None) -> Iterator[None]:
    """Turn the engine's refusals into an `InputError`."""
    try:
        yield
    except TooLargeError as error:
        raise InputError(_too_large(design, errors, error)) from None
    except OutOfRangeError as error:
        recipe = design.recipe
        names = [*recipe.x_names, recipe.response or "y", *(name for term in recipe.random for name in term.names)]
        raise InputError(
            f"The values of {names[error.column]} are too large or too small to be squared, with any weights. "
            "Change the units, and look for a code that stands for a missing value."
        ) from None
    except UnidentifiedError as error:
        if errors is not None and RESIDUAL in error.terms:
            raise InputError(_clash(design, errors, error.terms)) from None
        raise InputError(_unidentified(design, error.terms)) from None
    except PerfectFitError:
        if errors is not None and len(errors.errors.columns):
            raise InputError(_no_variance(errors)) from None
        raise InputError(
            f"No residual variance is left: {design.recipe.response or 'the response'} is constant, or the model's "
            "terms reproduce it exactly, or too nearly to tell. Check that no predictor is the response in disguise, "
            "and that rows are not repeated copies of one measurement."
        ) from None


def check_counts(design: Design, p: int, known_sigma: bool) -> None:
    """Refuse what the numbers of rows and levels alone rule out."""
    recipe = design.recipe
    for term in recipe.random:
        if (factor := recipe.factors[term.factor]).size == 1:
            raise InputError(
                f"{term.text} has no variance to estimate: {factor.name} has one level, {factor.levels[0]}, in the "
                "rows used. Remove the term."
            )
    if design.nobs <= p and (recipe.random or not known_sigma):
        raise InputError(
            f"No residual variance is left: the {design.nobs:,} rows used are no more than the fixed effects. "
            "Fit fewer terms, or more rows."
        )


def check_bounded(model: ErrorModel, found: Optimum) -> None:
    """Refuse a fit whose likelihood grows without bound as the errors' covariance becomes singular."""
    criterion, errors = found.criterion, model.errors
    psi = found.phi[:, criterion.count - errors.count :]
    # Several correlations can make a block singular between them, long before any one is at its bound.
    running = not found.converged and errors.entangled(psi)[0]
    if not (running or criterion.degenerate(found.phi)[0]):
        return
    if errors.lopsided(psi)[0] and not (found.converged or running or errors.at_bound(psi).any()):
        raise InputError(_no_variance(model))
    bound = errors.at_bound(psi)[0]
    if model.residual is not None and model.residual.name in ("cs", "csh"):
        bound &= psi[0, : errors.angles] > 0  # groups whose rows add up to a constant are at the lower bound
    back = found.phi.copy()
    back[0, criterion.count - errors.count :][: errors.angles] = errors.backed_off(psi, bound)
    if running or (bound.any() and not (found.converged and criterion.at(back).value[0] - found.state.value[0] < 1)):
        raise InputError(
            f"{model.text} cannot be estimated: the likelihood grows without bound as the residual covariance becomes "
            "singular. There are too few groups for so many parameters, or the values at some times determine those "
            "at another, as a change from baseline does at the baseline. Use a simpler form, or leave that time out."
        )


def _no_variance(model: ErrorModel) -> str:
    return (
        f"No residual variance is left in some rows under {model.text}: the response is constant there, as a change "
        "from baseline is at the baseline, or the model's terms reproduce it exactly. Leave those rows out, merge "
        "small groups, or simplify the variance."
    )


def _clash(design: Design, errors: ErrorModel, which: tuple[int, ...]) -> str:
    terms = [design.recipe.random[t] for t in which if t != RESIDUAL]
    if not terms:
        return (
            f"{errors.text} has no correlation to estimate: the fixed effects already fit what the rows of a group "
            "share. Remove the group from the fixed effects, or the structure."
        )
    if errors.residual is None or all(design.recipe.factors[term.factor].size == design.nobs for term in terms):
        return _unidentified(design, which)
    return (
        f"{' and '.join(term.text for term in terms)} cannot be told from {errors.text}, which already allows the "
        "covariance that the term would add. Remove the term, or use a form such as ar1 that does not hold it."
    )


def _too_large(design: Design, errors: ErrorModel | None, error: TooLargeError) -> str:
    recipe = design.recipe
    if errors is not None and ERRORS in error.factors:
        cause, advice = errors.text, "It needs smaller groups or fewer columns. A long series is cheap under ar1."
    elif error.factors:
        terms = [term for term in recipe.random if term.factor in error.factors]
        cause = " and ".join(f"{term.text}, with {recipe.factors[term.factor].size:,} levels," for term in terms)
        advice = "Drop a term, or fit a part of the data."
    else:
        widest = max(recipe.terms, key=lambda term: term.columns.stop - term.columns.start)
        cause = f"{widest.name}, with {widest.columns.stop - widest.columns.start:,} fixed columns,"
        advice = "A factor of many levels is cheap as a random term."
    return (
        f"The model is too large: {cause} would need at least {error.size / 2**30:,.1f} GiB, and the limit is "
        f"{MEMORY_LIMIT // 2**30} GiB. {advice}"
    )


def _unidentified(design: Design, which: tuple[int, ...]) -> str:
    recipe = design.recipe
    terms = [recipe.random[t] for t in which if t != RESIDUAL]
    texts = " and ".join(term.text for term in terms)
    factor = recipe.factors[terms[0].factor]
    if RESIDUAL in which:
        cause = (
            f"{factor.name} has one row per level"
            if factor.size == design.nobs
            else f"the levels of {factor.name} have too few rows for so many random effects"
        )
        return f"{texts} cannot be told from the residual variance: {cause}. Remove or simplify the term."
    if len(terms) == 1:
        return (
            f"{texts} has no variance to estimate: the fixed effects already fit every level of {factor.name}, or the "
            f"term's columns are zero. Make {factor.name} either fixed or random."
        )
    factors = {term.factor: recipe.factors[term.factor] for term in terms}.values()
    if len(factors) > 1 and len({each.size for each in factors}) == 1:
        cause = f"{' and '.join(each.name for each in factors)} group the rows alike"
    else:
        cause = "they describe the same variation"
    return f"{texts} cannot be told apart: {cause}. Remove one of them."
