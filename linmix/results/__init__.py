"""What a fit offers. These classes label and delegate; the mathematics is in `linmix.inference`.

The topics `checks` and `likelihood` are imported where they are used, which keeps `import linmix` quick.
"""

from linmix.pickling import PicklesWithVersion
from linmix.results.checks import Checks
from linmix.results.display import Display
from linmix.results.intervals import Intervals
from linmix.results.plots import Plots
from linmix.results.predictions import Predictions
from linmix.results.resampling import Resampling
from linmix.results.residuals import Residuals


class Results(Checks, Display, Intervals, Plots, Predictions, Resampling, Residuals, PicklesWithVersion):
    """A fitted model, as `linmix.fit` returns it. It is immutable, and computes each table when it is asked for."""

    @property
    def notes(self) -> list[str]:
        """The sentences under the summary. Those that put the numbers in doubt were also issued as a `FitWarning`."""
        return list(self.summary().notes)
