"""Input past a limit of docs/limits.md is refused before the work that it would take."""

import numpy as np
import pandas as pd
import pytest

import linmix

ROW = np.arange(12_060)
DATA = pd.DataFrame({"k": np.random.default_rng(0).poisson(2, len(ROW)), "x": ROW % 7, "few": ROW % 2, "row": ROW})
DATA = DATA.assign(some=ROW % 120, many=ROW % 2010, subject=ROW // 2010)


def means(name):
    return linmix.fit(f"k ~ factor({name})", DATA).emmeans(name)


def counts(**options):
    return linmix.fit("k ~ x + (1 | few)", DATA, family="negative_binomial", **options)


PAST_THE_LIMIT = {  # a call, and the limit as its message has it
    "nodes": (lambda: counts(quadrature=202), "201"),
    "dispersion": (lambda: counts(dispersion="~ factor(many)"), "500"),
    "zero inflation": (lambda: counts(zero_inflation="~ factor(many)"), "500"),
    "categories": (lambda: linmix.fit("some ~ x", DATA, family="ordinal"), "50"),
    "count": (lambda: linmix.fit("I(k * 1e12) ~ x", DATA, family="poisson"), "1e.12"),
    "trials": (lambda: linmix.fit("cbind(k, 2e12) ~ x", DATA, family="binomial"), "1e.12"),
    "loadings": (lambda: linmix.fit("k ~ rr(0 + factor(some) | subject, d = 30)", DATA), "2,000"),
    "cells": (lambda: linmix.aov("k ~ many + Error(subject / many)", DATA), "2,000"),
    "means": (lambda: linmix.fit("k ~ x", DATA).emmeans("x", at={"x": np.arange(200_001)}), "200,000"),
    "pairs": (lambda: means("some").pairs().pairs(), "200,000"),
    "multivariate t": (lambda: means("some").pairs("mvt").table, "5,000"),
    "covariance of pairs": (lambda: means("some").pairs().cov(), "5,000"),
    "expressions": (lambda: linmix.fit("k ~ x", DATA).derived({str(i): "Residual" for i in range(201)}), "200"),
}


@pytest.mark.parametrize("name", PAST_THE_LIMIT)
def test_the_message_gives_the_limit(name):
    call, limit = PAST_THE_LIMIT[name]
    with pytest.raises(linmix.InputError, match=rf"\b{limit}\b"):
        call()
