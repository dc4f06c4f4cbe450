"""Marginal means, R², ICC and influence agree with R on unbalanced data. tests/reference/using.R made the values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linmix
from tests.reference.values import cases


@pytest.mark.parametrize("case", cases("using"), ids=lambda case: case["formula"])
def test_as_r(case, load):
    data = load(case["data"])
    number = np.arange(1, len(data) + 1)
    data = data.assign(w=1 + number % 3, high=1 * (number % 3 == 2))[(number % 7 != 0) & (number % 11 != 0)]
    res = linmix.fit(case["formula"], data, **dict(case["options"]))
    for call, wanted in case["tables"].items():
        table = eval(f"res.{call}").table
        for name in wanted.keys() & set(table):
            # R simulates Dunnett's distribution, and mmrm stops its search sooner.
            rough = "control" in call or "residual" in case["options"]
            slack = (1e-2 if rough else 1e-4) * (wanted["se"] * np.ones(1)).min() * (name in ("lower", "upper"))
            rtol = 1e-2 if rough and name == "p" else 1e-3 if rough or name in ("df", "p") else 1e-5
            assert_allclose(table[name], wanted[name], rtol, slack + 1e-9, err_msg=f"{call}: {name}")
    for name, wanted in case.get("rows", {}).items():
        assert_allclose(res.influence()[name].iloc[:12], wanted, rtol=1e-4, atol=1e-9, err_msg=name)
    if "r2" in case:
        assert_allclose(res.r2(), case["r2"], atol=1e-5)
        assert_allclose(res.icc()[["adjusted", "unadjusted"]], case["icc"], atol=1e-5)
