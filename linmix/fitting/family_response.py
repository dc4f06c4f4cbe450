"""A design's response as a family takes it, and the refusal of values that the family cannot have."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats
from linmix.design import Design
from linmix.design.expressions import evaluate_numbers
from linmix.exceptions import InputError, some
from linmix.families.protocols import Outcomes
from linmix.fitting.family_call import FamilyCall

MAX_CATEGORIES = 50
MAX_COUNT = 1e12  # beyond which rounding takes the decimals of the log-likelihood


class Fault(NamedTuple):
    where: Flags  # (B, n)
    expected: str
    advice: str = ""


def _is_fractional(values: Floats) -> Flags:
    return np.abs(values - np.round(values)) > 1e-6


@dataclass(frozen=True, eq=False)
class FamilyResponse:
    """Responses are (B, n), on the scale of `Design.response`: proportions, counts, numbers or categories' places."""

    design: Design
    call: FamilyCall

    @cached_property
    def _weights_are_trials(self) -> bool:
        """As in R, where the response is not cbind(). For rows of 0 or 1 the binomial likelihood is the same anyway."""
        weights, has_pair = self.design.weights, self.design.spec.bound_formula.trials is not None
        is_eligible = self.call.form.support == "successes" and not has_pair and weights is not None
        return is_eligible and weights is not None and not _is_fractional(weights).any()

    @cached_property
    def trials(self) -> Floats | None:
        """(n,), or None where each row is one trial or the family has none."""
        expression = self.design.spec.bound_formula.trials
        trials = self.design.weights if self._weights_are_trials else None
        trials = trials if expression is None else evaluate_numbers(expression, self.design.model_frame)
        return None if trials is None or trials.max() < 1.5 else np.round(trials)

    def is_tally(self, outcomes: Outcomes) -> Flags:
        """(B,): where rows are 0 or 1 and their trials are `weights`, which then count like rows, as in a table.

        The likelihood is that of trials, but such a row says nothing about how much its successes vary.
        """
        values, trials = outcomes
        return ((values == 0) | (values == trials)).all(1) & self._weights_are_trials

    @property
    def weights(self) -> Floats | None:
        """(n,): what multiplies each row's log-likelihood."""
        return None if self._weights_are_trials else self.design.weights

    @property
    def counts(self) -> Floats:
        """(n,): how many observations each row stands for, by its trials and its weight."""
        ones = np.ones(self.design.nobs)
        return (ones if self.trials is None else self.trials) * (ones if self.weights is None else self.weights)

    @cached_property
    def categories(self) -> Floats:
        """The values of an ordinal response that have rows, in order."""
        return np.unique(self.design.response)

    @property
    def category_labels(self) -> pd.Index:
        labels, places = self.design.spec.bound_formula.response_labels, self.categories.astype(np.intp)
        return pd.Index(places) if labels is None else labels[places]

    def outcomes(self, responses: Floats) -> Outcomes:
        if self.call.form.support == "categories":
            return Outcomes(self.categories.searchsorted(responses).astype(np.float64))
        values = responses if self.trials is None else responses * self.trials
        return Outcomes(np.round(values) if self.call.form.is_discrete else values, self.trials)

    def responses(self, values: Floats) -> Floats:
        """The inverse of `outcomes`, for values that a family has drawn."""
        if self.call.form.support == "categories":
            return self.categories[values.astype(np.intp)]
        return values if self.trials is None else values / self.trials

    def _faults(self, y: Floats) -> list[Fault]:
        support, labels = self.call.form.support, self.design.spec.bound_formula.response_labels
        if support == "counts":
            advice = " For a rate, give the count, and add offset(log(exposure)) to the formula."
            return [
                Fault((y < 0) | _is_fractional(y), "counts: whole numbers that are not negative", advice),
                Fault(y > MAX_COUNT, f"counts up to {MAX_COUNT:g}", " For larger ones use family='gamma'."),
            ]
        if support == "positive":
            return [Fault(y <= 0, "positive numbers")]
        if support == "unit interval":
            advice = " For successes out of trials, use family='binomial' or 'beta_binomial'."
            return [Fault((y <= 0) | (y >= 1), "numbers strictly between 0 and 1", advice)]
        if support == "categories":
            unknown = np.zeros(y.shape, dtype=bool) if labels is None else (y < 0) | (y >= len(labels))
            return [Fault(_is_fractional(y) | unknown, "whole numbers, or an ordered Categorical")]
        advice = " Write cbind(successes, failures), or give proportions with their numbers of trials as weights=."
        if self.trials is None:
            return [Fault((y != 0) & (y != 1), "0 or 1 in a row that has no number of trials", advice)]
        # A proportion may have been rounded to three decimals.
        is_broken = np.abs(y * self.trials - np.round(y * self.trials)) > np.minimum(5.001e-4 * self.trials, 0.1)
        return [
            Fault((y < 0) | (y > 1), "proportions from 0 to 1, with no more successes than trials", advice),
            Fault(is_broken, "proportions that are whole numbers of successes out of the trials"),
        ]

    def _is_constant(self, y: Floats) -> Flags:
        """(B,): where the likelihood has no maximum, because all rows have the same value."""
        support, is_same = self.call.form.support, np.ptp(y, axis=1) == 0
        if support == "successes":
            return is_same & np.isin(y[:, 0], (0, 1))
        return is_same & (y[:, 0] == 0) if support == "counts" else is_same

    def is_like_own(self, responses: Floats) -> Flags:
        """(B,): which responses are valid, and have the categories of the design's own."""
        with np.errstate(invalid="ignore"):
            bad = [~np.isfinite(responses), *(fault.where for fault in self._faults(responses))]
            valid = ~np.any(bad, axis=(0, 2)) & ~self._is_constant(responses)
        if self.call.form.support == "categories":
            valid &= [np.array_equal(np.unique(y), self.categories) for y in responses]
        return valid

    def check(self) -> None:
        """Refuse the design's own response if the family cannot have it."""
        design, call, y = self.design, self.call, self.design.response
        name = design.spec.response or "the response"
        for (where,), expected, advice in self._faults(y[None]):
            if where.any():
                raise InputError(
                    f"{call.text} needs {expected}, but {name} is {some(y[where].tolist())} in "
                    f"{design.model_frame.where(where)}.{advice}"
                )
        if self.trials is not None and (where := self.trials > MAX_COUNT).any():
            raise InputError(
                f"A row may have {MAX_COUNT:g} trials, and there are more in {design.model_frame.where(where)}."
            )
        if self._is_constant(y[None])[0]:
            raise InputError(f"{name} has the same value in every row used, so there is nothing to explain.")
        if call.form.support == "categories" and len(self.categories) > MAX_CATEGORIES:
            raise InputError(
                f"{name} has {len(self.categories):,} categories, and the limit is {MAX_CATEGORIES}. Merge some, or "
                "fit it as a number."
            )
        if call.form.support == "successes" and call.form.dispersion and self.has_single_trials:
            raise InputError(
                f"{call.text} needs rows of several trials, as in cbind(successes, failures): a single trial cannot "
                "be overdispersed. Use family='binomial'."
            )

    @property
    def has_single_trials(self) -> bool:
        """Whether no row of the design's own response is a sum of several trials."""
        return self.trials is None or bool(self.is_tally(self.outcomes(self.design.response[None]))[0])

    @property
    def is_one_draw(self) -> bool:
        """Whether each row is a single draw among categories, which can show no variation of its own."""
        support = self.call.form.support
        return support == "categories" or (support == "successes" and bool(np.isin(self.design.response, (0, 1)).all()))
