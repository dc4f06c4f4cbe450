"""Linear and linear mixed models from R's formulas."""

from linmix import datasets
from linmix.api.aov import aov
from linmix.api.compare import compare
from linmix.api.fit_many import fit_many
from linmix.api.model import Model, fit
from linmix.api.power import power
from linmix.api.table import table
from linmix.exceptions import FitWarning, InputError
from linmix.fitting.pedigree import Pedigree
from linmix.many.results import ManyResults
from linmix.results import Results
from linmix.results.anova import AnovaResults

__version__ = "0.2.0"

__all__ = [
    "AnovaResults",
    "FitWarning",
    "InputError",
    "ManyResults",
    "Model",
    "Pedigree",
    "Results",
    "aov",
    "compare",
    "datasets",
    "fit",
    "fit_many",
    "power",
    "table",
]
