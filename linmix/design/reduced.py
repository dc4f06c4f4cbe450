"""Designs with one random effect fewer, which `ranova` tests against."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from linmix.design.design import Design, InMemoryData
from linmix.design.model_matrix import ColumnLayout
from linmix.design.model_spec import ModelSpec, RandomTerm
from linmix.formula import Terms


def reductions(spec: ModelSpec, t: int) -> Iterator[tuple[str, RandomTerm | None]]:
    """Each thing that can be dropped from a random term: its label, and what is left of the term, if anything."""
    term = spec.random[t]
    parts = [part.variables for part in term.layout.terms]
    if parts == [()] or term.hom or term.structure not in ("us", "diag"):
        yield term.text, None
        return
    for i, part in enumerate(term.layout.terms):
        rest = parts[:i] + parts[i + 1 :]
        if term.structure == "diag":
            layout = ColumnLayout(term.layout.blocks[:i] + term.layout.blocks[i + 1 :])
        elif any(set(part.variables) < set(other) for other in rest):
            continue
        else:
            # Without an intercept a factor's columns hold one, and it stays.
            is_only_factor = not part.numeric and all(each.numeric for each in term.layout.terms if each != part)
            intercept = () in rest or is_only_factor
            terms = Terms(intercept, tuple(each for each in rest if each), term.variables)
            layout = ColumnLayout.of(terms, spec.variables, may_be_wide=False)
        yield (f"{part.name} in {term.text}", replace(term, layout=layout)) if layout.width else (term.text, None)


def with_term(design: Design, t: int, term: RandomTerm | None) -> Design:
    """The same rows, with a random term replaced or removed. A grouping factor goes with its last term."""
    spec, data = design.spec, design.data
    terms = [each for each in (*spec.random[:t], term, *spec.random[t + 1 :]) if each is not None]
    used = sorted({each.factor for each in terms})
    formula = replace(spec.bound_formula.formula, factors=tuple(spec.bound_formula.factors[f] for f in used))
    spec = replace(
        spec,
        bound_formula=replace(spec.bound_formula, formula=formula),
        factors=tuple(spec.factors[f] for f in used),
        random=tuple(replace(each, factor=used.index(each.factor)) for each in terms),
    )
    if isinstance(data, InMemoryData):
        data = replace(data, encoded=replace(data.encoded, codes=tuple(data.encoded.codes[f] for f in used)))
    return replace(design, spec=spec, data=data)
