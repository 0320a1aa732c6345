"""The mask arguments of `MultiheadAttention`, as one mask and one bias."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from maskfuse.masks.constructors import from_dense
from maskfuse.masks.mask import Mask
from maskfuse.torch.nn.tensor_masks import Scores, both, check_type, mask_and_bias, top_left_causal
from maskfuse.torch.nn.transformer import unloaded

Shape = tuple[int, int, int, int]  # N, H, L, S


def combine_masks(
    key_padding_mask: Tensor | Mask | None,
    attn_mask: Tensor | Mask | None,
    is_causal: bool,
    scores: Scores,
    is_batched: bool,
    extra_keys: int,
) -> tuple[Mask | None, Tensor | None]:
    """`extra_keys` follow the S that the masks speak of, and every query sees them."""
    batch, heads, queries, _ = scores.q.shape
    keys = scores.k.shape[2] - extra_keys
    shape = batch, heads, queries, keys
    is_alone = not is_causal and (key_padding_mask is None or attn_mask is None)
    padding_shape = (batch, keys) if is_batched else (keys,)
    pair_shapes = [(queries, keys), (batch * heads, queries, keys)]
    mask, bias = None, None
    for name, given, shapes in (
        ("key_padding_mask", key_padding_mask, [padding_shape]),
        ("attn_mask", attn_mask, pair_shapes),
    ):
        given = unloaded(given)
        if isinstance(given, Mask):
            mask = both(mask, _widened(given, shape, extra_keys))
        elif given is not None:
            _check(name, given, shapes)
            if name == "key_padding_mask":
                axes = given.reshape(batch, 1, 1, keys)
            else:
                axes = given if given.ndim == 2 else given.reshape(shape)
            axes = functional.pad(axes, (0, extra_keys)) if extra_keys else axes
            axes = ~axes if axes.dtype == torch.bool else axes
            visible, added = mask_and_bias(axes, scores if is_alone else None)
            mask = both(mask, visible)
            if added is not None:
                bias = added if bias is None else bias + added
    if is_causal:
        mask = both(mask, _widened(top_left_causal(), shape, extra_keys))
    return mask, bias


def _check(name: str, mask: Tensor, shapes: Sequence[tuple[int, ...]]) -> None:
    check_type("MultiheadAttention", name, mask)
    for shape in shapes:
        if mask.ndim == len(shape) and mask.shape == shape:
            return
    wanted = " or ".join(str(list(shape)) for shape in shapes)
    raise ValueError(
        f"MultiheadAttention: {name} has shape {list(mask.shape)}; it must be {wanted}"
    )


def _widened(mask: Mask, shape: Shape, extra_keys: int) -> Mask:
    if not extra_keys:
        return mask
    batch, heads, queries, keys = shape
    dense = torch.from_numpy(mask.dense(queries, keys, batch=batch, heads=heads))
    return from_dense(functional.pad(dense, (0, extra_keys), value=True))
