"""From a formula and a data frame to the response and the model matrices X and Z, for fitted rows and new ones."""

from linmix.design.design import Design, build
from linmix.design.frames import is_partitioned
from linmix.design.model_matrix import FixedTerm
from linmix.design.model_spec import GroupingFactor, ModelSpec, NewRows, RandomTerm
from linmix.formula import StructureCall

__all__ = [
    "Design",
    "FixedTerm",
    "GroupingFactor",
    "ModelSpec",
    "NewRows",
    "RandomTerm",
    "StructureCall",
    "build",
    "is_partitioned",
]
