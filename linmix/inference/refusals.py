"""Why a model cannot be fitted, in the user's own names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from linmix.design import Design
from linmix.engine.identify import RESIDUAL, UnidentifiedError
from linmix.engine.limits import MEMORY_LIMIT, TooLargeError
from linmix.engine.search import PerfectFitError
from linmix.errors import InputError


@contextmanager
def in_users_words(design: Design) -> Iterator[None]:
    """Turn the engine's refusals into an `InputError`."""
    try:
        yield
    except TooLargeError as error:
        raise InputError(_too_large(design, error)) from None
    except UnidentifiedError as error:
        raise InputError(_unidentified(design, error.terms)) from None
    except PerfectFitError:
        raise InputError(
            f"No residual variance is left: {design.recipe.response or 'the response'} is constant, or the model's terms "
            "reproduce it exactly, or too nearly to tell. "
            "Check that no predictor is the response in disguise, and that rows are not "
            "repeated copies of one measurement."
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


def _too_large(design: Design, error: TooLargeError) -> str:
    recipe = design.recipe
    if error.factors:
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
