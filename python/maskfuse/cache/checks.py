"""What only Python can refuse of a call to a cache."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from maskfuse import _bridge
from maskfuse._arrays import is_tensor, mixed_kinds


def readiness(like: Any) -> Callable[[Any, Any], bool]:
    """A quick test that two arrays may go straight to a cache of arrays like this one."""
    if is_tensor(like):
        return _bridge.need_no_care
    if like is None:
        return lambda *_: False
    return lambda one, other: type(one) is type(other) is np.ndarray


def checked(call: str, names: str, like: Any, *arrays: Any) -> Sequence[Any]:
    """The arrays as autocast gives them. Refuses a mix of kinds, a gradient and a trace."""
    refuse_tracing(call)
    everything = arrays if like is None else (*arrays, like)
    if all(isinstance(array, np.ndarray) for array in everything):
        return arrays
    if not all(map(is_tensor, everything)):
        raise mixed_kinds(call, names, everything)
    refuse_gradient(call, *arrays)
    cast: Sequence[Any] = _bridge.autocast(*arrays)
    return cast


def checked_queries(call: str, like: Any, q: Any) -> tuple[Any, Any]:
    """q, and any dtype that autocast wants of the result. Pages are read in their own dtype."""
    (cast,) = checked(call, "q and what the cache holds", like, q)
    if is_tensor(like) and like.dtype != cast.dtype == _bridge.autocast(like)[0].dtype:
        return q.to(like.dtype), cast.dtype
    return cast, None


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
