"""A fit, with its estimates back in the model's own columns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from linmix.arrays import Floats, Ints, Rows
from linmix.covariance.residual import Covariance
from linmix.design import Design, Recipe
from linmix.engine.criterion import Criterion
from linmix.engine.layout import Layout
from linmix.engine.products import Basis
from linmix.engine.responses import z_times
from linmix.engine.search import Optimum
from linmix.engine.state import State
from linmix.inference.problem import Problem
from linmix.linalg.roots import symmetric_root
from linmix.linalg.threads import one_thread

Deviance = TypeVar("Deviance", float, Floats)  # of a fit, or of a batch of fits of its model


def coefficients(basis: Basis, level: Floats, gamma: Floats) -> Floats:
    """(B, columns of X): β from the engine's coefficients, with zeros for the columns that were dropped."""
    return level[:, None] * basis.constant + gamma @ basis.fixed.T


def covariances(criterion: Criterion, phi: Floats, scale: Floats) -> list[Floats]:
    """Per random term, (B, k, k): the covariance of a level's effects, in the term's own columns and units."""
    pairs = zip(criterion.products.basis.random, criterion.term_covs(phi), strict=True)
    return [change @ cov @ change.T * scale[:, None, None] for change, cov in pairs]


@dataclass(frozen=True, eq=False)
class Fitted:
    """What every method of inference starts from. The engine's arrays in `state` have a batch axis of length one."""

    problem: Problem
    optimum: Optimum
    reml: bool  # as asked for; see `Problem.criterion`

    @classmethod
    def of(cls, problem: Problem, reml: bool, progress: bool | None = False) -> Fitted:
        return cls(problem, problem.optimum(reml, progress), reml)

    def __getstate__(self) -> dict[str, Any]:
        """Of the optimum, a pickle holds φ and the flags. The criterion and its factorisation are computed again."""
        saved = vars(self).get("_saved_optimum")
        if saved is None:
            fields = {name: value for name, value in vars(self.optimum).items() if name not in ("criterion", "state")}
            border = self.criterion.products.border  # for a tiny σ it comes from the search, not from the problem
            saved = fields, None if border.anchor is None else border
        return {"problem": self.problem, "reml": self.reml, "_saved_optimum": saved}

    if not TYPE_CHECKING:  # or any misspelt attribute would pass the type check

        def __getattr__(self, name: str) -> Optimum:
            """The optimum of a fit that was loaded from a pickle, on its first use."""
            if name != "optimum":
                return object.__getattribute__(self, name)
            return vars(self).setdefault(name, self._restored_optimum())

    @one_thread()
    def _restored_optimum(self) -> Optimum:
        fields, border = vars(self)["_saved_optimum"]
        criterion = self.problem.criterion(self.reml)
        criterion = criterion if border is None else criterion.with_border(border)
        with np.errstate(all="ignore"):
            return Optimum(criterion=criterion, state=criterion.at(fields["phi"]), **fields)

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def recipe(self) -> Recipe:
        return self.problem.design.recipe

    @property
    def criterion(self) -> Criterion:
        return self.optimum.criterion

    @property
    def state(self) -> State:
        return self.optimum.state

    @property
    def layout(self) -> Layout:
        return self.criterion.products.layout

    @property
    def basis(self) -> Basis:
        return self.criterion.products.basis

    @property
    def as_batch(self) -> tuple[Criterion, Floats, Ints, State]:
        """The criterion, φ, the members and the state, for a function that takes a batch of optima."""
        return self.criterion, self.optimum.phi, np.zeros(1, dtype=np.intp), self.state

    @property
    def restricted(self) -> bool:
        """Whether `deviance` is a REML criterion."""
        return self.reml and not self.problem.least_squares

    @property
    def p(self) -> int:
        return len(self.basis.kept)

    @property
    def npar(self) -> int:
        """The number of estimated parameters, σ among them."""
        model = self.problem.error_model
        return self.p + self.criterion.count - (0 if model is None else model.unseen) + (self.problem.sigma is None)

    @property
    def psi(self) -> Floats:
        """(1, parameters of the errors)"""
        return self.optimum.phi[:, self.criterion.spans[-1].stop if self.criterion.spans else 0 :]

    @cached_property
    def singular_errors(self) -> bool:
        """Whether a residual correlation is at its bound, or the residual variance of some rows is zero."""
        model = self.problem.error_model
        if model is None or not self.criterion.degenerate(self.optimum.phi)[0]:
            return False
        # The data have no hold on a log variance that is running off to minus infinity.
        local = self.criterion.local(self.optimum.phi, np.zeros(1, dtype=np.intp))
        own = slice(self.criterion.count - len(model.errors.columns), self.criterion.count)
        loose = np.linalg.eigvalsh((local.information[0] * local.units * local.units.T)[own, own]) < 1e-3
        return bool(model.errors.at_bound(self.psi).any() or loose.any())

    @property
    def scale(self) -> float:
        """σ² as the tests use it."""
        return float(self.state.scale[0])

    @property
    def deviance(self) -> float:
        """−2 log-likelihood, which for least squares is never the restricted one."""
        if not self.problem.least_squares:
            return float(self.state.value[0])
        n = self.design.nobs
        return float(self.criterion.products.logdet + n * (1 + np.log(2 * np.pi * self.state.rss[0] / n)))

    def aic(self, deviance: Deviance) -> Deviance:
        return deviance + 2 * self.npar

    def bic(self, deviance: Deviance) -> Deviance:
        return deviance + float(np.log(self.design.nobs)) * self.npar

    @cached_property
    def names(self) -> list[str]:
        """Those of the columns of X that were kept."""
        return [self.recipe.x_names[i] for i in self.basis.kept.tolist()]

    @cached_property
    def dropped(self) -> list[str]:
        """The names of the others, which are empty or collinear with earlier ones."""
        kept = set(self.names)
        return [name for name in self.recipe.x_names if name not in kept]

    @cached_property
    def beta(self) -> Floats:
        """(columns of X,), with zeros for the columns that were dropped."""
        return coefficients(self.basis, self.state.border.level, self.state.gamma)[0]

    @property
    def params(self) -> Floats:
        """(p,): the coefficients that were kept."""
        return self.beta[self.basis.kept]

    @cached_property
    def beta_root(self) -> Floats:
        """(p, p): its rows' inner products are the covariances of the kept coefficients."""
        return self.basis.fixed[self.basis.kept] @ self.state.cov_root[0].T * self.scale**0.5

    @cached_property
    def covs(self) -> list[Floats]:
        """Per random term, (k, k)."""
        return [cov[0] for cov in covariances(self.criterion, self.optimum.phi, self.state.scale)]

    @cached_property
    def roots(self) -> list[Floats]:
        """Per random term, (k, k): T with TTᵀ = Σ. At a far origin zᵀΣz loses its digits, and |Tᵀz|² does not."""
        pairs = zip(self.basis.random, self.criterion.term_covs(self.optimum.phi), strict=True)
        return [change @ symmetric_root(cov[0] * self.scale) for change, cov in pairs]

    @cached_property
    def ranks(self) -> list[int]:
        """Of each random term's covariance."""
        pairs = zip(self.layout.terms, self.criterion.spans, strict=True)
        return [int(term.structure.rank(self.optimum.phi[:, span])[0]) for term, span in pairs]

    @property
    def singular_terms(self) -> bool:
        """Whether some random term's covariance is short of full rank."""
        return any(rank < len(cov) for rank, cov in zip(self.ranks, self.covs, strict=True))

    @property
    def is_singular(self) -> bool:
        return self.singular_terms or self.optimum.noiseless or self.singular_errors

    def term_part(self, t: int, vectors: Floats) -> Floats:
        """(..., k, m): one term's part of the engine's `vectors` (..., q) of effects, in the term's own columns."""
        part = self.layout.part(vectors, self.layout.terms[t].factor)[..., self.layout.columns[t], :]
        return (self.basis.random[t] * (self.covs[t].diagonal() > 0)[:, None]) @ part + 0.0

    def predict(self, rows: Rows) -> Floats:
        """Xβ + Zb, without any offset. A row whose code is −1 gets nothing from that factor."""
        return rows.X @ self.beta + z_times(self.layout, self.basis, rows, self.state.b)[0]

    @cached_property
    def residuals(self) -> Floats:
        """y − Xβ − Zb on the kept rows."""
        return self.design.rows.y - self.predict(self.design.rows)

    def draw_errors(self, rng: np.random.Generator, count: int) -> Floats:
        """(count, n): new residual errors for the kept rows."""
        noise, weights = rng.standard_normal((count, self.design.nobs)), self.design.weights
        if (model := self.problem.error_model) is None:
            return noise * np.sqrt(self.scale / (1 if weights is None else weights))
        return model.errors.apply(Covariance.colour, self.psi, noise) * self.scale**0.5

    @cached_property
    def error_variances(self) -> Floats:
        """(n,): the variance of each kept row's error."""
        model, weights = self.problem.error_model, self.design.weights
        logs = np.zeros(self.design.nobs)
        if model is not None:
            logs = model.errors.log_variances(self.psi)[0, model.errors.cells]
        return self.scale * np.exp(logs) / (1 if weights is None else weights)

    @property
    def scaled_residuals(self) -> Floats:
        """The residuals made independent with unit variance, were they the true errors."""
        return self.whiten(self.residuals[None])[0] / self.scale**0.5

    def whiten(self, values: Floats) -> Floats:
        """L⁻¹ applied to `values` (c, n) of the kept rows, where R = LLᵀ."""
        if (model := self.problem.error_model) is not None:
            return model.errors.apply(Covariance.whiten, self.psi, values)
        return values if self.design.weights is None else values * np.sqrt(self.design.weights)

    def by_precision(self, values: Floats) -> Floats:
        """R⁻¹ applied to `values` (c, n) of the kept rows."""
        if (model := self.problem.error_model) is not None:
            return model.errors.apply(Covariance.solve, self.psi, values)
        return values if self.design.weights is None else values * self.design.weights
