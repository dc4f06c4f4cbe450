"""The columns of X and Z, against R's and patsy's."""

import json
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from formulaic.transforms.contrasts import HelmertContrasts, SumContrasts, TreatmentContrasts
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from linmix import InputError
from linmix.design import build, model_matrix

R = json.loads(Path(__file__).with_name("matrices.json").read_text())
SMALL = pd.DataFrame(R["data"])
rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        **{
            name: rng.choice([f"{name}{i}" for i in range(m)], 300)
            for name, m in {"a": 3, "b": 2, "c": 4, "f": 15}.items()
        },
        **{name: rng.normal(size=300) for name in "xyz"},
    }
)
TERMS = st.lists(
    st.lists(st.sampled_from("abcxz"), min_size=1, max_size=3, unique=True).map(":".join), min_size=1, max_size=5
)
FORMULAS = st.tuples(st.sampled_from("01"), TERMS).map(lambda drawn: "y ~ " + " + ".join([drawn[0], *drawn[1]]))


def x_of(formula, data=DATA, **options):
    return build(formula, data, **options).rows.X.toarray()


def recoded_x(design):
    return design.fold_pair(design.spec.recoded, lambda pairs: np.vstack([X.toarray() for _, X in pairs]))


def assert_same_span(first, second):
    rank = np.linalg.matrix_rank
    assert rank(first) == rank(second) == rank(np.hstack([first, second]))


@pytest.mark.parametrize("right", R["cases"])
def test_columns_are_rs_on_fitted_and_new_rows(right):
    design, want = build(f"y ~ {right}", SMALL), R["cases"][right]
    assert_allclose(design.rows.X.toarray(), want["fitted"], rtol=1e-9, atol=1e-10)
    assert_allclose(design.spec.apply(R["new"]).rows.X.toarray(), want["new"], rtol=1e-9, atol=1e-10)
    widths = [term.columns.stop - term.columns.start for term in design.spec.terms]
    assert widths == np.unique(want["assign"], return_counts=True)[1].tolist()


@settings(max_examples=60)
@given(FORMULAS)
def test_span_is_patsys_under_any_coding(formula):
    design = build(formula, DATA)
    assert_same_span(design.rows.X.toarray(), patsy.dmatrices(formula, DATA)[1])
    assert_same_span(design.rows.X.toarray(), recoded_x(design))


@pytest.mark.parametrize(
    "right",
    ["a * b", "0 + a + x:a", "C(a, contr.sum) * x", "C(c, contr.poly) + C(a, contr.helmert)", "poly(x, 2)", "f * x"],
)
def test_labels_are_formulaics(right):
    design, want = build(f"y ~ {right}", DATA), formulaic.model_matrix(right, DATA)
    assert_allclose(design.rows.X.toarray(), want[list(design.spec.x_names)], atol=1e-12)


def test_terms_keep_their_spelling():
    terms = build("y ~ b + poly(x,2):b", DATA).spec.terms
    assert [term.name for term in terms] == ["Intercept", "b", "poly(x,2):b"]
    assert (terms[2].columns, terms[2].variables, terms[2].numeric) == (slice(2, 6), ("poly(x,2)", "b"), ("poly(x,2)",))


@pytest.mark.parametrize("right", ["x + f + z", "0 + f", "f * poly(x, 2) + a", "C(f, sum) * a + b", "a * b * c * x"])
def test_wide_terms_give_the_dense_columns(right, monkeypatch):
    monkeypatch.setattr(model_matrix, "WIDE", 4)
    wide = build(f"y ~ {right}", DATA).rows.X
    monkeypatch.setattr(model_matrix, "WIDE", 1000)
    assert wide.wide is not None
    assert_allclose(wide.toarray(), x_of(f"y ~ {right}"), atol=1e-14)


def test_a_factor_of_many_levels_is_never_dense():
    X = build("y ~ x + f", DATA).rows.X
    assert (X.shape, X.dense.shape, X.wide.nnz) == ((300, 16), (2, 300), 300)


def test_recoding_adds_the_intercept_that_cell_means_imply():
    assert build("y ~ 0 + a", DATA).spec.recoded.x_names == ("Intercept", "a[a0]", "a[a1]", "a[a2]")
    assert build("y ~ 0 + x + x:b", DATA).spec.recoded.x_names[0] == "x"


@pytest.mark.parametrize("formula", ["y ~ a * x", "y ~ 0 + a * x", "y ~ 0 + b * a"])
def test_recoding_keeps_the_span_of_too_few_contrasts(formula):
    design = build(formula, DATA, contrasts={"a": [[0], [1], [5]]})
    assert_same_span(design.rows.X.toarray(), recoded_x(design))


@pytest.mark.parametrize(
    ("contrast", "rows"),
    [
        ("sum", [[1, 0], [0, 1], [-1, -1]]),
        ("contr.sum", [[1, 0], [0, 1], [-1, -1]]),
        (SumContrasts, [[1, 0], [0, 1], [-1, -1]]),
        (HelmertContrasts(), [[-1, -1], [1, -1], [0, 2]]),
        (TreatmentContrasts("a1"), [[1, 0], [0, 0], [0, 1]]),
        (np.array([[1, 2], [3, 5], [0, 0]]), [[1, 2], [3, 5], [0, 0]]),
        ({"trend": [-1, 0, 1]}, [[-1], [0], [1]]),
        (pd.DataFrame({"trend": [1, -1, 0]}, index=["a2", "a0", "a1"]), [[-1], [0], [1]]),
    ],
)
def test_contrasts_code_x_and_z_alike(contrast, rows):
    built = build("y ~ a + (a | f)", DATA, contrasts={"a": contrast}).rows
    assert_array_equal(built.X.toarray()[:, 1:], np.array(rows)[DATA.a.str[1].astype(int)])
    assert_array_equal(built.Z[0].T, built.X.toarray())


def test_contrasts_find_a_factor_by_its_column():
    assert build("y ~ factor(k)", SMALL, contrasts={"k": "sum"}).spec.x_names[1] == "factor(k)[S.2]"


@pytest.mark.parametrize(
    ("right", "contrasts", "message"),
    [
        ("a", {"A": "sum"}, "Did you mean 'a'"),
        ("k", {"k": "sum"}, r"write factor\(k\)"),
        ("a", {"a": "summ"}, "no contrast"),
        ("a", {"a": np.eye(2)}, "each of its 3 levels"),
        ("a", {"a": np.eye(3)}, "independent"),
        ("a", {"a": 3}, "a contrast is one of"),
        ("a", ["sum"], "or a dict by factor"),
        ("C(a, sum)", {"a": "helmert"}, "both in the formula"),
        ("relevel(a, 'w')", None, "'w' is not among its levels: 'p', 'q', 'r'"),
        ("relevel(k, 2)", None, "could mean"),
        ("C(a, contr.treatment(2))", None, "3 levels, not 2"),
        ("factor(a, levels = c('p', 'q'))", None, "leave out 'r'"),
        ("factor(a, levels = b)", None, "one column, and then constants"),
        ("factor(C(a, sum))", None, "discard the contrasts"),
        ("droplevels(C(a, sum))", None, "discard the contrasts"),
        ("relevel(C(a, sum), 'q')", None, "discard the contrasts"),
        ("relevel(ordered(k), '5')", None, "no reference level"),
        ("C(a, sum, 3)", None, "from 1 to 2"),
        ("factor((x + 0.1) - x)", None, "only by rounding error"),
        ("interaction(ifelse(k > 2, '1.1', '1'), ifelse(z > 0, '1.1', '1'))", None, "spelled '1.1.1'"),
    ],
)
def test_bad_codings_are_refused(right, contrasts, message):
    with pytest.raises(InputError, match=message):
        build(f"y ~ {right}", SMALL, contrasts=contrasts)


@pytest.mark.parametrize("call", ["relevel(a, {})", "C(a, base = {})"])
def test_a_level_number_is_refused_where_unused_levels_shift_it(call):
    without_first = SMALL.astype({"a": "category"}).query("a != 'p'")
    for number in (1, 2, 3):
        with pytest.raises(InputError, match="levels have no rows"):
            build(f"y ~ {call.format(number)}", without_first)
    assert build("y ~ " + call.format("'r'"), without_first).spec.x_names[1].endswith("[T.q]")
    without_last = SMALL.astype({"a": "category"}).query("a != 'r'")
    assert build(f"y ~ {call.format(2)}", without_last).spec.x_names[1].endswith("[T.p]")


@pytest.mark.parametrize("right", ["relevel(a, 2)", "C(factor(a), base = 2)", "relevel(interaction(b, a), 2)"])
def test_a_level_number_is_refused_where_missing_values_took_a_level(right):
    with pytest.raises(InputError, match="levels have no rows"):
        build(f"y ~ {right}", SMALL.assign(y=SMALL.y.mask(SMALL.a == "p")))


@pytest.mark.parametrize("dtype", [int, float, "Int64", object])
@pytest.mark.parametrize("right", ["relevel(factor(k), 2)", "C(factor(k), base = 2)", "relevel(factor(10 * k), 2)"])
def test_a_level_number_is_refused_where_missing_values_took_a_numeric_level(right, dtype):
    data = pd.DataFrame({"y": [None, None, 1, 2, 3, 4, 5, 6], "k": pd.Series([5, 5, 6, 6, 7, 7, 8, 8], dtype=dtype)})
    with pytest.raises(InputError, match="levels have no rows"):
        build(f"y ~ {right}", data)
    with pytest.raises(InputError, match="levels have no rows"):
        build(f"y ~ {right}", data.fillna({"y": 0})).subset(np.arange(2, 8))


def test_a_level_number_counts_numeric_levels_where_missing_values_took_none():
    data = {"y": [None, 0, 1, 2, 3, 4, 5], "k": pd.array([5, 5, 6, 6, 7, 7, None])}
    assert [name[-5:] for name in build("y ~ relevel(factor(k), 2)", data).spec.x_names[1:]] == ["[T.5]", "[T.7]"]


def test_a_level_number_is_refused_where_an_interaction_has_empty_cells():
    with pytest.raises(InputError, match="levels have no rows"):
        build("y ~ relevel(interaction(a, b), 2)", SMALL.query("a != 'p' or b != 'u'"))


@pytest.mark.parametrize("right", ["poly(k, 2)", "as.numeric(k)", "ifelse(z > 0, k, 0)", "ifelse(z > 0, a, 0)"])
def test_a_categorical_is_refused_where_r_would_number_its_levels(right):
    with pytest.raises(InputError, match=r"categorical|levels of a factor"):
        build(f"y ~ {right}", SMALL.astype({"k": "category", "a": "category"}))


def test_a_vector_of_contrasts_is_completed_as_in_r():
    assert_allclose(
        x_of("y ~ a", SMALL, contrasts={"a": [-1, 0, 1]}), R["cases"]["C(factor(a), c(-1, 0, 1))"]["fitted"]
    )


@pytest.mark.parametrize("right", ["interaction(k, a)", "relevel(a, 'r')", "relevel(interaction(a, k), 'q.5')"])
def test_levels_keep_their_order_when_no_partition_has_them_all(right):
    dd = pytest.importorskip("dask.dataframe")
    partitioned = dd.from_pandas(SMALL[::-1].reset_index(drop=True), npartitions=9)
    assert build(f"y ~ {right}", partitioned).spec.x_names == build(f"y ~ {right}", SMALL).spec.x_names


def test_an_interaction_that_groups_takes_new_levels():
    spec = build("y ~ (1 | interaction(a, b))", SMALL).spec
    new = spec.apply({"a": ["w", "q"], "b": ["u", "v"]}, allow_new_levels=True)
    assert new.rows.codes[0].tolist() == [-1, 4]


def test_random_terms_share_factors():
    spec = build("y ~ (1 | a:b) + (0 + x | b:a) + (x + c || f) + ar1(0 + c | a) + (1 | factor(f))", DATA).spec
    assert [(factor.name, factor.size) for factor in spec.factors] == [("a:b", 6), ("f", 15), ("a", 3)]
    assert [(term.factor, term.structure, term.hom) for term in spec.random] == [
        (0, "us", False),
        (0, "us", False),
        (1, "diag", False),
        (2, "ar1", True),
        (1, "us", False),
    ]
    assert spec.random[2].names == ("Intercept", "x", "c[T.c1]", "c[T.c2]", "c[T.c3]")


@pytest.mark.parametrize(
    "term", ["cs(a | b:k)", "us(a | b/k)", "ar1(a | b:k)", "cs(factor(k) | a:b)", "ar1(k | a:b)", "ar1(a | b)"]
)
def test_a_covariance_pasted_from_mmrm_is_refused(term):
    with pytest.raises(InputError, match="residual="):
        build(f"y ~ x + {term}", SMALL[1:])


@pytest.mark.parametrize(
    "term", ["cs(0 + a | b:k)", "ar1(0 + a | b:k)", "cs(1 + a | b:k)", "us(x | a)", "us(a | b)", "cs(a | b)"]
)
def test_lme4s_structured_terms_are_accepted(term):
    assert build(f"y ~ x + {term}", SMALL).spec.random[0].text == term


def test_a_structured_term_notes_treatment_coding():
    (note,) = build("y ~ (c || f) + (c | a) + cs(0 + c | b)", DATA).notes
    assert "(c || f)" in note


def test_absurd_sizes_are_refused():
    data = {
        "y": np.zeros(20_001),
        "id": np.arange(20_001),
        "a": np.arange(20_001) % 5000,
        "b": np.arange(20_001) % 4999,
    }
    with pytest.raises(InputError, match="20,001 levels"):
        build("y ~ factor(id)", data)
    with pytest.raises(InputError, match=r"factor\(a\):factor\(b\) has 24,995,000 .* MiB"):
        build("y ~ factor(a):factor(b)", data)
    with pytest.raises(InputError, match="a random term is 200"):
        build("y ~ (factor(a) | b)", data)
