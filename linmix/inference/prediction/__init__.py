"""Predictions for rows, and marginal means with their contrasts."""
