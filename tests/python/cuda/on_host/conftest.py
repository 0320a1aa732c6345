import pytest

from on_host import StandIn
from problems import Problem


@pytest.fixture(params=["sm90", "plain"])
def family(request):
    return request.param


@pytest.fixture
def gpu(family):
    return StandIn(family)


@pytest.fixture
def device(gpu, monkeypatch):
    """Sends the problems of a guarantee test to the stand-in."""
    monkeypatch.setattr(Problem, "run", lambda problem, _, **how: gpu.run(problem, **how))
    return "cpu"
