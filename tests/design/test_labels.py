"""Text is read alike from every kind of frame, wherever a model uses it, and doubtful text is refused."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix import InputError, fit
from linmix.design import build

SLEEP = linmix.datasets.load("sleepstudy").assign(Subject=lambda d: "é" + d.Subject.astype(str), arm=["a", "b"] * 90)
FORMULA = "Reaction ~ Days + arm + (1 | Subject)"


def dictionaries(data, **options):
    table = pa.table(data)
    return pa.table(
        {name: table[name].dictionary_encode(**options) if name in text(data) else table[name] for name in data}
    )


def text(data):
    return [name for name in data if data[name].dtype.kind == "O"]


FRAMES = {
    "pandas": lambda data: data,
    "object": lambda data: data.astype(dict.fromkeys(text(data), object)),
    "categorical": lambda data: data.astype(dict.fromkeys(text(data), "category")),
    "bytes": lambda data: data.assign(**{name: data[name].str.encode("utf-8") for name in text(data)}),
    "dict": lambda data: data.to_dict("list"),
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dictionary": dictionaries,
    "dictionary with nulls": lambda data: dictionaries(data, null_encoding="encode"),
    "dask": lambda data: dd.from_pandas(data, npartitions=3),
    "dask categories": lambda data: dd.from_pandas(data, npartitions=3).astype(dict.fromkeys(text(data), "category")),
}
every_frame = pytest.mark.parametrize("convert", FRAMES.values(), ids=FRAMES)


def changed(column, values, data=SLEEP):
    """The data with the column as text, and some of its rows replaced."""
    labels = data[column].astype(str).tolist()
    return data.assign(**{column: [values.get(row, label) for row, label in enumerate(labels)]})


@every_frame
def test_blanks_are_missing_and_spaces_and_accents_make_no_new_label(convert):
    data = changed("Subject", {1: "", 2: None, 5: "é308\xa0", 6: "e\u0301308"}, changed("arm", {3: " ", 7: " b"}))
    res, clean = fit(FORMULA, convert(data)), fit(FORMULA, SLEEP.drop([1, 2, 3]))
    pd.testing.assert_series_equal(res.params, clean.params)
    assert res.ranef()["Subject"].index.tolist() == clean.ranef()["Subject"].index.tolist()


@every_frame
@pytest.mark.parametrize(
    ("column", "label", "message"),
    [("arm", "NA", "'NA'"), ("Subject", "#N/A", "'#N/A'"), ("arm", "A", "case"), ("Subject", "É308", "case")],
)
def test_doubtful_labels_are_refused_unless_factor_vouches_for_them(convert, column, label, message):
    data = convert(changed(column, {170: label}))
    with pytest.raises(InputError, match=rf"{message}.*factor\({column}\)"):
        build(FORMULA, data)
    assert build(FORMULA.replace(column, f"factor({column})"), data).nobs == 180


@pytest.mark.parametrize("term", ["relevel(arm, 'b')", "C(arm, sum)", "I(arm == 'a')", "(1 | arm:Subject)"])
def test_other_calls_do_not_vouch_for_labels(term):
    with pytest.raises(InputError, match="only in case"):
        build(f"Reaction ~ {term}", changed("arm", {0: "A"}))


def test_a_function_of_the_user_may_mend_labels():
    assert len(fit("Reaction ~ arm.str.lower()", changed("arm", {0: "A"})).params) == 2


@pytest.mark.parametrize("label", ["NA", "É308"])
def test_labels_are_checked_in_residual_variance_and_cluster(label):
    data = changed("Subject", {0: label, 1: label})
    for option, template in [("residual", "cs(Days | {})"), ("variance", "~ I({} == 'é309')")]:
        with pytest.raises(InputError, match=r"factor\(Subject\)"):
            fit("Reaction ~ Days", data, **{option: template.format("Subject")})
        assert fit("Reaction ~ Days", data, **{option: template.format("factor(Subject)")}).nobs == 180
    with pytest.raises(InputError, match="factorize"):
        fit("Reaction ~ Days", SLEEP).coef_table(robust="CR2", cluster=data.Subject)


def test_labels_in_arguments_are_tidied_as_the_data_are():
    res = fit(FORMULA, SLEEP)
    padded = SLEEP.assign(Subject=SLEEP.Subject.str.normalize("NFD") + " ", arm=" " + SLEEP.arm)
    assert_allclose(res.predict(padded), res.fittedvalues)
    assert res.predict(changed("arm", {0: ""})).isna().sum() == 1
    assert res.emmeans("arm", at={"arm": "b "}).table.index.tolist() == ["b"]
    assert_allclose(fit("Reaction ~ Days + I(arm == ' b') + (1 | Subject)", padded).params, res.params)
    assert len(res.influence("factor(Subject)")) == 18
    K = pd.DataFrame(np.eye(18), padded.Subject.unique(), padded.Subject.unique())
    assert fit(FORMULA, SLEEP, cov={"Subject": K}).deviance == pytest.approx(res.deviance)
    for cluster in (changed("Subject", {0: "é308 "}).Subject, "factor(Subject)"):
        assert_allclose(res.coef_table(robust="CR2", cluster=cluster), res.coef_table(robust="CR2"))


@pytest.mark.parametrize("label", ["NA", "É308"])
def test_a_doubtful_label_is_not_taken_for_a_new_level(label):
    with pytest.raises(InputError, match=label):
        fit(FORMULA, SLEEP).predict(changed("Subject", {0: label}), allow_new_levels=True)


@pytest.mark.parametrize("frame", ["pandas", "polars", "dictionary", "dask"])
@pytest.mark.parametrize("mark", [".", "?", "-", " ", "NA", "None", "null", "#DIV/0!", " 5"])
@pytest.mark.parametrize("row_is_used", [True, False])
def test_numbers_with_a_mark_of_a_missing_value_are_refused(frame, mark, row_is_used):
    data = changed("Days", {5: mark}).assign(Reaction=SLEEP.Reaction.where(row_is_used | (SLEEP.index != 5)))
    with pytest.raises(InputError, match="'Days' is text"):
        build(FORMULA, FRAMES[frame](data))


def test_a_mark_among_numbered_groups_is_refused():
    with pytest.raises(InputError, match="holds '-'"):
        build("Reaction ~ (1 | Days)", changed("Days", {5: "-"}))


def test_a_blank_among_numbers_that_are_not_text_is_missing():
    data = SLEEP.astype({"Days": object, "Reaction": object}).assign(w=pd.Series([1] * 180, dtype=object))
    data.loc[0, "Days"], data.loc[1, "Reaction"], data.loc[2, "w"] = "", " ", ""
    clean = fit(FORMULA, SLEEP[3:]).params
    assert_allclose(fit(FORMULA, data, weights="w").params, clean)
    many = linmix.fit_many("~ Days + arm + (1 | Subject)", data, ["Reaction"], weights="w")
    assert_allclose(many["Reaction"].params, clean)


@pytest.mark.parametrize("style", ["{}%", "${}.50", "{},5", "1 00{} €", "−{}"])
def test_amounts_are_refused_however_few(style):
    data = SLEEP.assign(dose=[style.format(i % 3) for i in range(180)])
    for options in ({"formula": "Reaction ~ dose"}, {"formula": "Reaction ~ 1", "variance": "~ dose"}):
        with pytest.raises(InputError, match="'dose' is text"):
            fit(data=data, **options)
    assert len(fit("Reaction ~ factor(dose)", data).params) == 3


def test_many_numbers_with_a_unit_are_refused():
    with pytest.raises(InputError, match="'mass' is text"):
        build("Reaction ~ mass", SLEEP.assign(mass=[f"{i % 60} kg" for i in range(180)]))


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "3+"],
        ["-", "0", "+"],
        ["1", "2", "3"],
        ["0.0cwt", "0.2cwt", "0.4cwt"],
        ["None", "Low", "High"],
        ["None", "10 mg", "20 mg"],
        ["Na", "K", "Ca"],
        ["WT", "null"],
        ["bottom 25%", "mid 50%", "top 25%"],
        ["0%", "1-5%", ">5%"],
    ],
)
def test_real_labels_stay_a_factor(labels):
    design = build("Reaction ~ f", SLEEP.assign(f=np.resize(labels, 180)))
    assert design.spec.variables["f"].levels.tolist() == sorted(labels)


@pytest.mark.parametrize("kind", [pa.decimal32(5, 1), pa.decimal64(12, 1), pa.decimal128(20, 1)])
def test_arrow_decimals_are_numbers(kind):
    days = pa.array([None, *map(Decimal, SLEEP.Days[1:])], kind)
    for data in (pa.table(SLEEP).set_column(1, "Days", days), SLEEP.assign(Days=pd.arrays.ArrowExtensionArray(days))):
        assert_allclose(fit(FORMULA, data).params, fit(FORMULA, SLEEP[1:]).params)


def test_objects_that_dask_made_text_are_refused():
    for days in (SLEEP.Days.map(Decimal), pd.to_datetime(SLEEP.Days, unit="D").dt.date):
        with pytest.raises(InputError, match="what Dask makes"):
            build(FORMULA, dd.from_pandas(SLEEP.assign(Days=days), npartitions=2))


def test_partitions_may_mix_numbers_and_text_as_labels():
    data = SLEEP.assign(g=[*(i % 9 for i in range(90)), *(["3", "x"] * 45)])
    parts = [data[:90].astype({"g": float}), data[90:]]
    for formula in ("Reaction ~ (1 | g)", "Reaction ~ factor(g)"):
        res, whole = fit(formula, dd.from_map(lambda i: parts[i], [0, 1], enforce_metadata=False)), fit(formula, data)
        pd.testing.assert_series_equal(res.params, whole.params)
    pd.testing.assert_frame_equal(res.emmeans("g").table, whole.emmeans("g").table)
