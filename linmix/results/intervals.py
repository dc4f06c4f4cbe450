"""Intervals from the likelihood, and tests of the random terms."""

from __future__ import annotations

from linmix.results.tests import Tests


class Intervals(Tests):
    pass
