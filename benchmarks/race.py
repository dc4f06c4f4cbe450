"""linmix against its peers on one workload: who reached the optimum, and how many times faster linmix was."""

import math
from dataclasses import dataclass

from benchmarks.timing import Timing

TOLERANCE = 0.01
"""A fit whose criterion is further than this above the best one has not solved the problem."""
ITERATIVE = {"crossed": 0.1, "ratings": 0.1}
"""The tolerance on the workloads where linmix's criterion is an estimate."""
UNJUDGED = "gpboost"
"""Its criterion is a rough random estimate, and never REML's, so any fit that it finishes counts."""


@dataclass(frozen=True)
class Race:
    """The timings on one workload, by contender. Their values are criteria: lower is better."""

    label: str
    rows: int
    timings: dict[str, Timing]

    @property
    def criterion(self) -> float:
        values = (timing.value for name, timing in self.timings.items() if name != UNJUDGED)
        return min(filter(math.isfinite, values), default=math.nan)

    @property
    def solved(self) -> dict[str, float]:
        """The seconds of each contender that reached the optimum."""
        done = {name: t for name, t in self.timings.items() if t.outcome == "done"}
        most = self.criterion + ITERATIVE.get(self.label, TOLERANCE)
        return {name: t.seconds for name, t in done.items() if name == UNJUDGED or t.value <= most}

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
