"""Memory for large results, used again once they are freed.

`malloc` does this itself below 32 MiB. Above, every result would be new pages for the system to
clear, which under a sparse mask takes a sixth as long as the attention.
"""

import mmap
import sys
import weakref
from typing import Any

import numpy as np

from maskfuse import _native
from maskfuse._arrays import is_plain_on_host

_LEAST_BYTES = 32 << 20
_MOST_IDLE_BYTES = 512 << 20

# By id, oldest first. Any thread may free a result at any time, so each change is one dict call.
_idle: dict[int, mmap.mmap] = {}


def recycled(result: Any) -> Any:
    """Stands in for a new, dense array: in recycled memory, if it is large and on the host."""
    is_numpy = isinstance(result, np.ndarray)
    size = result.itemsize * (result.size if is_numpy else result.numel())
    if not (_LEAST_BYTES <= size <= _MOST_IDLE_BYTES and (is_numpy or is_plain_on_host(result))):
        return result
    try:
        block = _take(size)
    except OSError:
        return result
    memory = np.frombuffer(block, np.uint8, size)  # Every view keeps this alive.
    weakref.finalize(memory, _give_back, block).atexit = False
    if is_numpy:
        return np.ndarray(result.shape, result.dtype, memory, strides=result.strides)
    storage = sys.modules["torch"].from_numpy(memory).untyped_storage()
    return result.set_(storage, 0, result.shape, result.stride())


def _take(size: int) -> mmap.mmap:
    for block in reversed(_idle.copy().values()):
        if size <= len(block) <= 2 * size and _idle.pop(id(block), None) is not None:
            return block
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


def _give_back(block: mmap.mmap) -> None:
    if not _native.offer_pages(np.frombuffer(block, np.bool_)):
        return
    _idle[id(block)] = block
    blocks = list(_idle.copy().values())
    while sum(map(len, blocks)) > _MOST_IDLE_BYTES:
        _idle.pop(id(blocks.pop(0)), None)
