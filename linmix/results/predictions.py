"""Predictions, marginal means and checks of a fit."""

from __future__ import annotations

from linmix.results.tests import Tests


class Predictions(Tests):
    pass
