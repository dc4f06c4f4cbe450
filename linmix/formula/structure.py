"""A lone structure call, as `residual=` takes it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from linmix.covariance.forms import RESIDUAL_FORMS, ResidualForm
from linmix.exceptions import suggestion
from linmix.formula.parser import Node, parse


@dataclass(frozen=True)
class StructureCall:
    """`name(variables | groups)`."""

    name: str
    variables: tuple[str, ...]  # the columns left of the bar
    groups: tuple[str, ...]  # the columns right of it, as typed; together they identify a group
    outer: tuple[str, ...]  # those of `groups` before the last slash: `arm` in `arm/id`
    factors: frozenset[str]  # the columns that are written as factor(column)
    node: Node  # `node.error(message)` puts carets under the call

    @property
    def form(self) -> ResidualForm:
        return RESIDUAL_FORMS[self.name]

    @property
    def reads(self) -> str:
        """What the form reads of the time column; see `CorrelationStructure`."""
        return self.form.correlation.reads

    @property
    def columns(self) -> tuple[str, ...]:
        return self.variables + self.groups


def parse_structure(text: str, columns: Collection[str]) -> StructureCall:
    """Read a call such as `ar1(time | subject)`, whose names must be among the `columns`.

    Examples
    --------
    >>> call = parse_structure("us(visit | arm/id)", ["visit", "arm", "id"])
    >>> call.name, call.variables, call.groups, call.outer
    ('us', ('visit',), ('arm', 'id'), ('arm',))
    """
    call = parse(text)
    if call.kind != "call" or not call.args or call.args[-1].kind != "|":
        raise call.error("A structure is written as in 'ar1(time | subject)'.")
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

    last, right = call.args[-1].args
    variables = tuple(column(node) for node in (*call.args[:-1], last))
    groups, outer = chain(right), chain(right.args[0]) if right.kind == "/" else ()
    return StructureCall(call.value, variables, groups, outer, frozenset(factors), call)
