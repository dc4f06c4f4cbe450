"""R's algebra of terms, and lme4's bars."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from linmix.covariance.forms import RESIDUAL_FORMS, TERM_FORMS
from linmix.exceptions import suggestion
from linmix.formula.parser import Node, parse

MAX_TERMS = 2_000
MAX_PRODUCTS = 200_000  # pairs of terms multiplied while expanding one formula
LOGICALS = {"TRUE": True, "FALSE": False, "True": True, "False": False, "T": True, "F": False}

Term = tuple[str, ...]  # the labels of the variables that it multiplies, as typed
_TermSet = dict[frozenset[str], Term]


@dataclass(frozen=True)
class Terms:
    """The fixed part of a formula, or the left side of a bar."""

    intercept: bool
    terms: tuple[Term, ...]  # by degree, then as typed
    variables: tuple[str, ...]  # in order of first appearance, which orders the columns of an interaction


@dataclass(frozen=True)
class Bar:
    """A random term on one grouping factor."""

    text: str
    left: Terms
    factor: int  # its position in `Formula.factors`
    structure: str
    hom: bool  # whether its columns share one variance
    mmrm_form: Node | None = None  # the call, if it is written as mmrm writes a covariance: `cs(visit | id)`
    rank: int | None = None  # of its covariance, under `rr`


@dataclass(frozen=True)
class Formula:
    """A formula with its operators expanded."""

    text: str
    response: Node | None
    fixed: Terms
    offsets: tuple[Node, ...]
    bars: tuple[Bar, ...]
    factors: tuple[Term, ...]  # per grouping factor, its variables
    variables: dict[str, Node]  # by label, with those that only stand after a minus


def parse_formula(text: str, columns: Collection[str] = ()) -> Formula:
    """Expand a formula into terms; `columns` are what a `.` stands for.

    Examples
    --------
    >>> formula = parse_formula("y ~ a * b + (1 | school/pupil)")
    >>> formula.fixed.terms
    (('a',), ('b',), ('a', 'b'))
    >>> [bar.text for bar in formula.bars]
    ['(1 | pupil:school)', '(1 | school)']
    """
    parse(text)
    return _expand(text, tuple(columns) if "." in text else ())


@lru_cache(maxsize=256)
def _expand(text: str, columns: tuple[str, ...]) -> Formula:
    tree = parse(text)
    if tree.kind != "~":
        raise tree.error("A formula needs a '~' after its response, as in 'y ~ x + (1 | g)'.")
    for node in tree.walk():
        if node.kind == "~" and node is not tree:
            raise node.error("A formula has only one '~'.")
    *left, right = tree.args
    response = left[0] if left else None
    taken = {node.value for side in left for node in side.walk() if node.kind == "name"}
    expander = _Expander([column for column in columns if column not in taken], response)
    fixed = expander.side(right, top=True)
    bars, factors = tuple(expander.bars.values()), tuple(group for _, group in expander.factors.values())
    return Formula(text, response, fixed, tuple(expander.offsets), bars, factors, expander.variables)


def _is_bar(node: Node) -> bool:
    return node.kind in ("|", "||")


def _is_random(node: Node) -> bool:
    """Whether a node is `(x | g)` or `cs(x | g)`. In any other call, such as `I(a | b)`, the bar means "or"."""
    wraps_bar = bool(node.args) and _is_bar(node.args[0])
    return wraps_bar and (node.kind == "brackets" or (node.kind == "call" and node.value in TERM_FORMS))


def _without_factor_call(node: Node) -> Node:
    """Right of a bar, `factor(g)` is `g`."""
    is_wrapped = node.kind == "call" and node.value in ("factor", "as.factor", "C") and len(node.args) == 1
    return node.args[0] if is_wrapped else node


def _merge(*terms: Term) -> Term:
    return tuple(dict.fromkeys(variable for term in terms for variable in term))


class _Expander:
    """Expands the right side of a formula into fixed terms, collecting its random terms and offsets on the way."""

    def __init__(self, dot: list[str], response: Node | None) -> None:
        self.dot, self.response = dot, response
        self.labels: dict[Node, str] = {}
        self.variables: dict[str, Node] = {}
        self.offsets: list[Node] = []
        self.bars: dict[object, Bar] = {}
        self.factors: dict[frozenset[Node], tuple[int, Term]] = {}
        self.products = 0
        # The state of the side being expanded.
        self.intercept = True
        self.appeared: dict[str, None] = {}

    def side(self, node: Node, *, top: bool = False) -> Terms:
        outer = self.intercept, self.appeared
        self.intercept, self.appeared = True, {}
        terms = sorted(self.expand(node, top=top).values(), key=len)
        used = set(_merge(*terms))
        side = Terms(self.intercept, tuple(terms), tuple(label for label in self.appeared if label in used))
        self.intercept, self.appeared = outer
        return side

    def expand(self, node: Node, *, top: bool = False, added: bool = True) -> _TermSet:
        """The terms of a node. Bars and offsets, which may only be added at the `top`, are collected apart."""
        if _is_random(node) or (node.kind == "call" and node.value == "offset"):
            self.collect(node, top)
            return {}
        match node.kind, node.args:
            case (("brackets" | "+"), [inner]):
                return self.expand(inner, top=top, added=added)
            case "-", [inner]:
                self.expand(inner, added=not added)
                return {}
            case "sum", parts:
                terms: _TermSet = {}
                for part in parts:
                    if part.kind == "-":
                        for key in self.expand(part.args[0], added=not added):
                            terms.pop(key, None)
                    else:
                        self.extend(node, terms, iter(self.expand(part, top=top, added=added).values()))
                return terms
            case "number", _ if node.value in (0, 1):
                self.intercept = bool(node.value) == added
                return {}
            case "name", _ if node.text == ".":
                if not self.dot:
                    raise node.error("'.' stands for the data's other columns, and there are none.")
                return self.extend(node, {}, ((self.variable(replace(node, value=name)),) for name in self.dot))
            case (("name" | "call"), _):
                return self.extend(node, {}, iter([(self.variable(node),)]))
            case "^", [base, power]:
                return self.power(node, base, power)
            case ((":" | "*"), [left, right]) if left == right and left.kind in ("name", "call") and left.text != ".":
                raise node.error(f"A variable crossed with itself is itself. For its square, write I({left.text}^2).")
            case ((":" | "*" | "/" | "%in%"), [left, right]):
                return self.extend(node, {}, self.combine(node.kind, self.operand(left), self.operand(right)))
            case (("|" | "||"), [left, right]):
                place = replace(node, start=node.source.index("|", left.stop), stop=right.stop)
                raise place.error("A random term has one bar and its own brackets, as in 'y ~ x + (1 | g)'.")
            case "text", _:
                raise node.error("Quotes make text. To name a column, use backticks.")
        raise node.error(f"This is not a term. For arithmetic or a comparison, write I({node.label[:60]}).")

    def operand(self, node: Node) -> list[Term]:
        if terms := list(self.expand(node).values()):
            return terms
        raise node.error("There is no variable here to form an interaction with. For arithmetic, use I().")

    def combine(self, sign: str, left: list[Term], right: list[Term]) -> Iterator[Term]:
        if sign in ("*", "/"):
            yield from left
        if sign == "*":
            yield from right
        for first in [_merge(*left)] if sign == "/" else left:
            for second in [_merge(*right)] if sign == "%in%" else right:
                self.products += 1
                yield _merge(first, second)

    def power(self, node: Node, operand: Node, power: Node) -> _TermSet:
        base = self.operand(operand)
        if power.kind != "number" or power.value < 1 or power.value % 1 != 0:
            raise power.error("Here '^' crosses terms, and takes a whole number from 1 up. For a power, use I(x^p).")
        if len(base) == 1 and power.value > 1 and not any(inner.text == "." for inner in operand.walk()):
            raise node.error(
                f"Outside I(), a power crosses terms, and does nothing to a single one. Write I({node.label[:60]})."
            )
        terms = self.extend(node, {}, iter(base))
        for _ in range(min(int(power.value), len(base)) - 1):
            terms = self.extend(node, {}, self.combine(":", base, list(terms.values())))
        return terms

    def extend(self, node: Node, terms: _TermSet, more: Iterator[Term]) -> _TermSet:
        for term in more:
            terms.setdefault(frozenset(term), term)
            if len(terms) > MAX_TERMS or self.products > MAX_PRODUCTS:
                limit = f"{MAX_TERMS:,} terms" if len(terms) > MAX_TERMS else f"{MAX_PRODUCTS:,} products of terms"
                raise node.error(f"This expands to more than {limit}. Ask for fewer interactions.")
        return terms

    def variable(self, node: Node) -> str:
        if node == self.response:
            raise node.error(f"{node.label!r} is the response, so it cannot also explain it.")
        if node.kind == "call" and node.value == "Error":
            raise node.error("Error() belongs to linmix.aov. In a mixed model, write a random term such as (1 | id).")
        if node.kind == "call" and node.args and _is_bar(bar := node.args[0]) and bar.args[0].kind in ("number", "sum"):
            known = ", ".join(TERM_FORMS)
            raise node.error(f"A random term's structure is one of {known}.{suggestion(node.value, TERM_FORMS)}")
        label = self.labels.setdefault(node, node.label)
        if self.variables.setdefault(label, node) != node:
            raise node.error(f"A column and an expression are both spelled {label!r}. Rename the column.")
        self.appeared[label] = None
        return label

    def collect(self, node: Node, top: bool) -> None:
        if not top:
            what = "A random term" if _is_random(node) else "An offset"
            raise node.error(f"{what} can only be added to the model, with '+'.")
        if _is_random(node):
            self.add_random_terms(node)
        elif len(node.args) != 1 or node.args[0].kind == "keyword":
            raise node.error("offset() takes one expression.")
        elif node.args[0] not in self.offsets:
            self.offsets.append(node.args[0])

    def add_random_terms(self, node: Node) -> None:
        bar, *options = node.args
        if bar.kind == "||" and node.kind == "call":
            raise node.error(f"'||' means diag(), so {node.value}() takes a single bar.")
        structure = node.value or ("diag" if bar.kind == "||" else "us")
        hom, rank = bool(TERM_FORMS[structure].homogeneous), TERM_FORMS[structure].rank
        for option in options:
            if rank is not None:
                rank = _rank(option, structure)
                continue
            if TERM_FORMS[structure].homogeneous is None:
                raise option.error(f"{structure}() takes no options.")
            if option.kind != "keyword" or option.value != "hom" or option.args[0].text not in LOGICALS:
                raise option.error(f"The only option of {structure}() is hom = TRUE or hom = FALSE.")
            hom = LOGICALS[option.args[0].text]
        left, right = self.side(bar.args[0]), bar.args[1]
        if not left.intercept and not left.terms:
            raise bar.args[0].error("This random term has neither an intercept nor a slope.")
        is_like_mmrm = node.value in RESIDUAL_FORMS and bar.args[0].kind in ("name", "call")
        is_like_mmrm = is_like_mmrm and len(left.terms) == 1 and not options
        groups = self.groups(right)
        for group in groups:
            text = node.label
            if len(groups) > 1:
                before, after = replace(node, stop=right.start), replace(node, start=right.stop)
                text = before.label + ":".join(group) + after.label
            key = frozenset(_without_factor_call(self.variables[label]) for label in group)
            factor, _ = self.factors.setdefault(key, (len(self.factors), group))
            term = Bar(text, left, factor, structure, hom, node if is_like_mmrm else None, rank)
            self.bars.setdefault((left, factor, structure, rank or hom), term)
        if len(self.bars) > MAX_TERMS:
            raise node.error(f"The formula has more than {MAX_TERMS:,} random terms.")

    def groups(self, node: Node) -> list[Term]:
        """The grouping factors right of a bar. As in lme4, `a/b` is `b:a` and then `a`."""
        groups = self.side(node).terms
        if not groups:
            raise node.error("The right side of a bar names a grouping column.")
        is_nested = any(inner.kind == "/" for inner in node.walk())
        return [group[::-1] for group in reversed(groups)] if is_nested else list(groups)


def _rank(option: Node, structure: str) -> int:
    """The value of `d = 2`."""
    value = option.args[0] if option.kind == "keyword" and option.value == "d" else option
    if value.kind != "number" or value.value < 1 or value.value % 1 != 0:
        raise option.error(f"The only option of {structure}() is its rank, a whole number from 1 up, as in d = 2.")
    return int(value.value)
