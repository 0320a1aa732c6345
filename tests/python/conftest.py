import pytest
import torch

import maskfuse as mf
from maskfuse import _native, _threads
from problems import random_problem


def pytest_addoption(parser):
    parser.addoption(
        "--seeds", default="0:70", help="FIRST:END, the seeds of the random attention problems"
    )


def back_ends():
    """Each SIMD target that this machine runs, and CUDA if it has a GPU, whatever was built."""
    cuda = ["cuda"] if torch.cuda.is_available() else []
    return [*(name for name in _native.simd_targets() if not name.endswith("_MODEL")), *cuda]


def pytest_generate_tests(metafunc):
    if "problem" in metafunc.fixturenames:
        seeds = range(*map(int, metafunc.config.getoption("seeds").split(":")))
        metafunc.parametrize("problem", seeds, indirect=True, scope="module", ids="seed{}".format)


@pytest.fixture(scope="module")
def problem(request):
    return random_problem(request.param)


@pytest.fixture
def use_target():
    """`set_simd_target`, undone after the test."""
    before = _native.simd_target()
    yield _native.set_simd_target
    _native.set_simd_target(before)


@pytest.fixture(params=back_ends())
def device(request, use_target):
    """Runs the test on every back end, and gives the device that its tensors belong on."""
    if request.param == "cuda":
        return "cuda"
    use_target(request.param)
    return "cpu"


@pytest.fixture
def set_threads(monkeypatch):
    """`set_num_threads`, undone after the test."""
    monkeypatch.setattr(_threads, "_chosen", _threads._chosen)
    before = _native.get_num_threads()
    yield mf.set_num_threads
    _native.set_num_threads(before)


@pytest.fixture
def deterministic(device):
    """A GPU's backward pass repeats its bits only on request."""
    if device == "cuda":
        torch.use_deterministic_algorithms(True)
    yield
    if device == "cuda":
        torch.use_deterministic_algorithms(False)
