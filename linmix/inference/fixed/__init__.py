"""Tests of the fixed effects: what is tested, and by which errors and df."""
