"""Formulas: from R's text to terms. Nothing here sees data."""

from linmix.formula.parser import Node
from linmix.formula.structure import StructureCall, parse_structure
from linmix.formula.terms import Bar, Formula, Term, Terms, parse_formula

__all__ = ["Bar", "Formula", "Node", "StructureCall", "Term", "Terms", "parse_formula", "parse_structure"]
