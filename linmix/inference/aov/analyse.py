"""Which analysis a design gets: of repeated measures, of other error strata, or of random terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from linmix.design import Design
from linmix.design.bound_formula import BoundFormula
from linmix.design.columns import as_factor
from linmix.design.design import from_model_frame
from linmix.design.levels import CodedColumn
from linmix.design.reduced import with_term
from linmix.exceptions import InputError, warn
from linmix.fitting.fit import Fit
from linmix.fitting.problem import Problem
from linmix.formula import Term
from linmix.formula.error_strata import ErrorFormula
from linmix.inference.aov.fixed_part import FixedPart
from linmix.inference.aov.henderson import variance_components
from linmix.inference.aov.repeated_measures import RepeatedMeasuresAnova
from linmix.inference.aov.strata import projected_strata, strata_table
from linmix.inference.aov.subjects import Subjects, crossed
from linmix.inference.aov.table import Analysis
from linmix.inference.fixed.choice import model_tester
from linmix.inference.fixed.testers import Tester
from linmix.inference.notes import doubts
from linmix.inference.prediction.effect_size import TotalSD, total_sd
from linmix.linalg.threads import one_thread


class MeansModel(Protocol):
    """The model under which an analysis gives its marginal means."""

    @property
    def design(self) -> Design:
        """The rows that the reference grid summarises."""

    def tests(self) -> tuple[Tester, TotalSD]:
        """The fit with its tests, and the unit of its effect sizes."""


@dataclass(frozen=True, eq=False)
class MixedModel:
    """The mixed model that matches an analysis, which is fitted only when its means are asked for."""

    design: Design

    def tests(self) -> tuple[Tester, TotalSD]:
        fit = Fit.of(Problem(self.design), True)
        warn(*doubts(fit))
        return model_tester(fit.batch), partial(total_sd, fit)


@one_thread()
def of_random_terms(design: Design, type: int | None) -> tuple[Analysis, MeansModel]:
    spec, fixed = design.spec, design
    for term in spec.random:
        if term.variables:
            raise InputError(
                f"aov takes random intercepts only, such as (1 | a) + (1 | a:b), and {term.text} has more. "
                "linmix.fit estimates any random term."
            )
        fixed = with_term(fixed, 0, None)
    factors = dict(zip((factor.name for factor in spec.factors), design.stored.encoded.codes, strict=True))
    part = FixedPart.of(fixed, type)
    return _noted(variance_components(part, factors), part), MixedModel(design)


@one_thread()
def of_fixed_terms(design: Design, type: int | None) -> tuple[Analysis, MeansModel]:
    fixed = FixedPart.of(design, type)
    return _noted(strata_table(projected_strata(fixed, {}), fixed.title), fixed), MixedModel(design)


@one_thread()
def of_strata(
    design: Design, formula: ErrorFormula, type: int | None, bind: Callable[[str], BoundFormula]
) -> tuple[Analysis, MeansModel]:
    """`bind` binds another formula to the user's data."""
    columns, stored = design.model_frame.columns, design.stored
    named = {name for term in formula.errors for name in term}
    numeric = {name for name in named if not (isinstance(c := columns[name], CodedColumn) and c.is_factor)}
    table = replace(design.model_frame, columns={**columns, **{name: as_factor(columns[name]) for name in numeric}})
    design = from_model_frame(stored.bound_formula, table, None)
    subjects = Subjects.of(design, formula.errors)
    cells = subjects.cells(design, formula.errors, lambda: formula.mixed(_repeated(design, formula.errors), numeric))

    if not subjects.unnamed and all(set(subjects.names) <= set(term) for term in formula.errors):
        measures = RepeatedMeasuresAnova(design, subjects.between, cells, type)
        analysis = _noted(measures.analysis(formula.errors), measures.fixed)
        return replace(analysis, notes=(*cells.notes(), *analysis.notes)), measures

    notes, response = list(subjects.notes(design, formula.errors)), design.response
    if subjects.within and not subjects.unnamed and cells.fewest < cells.most:
        design, response = design.subset(cells.rows.ravel()), cells.means.ravel()
        notes += cells.notes()
    errors = {":".join(term): term for term in formula.errors}
    fixed = FixedPart.of(design.with_response(response), type)
    strata = projected_strata(fixed, {name: crossed(design, term)[0] for name, term in errors.items()})
    analysis = _noted(strata_table(strata, fixed.title), fixed)
    notes += _fixed_error_notes(design, formula.errors, subjects)
    if any(len(set(codes.tolist())) > 2 for codes in cells.factors.values()):
        notes.append("The tests assume sphericity. That holds in a randomised split plot, but may not over time.")
    # The last stratum that has an error is the mixed model's residual.
    mixed = bind(formula.mixed(errors[name] for name in analysis.errors[:-1]))
    mixed = replace(mixed, meant=stored.bound_formula.meant)
    model = MixedModel(from_model_frame(mixed, design.model_frame, None).with_response(response))
    return replace(analysis, notes=(*analysis.notes, *notes)), model


def _fixed_error_notes(design: Design, errors: Sequence[Term], subjects: Subjects) -> Iterator[str]:
    """What to write in place of Error(group / id), whose first stratum the fixed term `group` uses up."""
    if set(errors[0]) <= set(subjects.between) and len(subjects.names) > len(errors[0]):
        name = ":".join(errors[0])
        yield (
            f"{name} is both a predictor and a stratum of Error(), where nothing is left to test it against. To test "
            f"it between subjects, write Error({subjects.nesting})."
        )


def _noted(analysis: Analysis, fixed: FixedPart) -> Analysis:
    return replace(analysis, notes=(*analysis.notes, *fixed.spaces.notes(fixed.type)))


def _repeated(design: Design, errors: Sequence[Term]) -> list[Term]:
    """The error terms that a mixed model needs: not a fixed term, nor one with a row per level, as its residual has."""
    variables = design.spec.variables
    fixed = [{column for name in term.variables for column in variables[name].columns} for term in design.spec.terms]
    return [term for term in errors if set(term) not in fixed and len(crossed(design, term)[1]) < design.nobs]
