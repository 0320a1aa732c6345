"""The libraries that maskfuse is timed against. Each module offers every fair form that it has."""

import importlib
from collections.abc import Iterable
from typing import NamedTuple

from maskfuse._extras import require
from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem, installed


class Peer(NamedTuple):
    module: str  # Has `forms(problem)`, and `mask_forms(problem)` if it builds a mask of its own.
    packages: tuple[str, ...]
    devices: tuple[str, ...] = ("cpu", "cuda")


PEERS = {
    "sdpa": Peer("sdpa", ("torch",)),
    "flex": Peer("flex", ("torch",)),
    "flex128": Peer("flex128", ("torch",)),
    "fa4": Peer("fa4", ("torch", "flash_attn"), ("cuda",)),
    "cudnn": Peer("cudnn", ("torch",), ("cuda",)),
    "varlen": Peer("varlen", ("torch",), ("cuda",)),
    "ort": Peer("ort", ("onnx", "onnxruntime"), ("cpu",)),
    "openvino": Peer("openvino", ("openvino",), ("cpu",)),
    "formula": Peer("formula", ()),
}
CPU_PEERS = ("sdpa", "flex", "ort", "openvino")
GPU_PEERS = ("fa4", "cudnn", "flex", "varlen")


def choose(asked: Iterable[str] | None, usual: Iterable[str] = CPU_PEERS) -> list[str]:
    """The peers asked for, else the usual ones that are installed, else the plain formula."""
    if asked is None:
        return [name for name in usual if installed(*PEERS[name].packages)] or ["formula"]
    for name in asked:
        if name not in PEERS:
            raise ValueError(f"there is no peer {name!r}; choose from {', '.join(PEERS)} or none")
        for package in PEERS[name].packages:
            require(package, "bench")
    return list(asked)


def offers(names: Iterable[str], problem: Problem, kind: str = "forms") -> dict[str, Forms]:
    """Each peer's `forms` or `mask_forms` for the problem, without the peers that have none."""
    names = [name for name in names if problem.workload.device in PEERS[name].devices]
    modules = {name: importlib.import_module(f"{__name__}.{PEERS[name].module}") for name in names}
    found = {name: getattr(m, kind)(problem) for name, m in modules.items() if hasattr(m, kind)}
    return {name: forms for name, forms in found.items() if forms}
