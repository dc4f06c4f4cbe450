"""The ANOVA table: what each type tests, and what changes none of them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import linmix
from tests.inference.studies import fitted, study


@pytest.mark.parametrize("kind", [None, 1, 2, 3])
@pytest.mark.parametrize("random", ["", " + (1 | g)"])
@pytest.mark.parametrize("ddf", ["satterthwaite", "kenward-roger"])
def test_no_coding_changes_a_test(kind, random, ddf):
    data, formula = study(), f"y ~ arm * dose + x * arm{random}"
    table = linmix.fit(formula, data).anova(kind, ddf)
    assert isinstance(table, pd.DataFrame) and table.num_df.tolist()[:5] == [2, 1, 1, 2, 2]
    summed = linmix.fit(formula, data, contrasts={"arm": "sum", "dose": "sum"})
    assert_frame_equal(summed.anova(kind, ddf), table, rtol=1e-5)
    assert_frame_equal(linmix.fit(formula + " - 1", data).anova(kind, ddf), table, rtol=1e-5)


def test_type_one_partitions_the_squares():
    res = linmix.fit("y ~ arm * dose + x", study())
    table = res.anova(1)
    assert table.index.tolist() == ["arm", "dose", "x", "arm:dose", "Residual"]
    assert table.sum_sq.sum() == approx(res.centered_tss) and table.num_df.sum() == res.nobs - 1


def test_the_table_says_its_type_and_where_covariates_are_zero():
    mixed, plain = (linmix.fit(f"y ~ dose * x{random}", study()) for random in (" + (1 | g)", ""))
    titles = [[res.anova(kind).columns.name for kind in (None, 1, 2, 3)] for res in (mixed, plain)]
    assert titles[0] == ["Type II", "Type I", "Type II at x = 0", "Type III at x = 0"]
    assert titles[1] == ["Type II", "Type I", "Type II", "Type III at x = 0"]
    for kind in (2, 3):
        assert mixed.anova(kind).F["dose"] == approx(mixed.tvalues["dose[T.low]"] ** 2)
    assert_frame_equal(fitted("slopes").anova(2), fitted("slopes").anova())


def test_a_term_that_adds_nothing_has_no_test():
    row = fitted("collinear").anova(1).loc["I(2 * x)"]
    assert (row.sum_sq, row.num_df) == (0, 0) and row[["mean_sq", "den_df", "F", "p"]].isna().all()


def test_tables_are_the_callers_own_and_the_fit_still_pickles():
    res = fitted("slopes")
    for call in (
        res.anova,
        res.coef_table,
        lambda: res.coef_table("kenward-roger"),
        lambda: res.coef_table(robust="CR2"),
    ):
        table = call()
        kept = table.copy()
        table.iloc[:] = 0
        assert_frame_equal(call(), kept)
    assert_frame_equal(pickle.loads(pickle.dumps(res)).anova(), res.anova())


@pytest.mark.parametrize("options", [{"type": 4}, {"type": "IV"}, {"type": True}, {"type": [2]}, {"ddf": "kr"}])
def test_refusals(options):
    with pytest.raises(linmix.InputError, match="must be"):
        fitted("slopes").anova(**options)


def many_terms():
    """Simulated rows with 21 correlated covariates, one of them a timestamp, and two factors."""
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(300, 21)) + rng.normal(size=(300, 1))).add_prefix("x")
    data = data.assign(a=rng.choice(list("pqr"), 300), b=rng.choice(list("stuv"), 300), g=rng.integers(30, size=300))
    return data.assign(y=rng.normal(size=30)[data.g] + data.x3 + rng.normal(size=300), x9=data.x9 + 1.7e9)


@pytest.mark.parametrize("factors", [[], ["a", "b", "a:b", "a:x0"]])
@pytest.mark.parametrize("kind", [1, 2])
def test_each_of_many_terms_has_the_squares_that_it_adds_to_a_smaller_model(factors, kind):
    data, terms = many_terms(), [*(f"x{i}" for i in range(21)), *factors]
    table = linmix.fit("y ~ " + " + ".join(terms), data).anova(kind)
    tested = table.index[:-1].tolist()
    for i, term in enumerate(tested):
        others = tested[:i] if kind == 1 else [t for t in tested if not set(term.split(":")) <= set(t.split(":"))]
        small, large = (linmix.fit(" + ".join(["y ~ 1", *each]), data) for each in (others, [*others, term]))
        assert table.sum_sq[term] == approx(small.ssr - large.ssr, rel=1e-4, abs=1e-5)
        assert table.num_df[term] == small.df_resid - large.df_resid


@pytest.mark.parametrize("ddf", [None, "satterthwaite", "kenward-roger"])
def test_a_term_of_one_column_has_the_f_test_of_its_coefficient(ddf):
    res = linmix.fit("y ~ " + " + ".join(f"x{i}" for i in range(21)) + " + (1 | g)", many_terms())
    table, columns = res.anova(ddf=ddf), ["den_df", "F", "p"]
    for term in ("x0", "x9", "x20"):
        assert table.loc[term, columns].tolist() == approx(res.f_test(f"{term} = 0", ddf=ddf)[columns].tolist())


@pytest.mark.parametrize("rest", [None, "", " + (1 | Block)", " + Error(Block)"])
def test_type_3_says_that_a_cell_is_empty(rest):
    oats = linmix.datasets.load("Oats").query("nitro < 0.3")
    gap, formula = oats.query("Variety != 'Victory' or nitro > 0"), "yield ~ Variety * factor(nitro)"

    def table(data, type):
        return (
            linmix.fit(formula, data).anova(type) if rest is None else linmix.aov(formula + rest, data, type=type).table
        )

    assert "Some cells of 'Variety:factor(nitro)' are empty" in " ".join(table(gap, 3).notes)
    assert "empty" not in " ".join(table(gap, 2).notes + table(oats, 3).notes)
    # The test of the doses leaves out the variety that lacks one.
    assert table(gap, 3).sum_sq["factor(nitro)"] == approx(
        table(oats.query("Variety != 'Victory'"), 3).sum_sq["factor(nitro)"]
    )
