"""A note that puts the numbers in doubt is also a warning: one for each call, at the user's line."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import linmix
from linmix.fitting.problem import Problem

SLEEP = linmix.datasets.load("sleepstudy").assign(treated=np.arange(180) // 90)
FORMULA = "Reaction ~ Days + (Days | Subject)"
UNIDENTIFIED = "~ Days + (treated | Subject)"


def messages(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    assert all(each.category is linmix.FitWarning and each.filename == __file__ for each in caught)
    return result, [str(each.message) for each in caught]


def test_each_way_to_a_fit_warns_once():
    res, first = messages(lambda: linmix.fit("Reaction" + UNIDENTIFIED, SLEEP))
    assert first == [res.notes[0]]
    assert "determine only part of (treated | Subject)" in first[0]
    assert messages(lambda: linmix.Model("Reaction" + UNIDENTIFIED, SLEEP).fit())[1] == first
    assert messages(lambda: res.refit(SLEEP.Reaction + 1))[1] == first


def test_internal_fits_do_not_warn_again():
    res, _ = messages(lambda: linmix.fit("Reaction" + UNIDENTIFIED, SLEEP))
    assert not messages(lambda: (str(res), res.ranova(), res.bootstrap(5, seed=1, statistic=lambda each: each.llf)))[1]


def test_no_convergence_warns(monkeypatch):
    optimum = Problem.optimum
    monkeypatch.setattr(Problem, "optimum", lambda *args: replace(optimum(*args), converged=np.array([False])))
    res, given = messages(lambda: linmix.fit(FORMULA, SLEEP))
    assert given == list(res.notes) == ["The fit did not converge: these numbers may not be the optimum."]


@pytest.mark.filterwarnings("error::linmix.FitWarning")
def test_a_sound_fit_is_silent_even_if_it_is_singular(load):
    assert not linmix.fit(FORMULA, SLEEP).notes
    assert "singular" in linmix.fit("Yield ~ (1 | Batch)", load("Dyestuff2")).notes[0]
