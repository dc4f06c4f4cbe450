"""What a residual structure or variance model estimated."""

from __future__ import annotations

from linmix.results.tests import Tests


class Residuals(Tests):
    pass
