"""What is inferred from a fit: tests, intervals, predictions, checks and simulations.

Each sub-package is a topic. All of them start from `Fit` or `Fits` in `linmix.fitting`.
"""
