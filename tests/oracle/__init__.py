"""The linear mixed model by the textbook's dense formulas: slow, and plainly right.

The oracle builds X, Z and Var(y) from the formula and the data, with patsy and pandas. From a result it reads only the
published estimates of the variance parameters, and the labels of the coefficients.
"""

from tests.oracle.algebra import Dense
from tests.oracle.fit import DenseFit
from tests.oracle.profile import DenseProfile

__all__ = ["Dense", "DenseFit", "DenseProfile"]
