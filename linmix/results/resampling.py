"""New responses from a fit, and fits to them."""

from __future__ import annotations

from linmix.results.tests import Tests


class Resampling(Tests):
    pass
