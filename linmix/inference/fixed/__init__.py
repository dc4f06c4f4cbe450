"""Tests of the fixed effects: the hypotheses, the standard errors and the degrees of freedom."""
