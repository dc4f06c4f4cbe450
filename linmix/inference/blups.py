"""The predicted random effects of each level, and their errors."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from linmix.engine.blocks import sandwich
from linmix.inference.components import level_sizes
from linmix.inference.fitted import Fitted


def ranef(fit: Fitted) -> dict[str, pd.DataFrame]:
    found = {}
    for f, factor in enumerate(fit.recipe.factors):
        terms = fit.layout.terms_of(f)
        values = np.concatenate([fit.term_part(t, fit.state.b[0]) for t in terms])
        names = [name for t in terms for name in fit.recipe.random[t].names]
        found[factor.name] = pd.DataFrame(values.T, index=factor.levels.rename(factor.name), columns=names)
    return found


def coef(fit: Fitted) -> dict[str, pd.DataFrame]:
    found = {}
    for group, effects in ranef(fit).items():
        names = list(dict.fromkeys([*fit.names, *effects.columns]))
        values = np.zeros((len(effects), len(names)))
        values[:, : fit.p] = fit.beta[fit.basis.kept]
        for name, column in effects.items():
            values[:, names.index(name)] += column.to_numpy()
        found[group] = pd.DataFrame(values, index=effects.index, columns=names)
    return found


def blups(fit: Fitted, kind: str, se: str, alpha: float) -> pd.DataFrame:
    parts, sizes = [], level_sizes(fit)
    for t, term in enumerate(fit.recipe.random):
        factor, at, change = fit.recipe.factors[term.factor], fit.layout.columns[t], fit.basis.random[t][None]
        prior = fit.covs[t].diagonal()[:, None]
        blocks = sandwich(change, fit.state.factor.own_covariance(term.factor)[:, at, at], change)[0]
        variance = blocks.diagonal().T * fit.scale * (prior > 0)
        weight = (1 - variance / np.where(prior > 0, prior, 1)) * (prior > 0)
        for name, estimate, var, w in zip(term.names, fit.term_part(t, fit.state.b[0]), variance, weight, strict=True):
            half = special.ndtri(1 - alpha / 2) * np.sqrt(var)
            parts.append(
                pd.DataFrame(
                    {
                        "group": factor.name,
                        "level": factor.levels,
                        "term": name,
                        "estimate": estimate,
                        "se": np.sqrt(var),
                        "lower": estimate - half,
                        "upper": estimate + half,
                        "n": sizes[term.factor],
                        "weight": w,
                    }
                )
            )
    return pd.concat(parts, ignore_index=True)
