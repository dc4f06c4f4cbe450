"""Checks of a fit: influence, and the numbers behind its plots."""
