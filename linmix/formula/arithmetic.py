"""Arithmetic on named quantities, in R's grammar: the expressions of `Results.derived`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from linmix.exceptions import some, suggestion
from linmix.formula.parser import Node

_OPERATORS: dict[str, Callable[..., Any]] = {"*": operator.mul, "/": operator.truediv, "^": operator.pow}


def check_arithmetic(tree: Node, names: Collection[str], functions: Collection[str]) -> set[str]:
    """The `names` that an expression uses. Anything but numbers, + − * / ^ and the `functions` is refused."""
    for node in tree.walk():
        if node.kind == "name" and node.value not in names:
            starts = [name for name in names if name.startswith(f"{node.value}[") or name.endswith(f": {node.value}")]
            hint = f" Did you mean {some(starts)}?" if starts else suggestion(node.value, names)
            raise node.error(f"{node.value!r} is not among the parameters {some(list(names), 12)}.{hint}")
        is_known_call = node.kind == "call" and node.value in functions and len(node.args) == 1
        if not is_known_call and node.kind not in ("name", "number", "brackets", "sum", "+", "-", *_OPERATORS):
            raise node.error(
                f"An expression is made of parameters, numbers, + - * / ^, and {', '.join(functions)}. "
                "Put a name with other signs in backticks, as in `a:b`."
            )
    return {node.value for node in tree.walk() if node.kind == "name"}


def evaluate(node: Node, values: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]], one: Any) -> Any:
    """The value of an expression that `check_arithmetic` has accepted. Its numbers are multiples of `one`."""
    if node.kind in ("name", "number"):
        return values[node.value] if node.kind == "name" else node.value * one
    parts = [evaluate(part, values, functions, one) for part in node.args]
    if node.kind in _OPERATORS:
        return _OPERATORS[node.kind](*parts)
    return functions[node.value](*parts) if node.kind == "call" else -parts[0] if node.kind == "-" else sum(parts)
