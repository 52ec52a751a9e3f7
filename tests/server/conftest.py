import pytest

from tools.seeded import FIXTURE
from tools.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so a test may assume nothing of its cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GANDER_CACHE", str(tmp_path_factory.mktemp("prepared")))
        started = Server(FIXTURE, "--name", "goose", "--threads", 1, "--context", 30000)
    with started:
        yield started


def serve(*options, model=FIXTURE):
    return Server(model, "--threads", 1, *options)
