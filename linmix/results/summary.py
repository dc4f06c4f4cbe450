"""The values that the summary of a fit shows. `linmix.report.summary` lays them out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from linmix.fitting import components
from linmix.fitting.fit import Fit
from linmix.inference.estimates import family_parts, least_squares, residual_covariance
from linmix.inference.fixed.testers import Tester
from linmix.inference.notes import notes
from linmix.report.summary import Summary, quantiles
from linmix.results import tables

if TYPE_CHECKING:
    from linmix.results import Results


def summarise(results: Results, fit: Fit, tester: Tester, ddf: str | None, robust: str | None) -> Summary:
    """The summary of `results`, given its `fit` and the `tester` that `ddf` and `robust` name."""
    design, plain = fit.design, fit.problem.least_squares
    by_group = residual_covariance.has_several_variances(fit)
    has_one_sigma = fit.problem.sigma is not None or (fit.problem.residual is None and fit.family is None)
    terms = [row.term for row in components.components(fit.problem) if row.term >= 0 or not by_group]
    return Summary(
        method="least squares" if plain else "REML" if results.reml else "ML",
        formula=results.formula,
        settings=family_parts.family_lines(fit) | residual_covariance.settings(fit),
        structures=residual_covariance.tables(fit),
        llf=results.llf,
        aic=results.aic,
        bic=results.bic,
        df_resid=results.df_resid,
        nobs=results.nobs,
        dropped=design.n_dropped + design.n_zero_weight,
        missing_predictors=design.missing_predictors,
        residual_quantiles=_residual_quantiles(fit),
        weighted=design.in_memory and design.weights is not None,
        sigma=results.sigma if has_one_sigma and not by_group else None,
        sigma_known=fit.problem.sigma is not None,
        coefficients=tables.coefficients(tester, results.params.index),
        df_method=tester.method.describe(fit.basis.to_params),
        varcorr=None if plain else results.varcorr.head(len(terms)),
        varcorr_terms=terms,
        ngroups=results.ngroups,
        blups=results.ranef(),
        explained=least_squares.squares(fit) if plain else None,
        generalised=fit.family is not None,
        parts=family_parts.part_tables(fit),
        notes=list(notes(fit, ddf, robust)),
    )


def _residual_quantiles(fit: Fit) -> tuple[float, ...] | None:
    if fit.family is not None:
        return None if fit.family.model.has_thresholds else quantiles(fit.family.pearson_residuals[0])
    unit = fit.scale**0.5 if fit.problem.least_squares else 1  # lm shows its residuals in the units of the response
    return quantiles(fit.scaled_residuals * unit) if fit.design.in_memory else None
