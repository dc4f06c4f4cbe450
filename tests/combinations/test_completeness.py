"""Nothing public goes without a test on every kind of model."""

from importlib import import_module
from pathlib import Path

import linmix
from tests.combinations.test_estimates import ATTRIBUTES, SUMS_OF_SQUARES


def test_everything_public_has_a_test_of_its_name():
    modules = [import_module(f"tests.combinations.{path.stem}") for path in Path(__file__).parent.glob("test_*.py")]
    tested = {name.removeprefix("test_") for module in modules for name in vars(module) if name.startswith("test_")}
    public = {name for name in dir(linmix.Results) if not name.startswith("_")} | {"compare", "table", "fit_many"}
    assert public - tested - {*ATTRIBUTES, *SUMS_OF_SQUARES} == set()
