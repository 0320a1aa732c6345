"""What a mask lets an output depend on once it has been followed through a model's layers."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse._arguments import integer
from maskfuse.masks.mask import as_mask
from maskfuse.tools.audit.report import Kind

Pairs = NDArray[np.bool_]  # [B, query, key]


class Reach:
    def __init__(self, mask: Any, batch: int, length: int, layers: int | None) -> None:
        if layers is not None and integer("audit", "layers", layers) < 1:
            raise ValueError(f"audit: layers is {layers}; it must be at least 1")
        mask = as_mask("audit", mask)
        if mask._native.extents.by_head and mask._native.extents.heads == 1:
            raise ValueError(
                "audit: the mask reads the head index and knows no head count; pass "
                "mask.dense(L, L, batch=B, heads=H)"
            )
        self.visible: Pairs = mask.dense(length, length, batch=batch).any(axis=1)
        self.checked = self.visible.any(axis=2)  # [B, query]: the rows that are not empty.
        self.allowed = _followed(self.visible, layers)
        self.hidden: Pairs = ~self.allowed & self.checked[:, :, None]
        if not self.hidden.any():
            raise ValueError(f"audit: {self._why_nothing_is_hidden(layers)}")

    def excused(self) -> int:
        """The number of pairs that one layer hides and a path through several connects."""
        return int((self.allowed & ~_with_residual(self.visible))[self.checked].sum())

    def kinds(self, batch: Any, query: Any, key: Any) -> list[Kind]:
        """Why each of these pairs of one sample is hidden."""
        visible, allowed = self.visible, self.allowed
        # Under a strictly causal mask nobody sees the last token either, and it is no padding.
        is_padding: Any = ~visible.any(axis=1) & visible.diagonal(0, 1, 2).any()
        looks_ahead: Any = np.triu(visible, 1).any(axis=2)
        is_future = (key > query) & (allowed[batch, key, query] | ~looks_ahead[batch, query])
        apart = ~self._connected[batch, query, key]
        reasons = [is_padding[batch, key], apart, is_future]
        kinds = (Kind.PADDING, Kind.DOCUMENTS, Kind.FUTURE, Kind.OTHER)
        return [kinds[index] for index in np.select(reasons, [0, 1, 2], 3)]

    @cached_property
    def _connected(self) -> Pairs:
        return _followed(self.visible | self.visible.swapaxes(1, 2), None)

    def _why_nothing_is_hidden(self, layers: int | None) -> str:
        if not self.checked.any():
            return "every row of the mask is empty, so there is no output to check"
        if not self.excused():
            return (
                "the mask hides no other token from any row that sees one, so no model could fail, "
                "whatever layers= is; give a mask, and an x, in which something is hidden"
            )
        if layers is None:
            return (
                "followed through any number of layers the mask hides nothing, so no model could "
                "fail; pass layers=, the number of attention layers in fn"
            )
        return (
            f"followed through layers={layers} the mask hides nothing, so no model could fail; "
            "give a longer x, or audit fewer layers"
        )


def _with_residual(visible: Pairs) -> Pairs:
    return visible | np.eye(visible.shape[1], dtype=np.bool_)


def _followed(visible: Pairs, layers: int | None) -> Pairs:
    """The power `layers` of one layer's relation, by squaring."""
    length = visible.shape[1]
    same_for_all = (visible == visible[:1]).all()
    step = _with_residual(visible[:1] if same_for_all else visible)
    reach = step
    remaining = (length if layers is None else min(layers, length)) - 1
    while remaining:
        doubled = _then(step, step)
        if np.array_equal(doubled, step):  # No longer path connects anything new.
            reach = step
            break
        if remaining % 2:
            reach = _then(reach, step)
        step, remaining = doubled, remaining // 2
    return np.broadcast_to(reach, visible.shape)


def _then(first: Pairs, second: Pairs) -> Pairs:
    return first.astype(np.float32) @ second.astype(np.float32) > 0
