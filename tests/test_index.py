"""Each call in the tables of the manual's first page works as it is printed, on simulated data."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import linmix

PAGE = (Path(__file__).parent.parent / "docs" / "index.md").read_text(encoding="utf-8")
CELLS = re.findall(r"^\| .* \| (`.*`) \|$", PAGE, re.MULTILINE)
CALLS = [call.replace("\\|", "|") for cell in CELLS for call in re.findall(r"`([^`]+)`", cell)]


@pytest.fixture(scope="module")
def names():
    """Twenty-four subjects at four times, under each name that a kind of study has for them."""
    rng = np.random.default_rng(1)
    subject, time = np.divmod(np.arange(96), 4)
    y = 2 * rng.normal(size=24)[subject] + rng.normal(size=24)[subject] * time / 2 + rng.normal(size=96)
    half, when = np.array(["a", "b"])[subject % 2], np.array(list("pqrs"))[time]
    d = pd.DataFrame(
        dict.fromkeys(["id", "classroom", "animal", "study", "part", "row"], subject)
        | dict.fromkeys(["treatment", "group", "arm", "sequence", "a"], half)
        | dict.fromkeys(["visit", "period", "item", "operator", "b"], when)
        | {"y": y, "auc": np.exp(y), "correct": y > 0, "time": time, "col": time}
        | {"school": subject // 4, "block": subject // 2, "variety": rng.permutation(subject)}
        | {name: rng.uniform(1, 2, 96) for name in ("x", "baseline", "v")}
        | {"drug": rng.choice(["test", "reference"], 96)}
    )
    parents = pd.DataFrame({"animal": range(24), "sire": np.arange(24) // 4 + 100, "dam": np.arange(24) + 200})
    small, large = (linmix.fit(f"y ~ {terms} + (1 | id)", d) for terms in ("1", "treatment"))
    return {
        **{"linmix": linmix, "fit": linmix.fit, "aov": linmix.aov, "res": large, "res1": small, "res2": large},
        **{"d": d, "new": d.head(), "Y": d[["y", "baseline"]], "parents": parents},
    }


def test_the_calls_were_read():
    assert len(CALLS) > 20


@pytest.mark.filterwarnings("error::linmix.FitWarning")
@pytest.mark.parametrize("call", CALLS)
def test_a_call_runs_and_prints(call, names):
    plt.switch_backend("Agg")
    assert str(eval(call, dict(names)))
    plt.close("all")
