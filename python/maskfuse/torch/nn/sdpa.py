"""`torch.nn.functional.scaled_dot_product_attention`, brought to maskfuse's four axes."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor

from maskfuse._options import Options, checked_options
from maskfuse.masks.constructors import causal
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls
from maskfuse.torch.nn.jagged import attend_jagged
from maskfuse.torch.nn.tensor_masks import Scores, both, check_type, mask_and_bias, top_left_causal

_CALL = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | Mask | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As PyTorch's function of this name. `attn_mask` may also be a maskfuse mask.

    A bool mask is True where visible, and a float mask is added to the scores. Pairs that are False
    or −inf cost no work. `is_causal` is aligned to the top left, and may be given with a mask. To a
    maskfuse mask, the axis before L is the heads and those before it are the batch, except that the
    first axis of 3-D inputs is the batch unless `enable_gqa` is set. Jagged nested tensors are
    attended in place, with no padding.
    """
    shape = _scores_if_fitting(query, key, value, enable_gqa)
    options: Options = {}
    if not (scale is None and type(dropout_p) is float and not dropout_p):
        options = checked_options(_CALL, query, {"scale": scale, "dropout": dropout_p})
    if shape is None and (query.is_nested or key.is_nested or value.is_nested):
        if attn_mask is not None:
            raise TypeError(f"{_CALL}: attn_mask is given; with nested tensors it must be None")
        return attend_jagged(query, key, value, is_causal, enable_gqa, options)
    if shape is None:
        return _broadcast(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    mask: Mask | None
    if attn_mask is None or isinstance(attn_mask, Mask):
        mask = attn_mask
    elif _is_causal_bias(attn_mask):
        mask = causal() if attn_mask.variant.name == "LOWER_RIGHT" else top_left_causal()
    else:
        _check_mask(attn_mask, shape)
        scores = None if is_causal else Scores(query, key, options.get("scale"))
        tensor = attn_mask if attn_mask.ndim == 2 else _with_rank(attn_mask, 4)
        mask, bias = mask_and_bias(tensor, scores)
        if bias is not None:
            options["bias"] = bias
    if is_causal:
        mask = both(mask, top_left_causal())
    out: Tensor = calls.attention(query, key, value, mask, options, False)[0]
    return out


def _scores_if_fitting(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> Sequence[int] | None:
    """[B, H, Lq, Lk], if maskfuse takes the tensors as they are."""
    if not (isinstance(query, Tensor) and isinstance(key, Tensor) and isinstance(value, Tensor)):
        given = {"query": query, "key": key, "value": value}
        name = next(name for name, x in given.items() if not isinstance(x, Tensor))
        raise TypeError(f"{_CALL}: {name} must be an ordinary tensor, but is {type(given[name])}")
    if query.is_nested or key.is_nested or value.is_nested:
        return None
    q, k, v = query.shape, key.shape, value.shape
    fits = (
        len(q) == len(k) == len(v) == 4
        and q[0] == k[0] == v[0]
        and k[1] == v[1]
        and (enable_gqa or q[1] == k[1])
    )
    return (q[0], q[1], q[2], k[2]) if fits else None


def _broadcast(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | Mask | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    outer = _outer_shape(query, key, value, enable_gqa)
    has_heads = enable_gqa or len(outer) > 1
    batch, heads = (outer[:-1], outer[-1]) if has_heads else (outer, 1)

    def four_axes(x: Tensor, whole_batch: bool = True) -> Tensor:
        x = _with_rank(x, len(outer) + 2)
        x = x if has_heads else x.unsqueeze(-3)
        if whole_batch or math.prod(x.shape[:-3]) != 1:
            x = x.expand(*batch, -1, -1, -1)
        return x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:])

    if isinstance(mask, Tensor) and not _is_causal_bias(mask):
        _check_mask(mask, (*outer, query.shape[-2], key.shape[-2]))
        mask = four_axes(mask, whole_batch=False)
    q, k, v = four_axes(query).expand(-1, heads, -1, -1), four_axes(key), four_axes(value)
    if k.shape[1] != v.shape[1] or heads == 0:
        k, v = (_repeat_heads(x, heads) for x in (k, v))
    out = scaled_dot_product_attention(
        q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=True
    )
    return out.reshape(*outer, *out.shape[2:])


def _outer_shape(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> Sequence[int]:
    """The result's axes before L."""
    shapes = [query.shape, key.shape, value.shape]
    least = 3 if enable_gqa else 2
    outers: list[Sequence[int]] = [shape[:-2] for shape in shapes]
    if min(map(len, shapes)) < least:
        fault = f"each must have at least {least} axes"
    elif enable_gqa and not all(shape[-3] and shapes[0][-3] % shape[-3] == 0 for shape in shapes):
        fault = "key's and value's heads must divide query's"
    else:
        if enable_gqa:
            outers = [(*shape[:-3], shapes[0][-3]) for shape in shapes]
        try:
            return torch.broadcast_shapes(*outers)  # type: ignore[no-any-return, no-untyped-call]
        except RuntimeError:
            fault = "the axes before L must broadcast. For grouped heads, pass enable_gqa=True"
    got = ", ".join(str(list(shape)) for shape in shapes)
    raise ValueError(f"{_CALL}: query, key and value have shapes {got}; {fault}")


def _is_causal_bias(mask: Any) -> TypeGuard[Any]:
    """By name, since importing torch.nn.attention.bias loads the whole compiler."""
    return type(mask).__name__ == "CausalBias"


def _check_mask(mask: Tensor, scores: Sequence[int]) -> None:
    check_type(_CALL, "attn_mask", mask)
    shape = mask.shape
    fits = len(shape) <= len(scores)
    for axis in range(-len(shape), 0):
        fits = fits and (shape[axis] == 1 or shape[axis] == scores[axis])
    if not fits:
        raise ValueError(
            f"{_CALL}: attn_mask has shape {list(shape)}; it must broadcast to {list(scores)}"
        )


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else x[(None,) * (rank - x.ndim)]


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    if x.shape[1] in (1, heads):
        return x.expand(-1, heads, -1, -1)
    return x.repeat_interleave(heads // x.shape[1], dim=1)
