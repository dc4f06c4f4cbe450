"""Everything that a result offers, on every kind of model: right by an oracle, or refused by name."""

from functools import cache

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from tests.combinations import methods  # noqa: F401 (it adds its checks)
from tests.combinations.cases import DATA, KINDS, MODELS, Case, dask, plain
from tests.combinations.estimates import CHECKS, SQUARES

ROWS = "fittedvalues resid marginal_cov simulate refit bootstrap influence plot_diagnostics plot_shrinkage plot_fit"
REFUSALS = [  # what is refused, and on which models. After a colon stands the option that the message must name.
    (SQUARES, lambda c: not c.least_squares),
    ("blups icc ranova plot_blups plot_shrinkage", lambda c: not c.random),
    ("marginal_cov", lambda c: not c.random and "residual" not in c.options),
    ("residual_cov residual_params", lambda c: not c.options.keys() & {"residual", "variance"}),
    ("t_test f_test emtrends power", lambda c: not c.p),
    ("plot_fit", lambda c: not c.p and not c.random),
    ("coef_table:Kenward-Roger", lambda c: c.p and c.random and not c.reml),
    ("coef_table:CR2", lambda c: "cov" in c.options or "rater" in c.random),
    ("coef_table:HC3", lambda c: c.random or "residual" in c.options),
    (f"{ROWS} compare coef_table:CR2 coef_table:HC3", lambda c: c.way is dask),
]


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_everything_public_has_a_check():
    assert {name.partition(":")[0] for name in CHECKS} == public(linmix.Results) | {"compare", "table"}
    assert {name for names, _ in REFUSALS for name in names.split()} <= set(CHECKS)


@cache
def case(model, way):
    return Case(model, way)


def verify(c, name):
    if any(name in names.split() and applies(c) for names, applies in REFUSALS):
        with pytest.raises(linmix.InputError, match=rf"\b{name.rpartition(':')[2]}\b"):
            CHECKS[name](c)
    else:
        CHECKS[name](c)


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("kind", KINDS)
def test_right_or_refused_by_name(kind, name):
    verify(case(*KINDS[kind]), name)


@pytest.mark.parametrize("model", MODELS)
def test_the_tables_of_fit_many_are_those_of_a_fit(model):
    c = case(model, plain)
    many = linmix.fit_many(c.formula[2:], DATA, ["y"], **c.options)
    tables = {
        "coef_table": (many.coef_table(), c.res.coef_table()),
        "anova": (many.anova(), c.res.anova().drop(["Residual"] * c.least_squares)),
        "varcorr": (many.varcorr, c.res.varcorr[["vcov", "sdcor"]]),
        "status": (many.status, pd.DataFrame({name: [getattr(c.res, name)] for name in many.status.columns[:-1]})),
    }
    assert set(tables) == public(linmix.ManyResults)
    for found, expected in tables.values():
        assert_allclose(found[expected.columns].astype(float), expected.astype(float), 1e-4, 1e-7)
