"""t and F tests beside lmerTest, pbkrtest and car. tests/reference/tests.R made R's values."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import linmix
from tests.reference.values import cases, keyed

CASES = cases("tests")
MIXED = [(case, ddf) for case in CASES for ddf in ("satterthwaite", "kenward-roger") if ddf in case]


def agree(ours, theirs, column, rel):
    theirs = pd.DataFrame({name: np.atleast_1d(values) for name, values in theirs.items()})
    assert keyed(ours[column], ours.index) == approx(keyed(theirs[column], theirs.label), rel=rel), column


@pytest.mark.parametrize(("case", "ddf"), MIXED, ids=[f"{case['formula']}, {ddf}" for case, ddf in MIXED])
def test_tables(case, ddf, load):
    data = load(case["data"])
    if case["thin"]:
        data = data[((data.index + 1) % 7 > 0) & ((data.index + 1) % 11 > 0)]
    res = linmix.fit(case["formula"], data, reml=case["reml"], weights=case.get("weights"))
    for column in ("estimate", "se", "df", "t"):
        agree(res.coef_table(ddf), case[ddf]["coefficients"], column, 2e-4)
    for kind, theirs in enumerate(case[ddf]["anova"], 1):
        ours = res.anova(kind, ddf)
        agree(ours, theirs, "num_df", 0)
        agree(ours, theirs, "F", 2e-4)
        # lmerTest's df for several rows depend on the coding of the factor, and ours do not.
        agree(ours, theirs, "den_df", 2e-4 if ddf == "kenward-roger" or ours.num_df.max() == 1 else 0.03)
        agree(ours, theirs, "sum_sq", 2e-4)


@pytest.mark.parametrize("case", [case for case in CASES if "HC3" in case], ids=lambda case: case["formula"])
@pytest.mark.parametrize(("robust", "name"), [("HC3", "HC3"), ("CR2", "HC2")])
def test_errors_of_unequal_variances(case, robust, name, load):
    res = linmix.fit(case["formula"], load(case["data"]), weights=next(iter(case["weights"]), None))
    agree(res.coef_table(robust=robust), {"label": case["label"], "se": case[name]}, "se", 1e-8)
