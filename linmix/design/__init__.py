"""From a formula and a data frame to the response and the model matrices X and Z, for fitted rows and new ones.

Start at `build` in `design.py`. Its steps, in order, are:

1. `bound_formula` binds the formula's names, as `expressions` whose functions are in `calls/`.
2. `frames`, `columns`, `labels` and `levels` read the data into a `model_frame`, or into many with `dask`.
3. `variables` evaluates the expressions there, and `outcomes` a response of labels or trials.
4. `make_spec` chooses the `contrasts` and lays out the `model_matrix`. The resulting `model_spec` applies to any rows.

The other modules build on a design: marginal means (`reference_grid`, `grid_averages`, `predictor_summary`),
`residual=` (`residual_options`, `repeated_measures`, `known_residual`), and further designs (`derived`, `reduced`).
"""

from linmix.design.design import Design, build
from linmix.design.frames import is_partitioned
from linmix.design.model_matrix import FixedTerm
from linmix.design.model_spec import GroupingFactor, ModelSpec, NewRows, RandomTerm

__all__ = ["Design", "FixedTerm", "GroupingFactor", "ModelSpec", "NewRows", "RandomTerm", "build", "is_partitioned"]
