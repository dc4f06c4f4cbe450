"""Linear and linear mixed models from R's formulas."""

from linmix import datasets
from linmix.errors import InputError
from linmix.model import Model, fit
from linmix.results import Results

__all__ = ["InputError", "Model", "Results", "datasets", "fit"]
