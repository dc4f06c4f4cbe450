"""Which method tests the fixed effects under the model."""

from __future__ import annotations

from linmix.arguments import check_choice
from linmix.exceptions import InputError
from linmix.fitting.fits import Fits
from linmix.inference.fixed.exact import Exact
from linmix.inference.fixed.few_groups import FewGroups
from linmix.inference.fixed.kenward_roger import KenwardRoger
from linmix.inference.fixed.satterthwaite import Satterthwaite
from linmix.inference.fixed.testers import Tester
from linmix.inference.fixed.wald import Wald


def check_ddf(ddf: str | None) -> None:
    check_choice("ddf", ddf, (None, "satterthwaite", "kenward-roger"))


def model_tester(fits: Fits, ddf: str | None = None) -> Tester:
    """The tests that the user's `ddf` names."""
    check_ddf(ddf)
    if not (fits.problem.parameters.count and fits.problem.p):
        return Tester(fits, Exact(Wald(fits.gamma_root), fits.scale_df))
    if ddf != "kenward-roger":
        return Tester(fits, FewGroups(fits) if ddf is None else Satterthwaite(fits))
    if not fits.reml:
        raise InputError(
            "Kenward-Roger's method needs a REML fit, and this one is by maximum likelihood. "
            "Fit with reml=True, or leave out ddf=."
        )
    return Tester(fits, KenwardRoger(fits))
