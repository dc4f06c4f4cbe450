"""linmix against its peers on one workload: who reached the optimum, and how many times faster linmix was."""

import math
from dataclasses import dataclass

from benchmarks.timing import Timing

TOLERANCE = 0.01
"""A fit whose criterion is further than this above the best one has not solved the problem."""


@dataclass(frozen=True)
class Race:
    """The timings on one workload, by contender. Their values are criteria: lower is better."""

    label: str
    rows: int
    timings: dict[str, Timing]

    @property
    def criterion(self) -> float:
        return min((timing.value for timing in self.timings.values() if math.isfinite(timing.value)), default=math.nan)

    @property
    def solved(self) -> dict[str, float]:
        """The seconds of each contender that reached the optimum."""
        return {name: t.seconds for name, t in self.timings.items() if t.value <= self.criterion + TOLERANCE}

    @property
    def rival(self) -> str | None:
        """The fastest peer that solved it, unless another was stopped sooner and so might have been faster."""
        candidates = [name for name, t in self.timings.items() if name in self.solved or t.outcome == "stopped"]
        peers = [name for name in candidates if name != "linmix"]
        return min(peers, key=lambda name: self.timings[name].seconds, default=None)

    @property
    def ratio(self) -> float:
        """The rival's time over linmix's; NaN without a rival, or if linmix did not solve it."""
        return self.timings[self.rival].seconds / self.solved.get("linmix", math.nan) if self.rival else math.nan

    @property
    def ratio_is_a_lower_bound(self) -> bool:
        return self.rival not in self.solved
