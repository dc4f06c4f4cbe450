"""Figures of a fit."""

from __future__ import annotations

from linmix.results.tests import Tests


class Plots(Tests):
    pass
