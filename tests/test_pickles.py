"""A pickle holds the rows and the estimates, and says which version wrote it."""

import copy
import pickle
import pickletools
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linmix

SLEEP = linmix.datasets.load("sleepstudy").assign(half=lambda data: np.where(data.Days < 5, "first", "second"))
FORMULA = "Reaction ~ half + (Days | Subject)"
SAVED = {
    "Results": lambda: linmix.fit(FORMULA, SLEEP),
    "Model": lambda: linmix.Model(FORMULA, SLEEP),
    "Bootstrap": lambda: linmix.fit(FORMULA, SLEEP).bootstrap(3, seed=1),
    "Means": lambda: linmix.fit(FORMULA, SLEEP).emmeans("half"),
    "Contrasts": lambda: linmix.fit(FORMULA, SLEEP).emmeans("half").pairs(),
    "ManyResults": lambda: linmix.fit_many("~ half + (1 | Subject)", SLEEP, ["Reaction"]),
}


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


def test_the_version_is_the_distributions():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))
    assert linmix.__version__ == project["project"]["version"]


@pytest.mark.parametrize("name", SAVED)
def test_another_version_is_named_before_any_class_is_looked_up(name, monkeypatch):
    saved, current = SAVED[name](), linmix.__version__
    assert type(reloaded(saved)) is type(copy.copy(saved)) is type(copy.deepcopy(saved)) is type(saved)
    with monkeypatch.context() as patch:
        patch.setattr(linmix, "__version__", "9.1.0")
        stored = pickle.dumps(saved, protocol=2)
    for module in (b"results", b"model", b"inference", b"many", b"design"):
        stored = stored.replace(b"linmix." + module, b"linmix.gone")
    assert "linmix.gone" in [str(text)[:11] for _, text, _ in pickletools.genops(stored)]
    with pytest.raises(linmix.InputError, match=f"from linmix 9.1.0 cannot be loaded by linmix {current}"):
        pickle.loads(stored)


def test_a_pickle_that_records_no_version_is_refused():
    start_of_pickle = b"\x80\x02clinmix.results\nResults\n)\x81clinmix.gone\nFitted\n"
    with pytest.raises(linmix.InputError, match=r"from linmix 0\.1\.0 cannot be loaded"):
        pickle.loads(start_of_pickle)


@pytest.mark.parametrize("options", [{}, {"variance": "~ x"}])
def test_a_pickle_is_about_as_large_as_the_data(options):
    rng, n = np.random.default_rng(0), 6000
    data = pd.DataFrame(
        {"x": rng.normal(size=n), **{f: rng.integers(m, size=n) for f, m in zip("abf", (600, 150, 12), strict=False)}}
    )
    data["y"] = rng.normal(size=n) + rng.normal(size=600)[data.a] + rng.normal(size=150)[data.b]
    res = linmix.fit("y ~ x + factor(f) + (1 | a) + (1 | b)", data, **options)
    fresh, text, means = len(pickle.dumps(res)), str(res), res.emmeans("f")
    assert len(pickle.dumps(res)) < 1.05 * fresh < 2 * data.memory_usage().sum()
    assert len(pickle.dumps(means)) < 1.2 * fresh
    assert str(reloaded(reloaded(res))) == text
    assert_frame_equal(reloaded(means).pairs().table, means.pairs().table)


@pytest.mark.parametrize("reml", [True, False])
def test_a_fit_with_a_tiny_sigma_keeps_its_digits(reml):
    rng, g = np.random.default_rng(1), np.arange(60) // 5
    res = linmix.fit("y ~ (1 | g)", {"y": rng.normal(size=12)[g] + 1e-8 * rng.normal(size=60), "g": g}, reml=reml)
    loaded = reloaded(res)
    assert_allclose([loaded.sigma, loaded.llf, *loaded.bse], [res.sigma, res.llf, *res.bse], rtol=1e-12)


def test_a_replicate_of_the_bootstrap_can_be_saved():
    def difference(replicate):
        return reloaded(replicate).llf - replicate.llf

    assert_allclose(linmix.fit(FORMULA, SLEEP).bootstrap(3, seed=1, statistic=difference).statistic, 0, atol=1e-8)
