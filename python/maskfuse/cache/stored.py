"""The form in which a cache is pickled: the native bytes, which hold the format's number."""

import sys
from typing import Any

import numpy as np

from maskfuse import _cuda, _native
from maskfuse._arrays import is_tensor
from maskfuse.masks.mask import Mask


def context(like: Any) -> Any:
    return _cuda.context(like) if _cuda.holds(like) else None


def state_of(native: _native.KVCache, mask: Mask | None, like: Any) -> dict[str, Any]:
    """`like` is an empty array, by which `torch.load` may choose another device."""
    data: Any = native.serialise(context(like))
    data = sys.modules["torch"].from_numpy(data) if is_tensor(like) else data.tobytes()
    return {"bytes": data, "mask": mask, "like": like}


def restored(state: Any) -> tuple[_native.KVCache, Mask | None, Any]:
    try:
        data, mask, like = state["bytes"], state["mask"], state["like"]
        data = data.numpy(force=True) if is_tensor(data) else np.frombuffer(data, np.uint8)
        device = like.get_device() if _cuda.holds(like) else -1
        rule = None if mask is None else mask._native
        return _native.KVCache.deserialise(data, rule, device, context(like)), mask, like
    except (LookupError, AttributeError, TypeError) as error:
        raise ValueError(f"KVCache: the stored cache is damaged: {error}") from error
