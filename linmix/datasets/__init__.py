"""Small data sets for examples and teaching."""

from importlib.resources import files

import pandas as pd

from linmix.datasets._bikes import simulate_bikes
from linmix.exceptions import InputError, suggestion

__all__ = ["NAMES", "load"]

NAMES = ("Oats", "Orthodont", "PlantGrowth", "anorexia", "bikes_simulated", "fev_data", "sleepstudy")
"""The names that `load` takes."""


def load(name: str) -> pd.DataFrame:
    """Return a fresh copy of an example data set.

    Parameters
    ----------
    name
        One of `NAMES`:

        ``"sleepstudy"``
            Reaction times of 18 subjects over 10 days of a sleep restriction study.
            Belenky et al. (2003), from the R package lme4.
        ``"Orthodont"``
            An orthodontic distance in 27 children at four ages. Potthoff and Roy (1964), from nlme.
        ``"Oats"``
            A split-plot trial of three varieties and four doses of nitrogen in six blocks.
            Pinheiro and Bates (2000), from nlme.
        ``"fev_data"``
            A simulated trial of lung function: 200 subjects, four visits, missing responses. From mmrm.
        ``"anorexia"``
            Weights of 72 patients before and after one of three treatments. Hand et al. (1993), from MASS.
        ``"PlantGrowth"``
            Dried weights of 30 plants under a control and two treatments. Dobson (1983), from R's datasets.
        ``"bikes_simulated"``
            2,355 simulated distances (m) at which cars passed a bicycle, at five distances from the kerb.
            The group sizes, means and within-group sum of squares are those of Walker (2007), *Drivers overtaking
            bicyclists*, so a model of ``passing distance`` by ``kerb`` has the estimates of the real data, though
            not its residuals. Every row is invented, as are ``helmet``, ``speed`` (km/h) and their effects.

    Returns
    -------
    DataFrame
        The data set.

    Examples
    --------
    >>> from linmix import datasets
    >>> datasets.load("sleepstudy").head(2)
       Reaction  Days Subject
    0  249.5600     0     308
    1  258.7047     1     308
    """
    if not isinstance(name, str) or name not in NAMES:
        hint = suggestion(str(name), NAMES, cutoff=0.4)
        raise InputError(f"There is no data set {name!r}.{hint} The data sets are {', '.join(NAMES)}.")
    if name == "bikes_simulated":
        return simulate_bikes()
    with (files(__name__) / f"{name}.csv").open("rb") as file:
        data = pd.read_csv(file)
    # These subjects are numbered: left as numbers, `+ Subject` would fit a slope where R fits a factor.
    return data.astype({"Subject": "category"}) if name == "sleepstudy" else data
