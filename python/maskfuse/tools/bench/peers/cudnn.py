"""cuDNN's fused attention, through PyTorch's `scaled_dot_product_attention`."""

from collections.abc import Callable
from functools import partial

from torch.nn.attention import SDPBackend, sdpa_kernel

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.peers import sdpa
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call


def forms(problem: Problem) -> Forms:
    return {name: partial(_on_cudnn, set_up) for name, set_up in sdpa.forms(problem).items()}


def _on_cudnn(set_up: Callable[[], Call]) -> Call:
    call = set_up()

    def run() -> object:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return call()

    return run
