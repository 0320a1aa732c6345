"""The GPU table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from maskfuse import _native
from maskfuse._extras import require
from maskfuse.tools.bench import peers
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.tables import attention_suite
from maskfuse.tools.bench.workloads import Workload

_PEERS = ("cudnn", "flex", "varlen")

_workload = partial(Workload, dtype="bfloat16", device="cuda")
GPU_TABLE = (
    _workload("unmasked", "none", 2, 16, 8192, 8192, 128),
    _workload("causal", "causal", 2, 16, 8192, 8192, 128),
    _workload("encoder", "padding, rows too", 64, 12, 512, 512, 64),
    _workload("decoder", "causal & padding, rows too", 16, 32, 2048, 2048, 128, group=4),
    _workload("cross", "padding", 64, 16, 256, 1024, 64),
    _workload("window", "causal window", 1, 32, 16384, 16384, 128, group=4),
    _workload("packed", "causal & documents", 1, 16, 16384, 16384, 128),
    _workload("prefix", "causal | prefix", 8, 16, 4096, 4096, 128),
    _workload("dense-array", "causal & left padding", 16, 16, 2048, 2048, 64, as_array=True),
    _workload("decode", "left padding", 32, 32, 1, 8192, 128, group=4),
)

_padded = partial(
    _workload, mask="causal & padding, rows too", batch=8, heads=16, queries=2048, keys=2048
)
OTHER_CALLS = (
    _padded("odd sizes", queries=2003, keys=2003, head_size=80, layout="BLHD", dtype="float16"),
    *(
        _padded(o, head_size=128, option=o)
        for o in ("dropout", "alibi", "sinks", "softcap", "bias")
    ),
    _padded("head size 256", head_size=256),
    _padded("float32", head_size=64, dtype="float32"),
)


def forward(settings: Settings) -> Suite:
    return _suite("Forward in bfloat16", settings.pick(GPU_TABLE), settings)


def backward(settings: Settings) -> Suite:
    workloads = [replace(w, backward=True) for w in settings.pick(GPU_TABLE) if w.name != "decode"]
    return _suite("Forward + backward in bfloat16", workloads, settings)


def others(settings: Settings) -> Suite:
    workloads = [replace(w, backward=True) for w in settings.pick(OTHER_CALLS)]
    return _suite("Forward + backward of other calls", workloads, settings, ("sdpa",))


def _suite(
    title: str, workloads: list[Workload], settings: Settings, usual: Sequence[str] = _PEERS
) -> Suite:
    torch = require("torch", "bench")
    if not (_native.has_cuda and torch.cuda.is_available()):
        raise ValueError("the GPU suites need a GPU, and maskfuse built with MASKFUSE_CUDA=ON")
    title = f"{title}, on {torch.cuda.get_device_name()}"
    suite = attention_suite(title, workloads, peers.choose(settings.peers, usual), settings)
    return replace(suite, rate="TFLOP/s")
