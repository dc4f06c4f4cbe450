"""`family=` and the arguments that go with it, checked and applied to the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from linmix.arguments import check_choice
from linmix.design import Design
from linmix.design.frames import check_at_hand
from linmix.design.labels import as_factor_call
from linmix.design.outcomes import ResponseReader, read_categories, read_plain, read_successes
from linmix.design.side_formulas import bind_side_formula, side_design
from linmix.engine.generalised.quadrature import MAX_NODES
from linmix.exceptions import InputError, suggestion
from linmix.families.forms import FAMILY_FORMS, FamilyForm
from linmix.families.links import Link

_READERS = {"successes": read_successes, "categories": read_categories}
_ELSEWHERE = {"nbinom2": "negative_binomial", "negbin": "negative_binomial", "cumulative": "ordinal"}
_ELSEWHERE |= {"bernoulli": "binomial", "logistic": "binomial", "normal": "gaussian"}
_MISSING = {
    "nbinom1": "The variance of 'negative_binomial' is that of nbinom2, μ + μ²/θ.",
    "quasipoisson": "For overdispersed counts, use 'negative_binomial'.",
    "quasibinomial": "For overdispersed successes out of trials, use 'beta_binomial'.",
    "lognormal": "Write log() around the response, and leave out family=.",
    "inverse_gaussian": "For a positive, skewed response, use 'gamma'.",
}
_INSTEAD = {
    "residual": "its rows are independent given the random effects. For correlated rows, add a random term such as "
    "ar1(0 + time | subject)",
    "variance": "its variance follows from its mean. Where the family has a dispersion, model that with dispersion=",
    "sigma": "it has no residual SD",
    "solver": "its gradient needs the exact solver",
}


@dataclass(frozen=True, eq=False)
class FamilyCall:
    """The family of a generalised model, as the user gave it."""

    name: str
    link: Link
    quadrature: int | None  # the nodes along each axis, or None for as many as the estimates need
    formulas: Mapping[str, str]  # those of "dispersion" and "zero_inflation" that were given
    columns: tuple[str, ...]  # of the data, which those formulas use, as `build` takes them in `extra`
    designs: Mapping[str, Design] = field(default_factory=dict)  # of those with columns, on these rows or on more

    @property
    def form(self) -> FamilyForm:
        return FAMILY_FORMS[self.name]

    @property
    def text(self) -> str:
        return f"family={self.name!r}"

    @property
    def read_response(self) -> ResponseReader:
        return _READERS.get(self.form.support, read_plain)

    def on(self, design: Design, context: Mapping[str, Any]) -> FamilyCall:
        """With the designs of its formulas on the rows of a model."""
        formulas = {part: text for part, text in self.formulas.items() if "".join(text.split()) != "~1"}
        return replace(self, designs={part: side_design(text, design, context) for part, text in formulas.items()})


def read_family(
    family: Any,
    link: Any,
    quadrature: Any,
    formulas: Mapping[str, Any],
    gaussian_options: Mapping[str, Any],
    data: Any,
    context: Mapping[str, Any],
) -> FamilyCall | None:
    """None for the Gaussian family. An argument that the family has no use for is refused."""
    names, formulas = ("gaussian", *FAMILY_FORMS), {part: text for part, text in formulas.items() if text is not None}
    if isinstance(family, str) and family not in names:
        typed = family.lower().replace(".", "_")
        hint = f" {_MISSING[typed]}" if typed in _MISSING else suggestion(_ELSEWHERE.get(typed, family), names)
        raise InputError(f"There is no family {family!r}. The families are {', '.join(names)}.{hint}")
    check_choice("family", family, names)
    if family == "gaussian":
        _check_gaussian(link, quadrature, formulas)
        return None
    form, text = FAMILY_FORMS[family], f"family={family!r}"
    links = {each.name: each for each in form.links}
    if link is not None and not (isinstance(link, str) and link in links):
        raise InputError(f"{text} takes link={' or '.join(map(repr, links))}, not {link!r}.")
    for name, value in gaussian_options.items():
        if value is not None:
            raise InputError(f"{name}= does not combine with {text}: {_INSTEAD[name]}.")
    check_at_hand(data, text)
    is_count = isinstance(quadrature, Integral) and not isinstance(quadrature, bool)
    if quadrature is not None and not (is_count and 1 <= quadrature <= MAX_NODES[1]):
        raise InputError(
            f"quadrature must be a number of nodes from 1, which is Laplace's approximation, to {MAX_NODES[1]}; or "
            f"None, for as many as the estimates need. It is {quadrature!r}."
        )
    if "dispersion" in formulas and form.dispersion is None:
        others = [name for name, each in FAMILY_FORMS.items() if each.limit == family]
        raise InputError(f"{text} has no dispersion to model." + "".join(f" family={n!r} has." for n in others))
    if "zero_inflation" in formulas and form.support != "counts":
        raise InputError(f"zero_inflation= is for counts, under family='poisson' or 'negative_binomial', not {text}.")
    columns = tuple(name for part, each in formulas.items() for name in _columns(part, each, data, context))
    return FamilyCall(family, links[link or form.links[0].name], quadrature and int(quadrature), formulas, columns)


def _check_gaussian(link: Any, quadrature: Any, formulas: Mapping[str, Any]) -> None:
    if link is not None and not (isinstance(link, str) and link == "identity"):
        raise InputError(f"The Gaussian family has only the identity link, not {link!r}. Name another with family=.")
    if quadrature is not None:
        raise InputError("quadrature= needs a family= other than the Gaussian, whose likelihood is exact.")
    if "dispersion" in formulas:
        raise InputError("dispersion= needs a family= that has one. For a Gaussian response, use variance=.")
    if formulas:
        raise InputError("zero_inflation= is for counts. Pass family='poisson' or 'negative_binomial' with it.")


def _columns(part: str, text: Any, data: Any, context: Mapping[str, Any]) -> list[str]:
    bound_formula = bind_side_formula(part, text, data, context, "~ 1")
    return [as_factor_call(name) if name in bound_formula.meant else name for name in bound_formula.columns()]
