"""Nothing public goes without a test on every kind of model."""

from importlib import import_module

import pytest

import linmix
from linmix.results.means import Means
from tests.combinations import test_estimates, test_families

CALLS = {name for name in dir(linmix.Results) if not name.startswith("_")} | {"compare", "table", "fit_many"}


def names_tested_in(*modules):
    names = (name for module in modules for name in vars(import_module(f"tests.combinations.test_{module}")))
    return {name.removeprefix("test_") for name in names if name.startswith("test_")}


@pytest.mark.parametrize(
    ("modules", "otherwise"),
    [
        (
            ["estimates", "inference", "model_matrix", "predictions", "reports"],
            [*test_estimates.ATTRIBUTES, *test_estimates.SUMS_OF_SQUARES],
        ),
        (["families"], [*test_families.ATTRIBUTES, *test_families.OF_LINEAR_FITS, *test_families.OF_NORMAL_RESIDUALS]),
    ],
)
def test_everything_public_has_a_test_of_its_name(modules, otherwise):
    assert CALLS - names_tested_in(*modules) - set(otherwise) == set()


def test_every_call_on_means_has_a_test_of_its_name():
    """The unit of `effect_size` comes from the oracle, so it is tested beside `emmeans`."""
    calls = {name for name, value in vars(Means).items() if callable(value) and not name.startswith("_")}
    assert calls - names_tested_in("follow_up") == {"effect_size"}
