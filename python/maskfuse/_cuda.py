"""PyTorch's stream and allocator, as calls on a GPU take them. Nothing here imports torch."""

from typing import Any

from maskfuse import _bridge


def holds(array: Any) -> bool:
    """Whether it is a CUDA tensor."""
    return getattr(array, "is_cuda", False)


def context(like: Any, seed: Any = None) -> Any:
    """For `like`'s device. A seed that is there too is read by the kernels, when they run."""
    return *_bridge.cuda_context(like.get_device()), seed.data_ptr() if holds(seed) else 0
