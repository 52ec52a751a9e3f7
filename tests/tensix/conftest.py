import pytest
from gander.tensix import Simulator

from tests.tensix.transports import Threads

TRANSPORTS = {"threads": Threads, "simulator": Simulator}


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    """A class that takes a number of cores."""
    return TRANSPORTS[request.param]


def pytest_collection_modifyitems(items):
    """Host threads are quick, so `slow` only makes a test long in the simulator."""
    for item in items:
        if item.get_closest_marker("slow") and item.callspec.params["transport"] == "simulator":
            item.add_marker("long")
