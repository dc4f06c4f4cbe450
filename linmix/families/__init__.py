"""Distributions of a response given its linear predictor η. See docs/methods/generalised.md.

A family is a log-density with its derivatives, and the engine never knows which family it has. The layers above it
read only what `forms.py` registers: the support of the response, the links, and the name of any dispersion.
"""
