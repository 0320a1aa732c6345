"""The machine and the settings that a run's figures belong to."""

import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import maskfuse as mf
from maskfuse import _native
from maskfuse._extras import require
from maskfuse.tools.bench.problem import installed


def use_threads(threads: int | None) -> None:
    """Gives maskfuse and PyTorch the same count. The other peers take it from maskfuse."""
    torch = require("torch", "bench") if installed("torch") else None
    mf.set_num_threads(mf.get_num_threads() if threads is None else threads)
    if torch:
        torch.set_num_threads(mf.get_num_threads())


def describe() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    packages = filter(installed, ("numpy", "torch", "onnxruntime", "openvino"))
    return {
        "cpu": models[0] if models else platform.machine(),
        "simd": _native.simd_target(),
        "threads": mf.get_num_threads(),
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }


def summary(machine: dict[str, Any]) -> str:
    """One line for what `describe` gave."""
    versions = ", ".join(map(" ".join, machine["versions"].items()))
    return f"{machine['cpu']}, {machine['simd']}, {machine['threads']} threads; {versions}"
