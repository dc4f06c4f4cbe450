"""A note that puts the numbers in doubt is also a warning: one for each call, at the user's line."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import linmix
from linmix.fitting import gaussian_model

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
    many, given = messages(lambda: linmix.fit_many(UNIDENTIFIED, SLEEP.assign(y=-SLEEP.Reaction), ["Reaction", "y"]))
    assert given == messages(lambda: many["y"])[1] == first


def test_internal_fits_do_not_warn_again():
    res, _ = messages(lambda: linmix.fit("Reaction" + UNIDENTIFIED, SLEEP))
    assert not messages(lambda: (str(res), res.ranova(), res.bootstrap(5, seed=1, statistic=lambda each: each.llf)))[1]


def stop_converging(monkeypatch):
    refine = gaussian_model.refine
    monkeypatch.setattr(gaussian_model, "refine", lambda *args: replace(refine(*args), converged=np.array([False])))


def test_no_convergence_warns(monkeypatch):
    stop_converging(monkeypatch)
    res, given = messages(lambda: linmix.fit(FORMULA, SLEEP))
    assert given == list(res.notes) == ["The fit did not converge: these numbers may not be the optimum."]
    gaps = SLEEP.assign(y=SLEEP.Reaction.mask(SLEEP.index == 3))
    _, given = messages(lambda: linmix.fit_many("~ Days + (1 | Subject)", gaps, ["Reaction", "y"]))
    assert given == ["The fits of 'y' did not converge: see `status`."]


def test_a_refit_that_does_not_converge_warns(monkeypatch):
    res, flat = linmix.fit(FORMULA, SLEEP), linmix.fit("Reaction ~ (Days | Subject)", SLEEP, reml=False)
    stop_converging(monkeypatch)
    expected = [f"The refit of {FORMULA!r} by ML did not converge: the table may be wrong."]
    assert messages(lambda: linmix.compare(flat, res))[1] == messages(lambda: linmix.table(flat, res))[1] == expected
    _, given = messages(res.ranova)
    assert given == ["The refits without 'Days in (Days | Subject)' did not converge: their rows may be wrong."]


def test_a_prediction_that_is_not_estimable_warns():
    res = linmix.fit("Reaction ~ Days + twice", SLEEP.assign(twice=2 * SLEEP.Days))
    (given,) = messages(lambda: res.predict({"Days": [1], "twice": [0]}))[1]
    assert "not estimable" in given


@pytest.mark.filterwarnings("error::linmix.FitWarning")
def test_a_sound_fit_is_silent_even_if_it_is_singular(load):
    assert not linmix.fit(FORMULA, SLEEP).notes
    assert "singular" in linmix.fit("Yield ~ (1 | Batch)", load("Dyestuff2")).notes[0]
