"""Making a model specification from the levels in the data, with the checks and notes that need all of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from linmix.covariance.forms import TERM_FORMS
from linmix.design.bound_formula import BoundFormula, columns_of
from linmix.design.contrasts import code_levels, named_contrast
from linmix.design.expressions import Expression, errors_at
from linmix.design.labels import check_labels, check_not_measurement, column_name, to_list
from linmix.design.level_order import in_order
from linmix.design.levels import Cells, CodedColumn
from linmix.design.model_matrix import ColumnLayout, Variable, column_layout
from linmix.design.model_spec import GroupingFactor, ModelSpec, RandomTerm
from linmix.design.variables import LevelSummary
from linmix.exceptions import InputError, some, suggestion
from linmix.formula import Bar, Formula, Terms

MAX_COLUMNS = 10_000
MAX_RANDOM_COLUMNS = 200
MAX_UNSTRUCTURED = 60  # columns; a Newton step costs their sixth power
MAX_LOADINGS = 2000  # of a reduced rank: about the parameters of the largest unstructured term


def make_spec(bound_formula: BoundFormula, summary: LevelSummary, contrasts: Any) -> ModelSpec:
    """Choose the contrasts of each factor, and lay out the columns of X and of each random term."""
    check_text(bound_formula, summary)
    formula, chosen = bound_formula.formula, _assign_contrasts(bound_formula, summary, contrasts)
    variables = {}
    for name, kind in summary.kinds.items():
        expression = bound_formula.variables[name]
        if isinstance(kind, Cells):
            variables[name] = _categorical(name, expression, kind.parts[0], chosen.get(name))
            if needed_by := _order_needed_by(formula, variables[name]):
                ordered = in_order(name, kind.parts[0], needed_by)
                variables[name] = _categorical(name, expression, ordered, chosen.get(name))
        else:
            variables[name] = Variable.numeric(name, expression.columns, kind)
    factors = tuple(
        GroupingFactor(":".join(names), columns_of(bound_formula.variables[name] for name in names), summary.groups[i])
        for i, names in enumerate(bound_formula.factors)
    )
    _check_distinct("grouping factors", [factor.name for factor in factors])
    _check_distinct("terms", [":".join(term) for term in formula.fixed.terms])
    layout = _layout(formula, formula.fixed, variables, is_fixed=True)
    random = tuple(_random(formula, bar, variables) for bar in formula.bars)
    return ModelSpec(bound_formula, variables, factors, random, layout, summary.value_kinds)


def _order_needed_by(formula: Formula, factor: Variable) -> str | None:
    """The part of the model that takes a factor's levels as equal steps, if there is one."""
    for bar in formula.bars:
        if TERM_FORMS[bar.structure].is_series and factor.name in bar.left.variables:
            return bar.text
    # The steps of the linear column are not equal if the user gave scores.
    is_polynomial = factor.suffixes[0] == "[.L]" and np.allclose(np.diff(factor.coding.to_dense()[:, 0], 2), 0)
    return "Polynomial coding" if is_polynomial else None


def check_text(bound_formula: BoundFormula, summary: LevelSummary) -> None:
    """Refuse text columns that were probably misread."""
    predictors = bound_formula.bare_columns(bound_formula.predictors).values()
    for name, coded in summary.labels.items():
        if name not in bound_formula.meant:
            if name in predictors and coded.declared is None:
                check_not_measurement(name, to_list(coded.levels), coded.misread_signs)
            if not coded.is_clean:
                check_labels(name, to_list(coded.levels))


def read_contrasts(contrasts: Any, bound_formula: BoundFormula, columns: Collection[str]) -> Any:
    """A copy of the user's `contrasts=`, without the `columns` of the data that no predictor of this model uses."""
    if isinstance(contrasts, str):
        try:
            return named_contrast(contrasts)
        except InputError as error:
            raise InputError(f"Cannot use contrasts=: {error} for each factor in a dict.") from error
    if not isinstance(contrasts, Mapping | None):
        raise InputError("contrasts must be a name such as 'sum', or a dict by factor such as {'group': 'sum'}.")
    unused = set(columns).difference(columns_of(bound_formula.variables[name] for name in bound_formula.predictors))
    return {key: each for key, each in (contrasts or {}).items() if column_name(str(key), columns) not in unused}


def _assign_contrasts(bound_formula: BoundFormula, summary: LevelSummary, contrasts: Any) -> dict[str, Any]:
    """Contrasts by variable. A key is a variable, or the column that a call such as `factor(k)` wraps."""
    factors = {name: kind.parts[0] for name, kind in summary.kinds.items() if isinstance(kind, Cells)}
    if not isinstance(contrasts, Mapping):  # one for all, apart from those that the formula codes
        return {name: contrasts for name, factor in factors.items() if factor.contrast is None}
    chosen = {}
    for key, contrast in contrasts.items():
        wrapping = [name for name in factors if bound_formula.variables[name].columns == (key,)]
        names = [key] if key in factors else wrapping
        if not names:
            hint = f" It is numeric: write factor({key})." if key in summary.kinds else suggestion(str(key), factors)
            raise InputError(f"contrasts names {key!r}, which is not a factor among the predictors.{hint}")
        chosen.update(dict.fromkeys(names, contrast))
    return chosen


def _categorical(name: str, expression: Expression, coded: CodedColumn, contrast: Any) -> Variable:
    levels, node = coded.levels, expression.node
    if len(levels) < 2:
        raise node.error(
            f"{name!r} has the one level {some(levels.tolist())} in the rows used, so it has no effect to estimate."
        )
    if len(levels) > MAX_COLUMNS:
        raise node.error(
            f"{name!r} has {len(levels):,} levels, and a model can have at most {MAX_COLUMNS:,} fixed columns. "
            f"A random term, (1 | {node.text}), has no such limit."
        )
    with errors_at(node, "code"):
        if contrast is not None and coded.contrast is not None:
            raise InputError("it has a coding both in the formula and in contrasts=")
        coding = code_levels(coded, coded.contrast if contrast is None else contrast)
    return Variable(name, expression.columns, coding, levels)


def _layout(formula: Formula, terms: Terms, variables: Mapping[str, Variable], *, is_fixed: bool) -> ColumnLayout:
    """The columns of the fixed part or of a random term. Too many are refused."""
    layout = column_layout(terms, variables, may_be_wide=is_fixed)
    limit, what = (MAX_COLUMNS, "the fixed part") if is_fixed else (MAX_RANDOM_COLUMNS, "a random term")
    if layout.width > limit:
        widest = max(layout.blocks, key=lambda block: block.width)
        raise formula.variables[widest.term[-1]].error(
            f"The term {':'.join(widest.term)} has {widest.width:,} of {layout.width:,} columns, whose cross-products "
            f"would take {layout.width**2 // 2**17:,} MiB. The limit for {what} is {limit:,} columns."
        )
    _check_distinct(f"columns of {what}", layout.names)
    return layout


def _check_distinct(what: str, labels: Sequence[str]) -> None:
    if len(set(labels)) < len(labels):
        label = Counter(labels).most_common(1)[0][0]
        raise InputError(f"Two {what} would both be labelled {label!r}. Rename the data's column.")


def _random(formula: Formula, bar: Bar, variables: Mapping[str, Variable]) -> RandomTerm:
    layout = _layout(formula, bar.left, variables, is_fixed=False)
    if bar.structure == "us" and (k := layout.width) > MAX_UNSTRUCTURED:
        raise InputError(
            f"{bar.text} has {k} columns, and so {k * (k + 1) // 2:,} variances and covariances. The limit is "
            f"{MAX_UNSTRUCTURED} columns. Is a number in it read as text? If not, use diag(), cs() or ar1()."
        )
    if bar.rank is not None and bar.rank > len(layout.names):
        raise InputError(f"{bar.text} has the rank {bar.rank}, but its columns are {len(layout.names)}. Lower d.")
    if bar.rank and (count := bar.rank * (2 * layout.width - bar.rank + 1) // 2) > MAX_LOADINGS:
        raise InputError(f"{bar.text} has {count:,} loadings, and the limit is {MAX_LOADINGS:,}. Lower d.")
    return RandomTerm(bar.text, bar.factor, bar.structure, bar.hom, bar.left.variables, layout, bar.rank)


def design_notes(spec: ModelSpec) -> Iterator[str]:
    """What the reader of a summary should know about the data and its coding."""
    numeric = spec.bound_formula.bare_columns(name for name, each in spec.variables.items() if not each.categorical)
    for name in sorted(name for name in numeric.values() if spec.value_kinds[name] not in ("numbers", "text")):
        yield f"{name} is a time, so it is counted in days; dates count from 1970-01-01."
    for name, variable in spec.variables.items():
        if variable.levels is not None and (needed_by := _order_needed_by(spec.bound_formula.formula, variable)):
            yield f"{needed_by} takes {name} in equal steps, in the order {some(variable.levels.tolist(), 30)}."
    for term in spec.random:
        if term.structure != "us":
            for name in term.layout.treatment_coded():
                yield (
                    f"In {term.text}, {name} is treatment-coded. Under another coding or reference level, "
                    "this term is a different model."
                )
