import pandas as pd

from linmix.report.side_by_side import SideBySide
from tests.report.examples import SLOPES, example, lines, varcorr


def test_rows_are_matched_by_name_and_gaps_stay_blank():
    mixed = example(SLOPES, notes=["Its own note."])
    intercept = example("Reaction ~ Days").coefficients.iloc[:1]
    plain = example("Reaction ~ Days", coefficients=intercept)
    table = SideBySide([plain, mixed], ["plain", "mixed"], ["A shared note."], {})
    expected = """\
                                          plain        mixed
 (Intercept)                            251.405 ***  251.405 ***
                                        (6.610)      (6.825)
 Days                                                 10.467 ***
                                                     (1.546)
 ---------------------------------------------------------------
 SD Subject: (Intercept)                               24.74
 SD Subject: Days                                      5.922
 Corr Subject: (Intercept), Days                        0.07
 SD Residual                              47.71        25.59
 ---------------------------------------------------------------
 Observations                               180          180
 Groups: Subject                                          18
 Fit by                           least squares         REML
 logLik                                  -950.1       -871.8
 AIC                                     1906.3       1755.6
 BIC                                     1915.9       1774.8
 R-squared                                0.286
 Adjusted R-squared                       0.282
plain: Reaction ~ Days
mixed: Reaction ~ Days + (Days | Subject)
Standard errors are in parentheses.
Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1
mixed: Its own note.
A shared note."""
    assert str(table) == expected


def test_no_variance_is_lost_to_another_of_the_same_name():
    table = varcorr(("g", "a", None, 4.0, 2.0), ("g", "a", None, 9.0, 3.0), ("Residual", None, None, 1.0, 1.0))
    structures = {"AR(1)": pd.DataFrame({"Estimate": [0.5]}, index=["rho"])}
    summary = example(
        SLOPES, varcorr=table, varcorr_terms=[0, 1, 2], structures=structures, sigma=1.0, sigma_known=True
    )
    expected = {"SD g: a 2", "SD g: a (2) 3", "AR(1): rho 0.5", "SD Residual (known) 1"}
    assert expected <= set(lines(SideBySide([summary], ["one"], [], {})))
