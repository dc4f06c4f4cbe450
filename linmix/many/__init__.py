"""Calls that make many fits: one model on many responses, and the power of a planned study."""

from linmix.many.calls import fit_many, power
from linmix.many.results import ManyResults

__all__ = ["ManyResults", "fit_many", "power"]
