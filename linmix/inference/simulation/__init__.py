"""Responses simulated from a model, for the parametric bootstrap and for power."""
