"""Which method tests the fixed effects of a single fit: one under the model, or a robust one."""

from __future__ import annotations

from typing import Any

from linmix.arguments import check_choice, need_rows
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.fixed.clusters import clusters
from linmix.inference.fixed.ddf import check_ddf, model_tester
from linmix.inference.fixed.sandwich import CR2, HC3
from linmix.inference.fixed.testers import Tester


def choose_tester(fit: Fit, ddf: str | None = None, robust: str | None = None, cluster: Any = None) -> Tester:
    """The tests that the user's `ddf`, `robust` and `cluster` name."""
    check_ddf(ddf)
    check_choice("robust", robust, (None, "CR2", "HC3"))
    if cluster is not None and robust != "CR2":
        raise InputError("cluster= is for cluster-robust errors. Pass robust='CR2' with it.")
    if robust is None:
        return model_tester(fit.batch, ddf)
    if ddf == "kenward-roger":
        raise InputError(f"robust={robust!r} has its own df, and does not combine with ddf={ddf!r}. Choose one.")
    if fit.problem.cov:
        raise InputError(f"robust={robust!r} is not available with cov=, whose levels are not independent.")
    need_rows(fit.design, f"robust={robust!r}")
    if robust == "CR2":
        return Tester(fit.batch, CR2(fit, clusters(fit.problem, cluster)))
    if fit.spec.random or fit.problem.residual:
        cause = "random terms" if fit.spec.random else "residual="
        raise InputError(f"robust='HC3' is for independent rows, and this model has {cause}. Use 'CR2'.")
    return Tester(fit.batch, HC3(fit))
