"""Whatever a user may rightly type is accepted, and means what it should.

The fuzzers that allow an `InputError`, as in `test_typed_text.py`, would pass if everything were refused. These draw
from grammars of valid text alone.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linmix
from linmix.families.forms import FAMILY_FORMS
from tests.oracle import DenseFit
from tests.oracle.generalised import log_density
from tests.oracle.pedigree import TabulatedPedigree, simulated_pedigree
from tests.structured import FORMS, trial

DATA = trial(subjects=24, seed=3)
FIT = linmix.fit("y ~ x * arm + factor(t) + (1 | id)", DATA)


def some_of(choices, fewest=1, most=3):
    return st.lists(st.sampled_from(choices), min_size=fewest, max_size=most, unique=True)


FIXED = some_of(["x", "arm", "factor(t)", "log(w)", "I(u * u)", "x * arm", "x:u", "offset(u)"])
INTERCEPT = st.sampled_from(["", "1 + ", "0 + "])
BY_SUBJECT = [
    "(1 | id)",
    "(x | id)",
    "(x || id)",
    "(0 + x | id)",
    "diag(x + u | id)",
    "(1 | site/id)",
    "rr(x + u | id, d = 1)",
]
BY_RATER = ["(1 | rater)", "(1 | rater:arm)", "diag(0 + arm | rater, hom = TRUE)"]
RANDOM = st.builds(list.__add__, some_of(BY_SUBJECT, 0, 1), some_of(BY_RATER, 0, 1))
SPACES = st.sampled_from(["", " ", "  ", "\n"])


def assert_is_the_oracles(formula, **options):
    res = linmix.fit(formula, DATA, **options)
    model = DenseFit(res, DATA, **options)
    assert res.converged
    assert_allclose(res.params, model.beta, atol=1e-6)
    assert_allclose(res.fittedvalues, model.offset + model.X @ model.beta + model.Z @ model.b, atol=1e-6)
    return res


@settings(max_examples=40)
@given(INTERCEPT, FIXED, RANDOM, SPACES)
def test_formulas(intercept, fixed, random, space):
    formula = f"y ~ {intercept}{' + '.join(fixed + random)}"
    res = assert_is_the_oracles(formula)
    assert linmix.fit(formula.replace(" ", space), DATA).llf == pytest.approx(res.llf)


@settings(max_examples=20)
@given(st.sampled_from(FORMS), st.sampled_from(["id", "site:id", "arm/id"]))
def test_residual_structures(form, grouping):
    assert_is_the_oracles("y ~ x + (1 | rater)", residual=f"{form}(t | {grouping})")


@settings(max_examples=15)
@given(some_of(["x", "arm", "factor(t)", "log(w)", "x:u"], most=2))
def test_variance_models(terms):
    assert_is_the_oracles("y ~ x + (1 | site)", variance=f"~ {' + '.join(terms)}")


def arithmetic(operands):
    operations = {
        "({} + {})": np.add,
        "({} - {})": np.subtract,
        "({} * {})": np.multiply,
        "({} / (1 + {}^2))": lambda a, b: a / (1 + b**2),
        "pmax({}, {})": np.maximum,
        "sqrt(abs({} - {}))": lambda a, b: np.sqrt(np.abs(a - b)),
        "ifelse(t > 1, {}, -{})": lambda a, b: np.where(DATA.t > 1, a, -b),
    }
    return combined(operations, operands)


def combined(operations, operands):
    """R's text and its values, from those of the operands."""
    return st.builds(
        lambda text, a, b: (text.format(a[0], b[0]), operations[text](a[1], b[1])),
        st.sampled_from(list(operations)),
        operands,
        operands,
    )


ATOMS = st.sampled_from([*((name, DATA[name].to_numpy()) for name in "xut"), ("2", 2.0), ("0.5", 0.5)])


@settings(max_examples=60)
@given(st.recursive(ATOMS, arithmetic, max_leaves=5), st.sampled_from(["I(w + {})", "{{w + {}}}", "I(Q('w') + {})"]))
def test_expressions(expression, wrapper):
    text, values = expression
    assert_allclose(linmix.Model(f"y ~ 0 + {wrapper.format(text)}", DATA).X[:, 0], DATA.w + values, atol=1e-12)


MULTIPLES = st.dictionaries(st.sampled_from(list(FIT.params.index)), st.sampled_from([-3, -1, 0.5, 2]), min_size=1)


@settings(max_examples=40)
@given(MULTIPLES, st.sampled_from(["{1} * {0}", "{0} * {1}", "`{0}` * ({1})"]), st.sampled_from([0, 1, -2.5]))
def test_hypotheses(multiples, product, null):
    text = f"{' + '.join(product.format(*pair) for pair in multiples.items())} = {null}"
    row = np.array([multiples.get(label, 0) for label in FIT.params.index])
    t = (row @ FIT.params - null) / np.sqrt(row @ FIT.cov_params() @ row)
    assert [FIT.t_test(text).t.iloc[0], FIT.f_test(text).F] == pytest.approx([t, t**2])


RESPONSES = DATA.assign(k=np.random.default_rng(0).binomial(5, np.linspace(0.05, 0.95, len(DATA))), n=5)
RESPONSES = RESPONSES.assign(word=np.where(RESPONSES.k > 2, "yes", "no"), **{"k of 5": RESPONSES.k / 5})
K = RESPONSES.k.to_numpy()
SPELLINGS = {  # by the support of a family: a response, any weights, its values for the oracle, and their trials
    "successes": [
        *[(text, None, K, 5) for text in ("cbind(k, n - k)", "cbind(k, 5 - k)", "cbind(Q('k'), {n - k})")],
        *[(text, "n", K, 5) for text in ("k / n", "`k of 5`", 'Q("k of 5")')],
        *[(text, None, K > 2, 1) for text in ("k > 2", "word", "factor(word)", "I(word == 'yes')")],
    ],
    "counts": [("k", None, K, 1), ("I(k * k)", None, K * K, 1), ("{k ** 2}", None, K * K, 1)],
    "positive": [("k + w", None, K + DATA.w, 1), ("exp(y / 4)", None, np.exp(DATA.y / 4), 1)],
    "unit interval": [("u", None, DATA.u, 1), ("(k + 1) / 7", None, (K + 1) / 7, 1)],
    "categories": [(text, None, K, 1) for text in ("k", "ordered(k)", "factor(k)", "I(10 * k - 20)")],
}


@settings(max_examples=70)
@given(st.sampled_from(list(FAMILY_FORMS)), st.data(), FIXED)
def test_families(family, data, fixed):
    """Without random terms, the likelihood is a sum of SciPy's log-densities."""
    form = FAMILY_FORMS[family]
    spellings = [each for each in SPELLINGS[form.support] if each[3] > 1 or family != "beta_binomial"]
    (response, weights, y, trials), link = data.draw(st.sampled_from(spellings)), data.draw(st.sampled_from(form.links))
    formulas = {"zero_inflation": "~ 1"} if form.support == "counts" and data.draw(st.booleans()) else {}
    formula = f"{response} ~ {' + '.join(fixed)}"
    res = linmix.fit(formula, RESPONSES, family=family, link=link.name, weights=weights, **formulas)
    parts = [*formulas, *["dispersion"] * bool(form.dispersion), *["thresholds"] * (family == "ordinal")]
    # SciPy loses its digits as a dispersion nears its bound.
    extras = {part: res.coef_table(part=part).estimate.to_numpy().clip(max=18) for part in parts}
    logs = log_density(np.asarray(y), res.predict(type="link").to_numpy(), family, link.name, trials=trials, **extras)
    assert res.converged
    assert res.llf == pytest.approx(logs.sum(), abs=1e-4)


CROSSED = pd.MultiIndex.from_product([range(6), [*"pq"], [*"lmn"]], names=["id", "a", "b"]).to_frame(index=False)
CROSSED = CROSSED.assign(y=np.random.default_rng(1).normal(size=36), group=np.where(CROSSED.id % 2, "odd", "even"))
STRATA = ["id/(a*b)", "id / (b * a)", "factor(id)/(a + b + a:b)", "id + id:a + id:b + id:a:b", "`id`/(a*b)"]


@settings(max_examples=15)
@given(st.permutations(["group", "a", "b"]), st.sampled_from(STRATA), st.booleans(), SPACES)
def test_error_strata(factors, strata, comes_first, space):
    """The test of a factor of two levels is the t test of the subjects' differences, about their groups' means."""
    terms = [" * ".join(factors), f"Error({space}{strata})"]
    table = linmix.aov(f"y ~ {' + '.join(terms[:: -1 if comes_first else 1])}", CROSSED).table
    differences = CROSSED.pivot_table("y", ["group", "id"], "a").eval("p - q")
    assert table.F["a"] == pytest.approx(6 * differences.mean() ** 2 / differences.groupby("group").var().mean())


@settings(max_examples=25)
@given(
    st.permutations(["arm", "t", "x"]),
    st.integers(1, 3),
    st.sampled_from("*:+"),
    st.sampled_from(["{}", "`{}`"]),
    SPACES,
)
def test_formulas_of_means(names, count, operator, quoted, space):
    sides = (f"{space}{operator}{space}".join(map(quoted.format, each)) for each in (names[:count], names[count:]))
    means = FIT.emmeans(f"~{space}{f'{space}|{space}'.join(filter(None, sides))}")
    assert (*means.names, "|", *means.by) == (*names[:count], "|", *names[count:])
    assert_allclose(means.table.estimate, FIT.predict(means.table.index.to_frame(), re=False))


SUBJECTS, RESIDUAL = FIT.varcorr.vcov
VARIANCES = st.sampled_from([("id", SUBJECTS), ("`id`", SUBJECTS), ("Residual", RESIDUAL)])


def of_variances(operands):
    operations = {
        "({} + {})": np.add,
        "{} * {}": np.multiply,
        "({} / ({}))": np.divide,
        "sqrt({} + 2 * {})": lambda a, b: np.sqrt(a + 2 * b),
        "log(1 + {} + ({})^2)": lambda a, b: np.log(1 + a + b * b),
    }
    return combined(operations, operands)


@settings(max_examples=30)
@given(st.recursive(VARIANCES, of_variances, max_leaves=4))
def test_derived_quantities(expression):
    text, value = expression
    assert FIT.derived(text, "wald").estimate.iloc[0] == pytest.approx(value)


@settings(max_examples=12)
@given(st.integers(0, 100), st.sampled_from([0, "", None, np.nan]), st.sampled_from([int, str, "cow {}".format]))
def test_pedigrees(seed, unknown, label):
    """In any order, with any labels, and any mark for an unknown parent."""
    frame = simulated_pedigree(30, seed=seed)
    rows = DATA.assign(id=DATA.id + 6)
    expected = linmix.fit("y ~ x + (1 | id)", rows, cov={"id": TabulatedPedigree(frame).relationship})
    typed = (
        frame.sample(frac=1, random_state=seed).astype(object).map(lambda v: unknown if pd.isna(v) else label(int(v)))
    )
    res = linmix.fit("y ~ x + (1 | id)", rows.assign(id=rows.id.map(label)), cov={"id": linmix.Pedigree(typed)})
    assert res.llf == pytest.approx(expected.llf)
