"""A fit's summary, which is also how it shows itself."""

from __future__ import annotations

from linmix.fitting import components
from linmix.inference.estimates import least_squares
from linmix.inference.estimates import residual_covariance as residuals
from linmix.inference.notes import notes
from linmix.report.summary import Explained, Summary, quantiles
from linmix.results.tests import Tests


class Display(Tests):
    def summary(self) -> Summary:
        """The fit as lmer or lm prints it, with `as_text`, `as_html` and `as_latex`."""
        fit, design = self._fit, self._fit.design
        plain = fit.problem.least_squares
        spread = None
        if design.in_memory:
            spread = quantiles(fit.scaled_residuals * (fit.scale**0.5 if plain else 1))
        explained = None
        if plain:
            squares = least_squares.squares(fit)
            explained = Explained(
                rsquared=squares.rsquared,
                rsquared_adj=squares.rsquared_adj,
                fvalue=squares.fvalue,
                f_pvalue=squares.f_pvalue,
                df_model=squares.df_model,
            )
        return Summary(
            method="least squares" if plain else "REML" if self.reml else "ML",
            formula=self.formula,
            settings=residuals.settings(fit),
            structures=residuals.tables(fit),
            llf=self.llf,
            aic=self.aic,
            bic=self.bic,
            df_resid=self.df_resid,
            nobs=self.nobs,
            dropped=design.n_dropped + design.n_zero_weight,
            residual_quantiles=spread,
            weighted=design.in_memory and design.weights is not None,
            sigma=self.sigma if fit.problem.residual is None or fit.problem.sigma is not None else None,
            sigma_known=fit.problem.sigma is not None,
            coefficients=self.coef_table(),
            df_method=self._tester().method.describe(fit.basis.fixed[fit.basis.kept]),
            varcorr=None if plain else self.varcorr,
            varcorr_terms=[row.term for row in components.components(fit.spec)],
            ngroups=self.ngroups,
            blups=self.ranef(),
            explained=explained,
            notes=list(notes(fit)),
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
