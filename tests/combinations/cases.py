"""Every kind of linear model, as users come by it, beside the dense model of a plain fit to the same clean rows.

To add a kind of model, add a line to `MODELS`, and every test runs on it. Generalised ones are in `family_cases.py`.
To add a call, add a function `test_<its name>` to a module in this folder, with `refused` around it if some models
have no such thing.
"""

import pickle
from contextlib import nullcontext
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linmix
from tests.oracle import DenseFit
from tests.oracle.pedigree import TabulatedPedigree, simulated_pedigree
from tests.structured import kinship, trial

DATA = trial(subjects=18, seed=3).rename(index="row {}".format)
KIN = {"id": kinship(np.arange(20))}
PEDIGREE = {"id": TabulatedPedigree(simulated_pedigree(26) - 5)}
KNOWN = pd.DataFrame(np.equal.outer(*[DATA.id.to_numpy()] * 2) + np.diag(DATA.w), DATA.index, DATA.index)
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
    "rr term": (FIXED, "rr(x + u | id, d = 1)", {}),
    "residual alone": (FIXED, "", {"residual": "cs(t | id)"}),
    "residual": (f"{FIXED} + offset(u)", "(1 | site)", {"residual": "ar1(t | id)", "weights": "w"}),
    "slopes and residual": (FIXED, "(x | id)", {"residual": "ar1(t | id)"}),
    "field": (FIXED, "(1 | rater)", {"residual": "ar1(t) * ar1(id)"}),
    "distances": (FIXED, "(1 | site)", {"residual": "sp_gau(t | id)"}),
    "known V": (FIXED, "(1 | site)", {"residual": KNOWN, "sigma": 1}),
    "variance alone": (FIXED, "", {"variance": "~ u"}),
    "variance": (FIXED, "(1 | id)", {"variance": "~ arm"}),
    "slopes and variance": (FIXED, "(x | id)", {"variance": "~ arm"}),
    "cov": (FIXED, "(1 | id)", {"cov": KIN}),
    "pedigree": (FIXED, "(1 | id) + (1 | rater)", {"cov": PEDIGREE}),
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


KINDS = {name: (name, plain) for name in MODELS if name != "intercepts"} | {  # a model, and the way to its result
    "zero weights": ("weights", zero_weights),
    "missing rows": ("intercepts", missing_rows),
    "Dask": ("offset", dask),
    "Dask least squares": ("least squares, no intercept", dask),
    "pickled": ("cov", pickled),
    "refit": ("residual", refit),
    "member of fit_many": ("variance", member),
}


def formula_of(*parts):
    return f"y ~ {' + '.join(filter(None, parts))}"


class Case:
    """`res` is under test. `rows` are those it should have used, and `twin` is an ordinary fit to them."""

    def __init__(self, model, way):
        self.fixed, self.random, self.options = MODELS[model]
        self.formula, self.is_dask = formula_of(self.fixed, self.random), way is dask
        self.res, self.rows = way(self.formula, self.options)
        self.twin = self.res if way is plain else self.fit()
        self.least_squares = not self.random and self.options.keys() <= {"weights", "reml"}
        self.reml = self.options.get("reml", True) and not self.least_squares
        self.names = {"0": [], "0 + x": ["x"]}.get(self.fixed.partition(" + offset")[0], ["Intercept", "x", "arm[T.b]"])
        self.n, self.p = len(self.rows), len(self.names)
        self.has_known_residual = self.options.get("residual") is KNOWN
        grouping = self.random + ("" if self.has_known_residual else self.options.get("residual", ""))
        self.groups = [name for name in ("id", "site", "rater") if f"| {name}" in grouping]

    def fit(self, fixed=None, random=None, y=None, **options):
        """An ordinary fit to the rows, with some of the model changed."""
        formula = formula_of(fixed or self.fixed, self.random if random is None else random)
        return linmix.fit(formula, self.rows if y is None else self.rows.assign(y=y), **self.options | options)

    def aligned(self, by_row):
        """The rows that were used, of something that has all the input's and is NaN on the others."""
        assert by_row.index.equals(DATA.index)
        assert by_row.drop(self.rows.index).isna().all(axis=None)
        return by_row.loc[self.rows.index]

    def row(self, **values):
        """A row of X from the values of its columns."""
        return [values.get(name.partition("[")[0], 0) for name in self.names]

    @cached_property
    def ml(self):
        return self.fit(reml=False)

    @cached_property
    def model(self):
        return DenseFit(self.twin, self.rows, **self.options)

    @property
    def fitted(self):
        return self.model.offset + self.model.X @ self.model.beta + self.model.Z @ self.model.b

    @property
    def npar(self):
        return self.p + len(self.model.theta)

    @cached_property
    def deviance(self):
        if self.least_squares:
            return self.model.at(self.model.theta * np.sqrt(1 - self.p / self.n)).deviance(reml=False)
        return self.model.deviance(self.reml)

    @cached_property
    def fixed_parts(self):
        """(random effects, p): which coefficient each random effect is a deviation from."""
        return np.equal.outer(self.model.effects.term.to_numpy(str), np.array(self.names, str)) * 1.0

    def default_t_tests(self, L):
        """Satterthwaite's, but for the rows whose κ exceeds 1.1 at large variances."""
        table = self.model.t_tests(L)
        if not (self.random and self.p):
            return table
        inflation, df = self.model.inflation_at_large_variances(L, self.rows)
        model = self.model if self.reml else DenseFit(self.fit(reml=True), self.rows, **self.options | {"reml": True})
        adjusted = model.t_tests(L, "kenward-roger")
        own_inflation = (adjusted.se / model.t_tests(L).se) ** 2
        lowered = [
            np.maximum(nu / k**1.2, np.minimum(nu, 1)) for k, nu in ((inflation, df), (own_inflation, adjusted.df))
        ]
        table[inflation > 1.1] = adjusted.assign(estimate=table.estimate, df=np.maximum(*lowered))
        return table

    def t_tests(self, L, ddf=None, offset=0):
        """The oracle's test and 95% interval of each row of L."""
        table = self.default_t_tests(L) if ddf is None else self.model.t_tests(L, ddf)
        estimate, half = table.estimate + offset, stats.t.ppf(0.975, table.df) * table.se
        t = estimate / table.se
        p = 2 * stats.t.sf(abs(t), table.df)
        return table.assign(estimate=estimate, t=t, p=p, lower=estimate - half, upper=estimate + half)


case_of = cache(Case)


def refused(name, when):
    """If `when`, the block must raise an error that names the call or option."""
    return pytest.raises(linmix.InputError, match=rf"\b{name}\b") if when else nullcontext()


def assert_close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(np.asarray(actual, float), np.asarray(expected, float), tolerance, tolerance / 10, equal_nan=False)


def assert_same_tests(table, expected):
    assert_close(table, expected[table.columns], 1e-3)
