"""Linear and linear mixed models from R's formulas."""

from linmix import datasets
from linmix.exceptions import InputError
from linmix.many import ManyResults, fit_many, power
from linmix.model import Model, fit
from linmix.results import Results
from linmix.results.comparison import compare, table

__all__ = ["InputError", "ManyResults", "Model", "Results", "compare", "datasets", "fit", "fit_many", "power", "table"]
