"""Covariance matrices as functions of parameters: of a random term, among levels, and of the residuals."""
