import pickle
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from linmix.report.summary import Summary, quantiles
from tests.report.examples import PLANTS, PRINTED, SLOPES, example, from_r, lines, varcorr

RESIDUAL = ("Residual", None, None, 1.0, 1.0)


def figures(text):
    """The numbers and stars in each line that has any."""
    by_line = (re.findall(r"(?<![\w.])-?\d[\d.]*(?:e[-+]\d+)?|\*+$", line.rstrip()) for line in text)
    return [line for line in by_line if line]


@pytest.mark.parametrize("model", PRINTED["models"], ids=lambda model: model["formula"])
def test_every_figure_that_r_prints_is_there_in_its_digits(model):
    ours = figures(from_r(model).as_text().splitlines())
    start = next(i for i, line in enumerate(model["printed"]) if re.search("AIC|REML crit|Residuals", line))
    theirs = figures(line for line in model["printed"][start:] if not re.search("AIC|optimizer", line))
    if model["method"] != "least squares":
        # R drops the criteria's one decimal when it is zero in them all.
        criteria = next(line for line in ours if len(line) == 5)
        assert set(map(float, theirs.pop(0))) <= set(map(float, criteria))
    for line in theirs:
        if model["method"] != "least squares" and len(line) >= 5 and "e" in line[0] and "e" in line[2]:
            # lmerTest has made the df scientific: ours are not, and the estimates keep their values.
            same = next(row for row in ours if row[3:] == line[3:])
            assert [float(x) for x in same[:3]] == pytest.approx([float(x) for x in line[:3]], rel=1e-3, abs=0)
            assert "e" not in same[2]
        else:
            assert line in ours


def test_the_bicycle_example():
    summary = Summary(
        method="ML",
        formula="`passing distance` ~ (1 | kerb)",
        llf=-1011.372,
        aic=2028.744,
        bic=2046.037,
        df_resid=2352,
        nobs=2355,
        residual_quantiles=[-3.511312, -0.667421, -0.094812, 0.551093, 6.394921],
        coefficients=pd.DataFrame(
            {"estimate": 1.540228, "se": 0.043632, "df": 5.026951, "t": 35.30043, "p": 3.2212e-7}, index=["Intercept"]
        ),
        df_method="Satterthwaite's df",
        varcorr=varcorr(
            ("kerb", "Intercept", None, 0.0092062, 0.095949), ("Residual", None, None, 0.1372029, 0.370409)
        ),
        ngroups={"kerb": 5},
        blups={"kerb": pd.DataFrame({"Intercept": [0.154391, -0.121941]}, index=[0.25, 1.25])},
        notes=["A note."],
    )
    expected = """\
Linear mixed model fit by maximum likelihood
Formula: `passing distance` ~ (1 | kerb)

    AIC     BIC   logLik  deviance  df.resid
 2028.7  2046.0  -1011.4    2022.7      2352

Scaled residuals:
     Min       1Q   Median      3Q     Max
 -3.5113  -0.6674  -0.0948  0.5511  6.3949

Random effects:
 Groups    Name       Variance  Std.Dev.
 kerb      Intercept  0.009206   0.09595
 Residual             0.137203   0.37041
Number of obs: 2355, groups: kerb, 5

Fixed effects (t-tests use Satterthwaite's df):
            Estimate  Std. Error       df  t value  Pr(>|t|)
 Intercept   1.54023     0.04363  5.02695     35.3  3.22e-07 ***
Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1

BLUPs for kerb:
 kerb  Intercept
 0.25     0.1544
 1.25    -0.1219

Notes:
- A note."""
    assert summary.as_text() == str(summary) == repr(summary) == str(pickle.loads(pickle.dumps(summary))) == expected
    assert summary._repr_html_() == summary.as_html()


def test_reml_criteria_are_marked():
    text = lines(example(SLOPES, llf=-1013.52))
    assert "AIC (REML) BIC (REML) logLik REML criterion df.resid" in text
    assert "1755.6 1774.8 -1013.5 2027 174" in text


def test_terms_that_share_a_group_and_columns_stay_apart():
    table = varcorr(
        ("g", "a", None, 4.0, 2.0),
        ("g", "b", None, 9.0, 3.0),
        ("g", "a", "b", -3.0, -0.5),
        ("g", "a", None, 16.0, 4.0),
        ("g", "b", None, 25.0, 5.0),
        RESIDUAL,
    )
    text = lines(example(SLOPES, varcorr=table, varcorr_terms=[0, 0, 0, 1, 1, 2], sigma_known=True))
    start = text.index("Groups Name Variance Std.Dev. Corr") + 1
    assert text[start : start + 5] == ["g a 4 2", "b 9 3 -0.50", "g a 16 4", "b 25 5", "Residual (known) 1 1"]


def test_a_group_may_be_called_residual():
    text = lines(
        example(SLOPES, varcorr=varcorr(("Residual", "Intercept", None, 4.0, 2.0), RESIDUAL), sigma_known=True)
    )
    assert {"Residual Intercept 4 2", "Residual (known) 1 1"} <= set(text)


def test_a_long_term_says_what_is_left_out():
    text = lines(example(SLOPES, varcorr=varcorr(*[("g", f"t{i}", None, 4.0, 2.0) for i in range(30)], RESIDUAL)))
    assert text[text.index("t9 4 2") + 1] == "and 20 more"


@pytest.mark.parametrize(("levels", "expected"), [(10, "9 9 -90"), (11, "x -100 -75 -50 -25 0")])
def test_blups_are_listed_up_to_ten_levels(levels, expected):
    blups = pd.DataFrame({"Intercept": np.arange(levels), "x": -10.0 * np.arange(levels)})
    assert lines(example(SLOPES, blups={"g": blups}))[-1] == expected


def test_structures_without_random_terms():
    matrix = pd.DataFrame([[4.0, np.nan], [1.25, 9.0]], index=["v1", "v2"], columns=["v1", "v2"])
    parameters = pd.DataFrame({"Estimate": [0.61234, 12345.6]}, index=["rho", "range"])
    text = lines(
        example(
            SLOPES,
            varcorr=varcorr(RESIDUAL),
            settings={"Residual": "us(visit | id)"},
            structures={"Residual covariance": matrix, "Parameters": parameters},
            residual_quantiles=None,
            dropped=3,
        )
    )
    assert text[:3] == ["Linear model fit by REML", f"Formula: {SLOPES}", "Residual: us(visit | id)"]
    assert {"v1 4.00", "v2 1.25 9.00", "rho 0.6123", "range 12346", "Residual standard error: 25.59"} <= set(text)
    assert "Number of obs: 180 (3 rows dropped), groups: Subject, 18" in text
    assert not {"Random effects:", "Scaled residuals:"} & set(text)


def test_coefficients_may_have_no_rows():
    table = example(SLOPES).coefficients
    assert lines(example(SLOPES, coefficients=table.iloc[:0]))[-2:] == ["Fixed effects:", "None"]


def test_an_intercept_alone_explains_nothing():
    nothing = SimpleNamespace(rsquared=0.0, rsquared_adj=0.0, fvalue=np.nan, f_pvalue=np.nan, df_model=0)
    text = lines(example(PLANTS, explained=nothing, weighted=True, dropped=1))
    assert "Weighted residuals:" in text
    assert text[-2:] == [
        "Residual standard error: 0.6234 on 27 degrees of freedom",
        "Number of obs: 30 (1 row dropped)",
    ]


def test_quantiles_interpolate_as_r_does():
    assert quantiles([8, 1, 2, 4]) == (1, 1.75, 3, 5, 8)
