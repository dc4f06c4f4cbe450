"""One small fit of every kind, with its dense model."""

from functools import cache

import numpy as np

import linmix
from tests import structured
from tests.oracle import DenseFit

DATA = structured.trial().reset_index(drop=True)
KIN = {"id": structured.kinship(np.arange(28))}  # four levels have no rows
KINDS = {
    "least squares": ("y ~ x + arm", {}),
    "weighted least squares": ("y ~ x + arm + offset(u)", {"weights": "w"}),
    "collinear": ("y ~ x + I(2 * x) + (1 | id)", {}),
    "wide": ("y ~ x + factor(id) + (1 | rater)", {}),
    "slopes": ("y ~ x + arm + (x | id)", {"weights": "w"}),
    "ML": ("y ~ x + (x || id)", {"reml": False}),
    "nested": ("y ~ x + offset(u) + (1 | site) + (x | id)", {}),
    "crossed": ("y ~ x + (x | id) + (1 | rater) + (1 | site)", {}),
    "singular": ("y ~ x + factor(t) + (1 | id) + (0 + u | arm)", {}),
    "cs term": ("y ~ x + cs(0 + arm | rater) + (1 | id)", {}),
    "ar1 term": ("y ~ x + ar1(0 + factor(t) | site)", {}),
    "known sigma": ("y ~ x + (1 | id)", {"sigma": 1.5, "weights": "w"}),
    "known sigma alone": ("y ~ x", {"sigma": 1.5}),
    "relatives": ("y ~ x + (1 | id)", {"cov": KIN}),
    "relatives nested": ("y ~ x + (1 | id) + (1 | site)", {"cov": KIN}),
    "relatives crossed": ("y ~ x + (x | id) + (1 | rater)", {"cov": KIN}),
    "variance": ("y ~ x + (1 | id) + (1 | rater)", {"variance": "~ arm + u", "weights": "w"}),
    "us": ("y ~ x + arm", {"residual": "us(t | id)"}),
    "by arm": ("y ~ x + arm", {"residual": "csh(t | arm/id)", "variance": "~ u"}),
    "ar1": ("y ~ x + (x | id) + (1 | site)", {"residual": "ar1(t | id)", "weights": "w"}),
    "ar1 crossed": ("y ~ x + (1 | rater) + (1 | site)", {"residual": "ar1h(t | id)"}),
    "ar1 crossed relatives": ("y ~ x + (1 | rater) + (1 | id)", {"residual": "ar1(t | id)", "cov": KIN}),
}


@cache
def fitted(kind):
    formula, options = KINDS[kind]
    res = linmix.fit(formula, DATA, **options)
    return res, DenseFit(res, DATA, **options)
