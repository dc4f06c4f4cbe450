"""Likelihood ratios: between fits, and along a profile."""
