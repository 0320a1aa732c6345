"""PyTorch's stream and allocator, as calls on a GPU take them. Nothing here imports torch."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def holds(array: Any) -> bool:
    """Whether it is a CUDA tensor."""
    return getattr(array, "is_cuda", False)


def context(like: Any, seed: Any = None) -> tuple[int, Callable[[int], Any], bool, int]:
    """For `like`'s device. A seed that is there too is read by the kernels, when they run."""
    torch, device = sys.modules["torch"], like.get_device()
    return (
        torch._C._cuda_getCurrentRawStream(device),
        _allocator(device),
        torch._C._get_deterministic_algorithms(),
        seed.data_ptr() if seed is not None and holds(seed) else 0,
    )


@functools.cache
def _allocator(device: int) -> Callable[[int], Any]:
    # A storage, because under deterministic algorithms `torch.empty` fills what it allocates.
    torch = sys.modules["torch"]
    return functools.partial(torch.UntypedStorage, device=torch.device("cuda", device))
