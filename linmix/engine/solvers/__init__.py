"""Solvers of the mixed model equations, and the choice among them."""

from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.dense_levels import DenseLevelsSolver
from linmix.engine.solvers.protocols import Solver
from linmix.engine.ztz import ZtZ


def choose_solver(layout: RandomLayout, ztz: ZtZ, will_reweight: bool = False) -> Solver:
    """The solver for a model. `will_reweight` says that `ztz` only shows the pattern of later ones."""
    return DenseLevelsSolver(layout, ztz, rotate=not will_reweight) if layout.related else CholeskySolver(layout, ztz)
