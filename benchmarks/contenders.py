"""How linmix and each peer fit a formula by REML, or gpboost by ML. The value of each job is the criterion."""

import re
from collections.abc import Callable

from benchmarks.timing import Job


def linmix(formula: str) -> Job:
    return Job(
        "import linmix", f"res = linmix.fit({formula!r}, data); res.params, res.bse, res.varcorr", "res.deviance"
    )


def glmm(formula: str) -> Job:
    timed = f"res = glmm.fit(data, {formula!r}, satterthwaite=False)"
    return Job("import glmm", timed, "-2 * res.loglik", packages=("glmm",))


def mixedlm(formula: str) -> Job:
    return Job("import mixedlm", f"res = mixedlm.lmer({formula!r}, data)", "res.deviance", packages=("mixedlm",))


def lme_python(formula: str) -> Job:
    """It takes a polars frame whose grouping columns are text. Making that is not timed."""
    as_text = dict.fromkeys(re.findall(r"\| (\w+)", formula), "str")
    setup = f"import lme_python, polars; data = polars.from_pandas(data.astype({as_text}))"
    timed = f"res = lme_python.lmer({formula!r}, data)"
    return Job(setup, timed, "res.deviance", packages=("lme-python", "polars", "pyarrow"))


def lme4(formula: str) -> Job:
    """Without the derivatives that it takes after a fit to check convergence."""
    timed = f"res <- lmer({formula}, data, control = lmerControl(calc.derivs = FALSE)); vcov(res); VarCorr(res)"
    return Job("library(lme4)", timed, "REMLcrit(res)", "R", ("lme4",))


def statsmodels(formula: str) -> Job | None:
    """It is run on models with one random term."""
    if not (parts := re.fullmatch(r"([^(]*) \+ \(([^|]*) \| (\w+)\)", formula)):
        return None
    timed = f"res = mixedlm({parts[1]!r}, data, re_formula={parts[2]!r}, groups={parts[3]!r}).fit()"
    return Job("from statsmodels.formula.api import mixedlm", timed, "-2 * res.llf", packages=("statsmodels",))


def gpboost(formula: str, likelihood: str = "gaussian") -> Job | None:
    """It has no correlated slopes, and only ML. Making its arrays is not timed."""
    if "(1 +" in formula:
        return None
    fixed, groups = formula.split(" + (")[0], re.findall(r"\| (\w+)", formula)
    setup = f"import formulaic, gpboost, numpy; y, X = map(numpy.array, formulaic.model_matrix({fixed!r}, data))"
    timed = f"res = gpboost.GPModel(group_data=groups, likelihood={likelihood!r}); res.fit(y=y[:, 0], X=X)"
    return Job(
        f"{setup}; groups = data[{groups}].to_numpy()",
        f"{timed}; res.get_coef(std_err=True), res.get_cov_pars()",
        "2 * res.get_current_neg_log_likelihood()",
        packages=("gpboost", "formulaic"),
    )


# Those that are usually fastest come first, since their times set the limits of the rest.
PEERS: dict[str, Callable[[str], Job | None]] = {
    "gpboost": gpboost,
    "glmm": glmm,
    "mixedlm": mixedlm,
    "lme-python": lme_python,
    "lme4": lme4,
    "statsmodels": statsmodels,
}
