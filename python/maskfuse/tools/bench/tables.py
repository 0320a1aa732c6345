"""The suites that run the fixed CPU tables."""

from dataclasses import replace
from functools import partial

from maskfuse._extras import require
from maskfuse.tools.bench import peers
from maskfuse.tools.bench.measure import attention_row, mask_row
from maskfuse.tools.bench.memory import memory_row
from maskfuse.tools.bench.problem import DROPOUT, runnable
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.workloads import CPU_TABLE, GRID_TABLE, Workload


def forward(settings: Settings) -> Suite:
    return attention_suite(
        "Forward", forward_table(settings), peers.choose(settings.peers), settings
    )


def backward(settings: Settings) -> Suite:
    names = training_peers(settings)
    return attention_suite("Forward + backward", training_table(settings), names, settings)


def dropout(settings: Settings) -> Suite:
    workloads = [replace(w, option="dropout") for w in training_table(settings)]
    title = f"Forward + backward with dropout {DROPOUT}"
    return attention_suite(title, workloads, training_peers(settings), settings)


def float64(settings: Settings) -> Suite:
    singles = [w for w in forward_table(settings) if w.dtype == "float32"]
    workloads = [replace(w, dtype="float64") for w in singles]
    return attention_suite("Forward in float64", workloads, training_peers(settings), settings)


def grids(settings: Settings) -> Suite:
    title = "Forward on scattered keys"
    return attention_suite(title, settings.pick(GRID_TABLE), peers.choose(settings.peers), settings)


def grids_backward(settings: Settings) -> Suite:
    workloads = [replace(w, backward=True) for w in settings.pick(GRID_TABLE)]
    title = "Forward + backward on scattered keys"
    return attention_suite(title, workloads, training_peers(settings), settings)


def masks(settings: Settings) -> Suite:
    names = [name for name in peers.choose(settings.peers) if name in ("sdpa", "flex", "formula")]
    masked = [w for w in forward_table(settings) if w.mask != "none"]
    rows = {w.name: partial(mask_row, w, names, settings.seconds) for w in masked}
    return Suite("Building and planning the mask", names, rows, rate=None)


def memory(settings: Settings) -> Suite:
    names = training_peers(settings)
    # The tiny workload takes a few pages, so its ratio would be noise.
    large = [w for w in training_table(settings) if w.name != "tiny"]
    rows = {w.name: partial(memory_row, w, names) for w in large}
    title = "Peak memory of forward + backward, with the mask and results, beyond the inputs"
    return Suite(title, names, rows, unit="MiB", rate=None)


def attention_suite(
    title: str, workloads: list[Workload], peer_names: list[str], settings: Settings
) -> Suite:
    rows = {w.name: partial(attention_row, w, peer_names, settings.seconds) for w in workloads}
    return Suite(title, peer_names, rows)


def forward_table(settings: Settings) -> list[Workload]:
    return list(filter(runnable, settings.pick(CPU_TABLE)))


def training_table(settings: Settings) -> list[Workload]:
    return [replace(w, backward=True) for w in forward_table(settings) if w.name != "decode"]


def training_peers(settings: Settings) -> list[str]:
    """Neither FlexAttention nor ONNX Runtime has a backward on a CPU."""
    require("torch", "bench")
    return [name for name in peers.choose(settings.peers) if name in ("sdpa", "formula")]
