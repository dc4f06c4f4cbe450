"""Small data sets for examples and teaching."""

from importlib.resources import files

import pandas as pd

from linmix.datasets._bikes import simulate_bikes
from linmix.exceptions import InputError, suggestion

__all__ = ["NAMES", "load"]

NAMES = (
    "Oats",
    "Orthodont",
    "PlantGrowth",
    "Salamanders",
    "anorexia",
    "bikes_simulated",
    "cbpp",
    "fev_data",
    "sleepstudy",
    "toenail",
    "wine",
)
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
        ``"cbpp"``
            New cases of a lung disease in 15 herds of cattle, over four periods. Lesnoff et al. (2004), from lme4.
        ``"toenail"``
            Whether an infection was moderate or severe, in 294 patients at up to seven visits under two treatments.
            De Backer et al. (1998), from lme4.
        ``"Salamanders"``
            Counts of seven kinds of salamander in 23 streams, some below mines. Price et al. (2016), from glmmTMB.
        ``"wine"``
            The bitterness of wines on a scale of 1 to 5, by nine judges. Randall (1989), from ordinal.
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
    # These levels are numbered: left as numbers, `+ Subject` would fit a slope where R fits a factor.
    numbered = {"sleepstudy": ["Subject"], "cbpp": ["herd", "period"], "toenail": ["patientID"], "wine": ["judge"]}
    data = data.astype(dict.fromkeys(numbered.get(name, []), "category"))
    if name == "toenail":
        data["outcome"] = pd.Categorical(data["outcome"], ["none or mild", "moderate or severe"])
    return data
