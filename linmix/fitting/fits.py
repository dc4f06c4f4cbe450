"""A batch of fits of one model, with the estimates back in the user's columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from scipy.linalg import solve_triangular

from linmix.arrays import Flags, Floats, Ints, Rows
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.profiled_laplace import LaplaceSolution
from linmix.engine.objectives.protocols import FittedObjective, Solution
from linmix.engine.pls import PLSSolution
from linmix.fitting.conditional import ConditionalCovariance
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.likelihood import Estimates
from linmix.fitting.problem import Problem
from linmix.linalg.core_space import CoreSpace
from linmix.linalg.roots import leans_on
from linmix.linalg.threads import one_thread
from linmix.optimize.identifiability import FlatDirections
from linmix.pickling import PicklesWithoutCache

Deviance = TypeVar("Deviance", float, Floats)  # of a fit, or of a batch of fits


@dataclass(frozen=True, eq=False)
class Fits(PicklesWithoutCache):
    """The estimates of B fits, each array with that leading axis. A single fit is a batch of one.

    The members are fits to different responses, or the same fit at different values of its covariance parameters.
    Inference reads the properties and methods. Only this package reads `objective`, `phi`, `members` and `solution`.

    A linear hypothesis l on the user's coefficients is `l @ problem.basis.fixed` on the coefficients γ of the
    orthonormal columns, in which the tests lose no digits to the covariates' units and origins.
    """

    problem: Problem
    reml: bool  # as asked for; see `Problem.objective`
    phi: Floats  # (B, P)
    members: Ints  # (B,): their places among the responses
    responses: Floats | None  # (responses, n), with any offset; None for the design's own
    converged: Flags  # (responses,)
    sigma_is_zero: Flags  # (responses,)
    flat: FlatDirections
    checkpoint: Any  # that of the `FittedObjective`
    # The `objective` and the `solution`, if they are already at hand. A pickle leaves them out.
    known_objective: FittedObjective | None = None
    known_solution: Solution | None = None

    @classmethod
    def of(cls, problem: Problem, reml: bool, estimates: Estimates, responses: Floats | None = None) -> Fits:
        members, objective = np.arange(len(estimates.phi)), estimates.objective
        status = estimates.converged, estimates.sigma_is_zero, estimates.flat, objective.checkpoint(members)
        return cls(problem, reml, estimates.phi, members, responses, *status, objective, estimates.solution)

    def __len__(self) -> int:
        return len(self.phi)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"known_objective": None, "known_solution": None}

    @cached_property
    def objective(self) -> FittedObjective:
        return self.known_objective or self.problem.likelihood.resume(self.reml, self.responses, self.checkpoint)

    @cached_property
    @one_thread()
    @np.errstate(all="ignore")
    def solution(self) -> Solution:
        return self.known_solution or self.objective.at(self.phi, self.members)

    @property
    def linear_objective(self) -> GaussianObjective:
        """The `objective`, for methods that only a linear model has."""
        self.problem.need_gaussian("This")
        return cast(GaussianObjective, self.objective)

    @property
    def pls(self) -> PLSSolution:
        """Likewise the `solution`."""
        self.problem.need_gaussian("This")
        return cast(PLSSolution, self.solution)

    @cached_property
    def family(self) -> FamilyEstimates | None:
        """What only a generalised model has."""
        model = self.problem.family_model
        return None if model is None else FamilyEstimates(model, cast(LaplaceSolution, self.solution))

    def at(self, phi: Floats, members: Ints) -> Fits:
        """Some of the responses, at other covariance parameters."""
        return replace(self, phi=phi, members=members, known_objective=self.objective, known_solution=None)

    def member(self, i: int) -> Fits:
        """One of the fits, on a design that has its response."""
        if self.responses is None:
            return self
        own, first = self.members[i : i + 1], np.zeros(1, dtype=np.intp)
        problem = replace(self.problem, design=self.problem.design.with_response(self.responses[own[0]]))
        status = self.converged[own], self.sigma_is_zero[own], self.flat, self.objective.checkpoint(own)
        return Fits(problem, self.reml, self.phi[i : i + 1], first, None, *status)

    def by_reml(self) -> Fits:
        """The REML fits of the same responses."""
        if self.linear_objective.reml:
            return self
        responses = None if self.responses is None else self.responses[self.members]
        return Fits.of(self.problem, True, self.problem.likelihood.fit_batch(True, responses, self.flat), responses)

    @classmethod
    def at_variance(cls, problem: Problem, variance: float, responses: Floats | None = None) -> Fits:
        """A design under REML, with independent residuals, and independent random effects of `variance` times σ².

        With `responses` there is a member for each, on the rows at which it is not NaN.
        """
        problem = problem if problem.residual_model is None else replace(problem, residual=None, variance=None)
        if any(term.rank for term in problem.spec.random):  # a reduced rank cannot hold independent effects
            terms = (replace(term, structure="diag", rank=None) if term.rank else term for term in problem.spec.random)
            spec = replace(problem.spec, random=tuple(terms))
            problem = replace(problem, design=replace(problem.design, spec=spec))
        phi = np.hstack([term.nearest(variance * np.eye(term.size)[None]) for term in problem.parameters.terms])
        no = np.zeros(1 if responses is None else len(responses), dtype=bool)
        return cls(problem, True, phi.repeat(len(no), 0), np.arange(len(no)), responses, no, no, FlatDirections(), None)

    # The likelihood

    @property
    def criterion(self) -> Floats:
        """(B,): what was minimised, which for least squares is the REML criterion."""
        return self.solution.value + self.solution.factorization.logdet_correction()[0]

    @property
    def deviance_error(self) -> Floats:
        """(B,): the standard error of `criterion` and `deviance` where the solver estimates them, and else zero."""
        return np.zeros(len(self)) + self.solution.factorization.logdet_correction()[1]

    @property
    def deviance(self) -> Floats:
        """(B,): −2 log-likelihood, which for least squares is never the restricted one."""
        if not self.problem.least_squares:
            return self.criterion
        n = self.objective.nobs
        return n * (1 + np.log(2 * np.pi * self.rss / n)) + self.pls.weighted.logdet

    @property
    def npar(self) -> int:
        """The number of estimated parameters, σ among them. Variances that cannot be told apart count once."""
        problem, model = self.problem, self.problem.residual_model
        idle = self.flat.count if self.flat.confounded else 0 if model is None else model.unobserved
        return problem.p + problem.parameters.count - idle + problem.likelihood.extra_count

    def aic(self, deviance: Deviance) -> Deviance:
        return deviance + 2 * self.npar

    def bic(self, deviance: Deviance) -> Deviance:
        return deviance + float(np.log(self.objective.nobs)) * self.npar

    @property
    def rss(self) -> Floats:
        """(B,): the residual sum of squares, with the penalty on any random effects."""
        return self.pls.rss

    @property
    def scale(self) -> Floats:
        """(B,): σ² as the tests use it."""
        return self.solution.scale

    @property
    def scale_df(self) -> float:
        """The df of `scale` given the other variances. They are infinite if σ is known, or there is none."""
        return float(self.pls.df) if self.problem.estimates_sigma else np.inf

    @property
    def reported_scale(self) -> Floats:
        """(B,): σ² as a result shows it, which for least squares by ML is RSS/n."""
        return self.rss / self.objective.nobs if self.problem.least_squares and not self.reml else self.scale

    # The fixed effects

    @property
    def gamma(self) -> Floats:
        """(B, p): the coefficients of the orthonormal columns, without any large level of the response."""
        return self.solution.gamma

    @property
    def core(self) -> CoreSpace:
        """The directions of γ outside which its covariance is σ²I, whatever the other variances are."""
        return self.solution.core

    @cached_property
    def gamma_root(self) -> Floats:
        """(B, p, p), or condensed to the `core`: F with FᵀF = Var(γ)."""
        return self.solution.cov_root * np.sqrt(self.scale)[:, None, None]

    def loadings(self, L: Floats) -> Floats:
        """(B, c, p): LFᵀ, whose rows' inner products are the covariances of the estimates Lγ."""
        return self.core.times(L, self.gamma_root.mT)

    @cached_property
    def beta(self) -> Floats:
        """(B, columns of X): the fixed effects, with zeros for the columns that were dropped."""
        basis = self.problem.basis
        return self.solution.level[:, None] * basis.constant + self.gamma @ basis.fixed.T

    @property
    def params(self) -> Floats:
        """(B, p): the fixed effects of the columns that were kept."""
        return self.beta[:, self.problem.basis.kept]

    def estimates(self, L: Floats) -> Floats:
        """(B, c): the estimates of hypotheses L (c, p) on γ, each of length one, with the response's level in them."""
        basis, gamma = self.problem.basis, self.gamma
        if not basis.constant.any():
            return gamma @ L.T
        constant = solve_triangular(basis.to_params, basis.constant[basis.kept])
        mean, shares = gamma @ constant / (constant @ constant), L @ constant
        # For a contrast the share is rounding, which a covariate's far origin and then the response's would magnify.
        shares *= np.abs(shares) > 1e-5 * np.linalg.norm(constant)
        return (gamma - np.outer(mean, constant)) @ L.T + np.outer(self.solution.level + mean, shares)

    def runs_off(self, L: Floats) -> Flags:
        """(B, c): which hypotheses L (c, p) on γ have no finite estimate, as under separation."""
        return leans_on(L, self.solution.runaway_gamma)

    # The variances

    @property
    def variance_count(self) -> int:
        """The number of estimated variance parameters other than σ. Those of a family's dispersion are among them."""
        return self.phi.shape[1]

    @cached_property
    def working_covs(self) -> list[Floats]:
        """Per random term, (B, k, k): the covariance of a level's effects over σ², in the working columns."""
        return self.problem.parameters.term_covs(self.phi)

    @cached_property
    def covs(self) -> list[Floats]:
        """Per random term, (B, k, k): the covariance of a level's effects, in the user's columns and units."""
        pairs = zip(self.problem.basis.random, self.working_covs, strict=True)
        return [change @ cov @ change.T * self.scale[:, None, None] for change, cov in pairs]

    @cached_property
    def ranks(self) -> list[Ints]:
        """Per random term, (B,): the rank of its covariance."""
        return self.problem.parameters.ranks(self.phi)

    @property
    def psi(self) -> Floats:
        """(B, length of ψ): the parameters of `problem.residual_structure`."""
        return self.phi[:, self.problem.parameters.residual_span]

    @property
    def has_singular_term(self) -> Flags:
        """(B,): whether some random term's covariance is short of full rank."""
        pairs = zip(self.ranks, self.problem.parameters.terms, strict=True)
        return np.any([np.zeros(len(self), dtype=bool), *(rank < term.full_rank for rank, term in pairs)], axis=0)

    @cached_property
    def has_singular_residual(self) -> Flags:
        """(B,): whether a residual correlation is at its bound, or the residual variance of some rows is zero."""
        parameters = self.problem.parameters
        singular = parameters.residual_is_singular(self.phi)
        if parameters.residual is None or not singular.any():
            return singular
        # The data have no hold on a log variance that is running off to minus infinity.
        model, logs = self.objective.model_at(self.phi, self.solution), parameters.residual.variance_columns
        own = slice(parameters.count - len(logs), parameters.count)
        information = (model.information * model.units[:, None] * model.units[:, :, None])[:, own, own]
        return singular & (
            parameters.residual.at_bound(self.psi).any(1) | (np.linalg.eigvalsh(information) < 1e-3).any(1)
        )

    @property
    def is_singular(self) -> Flags:
        """(B,): whether the fit is on the boundary of the parameter space."""
        return self.has_singular_term | self.sigma_is_zero[self.members] | self.has_singular_residual

    # The random effects

    @property
    def working_blups(self) -> Floats:
        """(B, q): the BLUPs of the working columns of Z."""
        return self.solution.b

    def blups(self, t: int) -> Floats:
        """(B, k, m): the BLUPs of one random term, in the user's columns."""
        layout, varies = self.problem.layout, self.covs[t].diagonal(0, 1, 2) > 0
        part = layout.part(self.working_blups, layout.terms[t].factor)[:, layout.columns[t]]
        return (self.problem.basis.random[t] * varies[..., None]) @ part + 0.0

    @cached_property
    def conditional(self) -> ConditionalCovariance:
        """The uncertainty of the random effects given the data."""
        return ConditionalCovariance(self.solution)

    def predict(self, rows: Rows) -> Floats:
        """(B, n): Xβ + Zb, without any offset. A row whose level is −1 gets nothing from that grouping factor."""
        return (rows.X @ self.beta.T).T + self.problem.basis.Z(rows).times(self.working_blups)
