"""Likelihood-ratio and F tests between nested models."""
