"""A simulated study, the ways to restate it, and every feature of its fit read back in the first statement's terms."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

import linmix
from tests.structured import kinship, trial

FIXED = ("x", "z", "arm", "f", "arm:f")
KIN = kinship(np.arange(28))
MODELS = {
    "least squares": ((*FIXED, "x:arm"), {}),
    "weighted": ((*FIXED, "offset(o)"), {"weights": "w"}),
    "collinear": ((*FIXED, "twin", "(1 | id)"), {}),
    "intercepts": ((*FIXED, "x:arm", "(1 | id)"), {"weights": "w"}),
    "slopes": ((*FIXED, "(x | id)"), {"weights": "w"}),
    "ML": ((*FIXED, "(1 | id)", "(0 + x | id)"), {"reml": False}),
    "nested": ((*FIXED, "offset(o)", "(1 | site)", "(x | id)"), {}),
    "crossed": ((*FIXED, "(1 | id)", "(1 | rater)", "(1 | site)"), {"weights": "w"}),
    "overfitted": ((*FIXED, "(1 | id)", "(x | rater)"), {}),
    "diag": ((*FIXED, "diag(x + z | id)"), {}),
    "cs": ((*FIXED, "cs(0 + f | site)"), {}),
    "ar1": ((*FIXED, "ar1(0 + factor(t) | site)"), {"weights": "w"}),
    "known sigma": ((*FIXED, "(1 | id)"), {"weights": "w", "sigma": 1.2}),
    "relatives": ((*FIXED, "(1 | id)", "(1 | rater)"), {"cov": {"id": KIN}}),
    "variance": ((*FIXED, "(1 | id)"), {"variance": "~ arm + x", "weights": "w"}),
    "us errors": ((*FIXED, "x:arm"), {"residual": "us(t | id)"}),
    "errors by arm": (FIXED, {"residual": "csh(t | arm/id)", "weights": "w"}),
    "ar1 errors": ((*FIXED, "(x | site)"), {"residual": "ar1(t | id)", "weights": "w"}),
    "spatial errors": ((*FIXED, "(1 | rater)"), {"residual": "sp_exp(t | id)"}),
}


@dataclass(frozen=True)
class Study:
    """One statement of a model. `x` and `y` are the origin and unit of those columns, `w` the unit of the weights."""

    source: pd.DataFrame
    terms: tuple
    options: dict
    x: tuple = (0, 1)
    y: tuple = (0, 1)
    w: float = 1
    labels: dict = field(default_factory=dict)  # per column, from the first labels to these
    recoded: bool = False

    @classmethod
    def of(cls, model, seed, **size):
        rng, data = np.random.default_rng(seed), trial(seed=seed, **size).reset_index(drop=True)
        data = data.assign(z=rng.normal(size=len(data)), f=rng.permutation(np.resize(list("pqr"), len(data))))
        # Few binary digits, so that a far origin loses none of them.
        data = data.assign(**{name: (data[name] * 64).round() / 64 for name in "xyu"})
        return cls(data.assign(twin=2 * data.z - 1, other=data.y[::-1].to_numpy() + data.y), *MODELS[model])

    @cached_property
    def data(self):
        data, (origin, unit) = self.source, self.y
        data = data.assign(x=self.x[0] + self.x[1] * data.x, w=self.w * data.w, o=unit * data.u)
        data = data.assign(y=origin + unit * data.y, other=origin + unit * data.other)
        return data.assign(**{name: data[name].map(labels) for name, labels in self.labels.items()})

    @property
    def sigma_unit(self):
        return self.y[1] * self.w**0.5

    @property
    def sigma_moved(self):
        """Whether σ is that of the first arm, and the arms have other labels."""
        return bool(self.labels) and "arm" in self.options.get("variance", "") + self.options.get("residual", "")

    @property
    def arguments(self):
        options = dict(self.options)
        if "sigma" in options:
            options["sigma"] *= self.sigma_unit
        if "cov" in options:
            options["cov"] = {"id": KIN.rename(index=self.labels.get("id", {}), columns=self.labels.get("id", {}))}
        return options

    def fit(self, without=()):
        terms = [term for term in self.terms if term not in without]
        return linmix.fit(f"y ~ {' + '.join(terms)}", self.data, **self.arguments)

    @cached_property
    def res(self):
        return self.fit()

    def first(self, column, labels):
        """The first labels of some levels."""
        back = {new: old for old, new in self.labels.get(column, {}).items()}
        return [back.get(label, label) for label in labels]

    def term(self, name):
        """A column of Z by its first name."""
        for old, new in self.labels.get("f", {}).items():
            if name == f"f[{new}]":
                return f"f[{old}]"
        return name

    def unit(self, name):
        """Of a coefficient."""
        return self.y[1] / self.x[1] ** ("x" in name.split(":"))

    def moved(self, group, name):
        """Whether a random effect is the value at x = 0 of a line, and x has another origin."""
        return bool(self.x[0]) and name == "Intercept" and f"(x | {group})" in self.terms


def shuffled(study, rng):
    return replace(study, source=study.source.sample(frac=1, random_state=rng))


def renamed(study, rng):
    """The new labels sort in another order, so the baselines change too."""
    levels = {"id": range(28), "site": range(28), "rater": range(5), "arm": "ab", "f": "pqr"}
    labels = {
        name: {old: f"{name} {new}" for old, new in zip(olds, rng.permutation(len(olds)), strict=True)}
        for name, olds in levels.items()
    }
    return replace(study, labels=labels, recoded=True)


def reordered(study, rng):
    terms = [":".join(term.split(":")[::-1]) for term in rng.permutation(study.terms).tolist() if term != "twin"]
    return replace(study, terms=(*terms, *["twin"] * ("twin" in study.terms)))


def recoded(study, rng):
    codings = ["sum", "helmert", "poly", rng.normal(size=(3, 2))]
    contrasts = {"arm": codings[rng.integers(3)], "f": codings[rng.integers(4)]}
    terms = ("0",) * int(rng.integers(2)) + study.terms
    return replace(study, terms=terms, options=study.options | {"contrasts": contrasts}, recoded=True)


def x_rescaled(study, rng):
    return replace(study, x=(0, 10.0 ** rng.choice([-9, -4, 5, 9])))


def x_shifted(study, rng):
    """To years, to seconds and nanoseconds since 1970, or far away. Uncorrelated slopes depend on the origin."""
    if any(term in ("(0 + x | id)", "diag(x + z | id)") for term in study.terms):
        return x_rescaled(study, rng)
    return replace(study, x=[(2020, 1), (1.7e9, 3600), (1.7e18, 2.0**46), (1.7e9, 1024)][rng.integers(4)])


def y_rescaled(study, rng):
    return replace(study, y=(0, 10.0 ** rng.choice([-9, -4, 5, 9])))


def y_shifted(study, rng):
    return replace(study, y=[(2020, 1), (1.7e9, 3600), (-1e9, 1), (1, 2.0**-24)][rng.integers(4)])


def reweighted(study, rng):
    return replace(study, w=10.0 ** rng.choice([-9, -4, 5, 9])) if "weights" in study.options else study


def time_moved(study, rng):
    unit = 10.0 ** rng.choice([-6, 6]) if "sp_exp" in study.options.get("residual", "") else 1
    if any("factor(t)" in term for term in study.terms):
        return study
    return replace(study, source=study.source.assign(t=(study.source.t + 2020) * unit))


CHANGES = [shuffled, renamed, reordered, recoded, x_rescaled, x_shifted, y_rescaled, y_shifted, reweighted, time_moved]
PLACES = ["estimate", "lower", "upper"]


def _in_first_units(table, unit, origin=0):
    table = table.copy()
    for name in table.columns.intersection([*PLACES, "se"]):
        table[name] = (table[name] - origin * (name in PLACES)) / unit
    return table


def _coefficients(study, table):
    """The rows that mean the same in every statement, and those that do in this one."""
    table = table.rename(index=lambda name: ":".join(sorted(name.split(":"))))
    crossed = "x:arm" in study.terms or "arm:x" in study.terms
    if study.recoded:
        table = table.loc[["z"] if crossed else ["x", "z"]]
    elif study.x[0] or study.y[0]:
        table = table.drop(["Intercept", *["arm[T.b]"] * crossed])
    return _in_first_units(table, table.index.map(study.unit))


def _components(study, table):
    rows = {}
    for row in table.to_dict("records"):
        group, *names = (row.pop(key) for key in ("group", "term1", "term2"))
        names = sorted(study.term(name) for name in names if isinstance(name, str))
        if not any(study.moved(group, name) for name in names) and (names or not study.sigma_moved):
            unit = 1 if len(names) == 2 else study.unit(names[0]) if names else study.sigma_unit
            rows[" ".join([group, *names])] = {key: value / unit for key, value in row.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def _terms(study, table):
    table = table.rename(index=lambda name: ":".join(sorted(name.split(":"))))
    squares = {name: table.pop(name) / study.sigma_unit**2 for name in ("sum_sq", "mean_sq")}
    return table if study.sigma_moved else table.assign(**squares)


def _by_level(study, table):
    index = table.index.to_frame()
    return table.set_axis(list(map(str, zip(*(study.first(name, index[name]) for name in index), strict=True))))


def estimates(study):
    res = study.res
    yield "fixed", _coefficients(study, res.coef_table())
    yield "random", _components(study, res.varcorr.drop(columns="vcov"))
    yield "state", pd.Series({"singular": res.is_singular, "converged": res.converged, "df": res.df_resid})
    if not (study.recoded and res.reml):  # the restricted likelihood depends on the determinant of the coding
        slopes = sum("x" in name.split(":") for name in res.params.index)
        rows = res.nobs - res.reml * len(res.params)
        units = rows * np.log(study.y[1]) + res.reml * slopes * np.log(study.x[1])
        yield "likelihood", pd.Series([np.exp((res.llf + units) / res.nobs)])
    yield "residuals", res.resid / study.y[1]


def kenward_roger(study):
    if study.options.get("reml", True):
        yield "fixed", _coefficients(study, study.res.coef_table("kenward-roger"))
        yield "terms", _terms(study, study.res.anova(ddf="kenward-roger"))


def anova(study):
    yield "II", _terms(study, study.res.anova())
    if "twin" not in study.terms:
        # Type III tests arm where x is zero.
        yield "III", _terms(study, study.res.anova(3)).drop(["arm"] * bool(study.x[0]))


def robust(study):
    if not any("rater" in term for term in study.terms):
        yield "CR2", _coefficients(study, study.res.coef_table(robust="CR2"))


def blups(study):
    for se in ("conditional", "prediction", "corrected") if study.res.ranef() else ():
        table = study.res.blups(se=se)
        keys = list(zip(table.pop("group"), table.pop("level"), table.pop("term"), strict=True))
        table = _in_first_units(table, np.array([study.unit(name) for _, _, name in keys]))
        table.index = [f"{group} {study.first(group, [level])} {study.term(name)}" for group, level, name in keys]
        yield se, table[[not study.moved(group, name) for group, _, name in keys]]


def profiles(study):
    yield "fixed", _coefficients(study, study.res.conf_int(method="profile"))
    yield "random", _components(study, study.res.varcorr_int().head(len(study.res.varcorr)))


def comparisons(study):
    columns = ["npar", "statistic", "df", "p"]
    table = linmix.compare(study.fit(without=("arm:f", "f:arm")), study.res)
    yield "compare", table[columns].reset_index(drop=True)  # its labels are the formulas, which differ
    if study.res.ranef():
        yield "ranova", study.res.ranova()[columns]


def predictions(study):
    res, new, (origin, unit) = study.res, study.data.loc[range(12)], study.y
    new = new.assign(x=new.x + study.x[1])
    yield "rows", (res.predict(new) - origin) / unit
    for options in ({}, {"re": False}, {"kind": "prediction"}, {"kind": "prediction", "re": False, "se": "prediction"}):
        yield str(options), _in_first_units(res.predict_interval(new, **options), unit, origin)


def means(study):
    res, (origin, unit) = study.res, study.y
    cells = res.emmeans("f", by="arm")
    yield "cells", _by_level(study, _in_first_units(cells.table, unit, origin))
    # Other labels put the pairs in another order, and turn some round.
    pairs = _in_first_units(cells.pairs().table, unit)[["estimate", "se", "df", "p"]].abs()
    yield "pairs", pairs.sort_values("estimate", ignore_index=True)
    yield "margins", _by_level(study, _in_first_units(res.emmeans("arm", weights="proportional").table, unit, origin))
    yield "slopes", _by_level(study, _in_first_units(res.emtrends("arm", var="x").table, study.unit("x")))


def shares(study):
    yield "r2", study.res.r2()
    if study.res.ranef():
        yield "icc", study.res.icc()


def influence(study):
    yield "rows", study.res.influence()
    name = next((name for name in ("id", "site", "rater") if name in study.res.ngroups), "f")
    yield "levels", _by_level(study, study.res.influence(name))


def marginal(study):
    for group in study.res.ngroups:
        level = ":".join(str(study.data[name][0]) for name in group.split(":"))
        yield group, study.res.marginal_cov(level, group).sort_index(axis=1) / study.y[1] ** 2


def many(study):
    fits = linmix.fit_many(f"~ {' + '.join(study.terms)}", study.data, ["y", "other"], **study.arguments)
    for name, table in (("fixed", fits.coef_table()), ("terms", fits.anova())):
        table = table[table.response == "other"].set_index("term").drop(columns=["response", "note"])
        yield name, (_coefficients if name == "fixed" else _terms)(study, table)
    table = fits.varcorr.query("response == 'other'")
    yield "random", _components(study, table[["group", "term1", "term2", "sdcor"]])


FEATURES = [
    *(estimates, kenward_roger, anova, robust, blups, profiles, comparisons),
    *(predictions, means, shares, influence, marginal, many),
]


def distance(actual, expected):
    """The largest difference, over the size of the value and of its column. It is infinite where one alone is NaN."""
    actual = pd.DataFrame(actual)
    a, b = (each.to_numpy(float) for each in (actual, pd.DataFrame(expected).loc[actual.index, actual.columns]))
    if not a.size:
        return 0
    if not np.array_equal(np.isfinite(a), np.isfinite(b)) or not np.array_equal(np.isnan(a), np.isnan(b)):
        return np.inf
    a, b = (np.where(np.isfinite(each), each, 0) for each in (a, b))
    return (np.abs(a - b) / (np.abs(b) + np.abs(b).mean(0) + 1e-4)).max()
