"""What is printed around the numbers: it names causes, tells fits apart and does not mislead."""

import io

import numpy as np
import pandas as pd
import pytest

import linmix
from linmix import FitWarning, InputError
from linmix.datasets import load


def test_dropped_rows_name_their_column_as_when_pandas_reads_the_label_none_as_missing():
    text = load("PlantGrowth").astype({"group": str}).replace({"group": {"ctrl": "None"}}).to_csv(index=False)
    plants = pd.read_csv(io.StringIO(text))
    for analyse in (linmix.fit, linmix.aov):
        assert "Number of obs: 20 (10 rows dropped; group is missing in 10)" in str(analyse("weight ~ group", plants))


@pytest.mark.filterwarnings("ignore::linmix.FitWarning")
def test_compare_tells_families_apart_and_gives_a_shared_formula_once():
    streams, formula = load("Salamanders"), "count ~ mined + (1 | site)"
    options = [{"family": "poisson"}, {"family": "negative_binomial"}]
    options.append({"family": "negative_binomial", "zero_inflation": "~ mined"})
    table = linmix.compare(*(linmix.fit(formula, streams, **each) for each in options))
    assert list(table.index) == [
        "family: poisson (log link)",
        "family: negative_binomial (log link)",
        "family: negative_binomial (log link); zero inflation: ~ mined",
    ]
    assert str(table).count(formula) == 1


def test_the_summary_gives_a_shared_dispersion_on_its_own_scale():
    streams = load("Salamanders")
    res = linmix.fit("count ~ mined", streams, family="negative_binomial")
    theta = np.exp(res.coef_table(part="dispersion")["estimate"].item())
    assert f"Family: negative_binomial (log link), with θ = {theta:.4g}\n" in str(res)
    assert "θ =" not in str(linmix.fit("count ~ mined", streams, family="negative_binomial", dispersion="~ mined"))


@pytest.mark.parametrize(
    ("family", "advice"),
    [("nbinom1", "that of nbinom2"), ("quasipoisson", "use 'negative_binomial'"), ("inverse.gaussian", "use 'gamma'")],
)
def test_a_missing_family_is_not_taken_for_a_misspelling(family, advice):
    with pytest.raises(InputError, match=advice) as error:
        linmix.fit("count ~ mined", load("Salamanders"), family=family)
    assert "Did you mean" not in str(error.value)


@pytest.fixture(scope="module")
def no_errors_in_one_task():
    """Simulated answers, of which those in the task "naming" are all correct."""
    trials = pd.DataFrame({"task": np.repeat(["decision", "naming"], 60), "word": ["no", "yes"] * 60})
    trials["correct"] = (trials.task == "naming") | (np.random.default_rng(1).random(120) < 0.7)
    with pytest.warns(FitWarning, match="separation"):
        return linmix.fit("correct ~ task * word", trials, family="binomial")


def test_a_table_says_why_separation_leaves_it_blank(no_errors_in_one_task):
    table = no_errors_in_one_task.anova()
    assert table["p"].isna().all()
    assert "separation" in " ".join(table.notes)


def test_a_contrast_that_separation_leaves_infinite_has_no_p_value(no_errors_in_one_task):
    pairs = no_errors_in_one_task.emmeans("word", by="task", type="response").pairs()
    assert pairs.table["p"].isna().tolist() == [False, True]


def test_intervals_of_coefficients_name_their_method():
    res = linmix.fit("Reaction ~ Days + (1 | Subject)", load("sleepstudy"))
    assert "Wald" in str(res.conf_int())
    assert "profile" in str(res.conf_int(method="profile"))


def test_a_matrix_names_its_factor_once():
    res = linmix.fit("distance ~ age", load("Orthodont"), residual="us(age | Subject)")
    assert str(res.residual_cov()).split()[:2] == ["age", "8"]


def test_probit_probabilities_are_not_said_to_come_from_a_logit_link():
    res = linmix.fit("rating ~ temp", load("wine"), family="ordinal", link="probit")
    assert "the logit of each category's probability" in " ".join(res.emmeans("temp", type="response").notes)


def test_the_note_on_a_split_plot_says_that_it_is_read_as_one():
    res = linmix.aov("yield ~ Variety * factor(nitro) + Error(Block / Variety)", load("Oats"))
    assert "nitro is tested within Block, as in a split plot." in str(res)


def test_a_level_of_inflated_zeros_is_no_outlier_among_the_standardised_blups():
    """Simulated counts, with small levels at many exposures, of which some have almost no observed information."""
    rng = np.random.default_rng(0)
    nest = np.repeat(range(80), 20)
    counts = rng.negative_binomial(2.5, 2.5 / (2.5 + np.exp(2 + rng.normal(0, 0.25, 80)[nest])))
    data = pd.DataFrame({"nest": nest, "y": counts * (rng.random(1600) > 0.3), "exposure": 0.0})
    small = [(80 + i, y, exposure) for i, exposure in enumerate(np.linspace(-1.5, 0, 16)) for y in (1, 0, 0, 0)]
    data = pd.concat([data, pd.DataFrame(small, columns=data.columns)], ignore_index=True)
    res = linmix.fit("y ~ offset(exposure) + (1 | nest)", data, family="negative_binomial", zero_inflation="~ 1")
    blups = res.blups(se="prediction")
    assert (blups["estimate"] / (res.varcorr.vcov[0] - blups["se"] ** 2) ** 0.5).min() < -4
    (ax,) = res.plot_diagnostics("effects").axes
    assert np.abs(ax.dataLim.intervaly).max() < 3.5
