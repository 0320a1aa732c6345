"""The mask value: its operators, and ways to read it back."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from maskfuse import _bridge, _cuda, _native
from maskfuse._arguments import indices, per_sample, readable
from maskfuse._arrays import is_bool, is_plain_on_host, is_tensor
from maskfuse._tracing import traceable
from maskfuse.masks import exports, stored
from maskfuse.masks.function import Function
from maskfuse.masks.shape import shape_of
from maskfuse.tools.show import figure, notebook, text

Size = int | None


class Mask:
    """An immutable rule that says which keys each query may see. True is visible.

    Build one with `causal`, `padding` and the other constructors, and combine them with `&`, `|`
    and `~`. Query i stands at position p = i + offset, where offset is Lk − Lq unless `at` sets it.
    """

    __slots__ = ("__weakref__", "_functions", "_kept_handle", "_key", "_native")
    __array_ufunc__ = None  # So that `array & mask` reaches __rand__.
    _handle: Any  # The mask as a tensor, for PyTorch's operators.
    _key: int  # What its handles hold. Set by the first.

    def __init__(self, native: _native.Mask, functions: tuple[Function, ...] = ()) -> None:
        """`functions` are those that `native` calls, from left to right. It keeps none alive."""
        self._native = native
        self._functions = functions

    @traceable
    def __and__(self, other: Any) -> "Mask":
        other = as_mask("mask & array", other)
        return Mask(self._native & other._native, self._functions + other._functions)

    @traceable
    def __or__(self, other: Any) -> "Mask":
        other = as_mask("mask | array", other)
        return Mask(self._native | other._native, self._functions + other._functions)

    @traceable
    def __rand__(self, other: Any) -> "Mask":
        return as_mask("array & mask", other) & self

    @traceable
    def __ror__(self, other: Any) -> "Mask":
        return as_mask("array | mask", other) | self

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, operands: Any, keywords: Any = None) -> Any:
        """torch.compile sends `mask & tensor` here, and never to the operators above."""
        name = function.__name__.strip("_").removeprefix("bitwise_").removeprefix("r")
        if name not in ("and", "iand", "or", "ior") or len(operands) != 2 or keywords:
            return NotImplemented
        call = "mask & array" if "and" in name else "mask | array"
        left, right = as_mask(call, operands[0]), as_mask(call, operands[1])
        return left & right if "and" in name else left | right

    @traceable
    def __invert__(self) -> "Mask":
        return Mask(~self._native, self._functions)

    def __bool__(self) -> bool:
        raise TypeError("a mask has no truth value; use &, | and ~ in place of and, or and not")

    def __repr__(self) -> str:
        return repr(self._native)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (stored.FORMAT, stored.state_of(self._native, self._functions))

    def __copy__(self) -> "Mask":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Mask":
        """A copy of a function's owner gets a mask that reads that copy."""
        if not self._functions:
            return self
        return restore(*copy.deepcopy(self.__reduce__()[1], memo))

    @traceable
    def at(self, offset: Any) -> "Mask":
        """Put query i at position i + offset: one offset for all samples, or one for each."""
        return Mask(self._native.at(per_sample("mask.at", "offset", offset)), self._functions)

    @traceable
    def select(self, q_len: int, k_len: int, queries: Any = None, keys: Any = None) -> "Mask":
        """The mask for some rows and keys of a q_len × k_len whole: slices, or arrays of indices.

        They keep their positions, and `alibi` and `dropout` act as in the whole. So attention over
        parts of the keys can be joined by `merge`.
        """
        call = "mask.select"
        _, _, q_len, k_len = self._shape(call, q_len, k_len, None, None)
        chosen = indices(call, "queries", queries, q_len), indices(call, "keys", keys, k_len)
        return Mask(self._native.select(q_len, k_len, *chosen), self._functions)

    def _frozen(self, shape: Sequence[int]) -> "Mask":
        """For scores of `shape`, with its functions read now."""
        return Mask(self._native.frozen(shape), self._functions) if self._functions else self

    def dense(
        self, q_len: int, k_len: int, *, batch: int | None = None, heads: int | None = None
    ) -> NDArray[np.bool_]:
        """The bool array [B, H, Q, K], with size 1 on a batch or head axis that does not matter.

        Give `batch` or `heads` for a `from_function` mask that reads b or h.
        """
        return exports.dense(self._native, self._shape("mask.dense", q_len, k_len, batch, heads))

    def count(
        self, q_len: int, k_len: int, *, batch: int | None = None, heads: int | None = None
    ) -> int:
        """The number of True entries in `dense(...)`, without building it."""
        return self._native.count(self._shape("mask.count", q_len, k_len, batch, heads))

    def plan(
        self, q_len: int, k_len: int, *, batch: int | None = None, heads: int | None = None
    ) -> int:
        """Plan ahead of the first attention call of this shape. Gives the plan's size in bytes."""
        return self._native.plan(self._shape("mask.plan", q_len, k_len, batch, heads))

    def to_sdpa(
        self, q_len: int, k_len: int, *, batch: Size = None, heads: Size = None, device: Any = None
    ) -> Any:
        """The `attn_mask` of PyTorch's `scaled_dot_product_attention`: `dense(...)` as a tensor."""
        shape = self._shape("mask.to_sdpa", q_len, k_len, batch, heads)
        return exports.to_sdpa(self._native, shape, device)

    def to_multihead(
        self, q_len: int, k_len: int, *, batch: int, heads: int, device: Any = None
    ) -> Any:
        """The `attn_mask` of `nn.MultiheadAttention` and `nn.Transformer`, where True is hidden."""
        shape = self._shape("mask.to_multihead", q_len, k_len, batch, heads)
        return exports.to_multihead(self._native, shape, device)

    def to_additive(
        self,
        q_len: int,
        k_len: int,
        *,
        batch: Size = None,
        heads: Size = None,
        dtype: Any = np.float32,
        device: Any = None,
    ) -> Any:
        """[B, H, Q, K] of 0 and −inf, to add to scores. A PyTorch dtype gives a tensor."""
        shape = self._shape("mask.to_additive", q_len, k_len, batch, heads)
        return exports.to_additive(self._native, shape, dtype, device)

    def to_block_mask(
        self,
        q_len: int,
        k_len: int,
        *,
        batch: Size = None,
        heads: Size = None,
        block_size: int = 128,
        device: Any = None,
    ) -> Any:
        """FlexAttention's `BlockMask`, built without the dense array."""
        shape = self._shape("mask.to_block_mask", q_len, k_len, batch, heads)
        return exports.to_block_mask(self._native, shape, block_size, device)

    def show(
        self, q_len: Size = None, k_len: Size = None, *, sample: Size = None, head: Size = None
    ) -> None:
        """Prints the mask. One length serves for both, and with none the mask picks its own."""
        print(text.drawn(self._native, q_len, k_len, sample, head))

    def plot(
        self,
        q_len: Size = None,
        k_len: Size = None,
        *,
        tokens: Sequence[Any] | None = None,
        key_tokens: Sequence[Any] | None = None,
        weights: Any = None,
        sample: Size = None,
        head: Size = None,
        ax: Any = None,
    ) -> Any:
        """A matplotlib figure of the mask, sized as for `show`.

        `tokens` label the queries, and the keys unless `key_tokens` do. `weights` is [Q, K] or
        [B, H, Q, K]. With any of these or an `ax` to draw on, it shows one sample and head.
        """
        labels = tokens, key_tokens
        return figure.drawn(self._native, (q_len, k_len), labels, weights, sample, head, ax)

    def _repr_html_(self) -> str | None:
        return notebook.drawn(self._native)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """The textbook array [B, Q, K] of a mask that knows its lengths; [B, H, Q, K] per head."""
        extents = self._native.extents
        if extents.keys is None:
            raise ValueError(f"{self!r} fits many lengths; use mask.dense(q_len, k_len)")
        q_len = extents.queries
        if q_len is None:
            q_len = extents.keys if extents.by_query else 1
        dense = self.dense(q_len, extents.keys)
        return np.asarray(dense if extents.heads > 1 else dense[:, 0], dtype)

    def _own_handle(self) -> Any:
        """A handle keeps its mask alive, where the collector cannot see. So one that a mask keeps
        must lead back neither to that mask nor to the owner of a function."""
        if self._functions:
            return _bridge.new_handle(self)
        if not hasattr(self, "_kept_handle"):
            self._kept_handle = _bridge.new_handle(Mask(self._native))
        return self._kept_handle

    def _shape(
        self, call: str, q_len: int, k_len: int, batch: int | None, heads: int | None
    ) -> tuple[int, int, int, int]:
        return shape_of(call, self._native, q_len, k_len, batch, heads)


Mask._handle = _native.handle_descriptor(Mask)


def restore(version: int, state: Any) -> Mask:
    return Mask(*stored.read(version, state))


restore.__module__ = "maskfuse._mask"  # The name by which stored masks call it.


@traceable
def scanned(call: str, array: Any) -> Mask:
    """The mask that the native constructor named `call` reads from a dense array."""
    if call == "from_dense" and _native.has_cuda and _cuda.holds(array) and is_bool(array):
        native = _native.scan_on_device(array, _cuda.context(array))
    else:
        if not (is_plain_on_host(array) and (is_bool(array) or array.is_floating_point())):
            array = readable(call, "array", array)
        native = getattr(_native, call)(array)
    return Mask(native)


def as_mask(call: str, mask: Any) -> Mask:
    """A mask itself, or the mask of a boolean array whose meaning is beyond doubt."""
    if isinstance(mask, Mask):
        return mask
    if not (isinstance(mask, np.ndarray) or is_tensor(mask)):
        raise TypeError(
            f"{call}: mask is a {type(mask).__name__}; it must be a maskfuse mask or a "
            "boolean array"
        )
    if not is_bool(mask):
        raise TypeError(
            f"{call}: mask has dtype {mask.dtype}, which is ambiguous. Use from_dense(mask) if 1 "
            "means visible, from_additive(mask) if 0 does, or bias= to add it to the scores"
        )
    if mask.ndim not in (3, 4):
        raise ValueError(
            f"{call}: mask has shape {list(mask.shape)}, which is ambiguous. Use "
            "padding(keep=mask) for [B, K] or from_dense(mask) for [Q, K]; [B, Q, K] and "
            "[B, H, Q, K] pass as they are"
        )
    return scanned("from_dense", mask)
