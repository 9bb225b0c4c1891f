"""Runs every test that takes `kind` on every public filter.

A test marked ``part(name)`` skips the classes that list that name in `exempt`. One marked
``only(where=predicate)`` is for the classes that the predicate accepts.
"""

import pytest

from tests.contract.filters import FILTERS


def pytest_generate_tests(metafunc):
    if "kind" not in metafunc.fixturenames:
        return
    predicates = [mark.kwargs["where"] for mark in metafunc.definition.iter_markers("only")]
    kinds = [kind for kind in FILTERS if all(accepts(kind) for accepts in predicates)]
    metafunc.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


@pytest.fixture(autouse=True)
def skip_exempt(request):
    if "kind" in request.fixturenames:
        exempt = request.getfixturevalue("kind").exempt
        for mark in request.node.iter_markers("part"):
            if reason := exempt.get(mark.args[0]):
                pytest.skip(reason)
