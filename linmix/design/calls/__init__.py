"""What can be called inside a formula. `functions.py` lists the names, and `design/expressions.py` runs the calls."""
