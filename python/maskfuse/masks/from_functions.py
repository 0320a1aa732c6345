"""Masks that a function of the user's defines."""

from typing import Any

from maskfuse import _bridge, _native
from maskfuse._arguments import integer
from maskfuse._tracing import tracing
from maskfuse.masks.function import Function, MaskFunction, MaskMod
from maskfuse.masks.mask import Mask


def from_function(
    f: MaskFunction,
    q_len: int | None = None,
    k_len: int | None = None,
    *,
    batch: int | None = None,
    heads: int | None = None,
) -> Mask:
    """f(b, h, p, j), called on broadcastable NumPy index arrays a slab of rows at a time.

    Without lengths, f is read at each attention call. With them it is evaluated now, once, and the
    mask is a plain value like `from_dense`'s. An f that reads b or h then needs `batch` or `heads`.
    """
    build = _bridge.record_function if tracing() else function_mask
    mask: Mask = build(f, q_len, k_len, batch, heads)
    return mask


def function_mask(f: MaskFunction, *sizes: int | None) -> Mask:
    q_len, k_len, batch, heads = sizes
    if q_len is k_len is batch is heads is None:
        return live_mask(f)
    function = Function(f)
    if q_len is None or k_len is None:
        raise TypeError("from_function: give both q_len and k_len, or no size at all")
    reads = function.reads()
    for is_read, size, name in zip(reads, (batch, heads), ("batch", "heads"), strict=True):
        if is_read and size is None:
            raise ValueError(f"from_function: f reads {name[0]}, so give {name}= too")
    return _evaluated(function, reads, batch, heads, q_len, k_len)


def live_mask(f: MaskFunction) -> Mask:
    function = Function(f)
    return Mask(function.live_mask(), (function,))


def from_mask_mod(
    mask_mod: MaskFunction,
    batch: int | None,
    heads: int | None,
    q_len: int,
    k_len: int,
    device: Any = None,
) -> Mask:
    """A FlexAttention `mask_mod`, evaluated now, with the arguments of `create_block_mask`.

    It gets tensors on `device`, and each query's index rather than its position. A `batch` or
    `heads` of None evaluates index 0, which then serves all.
    """
    if tracing():
        mask: Mask = _bridge.record_mask_mod(mask_mod, (batch, heads, q_len, k_len), device)
        return mask
    call = "from_mask_mod"
    offset = integer(call, "k_len", k_len) - integer(call, "q_len", q_len)
    reads = batch is not None, heads is not None
    return _evaluated(MaskMod(mask_mod, offset, device), reads, batch, heads, q_len, k_len)


def _evaluated(function: Function, reads: tuple[bool, bool], *sizes: int | None) -> Mask:
    names = "batch", "heads", "q_len", "k_len"
    shape = [
        1 if size is None else integer(function.call, name, size)
        for name, size in zip(names, sizes, strict=True)
    ]
    return Mask(_native.from_function(function.source(), *reads, shape))
