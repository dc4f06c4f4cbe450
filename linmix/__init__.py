"""Linear and linear mixed models from R's formulas."""

from linmix import datasets
from linmix.errors import InputError
from linmix.many import ManyResults, fit_many, power
from linmix.model import Model, fit
from linmix.results import Results

__all__ = ["InputError", "ManyResults", "Model", "Results", "datasets", "fit", "fit_many", "power"]
