"""The parts of a generalised fit beside its fixed and random effects, as a summary shows them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from linmix.arguments import check_choice
from linmix.distributions import t_pvalues
from linmix.exceptions import InputError
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import T_COLUMNS

PARTS = "zero_inflation", "dispersion", "thresholds"


def part_table(fit: Fit, part: str) -> pd.DataFrame:
    """Wald's z tests. A dispersion or a zero inflation that all rows share is infinite where it is at its bound."""
    check_choice("part", part, (None, *PARTS))
    family = fit.family
    if family is None or part not in family.parts:
        others = [] if family is None else family.parts
        hint = f" It has {' and '.join(f'part={each!r}' for each in others)}." if others else ""
        raise InputError(f"This fit has no {part.replace('_', ' ')}.{hint}")
    names, (values,), (se,), (runs_off,) = family.part(part)
    if part != "thresholds" and len(names) == 1:
        values = np.where(runs_off, np.copysign(np.inf, values), values)
    z, df = np.where(runs_off, np.nan, values) / np.where(se > 0, se, np.nan), np.full(len(names), np.inf)
    return pd.DataFrame(np.c_[values, np.where(runs_off, np.inf, se), df, z, t_pvalues(z, df)], names, T_COLUMNS)


def part_tables(fit: Fit) -> dict[str, pd.DataFrame]:
    """Each part's table, by its title."""
    if (family := fit.family) is None:
        return {}
    titles = {
        "zero_inflation": "Zero inflation (logit of its probability)",
        "dispersion": f"Dispersion (log of {family.model.call.form.dispersion})",
        "thresholds": "Thresholds",
    }
    return {titles[part]: part_table(fit, part) for part in family.parts}


def family_settings(fit: Fit) -> dict[str, str]:
    """The arguments beside the formula that define a generalised model."""
    if (family := fit.family) is None:
        return {}
    call, labels = family.model.call, fit.spec.bound_formula.response_labels
    text = f"{call.name} ({call.link.name} link)"
    if labels is not None and call.form.support == "successes":
        text += f", for the probability of {labels.tolist()[1]!r}"
    formulas = {part.replace("_", " ").capitalize(): formula for part, formula in call.formulas.items()}
    return {"Family": text, **formulas}


def family_lines(fit: Fit) -> dict[str, str]:
    """The lines under the summary's formula: the settings, a dispersion that all rows share, and the quadrature."""
    if (family := fit.family) is None:
        return {}
    call, lines = family.model.call, family_settings(fit)
    if "dispersion" in family.parts and "dispersion" not in call.formulas:
        with np.errstate(over="ignore"):
            value = np.exp(part_table(fit, "dispersion")["estimate"].iloc[0])
        lines["Family"] += f", with {call.form.dispersion} = {value:.4g}"
    return lines | ({"Likelihood": _approximation(fit, family)} if fit.spec.random else {})


def _approximation(fit: Fit, family: FamilyEstimates) -> str:
    nodes = family.nodes[0].tolist()
    if max(nodes) == 1:
        is_checked = family.model.call.quadrature is None and len(family.model.laplace_factors) < len(nodes)
        return "Laplace's approximation (1 node" + ("; more change nothing)" if is_checked else ")")
    if min(nodes) == max(nodes):
        return f"adaptive quadrature with {nodes[0]} nodes"
    counts = (f"{count} for {factor.name}" for count, factor in zip(nodes, fit.spec.factors, strict=True))
    return f"adaptive quadrature, with nodes: {', '.join(counts)}"
