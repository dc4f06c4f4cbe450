"""The predicted random effects of each level (BLUPs), with their standard errors and intervals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like
from scipy.linalg import block_diag

from linmix.arguments import factor_named
from linmix.arrays import Floats
from linmix.design.levels import match
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError, some
from linmix.fitting.conditional import SOLVED_AT_ONCE
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.inference.estimates.groups import level_sizes
from linmix.inference.estimates.kackar_harville import corrected_variances

MAX_EFFECTS = 10_000  # in a covariance matrix that is handed out


def ranef(fit: Fit) -> dict[str, pd.DataFrame]:
    """By grouping factor, the BLUPs: a row per level and a column per random effect."""
    tables = {}
    for f, factor in enumerate(fit.spec.factors):
        terms = fit.layout.terms_of(f)
        values = np.concatenate([fit.batch.blups(t)[0] for t in terms])
        names = fit.spec.effect_names(f)
        tables[factor.name] = pd.DataFrame(values.T, index=factor.levels.rename(factor.name), columns=names)
    return tables


def coef(fit: Fit) -> dict[str, pd.DataFrame]:
    """As `ranef`, with the fixed effects added."""
    tables = {}
    for group, effects in ranef(fit).items():
        names = list(dict.fromkeys([*fit.names, *effects.columns]))
        values = np.zeros((len(effects), len(names)))
        values[:, : len(fit.names)] = fit.params
        for name, column in effects.items():
            values[:, names.index(name)] += column.to_numpy()
        tables[group] = pd.DataFrame(values, index=effects.index, columns=names)
    return tables


def blups(fit: Fit, kind: str, se: str, alpha: float) -> pd.DataFrame:
    """The table of `Results.blups`. `weight` is the reliability, one less the conditional over the prior variance."""
    spec = fit.spec
    if not spec.random:
        raise InputError(f"blups predicts random effects, and {spec.formula!r} has no random terms.")
    frames = coef(fit) if kind == "total" else ranef(fit)
    targets = [level_effects(fit, f, kind) for f in range(len(spec.factors))]
    pairs = list(zip(spec.factors, targets, strict=True))
    values = [frames[factor.name][target.names] if kind == "total" else frames[factor.name] for factor, target in pairs]
    estimate = np.concatenate([each.to_numpy().T.ravel() for each in values])
    prior = np.concatenate([target.prior.ravel() for target in targets])
    conditional = conditional_variances(fit.batch, targets)[0] * (prior > 0)
    predict = partial(predictions, targets=targets)
    variance = conditional if se == "conditional" else predict(fit.batch)[1][0] * ((prior > 0) | (kind == "total"))
    half = t_quantiles(np.inf, alpha) * np.sqrt(variance)
    # Where a variance is estimated as zero, an interval that takes it as known would have no width.
    if (wanted := (prior == 0) | (se == "corrected")).any():
        corrected, df = corrected_variances(fit.batch, predict)
        half = np.where(wanted, t_quantiles(df[0], alpha) * np.sqrt(corrected[0]), half)
        variance = corrected[0] if se == "corrected" else variance
    if se != "conditional":  # a sum with a fixed effect that runs off has no finite interval
        runs_off = np.concatenate([fit.batch.runs_off(each.fixed)[0].repeat(each.prior.shape[1]) for each in targets])
        variance, half = np.where(runs_off, np.inf, [variance, half])
    keys = [
        pd.DataFrame({"group": factor.name, "level": factor.levels, "term": name, "n": sizes})
        for (factor, target), sizes in zip(pairs, level_sizes(fit), strict=True)
        for name in target.names
    ]
    table = pd.concat(keys, ignore_index=True)
    n, weight = table.pop("n"), (1 - conditional / np.where(prior > 0, prior, 1)).clip(0, 1) * (prior > 0)
    uncertainty = {"se": np.sqrt(variance), "lower": estimate - half, "upper": estimate + half}
    return table.assign(estimate=estimate, **uncertainty, n=n, weight=weight)


def blup_cov(fit: Fit, group: str, levels: Any) -> pd.DataFrame:
    """Var(b̂ − b) among some levels of a factor, level by level."""
    f, layout, conditional = factor_named(fit.spec, group), fit.layout, fit.batch.conditional
    labels, effects = fit.spec.factors[f].levels.rename(group), level_effects(fit, f, "deviation")
    given = list(levels) if is_list_like(levels) else [levels]
    if not all(is_hashable(level) for level in given):
        raise InputError(f"levels must be a level of {group}, or a list of them.")
    wanted = labels if levels is None else pd.Index(given, tupleize_cols=False)
    codes, k = match(labels, wanted), len(effects.names)
    if (codes < 0).any():
        raise InputError(f"{some(wanted[codes < 0].tolist())} is not among the levels of {group}.")
    if (size := k * len(codes)) > MAX_EFFECTS:
        raise InputError(
            f"{group} has {size:,} random effects, and blup_cov shows at most {MAX_EFFECTS:,}. Name some levels with "
            "levels=, or see blups() for the standard errors of all."
        )
    change, cov = effects.random * effects.prior.any(1, keepdims=True), np.empty((len(codes), k, len(codes), k))
    step = max(1, SOLVED_AT_ONCE // (k * layout.size))
    for start in range(0, len(codes), step):
        now = codes[start : start + step]
        sides = np.zeros((len(now), k, layout.size))
        layout.part(sides, f)[np.arange(len(now)), :, :, now] = change
        columns = layout.part(conditional.times(sides.reshape(1, -1, layout.size)).reshape(sides.shape), f)
        cov[start : start + step] = (change @ columns.take(codes, 3)).mT
    loadings = (change @ layout.part(conditional.blup_loadings[0], f).take(codes, 2)).mT.reshape(fit.p, size)
    matrix = (cov.reshape(size, size) + loadings.T @ loadings) * (fit.scale / 2)
    index = (
        pd.MultiIndex.from_product([labels[codes], effects.names], names=[group, "term"]) if k > 1 else labels[codes]
    )
    return pd.DataFrame(matrix + matrix.T, index=index, columns=index)


class LevelEffects(NamedTuple):
    """Sums of effects in each level of a factor: `random` @ the level's b + `fixed` @ γ, in the working columns."""

    factor: int
    names: list[str]
    random: Floats  # (names, k)
    fixed: Floats  # (names, p)
    prior: Floats  # (names, m): the variances of the random parts


def level_effects(fit: Fit, factor: int, kind: str) -> LevelEffects:
    """A factor's random effects or, for the `kind` "total", their sums with the fixed effects of the same names."""
    terms = fit.layout.terms_of(factor)
    own = fit.spec.effect_names(factor)
    names = list(dict.fromkeys(own)) if kind == "total" else own
    sums = np.equal.outer(np.array(names), np.array(own)) if kind == "total" else np.eye(len(own))
    fixed = np.zeros((len(names), fit.p))
    for row, name in zip(fixed, names, strict=True):
        if kind == "total" and name in fit.names:
            row[:] = fit.basis.fixed[fit.basis.kept[fit.names.index(name)]]
    variances = sums @ np.concatenate([fit.covs[t].diagonal() for t in terms])
    prior = np.outer(variances, fit.layout.level_covs[factor].variances)
    return LevelEffects(factor, names, sums @ block_diag(*(fit.basis.random[t] for t in terms)), fixed, prior)


def _joined(parts: Iterable[Floats]) -> Floats:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def conditional_variances(fits: Fits, targets: Sequence[LevelEffects]) -> Floats:
    """(B, rows): the variances given the data, with β and the variances known; by name, and within that by level."""
    parts = (
        np.einsum("ik,il,bklm->bim", target.random, target.random, fits.conditional.within_levels[target.factor])
        for target in targets
    )
    return np.maximum(_joined(parts), 0) * fits.scale[:, None]


def predictions(fits: Fits, targets: Sequence[LevelEffects]) -> tuple[Floats, Floats]:
    """(B, rows) each: the BLUPs, up to a constant, and their prediction error variances with β estimated."""
    layout, conditional, values, of_beta = fits.problem.layout, fits.conditional, [], []
    sigma = np.sqrt(fits.scale)[:, None, None]
    for factor, _, random, fixed, _ in targets:
        values.append(random @ layout.part(fits.working_blups, factor) + (fits.gamma @ fixed.T)[..., None])
        of_fixed = fits.loadings(fixed).mT / sigma
        loadings = of_fixed[..., None] - random @ layout.part(conditional.blup_loadings, factor)
        of_beta.append(np.square(loadings).sum(1))
    return _joined(values), conditional_variances(fits, targets) + _joined(of_beta) * fits.scale[:, None]
