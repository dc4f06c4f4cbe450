"""Every kind of model, as users come by it, beside the dense model of a plain fit to the same clean rows."""

import pickle
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

import linmix
from tests.structured import changes, dense, kinship, moved, trial

DATA = trial(subjects=18, seed=3).rename(index="row {}".format)
KIN = {"id": kinship(np.arange(20))}
FIXED = "x + arm"
MODELS = {  # fixed terms, random terms, options
    "least squares": (FIXED, "", {}),
    "least squares, no intercept": ("0 + x + offset(u)", "", {"weights": "w", "reml": False}),
    "least squares, no fixed effects": ("0", "", {}),
    "intercepts": (FIXED, "(1 | id)", {}),
    "no intercept": ("0 + x", "(1 | id)", {}),
    "no fixed effects": ("0", "(1 | id)", {}),
    "ML": (FIXED, "(x | id)", {"reml": False}),
    "weights": (FIXED, "(1 | id)", {"weights": "w"}),
    "offset": (f"{FIXED} + offset(u)", "(1 | id)", {}),
    "singular": (FIXED, "(1 | id) + (0 + u | site)", {}),
    "rank-deficient": (f"{FIXED} + I(2 * x)", "(1 | id)", {}),
    "crossed": (FIXED, "(1 | id) + (1 | rater)", {}),
    "nested": (FIXED, "(1 | id) + (1 | site)", {}),
    "two terms on a factor": (FIXED, "(1 | id) + (0 + x | id)", {}),
    "diag term": (FIXED, "diag(x | id)", {}),
    "cs term": (FIXED, "cs(0 + factor(t) | id, hom = TRUE)", {"sigma": 0.5}),
    "ar1 term": (FIXED, "ar1(0 + factor(t) | rater) + (1 | id)", {}),
    "residual alone": (FIXED, "", {"residual": "cs(t | id)"}),
    "residual": (f"{FIXED} + offset(u)", "(1 | site)", {"residual": "ar1(t | id)", "weights": "w"}),
    "variance alone": (FIXED, "", {"variance": "~ u"}),
    "variance": (FIXED, "(1 | id)", {"variance": "~ arm"}),
    "cov": (FIXED, "(1 | id)", {"cov": KIN}),
    "sigma alone": (FIXED, "", {"sigma": 1.5, "weights": "w"}),
    "sigma": (FIXED, "(1 | id)", {"sigma": 1.5}),
}


def plain(formula, options):
    return linmix.fit(formula, DATA, **options), DATA


def zero_weights(formula, options):
    """The rows without weight are wild, and are all that one subject has."""
    out = (DATA.id == 4) | (np.arange(len(DATA)) % 20 == 3)
    data = DATA.assign(w=DATA.w.mask(out, 0), y=DATA.y.mask(out, 1e3))
    return linmix.fit(formula, data, **options), DATA[~out]


def missing_rows(formula, options):
    out = (DATA.id == 4) | (np.arange(len(DATA)) % 20 == 3)
    data = DATA.assign(y=DATA.y.mask(out & (DATA.id == 4)), x=DATA.x.mask(out & (DATA.id != 4)))
    return linmix.fit(formula, data, **options), DATA[~out]


def dask(formula, options):
    import dask.dataframe as dd

    return linmix.fit(formula, dd.from_pandas(DATA, npartitions=2, sort=False), **options), DATA


def pickled(formula, options):
    res = linmix.fit(formula, DATA, **options)
    res.summary()  # so that what it has worked out goes along
    return pickle.loads(pickle.dumps(res)), DATA


def refit(formula, options):
    first = linmix.fit(formula, DATA.assign(y=3 * DATA.y + DATA.t), **options)
    first.summary()
    return first.refit(DATA.y.mask(DATA.id == 4)), DATA[DATA.id != 4]


def member(formula, options):
    Y = pd.DataFrame({"other": DATA.y + DATA.t, "y": DATA.y.mask(DATA.id == 4)})
    return linmix.fit_many(formula[2:], DATA.drop(columns="y"), Y, **options)["y"], DATA[DATA.id != 4]


KINDS = {name: (name, plain) for name in MODELS if name != "intercepts"} | {
    "zero weights": ("weights", zero_weights),
    "missing rows": ("intercepts", missing_rows),
    "Dask": ("offset", dask),
    "Dask least squares": ("least squares, no intercept", dask),
    "pickled": ("cov", pickled),
    "refit": ("residual", refit),
    "member of fit_many": ("variance", member),
}


class Case:
    """`res` is under test. `rows` are those it should have used, and `twin` is an ordinary fit to them."""

    def __init__(self, model, way):
        self.fixed, self.random, self.options = MODELS[model]
        self.way, self.formula = way, self.spelt(self.fixed, self.random)
        self.res, self.rows = way(self.formula, self.options)
        self.twin = self.res if way is plain else self.fit()
        self.model = dense(self.twin, self.options.get("cov"))
        self.least_squares = not self.random and not self.options.keys() & {"residual", "variance", "sigma"}
        self.reml = self.options.get("reml", True) and not self.least_squares
        self.n, self.p = self.model.X.shape
        self.names = {"0": [], "0 + x": ["x"]}.get(self.fixed.partition(" + offset")[0], ["Intercept", "x", "arm[T.b]"])
        self.offset = self.rows.u * ("offset" in self.fixed)
        self.weights = self.rows.w if "weights" in self.options else pd.Series(1.0, self.rows.index)
        self.fitted = self.offset + self.model.X @ self.model.beta + self.model.Z @ self.model.b
        self.npar = self.p + len(self.twin._fit.optimum.phi[0]) + ("sigma" not in self.options)
        self.scale = self.twin._fit.scale
        if self.least_squares:  # whose tests use RSS / (n − p), whatever `reml` says
            self.model = replace(self.model, R=np.diag(self.scale / self.weights))

    @staticmethod
    def spelt(*parts):
        return f"y ~ {' + '.join(filter(None, parts))}"

    def fit(self, fixed=None, random=None, y=None, **options):
        """An ordinary fit to the rows, with some of the model changed."""
        formula = self.spelt(fixed or self.fixed, self.random if random is None else random)
        return linmix.fit(formula, self.rows if y is None else self.rows.assign(y=y), **self.options | options)

    @cached_property
    def ml(self):
        return self.fit(reml=False)

    @cached_property
    def deviance(self):
        if not self.least_squares:
            return self.model.deviance(self.reml)
        return replace(self.model, R=self.model.R * (self.n - self.p) / self.n).deviance(False)

    @cached_property
    def effects(self):
        """The group, level and term of each of the dense model's random effects."""
        recipe = self.twin._fit.recipe
        keys = [
            (recipe.factors[term.factor].name, level, name)
            for term in recipe.random
            for level in recipe.factors[term.factor].levels
            for name in term.names
        ]
        return pd.DataFrame(keys, columns=["group", "level", "term"])

    @cached_property
    def slopes(self):
        """The derivatives of V by each of its parameters."""
        if not len(self.twin._fit.optimum.phi[0]):
            return self.model.V[None][: self.npar - self.p]
        return changes(self.twin, self.options.get("cov"))[: self.npar - self.p]

    @cached_property
    def observed(self):
        """The covariance of those parameters, from second differences of the dense deviance."""
        phi, size = self.twin._fit.optimum.phi[0], self.npar - self.p
        if not len(phi):
            return np.eye(size) * 2 / (self.n - self.p)

        def rise(step):
            there = moved(self.twin, phi + step[: len(phi)])
            near, factor = (
                dense(there, self.options.get("cov")),
                self.scale / there.scale * np.exp(sum(step[len(phi) :])),
            )
            return replace(near, G=near.G * factor, R=near.R * factor).deviance(self.reml) - self.deviance

        steps, sums = 3e-4 * np.eye(size), np.empty((size, size))
        for i, j in combinations_with_replacement(range(size), 2):
            sums[i, j] = sums[j, i] = (rise(steps[i] + steps[j]) + rise(-steps[i] - steps[j])) / 3e-4**2
        return np.linalg.inv((sums - np.add.outer(sums.diagonal(), sums.diagonal()) / 4) / 4)

    def tests(self, L, kenward_roger=False):
        """The estimate, error and df of each row of L."""
        model, slopes, W, L = self.model, self.slopes, self.observed, np.array(L, dtype=float)
        cov = model.cov_beta
        if kenward_roger and len(slopes):
            phi = self.twin._fit.optimum.phi[0]
            if self.twin.is_singular and "residual" not in self.options:  # a zero variance has no slope in φ
                slopes = changes(moved(self.twin, phi + 0.1 * (phi == 0)), self.options.get("cov"))[: len(slopes)]
            if "residual" not in self.options:
                W = np.linalg.pinv(np.einsum("ikl,jlk->ij", model.P @ slopes, model.P @ slopes) / 2)
            moves = slopes @ model.W @ model.X @ cov
            cov = cov + 2 * np.einsum("ij,ika,jkb->ab", W, moves, model.P @ moves, optimize=True)
        A = model.W @ model.X @ model.cov_beta @ L.T
        rates = (A.T @ slopes @ A).diagonal(0, 1, 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            df = 2 * (L @ model.cov_beta @ L.T).diagonal() ** 2 / (rates * (W @ rates)).sum(0)
        return pd.DataFrame({"estimate": L @ model.beta, "se": np.sqrt((L @ cov @ L.T).diagonal()), "df": df})

    def row(self, **values):
        """A row of X from the values of its columns."""
        return [values.get(name.partition("[")[0], 0) for name in self.names]
