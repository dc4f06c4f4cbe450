"""Simulated repeated measures, and the dense model of a fit with `residual=`, `variance=` or `cov=`."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

import linmix
from linmix.results import Results
from tests.oracle import Dense, random_matrix

FORMS = ["us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh", "sp_exp"]


def trial(subjects=24, visits=4, seed=0, missed=0.15):
    """Shuffled rows with missed visits, two arms, sites that hold subjects, and raters who cross them."""
    rng = np.random.default_rng(seed)
    subject, time = np.divmod(np.arange(subjects * visits), visits)
    n, lags = len(time), np.abs(np.subtract.outer(range(visits), range(visits)))
    data = pd.DataFrame({"id": subject, "t": time, "arm": np.array(["a", "b"])[subject % 2], "site": subject // 3})
    data = data.assign(rater=rng.integers(5, size=n), x=rng.normal(size=n), u=rng.uniform(size=n))
    errors = rng.multivariate_normal(np.zeros(visits), 0.5**lags, subjects).ravel() * (1 + 0.1 * time)
    effects = sum(rng.normal(size=n)[data[name]] for name in ("id", "site", "rater"))
    y = 1 + 0.3 * time + data.x + effects + 0.5 * rng.normal(size=subjects)[subject] * data.x + errors
    return data.assign(w=rng.uniform(0.5, 2, n), y=y).sample(frac=1 - missed, random_state=seed)


def kinship(levels, rank=None, seed=0):
    """A labelled covariance matrix with an uneven diagonal, in shuffled order."""
    rng = np.random.default_rng(seed)
    levels = rng.permutation(levels)
    root = rng.normal(size=(len(levels), rank or 2 * len(levels)))
    return pd.DataFrame(root @ root.T / root.shape[1], index=levels, columns=levels)


def row_per_level(seed, reml):
    """An animal model for an odd seed, and otherwise known weights: its fit, y, K and the weights."""
    rng = np.random.default_rng(seed)
    n, sd = rng.choice([6, 15, 40]), rng.choice([0, 0.1, 0.3, 1])
    if seed % 2:
        known = kinship(np.arange(n), seed=seed).sort_index().sort_index(axis=1)
        K, weights, cov = known.to_numpy(), np.ones(n), {"g": known}
    else:
        K, weights, cov = np.eye(n), rng.lognormal(size=n), None
    y = np.linalg.cholesky(K) @ rng.normal(size=n) + sd * rng.normal(size=n) / weights**0.5
    res = linmix.fit("y ~ (1 | g)", {"y": y, "g": np.arange(n)}, weights=weights, cov=cov, reml=reml)
    return res, y, K, weights


def _correlation(form, params, times, s, t):
    """Between two rows' times, from the parameters by their printed names. `times` are all those of the arm."""
    if form == "sp_exp":
        return np.exp(-np.linalg.norm(np.subtract(s, t)) / params["range"])
    s, t = sorted([s[0], t[0]])
    if form == "cs":
        return params["rho"]
    if form == "ar1":
        return params["rho"] ** (t - s)
    if form == "toep":
        return params[f"rho[lag {t - s}]"]
    if form == "us":
        return params[f"rho[{s}, {t}]"]
    between = [time for time in times if s <= time <= t]
    return np.prod([params[f"rho[{a}, {b}]"] for a, b in pairwise(between)])


def errors_of(res):
    """R in the data's units, entry by entry from `residual_params`."""
    problem, frame = res._fit.problem, res._fit.design.frame
    n, call = len(frame), problem.residual
    params = {} if problem.independent_errors else res.residual_params().to_dict()
    R = np.eye(n) * res.scale
    if call:
        arms = frame[call.outer[0]].to_numpy() if call.outer else np.zeros(n)
        groups, places = (
            np.transpose([frame[name].to_numpy() for name in names]) for names in (call.groups, call.variables)
        )
        for arm in set(arms):
            prefix, rows = f"{arm}: " if call.outer else "", arms == arm
            own = {name.removeprefix(prefix): value for name, value in params.items() if name.startswith(prefix)}
            times, at = np.unique(places[rows], axis=0, return_inverse=True)
            form, sds = call.name.removesuffix("h"), [own.get("sd") or own[f"sd[{time[0]}]"] for time in times]
            table = [
                [1 if (s == t).all() else _correlation(form, own, times[:, 0], s, t) for s in times] for t in times
            ]
            R[np.ix_(rows, rows)] = (table * np.outer(sds, sds))[np.ix_(at, at)]
        R *= (groups[:, None] == groups).all(2)
    logs = np.zeros(n) if problem.design.weights is None else -np.log(problem.design.weights)
    if problem.variance is not None:
        for name, column in zip(problem.variance.recipe.x_names, problem.variance.rows.X.toarray().T, strict=True):
            centre = column.mean() if "[" not in name and problem.sigma is None else 0
            logs += params.get(f"log_variance[{name}]", 0) * (column - centre)
    return R * np.exp(np.add.outer(logs, logs) / 2)


def dense(res, cov=None):
    """The dense model at a fit's estimates. `cov` is the argument that it was fitted with."""
    fit, blocks = res._fit, [np.empty((0, 0))]
    for term, matrix in zip(fit.recipe.random, fit.covs, strict=True):
        factor = fit.recipe.factors[term.factor]
        known = (cov or {}).get(factor.name)
        blocks.append(
            np.kron(np.eye(factor.size) if known is None else known.loc[factor.levels, factor.levels], matrix)
        )
    rows = fit.design.rows
    return Dense(
        rows.X.toarray()[:, fit.basis.kept], rows.y, random_matrix(fit.design), block_diag(*blocks), errors_of(res)
    )


def moved(res, phi):
    """The result as it would be were `phi` (P,) the optimum."""
    fit, phi = res._fit, phi[None]
    return Results(replace(fit, optimum=replace(fit.optimum, phi=phi, state=fit.criterion.at(phi))))


def changes(res, cov=None):
    """(P + 1, n, n): the derivatives of V by φ at a fixed σ, and by log σ²."""

    def relative(phi):
        there = moved(res, phi)
        return dense(there, cov).V / there.scale

    phi = res._fit.optimum.phi[0]
    steps = 1e-5 * np.eye(len(phi))
    return res.scale * np.array(
        [*((relative(phi + step) - relative(phi - step)) / 2e-5 for step in steps), relative(phi)]
    )
