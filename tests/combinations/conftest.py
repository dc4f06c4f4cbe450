"""A test that takes `case` runs on every kind of linear model."""

import pytest

from tests.combinations.cases import KINDS, case_of


@pytest.fixture(params=KINDS)
def case(request):
    return case_of(*KINDS[request.param])
