"""Linear and linear mixed models from R's formulas."""

from linmix.errors import InputError

__all__ = ["InputError"]
