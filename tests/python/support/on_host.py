"""The CUDA kernels on the host, by way of the stand-in in tests/cuda_on_host."""

import os
from unittest import mock

import cuda_on_host  # `make module` builds it.
import torch

from maskfuse import _native
from problems import LAYOUTS

MOST_DECODED_QUERIES = 16
KERNELS = {  # Forward's and backward's.
    "sm90-trial": ("forward_kernel", "backward_kernel"),
    "sm90": ("forward_kernel", "backward_kernel"),
    "sm80": ("attend_in_warps", "differentiate_in_warps"),
    "plain": ("attend", "row_gradients"),
}


def unwritten(shape, dtype):
    return torch.full(tuple(shape), torch.nan, dtype=dtype)


def wide(dtype):
    return torch.promote_types(dtype, torch.float32)


class StandIn:
    """Each call runs its warps in a new order, and asserts that it took the kernels of `family`."""

    def __init__(self, family):
        self.family = family
        self.capability = 90 if family.startswith("sm90") else 80
        self.request = f"cuda-{family}"
        self.kernels = KERNELS[family]
        self.deterministic = True
        self.multiprocessors = 2
        self.mistakes = {}
        self.calls = 0
        self.launches = []

    def call(self, function, *arguments, kernels):
        self.calls += 1
        mistake = self.mistakes.get(function.__name__, ("", -1))
        cuda_on_host.configure(self.calls, self.multiprocessors, self.capability, *mistake)
        cuda_on_host.take_launches()
        with mock.patch.dict(os.environ, MASKFUSE_CUDA_KERNEL=self.request):
            result = function(*arguments)
        launches = cuda_on_host.take_launches()
        assert not launches if cuda_on_host.is_capturing() else kernels <= set(launches), launches
        self.launches += launches
        return result

    def scan(self, array):
        return self.call(cuda_on_host.scan, array, kernels={"scan_row"})

    def scan_bias(self, **arrays):
        return self.call(cuda_on_host.scan_bias, arrays, kernels={"scan_bias_row"})

    def run(self, problem, _device=None, *, backward=True, mask=None, upstream=None, **more):
        """What `Problem.run` gives. `mask` is a native one, and `more` are arrays of the call.

        `upstream` takes the place of forward's results in backward.
        """
        names = ("q", "k", "v", "d_out")
        call = {
            name: LAYOUTS[layout](getattr(problem, name))
            for name, layout in zip(names, problem.layouts, strict=True)
        }
        call |= problem.options | more | {"deterministic": self.deterministic}
        mask = native(problem.mask) if mask is None else mask
        dtype = problem.q.dtype

        results = {
            "out": unwritten(problem.d_out.shape, dtype),
            "lse": unwritten(problem.shape[:3], wide(dtype)),
        }
        kernels = {self.kernels[0]}
        if self.family != "plain" and problem.shape[2] <= MOST_DECODED_QUERIES:
            kernels.add("join_parts")
        self.call(cuda_on_host.forward, mask, call | results, kernels=kernels)
        if not backward:
            return results

        results |= upstream or {}
        inputs = {name: getattr(problem, name) for name in "qkv"}
        inputs |= {name: call[name] for name in ("bias", "sinks") if name in call}
        for name, x in inputs.items():
            results[f"d_{name}"] = unwritten(x.shape, dtype if name in "qkv" else wide(dtype))
        if problem.d_lse is not None:
            call["d_lse"] = problem.d_lse.to(wide(dtype))
        self.call(cuda_on_host.backward, mask, call | results, kernels={self.kernels[1]})
        return results | {f"d_{n}": results[f"d_{n}"].to(x.dtype) for n, x in inputs.items()}

    def weights(self, problem):
        result = unwritten(problem.shape, problem.q.dtype)
        call = problem.options | {"q": problem.q, "k": problem.k, "weights": result}
        self.call(cuda_on_host.weights, native(problem.mask), call, kernels={"weigh"})
        return result

    def explain(self, problem, mask):
        """The kernel's name, the visible pairs and the computed ones."""
        call = {name: getattr(problem, name) for name in "qkv"}
        return self.call(cuda_on_host.explain, mask, call, kernels=set())

    def merge(self, outs, lses):
        results = [unwritten(x.shape, x.dtype) for x in (outs[0], lses[0])]
        self.call(cuda_on_host.merge, outs, lses, *results, kernels={"merge_row"})
        return results


def captured(step):
    cuda_on_host.begin_capture()
    try:
        results = step()
    finally:
        graph = cuda_on_host.end_capture()
    return graph, results


def native(mask):
    return _native.Mask() if mask is None else mask._native
