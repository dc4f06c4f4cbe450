"""Solvers of the mixed model equations, and the choice among them."""

from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.dense_levels import DenseLevelsSolver, gains_by_rotation
from linmix.engine.solvers.protocols import Solver
from linmix.engine.solvers.unobserved import UnobservedLevelsSolver, observed_layout, observed_ztz
from linmix.engine.ztz import ZtZ


def choose_solver(layout: RandomLayout, ztz: ZtZ, will_reweight: bool = False) -> Solver:
    """The solver for a model. `will_reweight` says that `ztz` only shows the pattern of later ones."""
    if any(each.observed < layout.levels[f] for f, each in layout.dense.items()):
        inner = observed_layout(layout)
        return UnobservedLevelsSolver(layout, ztz, inner, choose_solver(inner, observed_ztz(inner, ztz), will_reweight))
    # A known covariance among levels enters by its inverse, unless it has none or its root is quicker.
    by_root = {
        f: each
        for f, each in layout.dense.items()
        if (not will_reweight and gains_by_rotation(layout, ztz, f)) or each.precision is None
    }
    return DenseLevelsSolver(layout, ztz, by_root, not will_reweight) if by_root else CholeskySolver(layout, ztz)
