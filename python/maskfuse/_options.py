"""Checking the keyword options of the attention calls."""

import secrets
import sys
from typing import Any

import numpy as np

from maskfuse._arguments import host_array, integer, number
from maskfuse._arrays import is_tensor
from maskfuse._calls import Options
from maskfuse._tracing import tracing
from maskfuse.masks.mask import Mask

_DEFAULTS = Options()


def checked_options(
    call: str,
    q: Any,
    scale: Any,
    bias: Any,
    softcap: Any,
    sinks: Any,
    alibi: Any,
    dropout: Any,
    seed: Any,
) -> Options:
    """Numbers as floats, and arrays in q's kind. For tensors, a missing seed is drawn later."""
    dropout = number(call, "dropout", dropout)
    if scale is bias is softcap is sinks is alibi is seed is None and not dropout:
        return _DEFAULTS
    if seed is None:
        seed = secrets.randbits(62) if dropout and not is_tensor(q) else None
    elif not tracing():  # There it may be symbolic.
        seed = _seed(call, seed)
    if is_tensor(alibi) and alibi.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{call}: alibi needs a gradient, which it cannot get; use bias= to learn it"
        )
    return Options(
        None if scale is None else number(call, "scale", scale),
        None if bias is None else _beside(call, "bias", bias, q),
        None if softcap is None else number(call, "softcap", softcap),
        None if sinks is None else _beside(call, "sinks", sinks, q),
        None if alibi is None else _beside(call, "alibi", alibi, q),
        dropout,
        seed,
    )


def _seed(call: str, seed: Any) -> Any:
    """Any 64 bits, as a signed integer. `torch.seed()` gives unsigned ones."""
    if is_tensor(seed) and seed.ndim == 0 and seed.dtype is sys.modules["torch"].int64:
        return seed.clone()  # Left unread, since it may be on a GPU.
    if isinstance(seed, int | np.uint64) and 2**63 <= int(seed) < 2**64:
        return int(seed) - 2**64
    return integer(call, "seed", seed)


def _beside(call: str, name: str, value: Any, q: Any) -> Any:
    """An option's array, of the same kind as q."""
    if isinstance(value, Mask):
        raise TypeError(f"{call}: {name} is a mask; it must be an array. Pass a mask as mask=")
    if is_tensor(value):
        if is_tensor(q):
            return value
        if value.requires_grad:
            raise TypeError(f"{call}: {name} needs a gradient, so q, k and v must be tensors too")
    torch = sys.modules.get("torch") if is_tensor(q) else None
    if torch is not None and tracing():
        dtype = None if isinstance(value, np.ndarray) else torch.float64
        return torch.as_tensor(value, dtype=dtype, device=q.device)
    array = host_array(call, name, value)
    if array.dtype.kind in "iu":
        array = array.astype(np.float64)
    if torch is None:
        return array
    # A copy, since torch takes neither read-only nor reversed arrays.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C")).to(q.device)
