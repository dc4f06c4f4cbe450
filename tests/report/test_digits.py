import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from linmix.report import digits
from tests.report.examples import PRINTED


@pytest.mark.parametrize(("name", "given"), [("column", "x"), ("zapped", "x"), ("p_values", "p")])
def test_columns_are_as_r_prints_them(name, given):
    for case in PRINTED["columns"]:
        assert getattr(digits, name)(case[given]) == case[name], case[given]


@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=1, max_size=5))
def test_no_entry_loses_its_four_digits(values):
    for cells in (digits.column(values), digits.estimates(values)[0]):
        assert [float(cell) for cell in cells] == pytest.approx(values, rel=6e-4, abs=0)


def test_what_is_not_a_number_does_not_disturb_the_rest():
    values = [1.5, math.nan, math.inf, -math.inf, -0.0]
    expected = ["1.5", "NA", "Inf", "-Inf", "0.0"]
    assert digits.column(values) == digits.zapped(values) == digits.statistics(values) == expected
    assert digits.estimates(values) == [expected]
    assert digits.p_values([math.nan, 0.0, 0.5]) == ["NA", "<2e-16", "0.5"]
    assert digits.stars(math.nan) == ""


def test_zero_has_no_sign():
    assert digits.rounded(-0.001, 2) == "0.00"
    assert digits.zapped([-1e-17, 2.5]) == ["0.0", "2.5"]
    assert digits.zapped([0.0, 0.0]) == ["0", "0"]


def test_a_tie_does_not_depend_on_rounding_error():
    assert {digits.rounded(321.75 + error, 1) for error in (-1e-11, 0, 1e-11)} == {"321.8"}
