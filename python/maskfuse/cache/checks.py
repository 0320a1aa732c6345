"""What only Python can refuse of a call to a cache."""

import sys
from typing import Any

import numpy as np

from maskfuse import _bridge
from maskfuse._arrays import is_tensor, mixed_kinds


def are_tensors(call: str, names: str, *arrays: Any) -> bool:
    """Refuses a mix of kinds, and tensors that need a gradient."""
    if isinstance(arrays[0], np.ndarray):
        kind = np.ndarray
    elif is_tensor(arrays[0]):
        kind = sys.modules["torch"].Tensor
    else:
        raise mixed_kinds(call, names, arrays)
    for array in arrays:
        if not isinstance(array, kind):
            raise mixed_kinds(call, names, arrays)
    if kind is np.ndarray:
        return False
    refuse_gradient(call, *arrays)
    return True


def refuse_gradient(call: str, *arrays: Any) -> None:
    for array in arrays:
        if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
            raise ValueError(
                f"{call}: an input needs a gradient, which a cache cannot give; decode under "
                "torch.no_grad(), and train with attention"
            )


def refuse_tracing(call: str) -> None:
    """A traced graph holds only PyTorch's operators. Dynamo runs the call between its graphs."""
    if not _bridge.tracing():
        return
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    torch = sys.modules["torch"]
    if not torch.compiler.is_dynamo_compiling() and (
        torch.jit.is_tracing() or torch.compiler.is_exporting() or get_proxy_mode() is not None
    ):
        raise RuntimeError(
            f"{call}: a cache cannot be traced into a graph, since a replay would not advance it; "
            "call the cache outside the graph"
        )


def refuse_recording(call: str, like: Any) -> None:
    """For the changes that the host makes, which a CUDA graph would leave out."""
    refuse_tracing(call)
    if getattr(like, "is_cuda", False) and sys.modules["torch"].cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{call}: only append and attend can be captured in a CUDA graph; make this call "
            "between replays"
        )
