"""The `Error()` term of `aov`'s formulas."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from linmix.formula.parser import Node, parse
from linmix.formula.terms import Term, parse_formula


@dataclass(frozen=True)
class ErrorFormula:
    """A formula, divided into its `Error()` term and the rest."""

    fixed: str  # with blanks in place of Error(), so that a caret under it points at the same place
    errors: tuple[Term, ...]  # the columns of each term of Error(), by degree
    columns: tuple[str, ...]  # each of those columns, as `name` or `factor(name)`

    def mixed(self, errors: Iterable[Term], numeric: Collection[str] = ()) -> str:
        """The formula of a mixed model with a random intercept for each of `errors`, and factors of `numeric`."""
        text, tree = self.fixed, parse(self.fixed)
        inside = {id(inner) for node in tree.walk() if node.kind == "call" for inner in node.walk()}
        bare = (node for node in tree.args[-1].walk() if node.kind == "name" and id(node) not in inside)
        for node in sorted(bare, key=lambda node: -node.start):
            if node.value in numeric:
                text = f"{text[: node.start]}factor({node.text}){text[node.stop :]}"
        groups = (":".join(name if name.isidentifier() else f"`{name}`" for name in term) for term in errors)
        return " + ".join([text.strip(), *(f"(1 | {group})" for group in groups)])


def split_errors(text: str) -> ErrorFormula:
    """Take `Error()` out of a formula.

    Examples
    --------
    >>> formula = split_errors("y ~ group * a + Error(id / a)")
    >>> formula.fixed.strip(), formula.errors
    ('y ~ group * a', (('id',), ('id', 'a')))
    """
    tree = parse(text)
    if tree.kind != "~" or len(tree.args) != 2:
        raise tree.error("A formula needs a response and a '~', as in 'y ~ a + Error(id / a)'.")
    right = tree.args[1]
    parts = right.args if right.kind == "sum" else (right,)
    calls = [node for node in right.walk() if node.kind == "call" and node.value == "Error"]
    for call in calls:
        if call is not calls[0] or not any(call is part for part in parts) or len(call.args) != 1:
            raise call.error("A formula has one Error(), which is added to it with '+', as in 'y ~ a + Error(id / a)'.")
    fixed = text
    for i, part in enumerate(parts):
        if part in calls:
            start = text.index("+", parts[i - 1].stop) if i else part.start
            fixed = fixed[:start] + ("" if i else "1").ljust(part.stop - start) + fixed[part.stop :]
    return ErrorFormula(fixed, *(_terms(calls[0].args[0]) if calls else ((), ())))


def _terms(node: Node) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """`ErrorFormula.errors` and `columns`, from the argument of Error()."""
    formula = parse_formula(f"{'~':<{node.start}}{node.text}")
    if formula.bars or formula.offsets or not formula.fixed.terms:
        raise node.error("Error() takes the columns that group the rows, as in Error(id) or Error(id / (a * b)).")
    columns, typed = {}, []
    for label, variable in formula.variables.items():
        is_wrapped = variable.kind == "call" and variable.value in ("factor", "as.factor", "C") and variable.args
        column = variable.args[0] if is_wrapped else variable
        if column.kind != "name":
            raise variable.error("Only the name of a column, or factor(name), can stand in Error().")
        columns[label] = column.value
        typed.append(f"factor({column.text})" if is_wrapped else column.value)
    return tuple(tuple(columns[label] for label in term) for term in formula.fixed.terms), tuple(typed)
