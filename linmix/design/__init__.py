"""From a formula and a data frame to the response and the model matrices X and Z, for fitted rows and new ones."""

from linmix.design.design import Design, build
from linmix.design.frames import is_partitioned
from linmix.design.matrix import FixedTerm, Variable
from linmix.design.recipe import GroupingFactor, NewRows, RandomTerm, Recipe
from linmix.formula import StructureCall

__all__ = [
    "Design",
    "FixedTerm",
    "GroupingFactor",
    "NewRows",
    "RandomTerm",
    "Recipe",
    "StructureCall",
    "Variable",
    "build",
    "is_partitioned",
]
