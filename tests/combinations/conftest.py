"""A test that takes `any_case` runs on every kind of model, and one that takes `case` on every Gaussian kind."""

from functools import cache

import pytest

from tests.combinations.cases import KINDS, MODELS, Case

case_of = cache(Case)


@pytest.fixture(params=KINDS)
def any_case(request):
    return case_of(*KINDS[request.param])


@pytest.fixture(params=[kind for kind, (model, _) in KINDS.items() if "family" not in MODELS[model][2]])
def case(request):
    return case_of(*KINDS[request.param])
