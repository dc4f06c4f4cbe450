"""Every kind of generalised model, as users come by it, beside its dense likelihood on the same clean rows.

To add a kind, add a line to `MODELS`. To add a call, add a function `test_<its name>` to `test_families.py`.
"""

import pickle
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

import linmix
from tests.combinations.cases import KIN, PEDIGREE
from tests.oracle.covariances import term_covariance, term_estimates
from tests.oracle.generalised import INVERSE_LINKS, distribution, integrated, laplace, log_density
from tests.oracle.matrices import Columns, Matrices
from tests.structured import trial

DESIGN = trial(subjects=18, visits=6, seed=3).drop(columns="y").rename(index="row {}".format)
DESIGN = DESIGN.assign(n=2 + np.arange(len(DESIGN)) % 9, stage=DESIGN.t // 2)
GRADES = pd.CategoricalDtype(["none", "mild", "bad", "awful"], ordered=True)
FIXED, PAIR, LAPLACE = "x + arm", "cbind(s, n - s)", {"quadrature": 1}
MODELS = {  # the response, further fixed terms, the random terms, the family, and other options
    "GLM": ("y", "offset(u)", "", "poisson", {}),
    "GLM with a dispersion": ("y", "", "", "negative_binomial", {"dispersion": "~ arm"}),
    "yes or no": ("y", "", "(1 | id)", "binomial", {}),
    "trials, crossed": (PAIR, "", "(1 | id) + (1 | rater)", "binomial", {"link": "probit", **LAPLACE}),
    "proportions, rr": ("y", "", "rr(x | id, d = 1)", "binomial", {"link": "cloglog", "weights": "n", **LAPLACE}),
    "beta-binomial": (PAIR, "", "(1 | id)", "beta_binomial", {}),
    "pedigree": ("y", "offset(u)", "(1 | id)", "poisson", {"cov": PEDIGREE}),
    "ar1 term, weights": ("y", "", "ar1(0 + factor(stage) | id)", "poisson", {"weights": "w", **LAPLACE}),
    "inflated, rank-deficient": ("y", "I(2 * x)", "(1 | id)", "poisson", {"zero_inflation": "~ 1"}),
    "inflated, dispersion": ("y", "", "(1 | id)", "negative_binomial", {"zero_inflation": "~ arm", **LAPLACE}),
    "gamma, slopes": ("y", "", "(x | id)", "gamma", {"dispersion": "~ u", **LAPLACE}),
    "beta, cov": ("y", "", "(1 | id)", "beta", {"link": "probit", "cov": KIN}),
    "ordinal": ("y", "offset(u)", "(1 | id)", "ordinal", {}),
    "ordinal GLM": ("y", "", "", "ordinal", {"link": "cloglog"}),
}
GAPS = (DESIGN.id == 4) | (np.arange(len(DESIGN)) % 20 == 3)


def missing_rows(formula, data, options):
    return linmix.fit(formula, data.assign(x=data.x.mask(GAPS)), **options), data[~GAPS]


def pickled(formula, data, options):
    res, rows = missing_rows(formula, data, options)
    res.summary()  # so that what it has worked out goes along
    return pickle.loads(pickle.dumps(res)), rows


def refit(formula, data, options):
    first = linmix.fit(formula, data.assign(y=data.y.array[::-1]), **options)
    return first.refit(data.y.mask(GAPS)), data[~GAPS]


def member(formula, data, options):
    Y = pd.DataFrame({"other": data.y.array[::-1], "y": data.y.mask(GAPS)})
    return linmix.fit_many(formula[2:], data.drop(columns="y"), Y, **options)["y"], data[~GAPS]


WAYS = {"inflated, dispersion": pickled, "gamma, slopes": refit, "ordinal": member}  # the others have missing rows


class FamilyCase:
    """`res` is under test, and `rows` are those it should have used. `y` is their response as a number."""

    def __init__(self, model):
        self.response, more, self.random, self.family, options = MODELS[model]
        self.fixed, self.options = " + ".join(filter(None, [FIXED, more])), {"family": self.family, **options}
        self.link = options.get("link", "log" if self.family in ("poisson", "negative_binomial", "gamma") else "logit")
        self.is_ordinal, self.is_inflated = self.family == "ordinal", "zero_inflation" in options
        self.has_trials = self.response == PAIR or options.get("weights") == "n"
        self.is_weighted = options.get("weights") == "w"
        self.is_exponential = self.family not in ("beta_binomial", "beta", "ordinal") and not self.is_inflated
        self.formula, self.data = self.formula_of(self.fixed, self.random), self._simulated()
        self.res, self.rows = WAYS.get(model, missing_rows)(self.formula, self.data, self.options)
        self.names = ["Intercept", "x", "arm[T.b]"][self.is_ordinal :]
        self.n, self.groups = len(self.rows), [name for name in ("id", "rater") if f"| {name}" in self.random]
        self.trials = self.rows.n.to_numpy() if self.has_trials else 1
        self.weights = self.rows.w.to_numpy() if self.is_weighted else np.ones(self.n)
        self.y = self.rows.s.to_numpy() / self.trials

    def _simulated(self):
        """`s` holds the successes, counts, measurements or categories' positions."""
        rng, data = np.random.default_rng(2), DESIGN
        eta = 0.4 * data.x.to_numpy() + 0.3 * (data.arm == "b").to_numpy() + (self.link == "log") - 0.3
        if self.random:
            sd = 1.3 if self.family in ("binomial", "ordinal") and not self.has_trials else 0.6
            eta += rng.normal(0, sd, 18)[data.id] + rng.normal(0, 0.3, 5)[data.rater] * ("rater" in self.random)
            eta += rng.normal(0, 0.4, 18)[data.id] * data.x.to_numpy() * ("x |" in self.random)
            eta += rng.normal(0, 0.4, (18, 3))[data.id, data.stage] * ("stage" in self.random)
        trials = data.n.to_numpy() if self.has_trials else 1
        if self.is_ordinal:
            s = np.digitize(eta + rng.logistic(size=len(data)), [-1.0, 0.2, 1.2])
            return data.assign(s=s, y=pd.Categorical.from_codes(s, dtype=GRADES))
        s = distribution(self.family, self.link, eta, trials, 1.5).rvs(random_state=rng)
        s = s * (rng.random(len(data)) > 0.3 * self.is_inflated)
        return data.assign(s=s, y=s / trials)

    def formula_of(self, *parts):
        return f"{self.response} ~ {' + '.join(filter(None, parts))}"

    def fit(self, fixed=None, random=None, y=None, **options):
        """An ordinary fit to the rows, with some of the model changed. `y` is as `simulate` gives it."""
        rows = self.rows if y is None else self.rows.assign(y=y, s=y * self.rows.n if self.has_trials else y)
        formula = self.formula_of(fixed or self.fixed, self.random if random is None else random)
        return linmix.fit(formula, rows, **self.options | options)

    def aligned(self, by_row):
        """The rows that were used, of something that has all the input's and is missing on the others."""
        assert by_row.index.equals(DESIGN.index)
        assert by_row.drop(self.rows.index).isna().all(axis=None)
        return by_row.loc[self.rows.index]

    @cached_property
    def smaller(self):
        return self.fit(self.fixed.replace(" + arm", ""))

    @cached_property
    def matrices(self):
        return Matrices(
            f"s ~ {' + '.join(filter(None, [self.fixed, self.random]))}", self.rows, self.options.get("cov")
        )

    @cached_property
    def variances(self):
        """Each term's free parameters, by name."""
        rows = self.res.varcorr.itertuples()
        return [term_estimates(term, rows) for term in self.matrices.terms]

    @cached_property
    def covs(self):
        pairs = zip(self.matrices.terms, self.variances, strict=True)
        return [term_covariance(term, np.array([*own.values()])) for term, own in pairs]

    @cached_property
    def G(self):
        pairs = zip(self.matrices.terms, self.covs, strict=True)
        return block_diag(np.empty((0, 0)), *(np.kron(term.relationship, cov) for term, cov in pairs))

    @cached_property
    def parts(self):
        """The coefficients of the dispersion, the zero inflation or the thresholds."""
        has = {"zero_inflation": self.is_inflated, "thresholds": self.is_ordinal}
        has["dispersion"] = self.family not in ("binomial", "poisson", "ordinal")
        return {part: self.res.coef_table(part=part).estimate.to_numpy() for part in has if has[part]}

    @property
    def npar(self):
        return len(self.names) + sum(map(len, [*self.variances, *self.parts.values()]))

    def extras(self, rows):
        """The parts on some rows."""
        return {
            part: values if self.is_ordinal else Columns(self.options.get(part, "~ 1")[2:], self.rows)(rows) @ values
            for part, values in self.parts.items()
        }

    def population(self, rows):
        """Xβ and the offset."""
        return self.matrices.fixed(rows, self.names) @ self.res.params.to_numpy() + self.matrices.offset(rows)

    def mean(self, eta, rows):
        """The mean response, or (rows, categories) the probabilities."""
        extras, inverse = self.extras(rows), INVERSE_LINKS[self.link]
        if self.is_ordinal:
            return np.diff(inverse(extras["thresholds"] - eta[..., None]), prepend=0, append=1)
        return inverse(eta) * special.expit(-extras.get("zero_inflation", -np.inf))

    def variance(self, eta):
        """That of each row's response, given η."""
        extras = self.extras(self.rows)
        mean, variance = distribution(self.family, self.link, eta, self.trials, extras.get("dispersion")).stats()
        kept = special.expit(-extras.get("zero_inflation", -np.inf))
        return kept * (variance + (1 - kept) * mean**2) / self.trials**2

    @cached_property
    def density(self):
        s, extras = self.rows.s.to_numpy(), self.extras(self.rows)
        return lambda eta: self.weights * log_density(s, eta, self.family, self.link, trials=self.trials, **extras)

    @cached_property
    def Z(self):
        return self.matrices.Z(self.rows)

    def at(self, shift=0):
        """−2 log L under the fit's approximation, and the mode of η, with a `shift` of the fixed part."""
        (values, vectors), fixed = np.linalg.eigh(self.G), self.population(self.rows) + shift
        value, eta = laplace(self.density, fixed, self.Z @ (vectors * np.sqrt(values.clip(0))))
        if self.is_integrated:
            value = integrated(self.density, fixed, self.rows.id.to_numpy(), np.ones((self.n, 1)), self.G[:1, :1])
        return value, eta

    @property
    def is_integrated(self):
        return bool(self.random) and not self.options.keys() & {"quadrature", "cov"}

    @cached_property
    def optimum(self):
        return self.at()

    @property
    def eta(self):
        return self.optimum[1]

    @cached_property
    def curvatures(self):
        """The rows' first derivatives by η, and minus their second."""
        below, here, above = (self.density(self.eta + step) for step in (-1e-4, 0, 1e-4))
        return (above - below) / 2e-4, (2 * here - above - below) / 1e-8

    @cached_property
    def b(self):
        return self.G @ self.Z.T @ self.curvatures[0]


case_of = cache(FamilyCase)
