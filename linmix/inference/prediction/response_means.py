"""The mean of a generalised response, given a linear predictor or averaged over random effects.

See docs/methods/prediction.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from linmix.arguments import check_choice, check_flag
from linmix.arrays import Flags, Floats
from linmix.design import ModelSpec
from linmix.exceptions import InputError
from linmix.families.links import LARGEST_EXPONENT, Link, Logit
from linmix.families.ordinal import Ordinal
from linmix.families.protocols import Family
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.prediction.back_transforms import BackTransform, InverseLink, Unchanged, back_transform

_REACH, _SPACING = 8.0, 0.4  # of the trapezoid rule: in SDs, and in the smaller of an SD and the link's unit
_MAX_NODES = 2001
_AT_ONCE = 2**14  # rows times nodes
_STEP = 1e-5  # of the differences, in units of the link


def omitted_variances(
    layout: Any, covs: Sequence[Floats], Z: Sequence[Floats], omitted: Sequence[Flags | bool]
) -> Floats:
    """(..., n): the variance of the random effects that each row leaves out, or zero if the model has none.

    Per term, `covs` holds (..., k, k) and `Z` (k, n). Per grouping factor, `omitted` says which rows leave it out.
    """
    total = np.zeros(())
    for term, cov, z in zip(layout.terms, covs, Z, strict=True):
        typical = layout.level_covs[term.factor].variances.mean()  # one, except under cov=
        total = total + ((cov @ z) * z).sum(-2) * typical * omitted[term.factor]
    return total


@dataclass(frozen=True, eq=False)
class Part:
    """One of a family's extras, such as a zero inflation or a threshold."""

    spec: ModelSpec | None  # of its formula; None where all rows share one value
    coefficients: Floats  # (columns of its formula,)
    jacobian: Floats  # (columns of its formula, all the fit's parameters)

    def columns(self, data: Any, size: int) -> tuple[Floats, Floats]:
        """Its model matrix and its offset on the `size` rows of `data`, with NaN where a value is missing."""
        if self.spec is None:
            return np.ones((size, 1)), np.zeros(size)
        new = self.spec.apply(data)
        X, offset = np.full((size, len(self.coefficients)), np.nan), np.zeros(size)
        X[new.model_frame.places] = new.rows.X.toarray()
        offset[new.model_frame.places] = 0 if new.offset is None else new.offset
        return X, offset

    def values(self, data: Any, size: int) -> Floats:
        """Its linear predictor on those rows."""
        X, offset = self.columns(data, size)
        return X @ self.coefficients + offset


@dataclass(frozen=True, eq=False)
class ResponseMean:
    """The mean as a function of its *arguments*, each (n,): η, the variance that is averaged over, and the `parts`.

    It holds none of the fitted rows. Results are (1, n), or for an ordinal response (categories, n).
    """

    family: Family
    shift: float  # as in `FamilyEstimates`
    parts: list[Part]
    categories: pd.Index | None

    @classmethod
    def of(cls, estimates: FamilyEstimates, type: str, marginal: bool) -> ResponseMean | None:
        """None where the linear predictor, through a transform, gives the result by itself."""
        model = estimates.model
        if type == "link" and model.has_thresholds:
            return None
        parts = [
            Part(each.spec, *estimates.coefficients(each))
            for each in model.extras
            if each.part != "dispersion" and type == "response"
        ]
        if not (parts or model.has_thresholds or (marginal and model.design.spec.random)):
            return None
        categories = model.response.category_labels.rename(model.design.spec.response) if model.has_thresholds else None
        return cls(model.family, float(estimates.shift[0]), parts, categories)

    @property
    def columns(self) -> list[str]:
        """Those of the data that the parts need."""
        return [name for part in self.parts if part.spec is not None for name in part.spec.bound_formula.columns()]

    def arguments(self, eta: Floats, variances: Floats, matrices: Sequence[tuple[Floats, Floats]]) -> list[Floats]:
        """From Xβ + Zb with any offset, and for each part its `Part.columns`."""
        parts = (X @ part.coefficients + offset for part, (X, offset) in zip(self.parts, matrices, strict=True))
        return [eta + self.shift, variances + np.zeros(len(eta)), *parts]

    @np.errstate(all="ignore")
    def values(self, arguments: Sequence[Floats]) -> Floats:
        """The mean through the link, or for an ordinal response the logit of each category's probability."""
        eta, variances, *parts = arguments
        link = self.family.link
        if link.name == "log":
            return (eta + variances / 2 - sum(np.logaddexp(0, logit) for logit in parts))[None]
        sd, total = np.sqrt(np.maximum(variances, 0)), np.zeros(())
        largest = np.nanmax(sd, initial=0)
        count = min(2 * int(_REACH * max(largest, 1) / _SPACING) + 1, _MAX_NODES)
        nodes = np.linspace(-_REACH, _REACH, count) if largest else np.zeros(1)
        weights = np.exp(-nodes * nodes / 2)
        for at in np.array_split(np.arange(len(nodes)), min(1 + len(nodes) * len(eta) // _AT_ONCE, len(nodes))):
            total = total + weights[at] / weights.sum() @ self._probabilities(eta + nodes[at, None] * sd, parts)
        return _scale_of(link, self.categories)(total.clip(np.exp(-LARGEST_EXPONENT), 1 - np.finfo(float).epsneg))

    def _probabilities(self, eta: Floats, thresholds: Sequence[Floats]) -> Floats:
        """(1 or categories, nodes, n)."""
        if self.categories is None:
            return self.family.link.inverse(eta)[None]
        extras = [np.full((1, 1), each[0] if len(each) else 0) for each in thresholds]
        return cast(Ordinal, self.family).probabilities(eta, extras)

    def derivatives(self, arguments: Sequence[Floats]) -> list[Floats]:
        """Those of `values` by each argument."""

        def moved(k: int, step: Floats | float) -> Floats:
            return self.values([each + step * (i == k) for i, each in enumerate(arguments)])

        # A variance cannot step below zero.
        behind = [np.minimum(each, _STEP) if k == 1 else _STEP for k, each in enumerate(arguments)]
        return [(moved(k, _STEP) - moved(k, -step)) / (_STEP + step) for k, step in enumerate(behind)]


def _scale_of(link: Link, categories: pd.Index | None) -> Link:
    return link if categories is None else Logit()


@dataclass(frozen=True, eq=False)
class MeanCategory:
    """A `BackTransform` from an ordinal fit's linear predictor to the mean of its categories' numbers or positions."""

    response: str
    link: Link
    thresholds: Floats
    categories: Floats
    note, operator = "", "-"

    def value(self, x: Floats) -> Floats:
        return self.categories[-1] - self.link.inverse(self.thresholds - x[..., None]) @ np.diff(self.categories)

    def slope(self, x: Floats) -> Floats:
        return self.link.slope(self.thresholds - x[..., None]) @ np.diff(self.categories)

    @property
    def scale(self) -> str:
        return f"latent {self.response}"

    def of_contrasts(self) -> BackTransform:
        return Unchanged(self.scale)

    @classmethod
    def of(cls, estimates: FamilyEstimates) -> MeanCategory:
        model, spec = estimates.model, estimates.model.design.spec
        name = f"mean {spec.response}" + " (position, from 0)" * (spec.bound_formula.response_labels is not None)
        return cls(name, model.call.link, estimates.part("thresholds").values[0], model.response.categories)


def response_scale(fit: Fit, type: str | None, marginal: bool = False) -> tuple[BackTransform, ResponseMean | None]:
    """What the user's `type` and `marginal` ask for: a transform of the linear predictor, or of a mean's values."""
    check_choice("type", type, (None, "link", "response"))
    check_flag("marginal", marginal)
    if fit.family is not None:
        return _link_transform(fit.family, type or "response"), ResponseMean.of(
            fit.family, type or "response", marginal
        )
    back = back_transform(fit.spec, type)
    if marginal and back.response != str(fit.spec.response):
        raise InputError(
            f"marginal=True gives means, but undoing {fit.spec.response} gives medians. For the mean of a positive "
            "response, fit family='gamma'."
        )
    return back, None


def _link_transform(estimates: FamilyEstimates, type: str) -> BackTransform:
    """The way from the link's scale to the one that the user's `type` names."""
    model = estimates.model
    response, labels = str(model.design.spec.response), model.design.spec.bound_formula.response_labels
    if model.has_thresholds:
        if type == "link":
            return Unchanged(f"latent {response}")
        return InverseLink("probability", "the logit of each category's probability", Logit())
    if model.call.form.support == "successes":
        is_pair = model.design.spec.bound_formula.trials is not None
        response = "probability" if is_pair else f"P({response}{'' if labels is None else f' = {labels[1]}'})"
    scale = f"{model.call.link.name}({response})"
    if type == "link":
        return Unchanged(scale, f"Estimates are on the scale of {scale}.")
    return InverseLink(response, scale, model.call.link)
