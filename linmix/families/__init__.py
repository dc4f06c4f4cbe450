"""Distributions of a response given its linear predictor η. See docs/methods/generalised.md.

A family is a log-density with its derivatives, and nothing else in the package knows which family it has.
"""
