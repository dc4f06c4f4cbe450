"""What all tests share: the data sets, and property tests that draw the same examples in every run."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from linmix import datasets

settings.register_profile("linmix", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("linmix")


def load(name):
    """A fresh copy of a data set from `linmix.datasets` or tests/data. Import it, or ask for the fixture."""
    if name in datasets.NAMES:
        return datasets.load(name)
    return pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")


@pytest.fixture(scope="session", name="load")
def load_fixture():
    return load
