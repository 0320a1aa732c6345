"""The shape at which a mask is read back."""

from maskfuse import _native
from maskfuse._arguments import integer


def shape_of(
    call: str, mask: _native.Mask, q_len: int, k_len: int, batch: int | None, heads: int | None
) -> tuple[int, int, int, int]:
    """[B, H, Q, K], checked. The mask's own batch and heads stand for those not given."""
    extents = mask.extents
    sizes = {
        "batch": extents.batch if batch is None else batch,
        "heads": extents.heads if heads is None else heads,
        "q_len": q_len,
        "k_len": k_len,
    }
    for name, size in sizes.items():
        if integer(call, name, size) < 0:
            raise ValueError(f"{call}: {name} is {size}; it must not be negative")
        if name.endswith("_len") and size > _native.max_length:
            raise ValueError(f"{call}: {name} is {size}; the limit is {_native.max_length}")
    batch, heads, q_len, k_len = map(int, sizes.values())
    return batch, heads, q_len, k_len
