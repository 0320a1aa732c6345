"""What a cache refuses before its native index sees a call."""

import sys
from typing import Any

import numpy as np

from maskfuse import _bridge
from maskfuse._arrays import is_tensor, mixed_kinds
from maskfuse._tracing import tracing


def checked_tokens(call: str, k: Any, v: Any, held: tuple[Any, ...]) -> Any:
    """k and v as they are to be stored, beside the arrays that the cache holds."""
    model = held[0] if held else k
    if is_tensor(k) and is_tensor(v) and is_tensor(model):
        refuse_gradient(call, k, v)
        return _bridge.autocast(k, v)
    if not all(isinstance(array, np.ndarray) for array in (k, v, model)):
        raise mixed_kinds(call, "k, v and what the cache holds", (k, v, *held[:1]))
    return k, v


def refuse_gradient(call: str, *arrays: Any) -> None:
    for array in arrays:
        if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
            raise ValueError(
                f"{call}: an input needs a gradient, which a cache cannot give; decode under "
                "torch.no_grad(), and train with attention"
            )


def refuse_recording(call: str) -> None:
    """The lengths live on the host, so a recording would replay one step for ever."""
    torch = sys.modules.get("torch")
    if torch is None or torch.compiler.is_dynamo_compiling():  # It runs the call between graphs.
        return
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        recording = "captured in a CUDA graph"
    elif tracing() and _is_traced(torch):
        recording = "traced into a graph"
    else:
        return
    raise RuntimeError(
        f"{call}: a cache cannot be {recording}, since a replay would not advance it; call the "
        "cache outside the graph"
    )


def _is_traced(torch: Any) -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return torch.jit.is_tracing() or torch.compiler.is_exporting() or get_proxy_mode() is not None
