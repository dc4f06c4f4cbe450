"""Faults that mixed-model software is known for, where no single module's tests would see them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix import fit
from tests.awkward import numbers, study

DATA = study()


def notes(res):
    return " ".join(res.summary().notes)


@pytest.mark.parametrize("origin", [0, 1.7e9])
@pytest.mark.parametrize("left", ["age", "t + age", "age + t"])
def test_a_slope_on_a_number_that_is_constant_within_levels_gets_a_note(left, origin):
    data = DATA.assign(age=np.arange(40) // 5 + origin, t=DATA.t + origin)
    assert "slope of its own on 'age', which is constant" in notes(fit(f"y ~ x + ({left} | g)", data))
    assert "constant" not in notes(fit("y ~ x + (t | g)", data))


@pytest.mark.parametrize("random", ["", " + (1 | g)"])
def test_a_collinear_column_is_named_and_counted_in_no_df(random):
    def figures(res):
        tests = res.coef_table(), res.coef_table("kenward-roger"), res.coef_table(robust="CR2"), res.conf_int()
        return numbers((*tests, res.df_resid, res.aic, res.bic, linmix.compare(fit(f"y ~ 1{random}", DATA), res)))

    res = fit(f"y ~ x + t + both + f{random}", DATA.assign(both=DATA.x - 2 * DATA.t))
    assert "collinear with earlier columns: 'both'" in notes(res)
    assert_allclose(figures(res), figures(fit(f"y ~ x + t + f{random}", DATA)), rtol=1e-6)


def test_each_kind_of_missing_value_is_counted_in_the_summary():
    data = DATA.assign(day=pd.to_datetime(np.arange(40) % 7, unit="D"), c=None).astype({"g": object, "w": "Int64"})
    for row, (column, gap) in enumerate({"y": np.nan, "day": pd.NaT, "g": None, "w": pd.NA, "t": np.nan}.items()):
        data.loc[6 * row, column] = gap
    res, whole = (
        fit("y ~ day + offset(t) + (1 | g)", each, weights="w") for each in (data, data.drop(range(0, 30, 6)))
    )
    assert (res.nobs, res.summary().dropped) == (35, 5)
    assert res.llf == pytest.approx(whole.llf)


def test_a_category_emptied_by_dropped_rows_has_no_column_level_or_blup():
    data = DATA.astype({"c": "category", "g": "category"}).assign(y=DATA.y.mask(DATA.c == "c0"))
    res = fit("y ~ c + (1 | g)", data)
    assert res.params.index.tolist() == ["Intercept", "c[T.c2]", "c[T.c3]"]
    assert res.ngroups == {"g": 6}
    assert res.blups().level.tolist() == [f"g{i}" for i in range(2, 8)]
    assert res.emmeans("c").table.index.tolist() == ["c1", "c2", "c3"]


@pytest.mark.parametrize("options", [{"residual": "ar1(Days | Subject)"}, {"variance": "~ Days"}])
def test_slopes_beside_a_residual_structure_are_judged_alike(options):
    data = linmix.datasets.load("sleepstudy").assign(age=np.arange(180) // 10)
    assert "slope of its own" not in notes(fit("Reaction ~ Days + (Days | Subject)", data, **options))
    assert "slope of its own on 'age'" in notes(fit("Reaction ~ Days + (age | Subject)", data, **options))
