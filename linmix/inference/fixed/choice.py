"""Which method tests the fixed effects: a model-based one, by `ddf`, or a robust one."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmix.arguments import check_choice, need_rows
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.working_fit import working_fit
from linmix.inference.fixed.clusters import clusters
from linmix.inference.fixed.few_groups import FewGroups
from linmix.inference.fixed.kenward_roger import KenwardRoger
from linmix.inference.fixed.other_basis import InOtherBasis
from linmix.inference.fixed.sandwich import CR2, HC3
from linmix.inference.fixed.satterthwaite import Satterthwaite
from linmix.inference.fixed.separation import UnderSeparation
from linmix.inference.fixed.testers import Method, Tester
from linmix.inference.fixed.wald import Exact


def check_ddf(ddf: str | None) -> str | None:
    """The user's `ddf` in lower case. R spells it "Kenward-Roger"."""
    name = ddf.lower() if isinstance(ddf, str) else ddf
    check_choice("ddf", name, (None, "satterthwaite", "kenward-roger", "asymptotic"))
    return name


def model_tester(fits: Fits, ddf: str | None = None) -> Tester:
    """The tests that the user's `ddf` names."""
    ddf = check_ddf(ddf)
    method = _model_method(fits, ddf)
    return Tester(fits, UnderSeparation(fits, method) if fits.runs_off(np.eye(fits.problem.p)).any() else method)


def _model_method(fits: Fits, ddf: str | None) -> Method:
    if ddf == "kenward-roger":
        fits.problem.need_gaussian("Kenward-Roger's method", "It corrects a REML fit. Leave out ddf=.")
    if ddf == "asymptotic":
        return Exact(fits.core, fits.gamma_root, np.inf)
    if not (fits.variance_count and fits.problem.p):
        return Exact(fits.core, fits.gamma_root, fits.scale_df)
    if ddf != "kenward-roger":
        return FewGroups(fits) if ddf is None else Satterthwaite(fits)
    if not fits.reml:
        raise InputError(
            "Kenward-Roger's method needs a REML fit, and this one is by maximum likelihood. "
            "Fit with reml=True, or leave out ddf=."
        )
    return KenwardRoger(fits)


def choose_tester(fit: Fit, ddf: str | None = None, robust: str | None = None, cluster: Any = None) -> Tester:
    """The tests that the user's `ddf`, `robust` and `cluster` name."""
    ddf = check_ddf(ddf)
    check_choice("robust", robust, (None, "CR2", "HC3"))
    if cluster is not None and robust != "CR2":
        raise InputError("cluster= is for cluster-robust standard errors. Pass robust='CR2' with it.")
    if robust is None:
        return model_tester(fit.batch, ddf)
    if fit.spec.random:
        why = "For a robust test of the population's mean, leave them out and pass their factor as cluster=."
        fit.problem.need_gaussian(f"robust={robust!r} with random terms", why)
    if ddf in ("kenward-roger", "asymptotic"):
        raise InputError(f"robust={robust!r} has its own df, and does not combine with ddf={ddf!r}. Choose one.")
    if fit.problem.cov:
        raise InputError(f"robust={robust!r} is not available with cov=, whose levels are not independent.")
    need_rows(fit.design, f"robust={robust!r}")
    if robust == "HC3" and (fit.spec.random or fit.problem.residual):
        cause = "random terms" if fit.spec.random else "residual="
        raise InputError(f"robust='HC3' is for independent rows, and this model has {cause}. Use 'CR2'.")
    linear = working_fit(fit, f"robust={robust!r}")
    method = CR2(linear, clusters(fit.problem, cluster)) if robust == "CR2" else HC3(linear)
    return Tester(fit.batch, method if linear is fit else InOtherBasis.of(method, fit, linear))
