"""What users of formulaic, patsy, statsmodels and R type by habit. The data are simulated."""

import pickle
import re

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from formulaic.transforms import stateful_transform
from numpy.testing import assert_allclose

import linmix
from linmix import InputError, fit

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": rng.uniform(1, 9, 120), "body mass": rng.normal(size=120), "f": list("abc") * 40, "g": np.arange(120) // 8}
)
DATA["h"] = rng.choice(["u", "v"], 120)
DATA["y"] = DATA.x + rng.normal(size=15)[DATA.g] + rng.normal(size=120)
NEW = DATA[:7].assign(x=lambda rows: 0.5 * rows.x + 2)


@stateful_transform
def unit_range(x, _state=None):
    low, high = _state.setdefault("low", x.min()), _state.setdefault("high", x.max())
    return (x - low) / (high - low)


@stateful_transform
def hinges(x, _state=None):
    middle = _state.setdefault("middle", x.median())
    return {"below": np.minimum(x - middle, 0), "above": np.maximum(x - middle, 0)}


class FromMinimum:
    def memorize_chunk(self, x):
        self.least = x.min()

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x - self.least


from_minimum = patsy.stateful_transform(FromMinimum)

OF_BOTH = [
    "Q('body mass')",
    "I(Q('body mass') * x)",
    "standardize(x)",
    "standardize(x, ddof=1)",
    "cr(x, df=4)",
    "cr(x, 4, constraints='center')",
    "cr(x, knots=[3, 6], lower_bound=0, upper_bound=10)",
    "cc(x, df=5)",
    "bs(x, df=5, include_intercept=True)",
    "bs(x, knots=[4], degree=2, lower_bound=0)",
]
OF_FORMULAIC = ["{x**2}", "{x + np.log(x)}:{`body mass` / 2}", "scale(x, ddof=0)", "unit_range(x)", "hinges(x)"]


def matrices(right):
    res = pickle.loads(pickle.dumps(fit(f"y ~ 0 + {right} + (1 | g)", DATA)))
    return res.model_matrix(), res.model_matrix(NEW)


@pytest.mark.parametrize("right", OF_BOTH + OF_FORMULAIC)
def test_as_formulaic(right):
    theirs = formulaic.model_matrix(f"0 + {right}", DATA)
    fitted, new = matrices(right)
    assert_allclose(fitted, theirs, atol=1e-12)
    assert_allclose(new, theirs.model_spec.get_model_matrix(NEW, context=globals()), atol=1e-12)
    if not right.startswith(("{", "bs")):
        assert fitted.columns.tolist() == theirs.columns.tolist()


@pytest.mark.parametrize("right", [*OF_BOTH, "from_minimum(x)"])
def test_as_patsy(right):
    theirs = patsy.dmatrix(f"0 + {right}", DATA)
    fitted, new = matrices(right)
    assert_allclose(fitted, theirs, atol=1e-12)
    assert_allclose(new, patsy.build_design_matrices([theirs.design_info], NEW)[0], atol=1e-12)


@pytest.mark.parametrize("right", ["cr(x, df=4)", "standardize(x)", "hinges(x)", "dummy(f)", "center(x, by=f)"])
def test_new_rows_that_are_all_missing(right):
    res = fit(f"y ~ 0 + {right} + `body mass`", DATA)
    assert res.predict(NEW.assign(**{"body mass": np.nan})).isna().all()


@pytest.mark.parametrize("right", ["cr(x, df=4)", "standardize(x)", "unit_range(x)", "from_minimum(x)"])
def test_a_dask_frame_is_refused_where_a_transform_needs_all_rows(right):
    with pytest.raises(InputError, match="all the rows at once"):
        fit(f"y ~ {right}", dd.from_pandas(DATA, npartitions=2))


def test_a_stateful_transform_that_reads_other_rows_is_not_carried_over():
    @stateful_transform
    def ranked(x, _state=None):
        return x.rank()

    with pytest.raises(InputError, match="depends on the other rows"):
        fit("y ~ ranked(x)", DATA).predict(NEW)


def test_a_quoted_name_is_the_column():
    res, right = fit("Q('y') ~ . - g + (1 | Q('g'))", DATA), fit("y ~ . - g + (1 | g)", DATA)
    assert_allclose(res.params, right.params)
    res = fit("y ~ Q('f') + Q('body mass')", DATA, contrasts={"f": "sum"})
    assert_allclose(res.emmeans("Q('f')").table, fit("y ~ f + `body mass`", DATA).emmeans("f").table)
    with pytest.raises(InputError, match="'dose' is text"):
        fit("y ~ Q('dose')", DATA.assign(dose=["1%", "2%"] * 60))


@pytest.mark.parametrize(
    ("right", "by_hand"),
    [
        ("dummy(f, 'b')", "I(1 * (f == 'b'))"),
        ("lme4::dummy(f)", "f"),
        ("dummy(f, levelsToKeep = c('c', 'a'))", "I(f == 'c') + I(f == 'a')"),
        ("I(x - mean(x, na.rm = TRUE))", "center(x)"),
        ("I(x / sd(x, na.rm = T) + max(x, na.rm = T))", "I(x / sqrt(var(x)) + max(x))"),
        ("I(x > quantile(x, 0.5, na.rm = TRUE))", "I(x > median(x))"),
        ("C(h, contr.sum(2) / 2)", "I((h == 'u') - 0.5)"),
    ],
)
def test_rs_functions(right, by_hand):
    res, theirs = fit(f"y ~ {right}", DATA), fit(f"y ~ {by_hand}", DATA)
    assert_allclose(res.params, theirs.params)
    assert_allclose(res.predict(NEW[:1]), theirs.predict(NEW[:1]))


def test_dummy_in_a_random_term_and_in_means():
    res = fit("y ~ dummy(f) + (0 + dummy(h, 'v') | g)", dd.from_pandas(DATA.sort_values("f"), npartitions=3))
    right = fit("y ~ f + (0 + v | g)", DATA.assign(v=1.0 * (DATA.h == "v")))
    assert_allclose(res.emmeans("f").table, right.emmeans("f").table, rtol=1e-5)
    with pytest.raises(InputError, match="not fitted on the levels 'z'"):
        res.predict(NEW.assign(f="z"))


@pytest.mark.parametrize(
    ("right", "contrasts"), [("C(f, contr.sdif)", None), ("C(f, MASS::contr.sdif(3))", None), ("f", "contr.sdif")]
)
def test_successive_differences(right, contrasts):
    means = DATA.groupby("f").y.mean()
    assert_allclose(fit(f"y ~ {right}", DATA, contrasts=contrasts).params, [means.mean(), *np.diff(means)])


def test_one_contrast_for_all_factors_but_those_that_the_formula_codes():
    names = fit("y ~ f + C(h, treatment) + I(x > 5)", DATA, contrasts="sum").params.index.tolist()
    assert names == ["Intercept", "f[S.a]", "f[S.b]", "C(h, treatment)[T.v]", "I(x > 5)[S.False]"]
    with pytest.raises(InputError, match="'total' is no contrast"):
        fit("y ~ x", DATA, contrasts="total")


def test_contrasts_may_name_a_column_that_the_model_leaves_out():
    contrasts = {"f": "sum", "h": "sum", "factor(g)": "sum"}
    assert fit("y ~ h + (1 | g)", DATA, contrasts=contrasts).params.index.tolist() == ["Intercept", "h[S.u]"]
    for wrong, message in [("ff", "Did you mean 'f'"), ("x", "It is numeric")]:
        with pytest.raises(InputError, match=message):
            fit("y ~ f + x", DATA, contrasts={wrong: "sum"})


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("bs(x, dof = 4)", r"'dof'. Its arguments are \(x, df, knots, degree, intercept, Boundary.knots"),
        ("log(x, 2, 3)", r"Its arguments are \(x, base\)"),
        ("I(x - mean(x, 0.1))", r"Its arguments are \(x\)"),
        ("I(x, 2)", r"Its arguments are \(x\)"),
        ("C(f, sum, 1, 2)", "how.many"),
        ("C(f, -contr.sum)", r"as in contr.sum\(2\)"),
        ("relevel(f)", "'ref'"),
        ("cr(x)", "'df' or 'knots'"),
        ("cr(x, df = 1e9)", "df must be"),
        ("dummy(f, 'z')", "'a', 'b', 'c'"),
        ("Q(x)", "in quotes"),
        ("{x[0]}", "in a function"),
        ("{(x + 1).abs()}", "in a function"),
        ("{x + 1", "never closed"),
    ],
)
def test_a_refusal_says_what_to_write_in_public_names(typed, message):
    with pytest.raises(InputError, match=message) as caught:
        fit(f"y ~ {typed}", DATA)
    assert type(caught.value) is InputError
    assert not re.search(r"\b_\w|Named|Coded", str(caught.value))


def test_predicting_without_the_groups_suggests_the_population():
    with pytest.raises(InputError, match=r"no column 'g'.*re=False"):
        fit("y ~ x + (1 | g)", DATA).predict(NEW[["x"]])


@pytest.mark.parametrize(
    "hypothesis",
    [
        "(poly(x, 2)[1] = 0), (h[T.v]:I(f == 'a')[T.True] = 1)",
        "(poly(x,2)[1] = 0, h[T.v] : I(f=='a')[T.True] = 1)",
        '(poly( x , 2 ) [1]) = 0, (h[T.v]:I(f == "a")[T.True] - 1)',
    ],
)
def test_hypotheses_in_brackets_or_with_other_spacing(hypothesis):
    res = fit("y ~ poly(x, 2) + h * I(f == 'a')", DATA)
    assert_allclose(res.t_test(hypothesis).iloc[:, 1], res.bse.iloc[[1, -1]])
    assert_allclose(res.f_test(hypothesis), res.f_test((np.eye(6)[[1, -1]], [0, 1])))


def test_a_difference_is_not_taken_for_a_column_with_a_hyphen():
    res = fit("y ~ x + g + `x-g`", DATA.assign(**{"x-g": DATA["body mass"]}))
    assert_allclose(res.t_test("x - g"), res.t_test([0, 1, -1, 0]))


def test_rs_spellings_of_options():
    res = fit("y ~ x * f + (1 | g)", DATA)
    assert res.anova("III", "Kenward-Roger").equals(res.anova(3, "kenward-roger"))
    assert res.anova("I", "Satterthwaite").equals(res.anova(1, "satterthwaite"))
    assert linmix.aov("y ~ f * h", DATA, type="III").table.equals(linmix.aov("y ~ f * h", DATA, type=3).table)
    many = linmix.fit_many("~ x * f + (1 | g)", DATA, ["y"])
    assert many.anova("II", ddf="Kenward-Roger").equals(many.anova(2, ddf="kenward-roger"))


def test_context_holds_names_that_the_callers_frame_does_not():
    def double(x):
        return 2 * x

    formula, context = "y ~ double(x) + I(g > k)", {"double": double, "k": 3}
    with pytest.raises(InputError, match=r"context=\{'double': double\}"):
        DATA.pipe((fit, "data"), formula)
    with pytest.raises(InputError, match=r"context=\{'k': k\}"):
        fit(formula, DATA)
    right = fit("y ~ I(2 * x) + I(g > 3)", DATA).params
    assert_allclose(DATA.pipe((fit, "data"), formula, context=context).params, right)
    assert_allclose(linmix.Model(formula, DATA, context={"k": 3}).fit().params, right)
    assert_allclose(linmix.fit_many(formula[1:], DATA, ["y"], context=context)["y"].params, right)
    assert len(linmix.power(formula, DATA, params=[0, 1, 1], sigma=1, n=5, context=context)) == 2
    assert fit("y ~ x", DATA, variance="~ I(g > k)", context=context).nobs == 120
    assert len(linmix.aov(formula, DATA, context=context).table) >= 2


def test_the_model_matrix_of_new_rows():
    res = fit("y ~ poly(x, 2) + f + offset(`body mass`) + (1 | g)", DATA)
    new = NEW.assign(x=NEW.x.mask(NEW.index == 2)).set_axis(list("pqrstuv"))
    X = res.model_matrix(new[["x", "f"]])
    pd.testing.assert_series_equal(X @ res.params + new["body mass"], res.predict(new, re=False))


@pytest.mark.filterwarnings("ignore::linmix.FitWarning")
def test_the_model_matrix_has_no_row_that_is_not_estimable():
    res = fit("y ~ f * h", DATA.query("f != 'c' or h != 'v'"))
    X = res.model_matrix({"f": ["c", "c"], "h": ["u", "v"]})
    assert X.columns.equals(res.params.index)
    assert X.isna().all(axis=1).tolist() == [False, True]
