"""Solvers of the mixed model equations, and the choice among them."""

import math

from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.dense_levels import DenseLevelsSolver, gains_by_rotation
from linmix.engine.solvers.few_columns import FewColumnsSolver, has_few_columns_per_level
from linmix.engine.solvers.iterative import IterativeSolver
from linmix.engine.solvers.protocols import Solver
from linmix.engine.solvers.two_columns import TwoColumnsSolver, has_two_columns
from linmix.engine.solvers.unobserved import UnobservedLevelsSolver, observed_layout, observed_ztz
from linmix.engine.ztz import ZtZ
from linmix.linalg.limits import TooLargeError

SLOW_FACTORIZATION = 5e9  # operations, at which an exact fit and its summary take about two seconds
MAX_LINK_ENTRIES = 400  # in a block between two levels; the iterative solver's work grows as their square


def choose_solver(
    layout: RandomLayout, ztz: ZtZ, will_reweight: bool = False, kind: str | None = "exact", vectors: int = 1
) -> Solver:
    """The solver for a model.

    Parameters
    ----------
    will_reweight
        Whether `ztz` only shows the pattern of later ones.
    kind
        "exact", "iterative", or None for the exact one unless it is slow and the other much quicker.
    vectors
        How many are solved for at each evaluation, which is dearer for the iterative solver.
    """
    too_wide = math.prod(sorted(layout.widths)[-2:]) > MAX_LINK_ENTRIES
    if kind == "exact" or will_reweight or layout.related or not layout.rest or too_wide:
        return _exact_solver(layout, ztz, will_reweight)
    if kind == "iterative":
        return IterativeSolver(layout, ztz)
    if (columns := layout.size - layout.lead_size) ** 3 > SLOW_FACTORIZATION:
        iterative = IterativeSolver(layout, ztz)
        iterative_work = iterative.work + 2 * vectors * iterative.solve_work
        # With its ordering and its copying, the exact solver takes about four times as long as its dense operations.
        if columns * iterative.widest_front**2 > max(SLOW_FACTORIZATION, 0.75 * iterative_work):
            return iterative
    try:
        return CholeskySolver(layout, ztz)
    except TooLargeError:
        return IterativeSolver(layout, ztz)


def _exact_solver(layout: RandomLayout, ztz: ZtZ, will_reweight: bool) -> Solver:
    if any(each.observed < layout.levels[f] for f, each in layout.dense.items()):
        inner = observed_layout(layout)
        return UnobservedLevelsSolver(layout, ztz, inner, choose_solver(inner, observed_ztz(inner, ztz), will_reweight))
    if has_two_columns(layout):
        return TwoColumnsSolver(layout, ztz)
    if not will_reweight and has_few_columns_per_level(layout, ztz):
        return FewColumnsSolver(layout, ztz)
    # A known covariance among levels enters by its inverse, unless it has none or its root is quicker.
    by_root = {
        f: each
        for f, each in layout.dense.items()
        if (not will_reweight and gains_by_rotation(layout, ztz, f)) or each.precision is None
    }
    return DenseLevelsSolver(layout, ztz, by_root, not will_reweight) if by_root else CholeskySolver(layout, ztz)
