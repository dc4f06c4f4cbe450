"""From a design to a fit. This layer joins the user's names with the engine's arrays, and hides the engine.

`Fit` and `Fits` are what every method of inference starts from.
"""

from linmix.engine.basis import WorkingBasis

__all__ = ["WorkingBasis"]
