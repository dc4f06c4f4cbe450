"""A lone structure call, as `residual=` takes it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from linmix.covariance.forms import OTHER_RESIDUAL_FORMS, RESIDUAL_FORMS, ResidualForm
from linmix.exceptions import suggestion
from linmix.formula.parser import Node, parse


@dataclass(frozen=True)
class StructureCall:
    """`name(variables | groups)`, or a product of two, which has a variable from each. There may be no groups."""

    name: str
    variables: tuple[str, ...]  # the columns left of the bar
    groups: tuple[str, ...]  # the columns right of it, as typed; together they identify a group
    outer: tuple[str, ...]  # those of `groups` before the last slash: `arm` in `arm/id`
    factors: frozenset[str]  # the columns that are written as factor(column)
    node: Node  # `node.error(message)` puts carets under the call

    @property
    def form(self) -> ResidualForm:
        return (RESIDUAL_FORMS | OTHER_RESIDUAL_FORMS)[self.name]

    @property
    def reads(self) -> str:
        """What the form reads of the time column; see `CorrelationStructure`."""
        return self.form.correlation.reads

    @property
    def columns(self) -> tuple[str, ...]:
        return self.variables + self.groups


def parse_structure(text: str, columns: Collection[str]) -> StructureCall:
    """Read a call such as `ar1(time | subject)` or a product of two, whose names must be among the `columns`.

    Examples
    --------
    >>> call = parse_structure("us(visit | arm/id)", ["visit", "arm", "id"])
    >>> call.name, call.variables, call.groups, call.outer
    ('us', ('visit',), ('arm', 'id'), ('arm',))
    """
    node = parse(text)
    if node.kind not in ("*", ":"):
        return _read_call(node, columns)
    first, second = (_read_call(each, columns) for each in node.args)
    if (name := f"{first.name} * {second.name}") not in OTHER_RESIDUAL_FORMS:
        raise node.error("The only product of structures is 'ar1(row) * ar1(col)', with or without groups.")
    if (first.groups, first.outer) != (second.groups, second.outer):
        raise node.error("Both parts need the same groups, as in 'ar1(row | site) * ar1(col | site)'.")
    if first.variables == second.variables:
        raise node.error("The two parts need different columns, as in 'ar1(row) * ar1(col)'.")
    variables, factors = first.variables + second.variables, first.factors | second.factors
    return replace(first, name=name, variables=variables, factors=factors, node=node)


def _read_call(call: Node, columns: Collection[str]) -> StructureCall:
    if call.kind != "call" or not call.args:
        raise call.error("A structure is written as in 'ar1(time | subject)' or 'ar1(row) * ar1(col)'.")
    if call.value not in (names := RESIDUAL_FORMS):
        raise call.error(f"The structure must be one of {', '.join(names)}.{suggestion(call.value, names)}")

    factors = set()

    def column(node: Node) -> str:
        if node.kind == "call" and node.value in ("factor", "as.factor") and len(node.args) == 1:
            factors.add(name := column(node.args[0]))
            return name
        if node.kind != "name":
            raise node.error("Only the name of a column, or factor(name), can stand here.")
        if node.value not in columns:
            raise node.error(f"The data has no column {node.value!r}.{suggestion(node.value, columns)}")
        return node.value

    def chain(node: Node) -> tuple[str, ...]:
        if node.kind in (":", "/", "brackets"):
            return tuple(name for arg in node.args for name in chain(arg))
        return (column(node),)

    last, right = call.args[-1].args if call.args[-1].kind == "|" else (call.args[-1], None)
    variables = tuple(column(node) for node in (*call.args[:-1], last))
    if len(variables) > (most := names[call.value].correlation.dimensions or len(variables)):
        several = (
            "takes one time. Only sp_exp, sp_gau and sp_sph take several" if most == 1 else f"takes at most {most}"
        )
        raise call.error(f"{call.value} {several} coordinates.")
    if right is None and names[call.value].correlation.reads == "labels":
        raise call.error(f"One series cannot show the correlations of {call.value}. Name the groups after a bar.")
    groups = () if right is None else chain(right)
    outer = chain(right.args[0]) if right is not None and right.kind == "/" else ()
    return StructureCall(call.value, variables, groups, outer, frozenset(factors), call)
