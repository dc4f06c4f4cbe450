"""Linear and linear mixed models from R's formulas."""

from linmix import datasets
from linmix.exceptions import FitWarning, InputError
from linmix.many import ManyResults, fit_many, power
from linmix.model import Model, fit
from linmix.results import Results
from linmix.results.comparison import compare, table

__version__ = "0.2.0"

__all__ = [
    "FitWarning",
    "InputError",
    "ManyResults",
    "Model",
    "Results",
    "compare",
    "datasets",
    "fit",
    "fit_many",
    "power",
    "table",
]
