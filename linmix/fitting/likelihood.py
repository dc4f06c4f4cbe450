"""What a `Problem` needs of the kind of its likelihood: `GaussianModel` or `FamilyModel`."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from linmix.arrays import Flags, Floats
from linmix.engine.basis import WorkingBasis
from linmix.engine.objectives.protocols import FittedObjective, Solution
from linmix.optimize.identifiability import FlatDirections
from linmix.optimize.multistart import Tick


class Estimates(NamedTuple):
    """Where the search ended for each of a batch of responses."""

    objective: FittedObjective
    phi: Floats  # (B, P)
    converged: Flags  # (B,)
    is_settled: Flags  # (B,): False for a response that must be fitted, or refused, on its own
    sigma_is_zero: Flags  # (B,)
    flat: FlatDirections
    solution: Solution | None  # at `phi`, if it is at hand


class Likelihood(Protocol):
    """Responses are (B, n), on the scale of `Design.response`."""

    @property
    def basis(self) -> WorkingBasis:
        """The change from the working columns to the coefficients that are reported."""

    @property
    def extra_count(self) -> int:
        """The number of estimated parameters other than the fixed effects and φ's `CovarianceParameters`."""

    def fit(self, reml: bool, tick: Tick) -> Estimates:
        """Fit the design's own response, or refuse it with the cause."""

    def fit_batch(self, reml: bool, responses: Floats | None, flat: FlatDirections) -> Estimates:
        """Fit other responses, or the design's own, on a design whose `flat` directions are known."""

    def resume(self, reml: bool, responses: Floats | None, checkpoint: Any) -> FittedObjective:
        """The objective of some fitted `responses`, or of the design's own, from its `checkpoint`."""

    def noise(self) -> Floats:
        """A few responses that are pure noise. If none can be fitted, no response can."""
