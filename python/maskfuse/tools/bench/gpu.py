"""The suites that run on a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from maskfuse import _native
from maskfuse._extras import require
from maskfuse.tools.bench import peers, sweep
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.tables import attention_suite
from maskfuse.tools.bench.untuned import drawn_for_gpu
from maskfuse.tools.bench.workloads import Workload

_workload = partial(Workload, dtype="bfloat16", device="cuda", clock="device")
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

_long = partial(_workload, batch=1, heads=16, queries=16384, keys=16384, head_size=128)
PATTERNS = (
    _long("image", "13 × 13 of a square"),
    _long("answers", "answers to a prompt"),
    _long("diffusion", "block diffusion"),
    _long("sinks", "window | sink tokens"),
    _long("dilated", "128 keys, 8 apart"),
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
    return _suite("Device time of forward", settings.pick(GPU_TABLE), settings)


def backward(settings: Settings) -> Suite:
    return _suite("Device time of forward + backward", _training(GPU_TABLE, settings), settings)


def steps(settings: Settings) -> Suite:
    """What a training loop waits for. Only masks of lengths or documents change at each step."""
    workloads = [
        replace(w, clock="wall", fresh_mask="padding" in w.mask or "documents" in w.mask)
        for w in _training(GPU_TABLE, settings)
    ]
    return _suite("Wall time of forward + backward, with new masks", workloads, settings)


def patterns(settings: Settings) -> Suite:
    return _suite("Device time of forward under patterns", settings.pick(PATTERNS), settings)


def patterns_backward(settings: Settings) -> Suite:
    title = "Device time of forward + backward under patterns"
    return _suite(title, _training(PATTERNS, settings), settings)


def others(settings: Settings) -> Suite:
    title = "Device time of forward + backward of other calls"
    return _suite(title, _training(OTHER_CALLS, settings), settings, ("sdpa", *peers.GPU_PEERS))


def untuned(settings: Settings) -> Suite:
    title = f"Wall time in the sweep of seed {settings.seed}, on {gpu_name()}"
    return sweep.sweep_of(title, drawn_for_gpu, ("sdpa", *peers.GPU_PEERS), settings)


def _training(table: Sequence[Workload], settings: Settings) -> list[Workload]:
    return [replace(w, backward=True) for w in settings.pick(table) if w.name != "decode"]


def _suite(
    title: str, rows: list[Workload], settings: Settings, usual: Sequence[str] = peers.GPU_PEERS
) -> Suite:
    title = f"{title}, on {gpu_name()}"
    suite = attention_suite(title, rows, peers.choose(settings.peers, usual), settings)
    return replace(suite, rate="TFLOP/s")


def gpu_name() -> str:
    torch = require("torch", "bench")
    if not (_native.has_cuda and torch.cuda.is_available()):
        raise ValueError("the GPU suites need a GPU, and maskfuse built with MASKFUSE_CUDA=ON")
    return str(torch.cuda.get_device_name())
