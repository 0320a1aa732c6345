"""Transformers' mask functions, read as masks. None stands for a mask that hides nothing.

Transformers describes a pattern as nested closures. Those that its own factories made are read from
the arguments that they captured. Any other is evaluated at every pair, as the eager back end does.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import masking_utils

import maskfuse as mf
from maskfuse._arguments import integers

MaskFunction = Callable[..., Any]
Integers = NDArray[np.int64]


class Pattern(NamedTuple):
    """One request to the mask interface, under that interface's names."""

    batch_size: int
    q_length: int
    kv_length: int
    q_offset: int
    kv_offset: int
    mask_function: MaskFunction
    attention_mask: torch.Tensor | None
    use_vmap: bool
    device: torch.device | str
    reads: bool = True  # Whether its tensors may come to the host. Or they are scanned in place.

    @property
    def has_moving_offset(self) -> bool:
        """A static cache counts its tokens in a tensor."""
        return isinstance(self.q_offset, torch.Tensor) or isinstance(self.kv_offset, torch.Tensor)

    @property
    def offset(self) -> int:
        """The position of the first query among the keys."""
        return self.q_offset - self.kv_offset

    def mask(self) -> mf.Mask | None:
        """The mask, padding included."""
        if self.has_moving_offset:
            return mf.from_dense(self.visible())
        return intersection([_Reader(self).read(self.mask_function), self._padding()])

    def visible(self) -> torch.Tensor:
        """What the sdpa back end would have made: [B, 1, Lq, Lk] of bool."""
        made = masking_utils.sdpa_mask(**self._asdict(), allow_is_causal_skip=False)
        return cast(torch.Tensor, made)

    def tensor(self, dtype: torch.dtype) -> torch.Tensor:
        """What the eager back end would have made."""
        additive: torch.Tensor = masking_utils.eager_mask(**self._asdict(), dtype=dtype)
        return additive

    def _padding(self) -> mf.Mask | None:
        if self.attention_mask is None:
            return None
        given: Any = masking_utils.prepare_padding_mask(
            self.attention_mask, self.kv_length, self.kv_offset
        )
        keys = given[: self.batch_size, self.kv_offset : self.kv_offset + self.kv_length]
        if not self.reads:
            return mf.from_dense(keys[:, None, None].bool())
        real = keys.numpy(force=True)
        # Padded queries keep their rows: some models read them, and the same request may be for
        # cross-attention, where this array says nothing of the queries.
        return None if real.all() else mf.padding(keep=real)


def intersection(masks: Iterable[mf.Mask | None]) -> mf.Mask | None:
    hiding = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.and_, hiding) if hiding else None


@functools.lru_cache(maxsize=8)
def _band(left: int | None, right: int, offset: int) -> mf.Mask:
    """Remembered, and so are its plans, since every forward pass asks anew."""
    return (mf.causal() if left is None else mf.window(left, right)).at(offset)


def _factory(function: MaskFunction) -> tuple[str, dict[str, Any]]:
    """The name of the Transformers function that made this one, and the arguments that it got."""
    if getattr(function, "__globals__", None) is not vars(masking_utils):
        return "", {}
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    arguments = dict(zip(function.__code__.co_freevars, values, strict=True))
    return function.__qualname__.partition(".")[0], arguments


class _Reader(NamedTuple):
    pattern: Pattern
    # The packed documents that an enclosing intersection keeps to. Other pairs do not matter.
    documents: Integers | None = None
    # Each key's index less its position in its document.
    starts: Integers | None = None
    # The position ids that stand in for the indices here, if Transformers has remapped them.
    position_ids: torch.Tensor | None = None

    def read(self, function: MaskFunction) -> mf.Mask | None:
        match _factory(function):
            case "bidirectional_mask_function", _:
                return None
            case "causal_mask_function", _:
                is_decoding_step = self.pattern.offset >= self.pattern.kv_length - 1
                return None if is_decoding_step else _band(None, 0, self.pattern.offset)
            case "sliding_window_overlay", {"sliding_window": int(size)} if size > 0:
                ahead = max(self.pattern.kv_length - self.pattern.offset, 0)
                return _band(size - 1, ahead, self.pattern.offset)
            case "sliding_window_bidirectional_overlay", {"sliding_window": int(size)} if size >= 0:
                return _band(size, size, self.pattern.offset)
            case "and_masks", {"mask_functions": functions}:
                return intersection(map(self._within_documents(functions).read, functions))
            case "or_masks", {"mask_functions": functions} if functions:
                masks = [self.read(operand) for operand in functions]
                return None if None in masks else functools.reduce(operator.or_, masks)
            case "remap_positions_for_packed_sequence", {
                "mask_function": operand,
                "position_ids": position_ids,
            } if (reader := self._remapped(position_ids)) is not None:
                return reader.read(operand)
            case "chunked_overlay", {"chunk_size": int(size), "left_padding": padding} if (
                self._may_read() and (self.position_ids is None or not padding.any())
            ):
                return self._chunks(size, padding)
            case ("packed_sequence_mask_function", {"packed_sequence_mask": ids}) if (
                groups := self._of_keys(ids)
            ) is not None:
                return self._placed(mf.documents(groups - groups.min(initial=0)))
            case "blockwise_overlay", {"block_sequence_ids": ids} if (
                groups := self._of_keys(ids)
            ) is not None:
                return self._placed(mf.documents(groups))
        return self._evaluated(function)

    def _placed(self, mask: mf.Mask) -> mf.Mask:
        return mask.at(self.pattern.offset)

    def _may_read(self) -> bool:
        """Whether an array with an entry for each key is at hand, and describes the queries too."""
        pattern = self.pattern
        return pattern.reads and 0 <= pattern.offset <= pattern.kv_length - pattern.q_length

    def _of_keys(self, per_token: torch.Tensor) -> Integers | None:
        """The keys' entries [B, Lk], or None if they would not describe every query and key."""
        pattern = self.pattern
        if self.position_ids is not None or per_token.ndim != 2 or not self._may_read():
            return None
        keys = per_token[: pattern.batch_size, pattern.kv_offset :][:, : pattern.kv_length]
        if keys.shape != (pattern.batch_size, pattern.kv_length) or keys.is_floating_point():
            return None
        return integers("maskfuse.hf", "ids", keys.long())

    def _within_documents(self, functions: Iterable[MaskFunction]) -> "_Reader":
        for name, arguments in map(_factory, functions):
            if name == "packed_sequence_mask_function" and "packed_sequence_mask" in arguments:
                return self._replace(documents=self._of_keys(arguments["packed_sequence_mask"]))
        return self

    def _remapped(self, position_ids: torch.Tensor) -> "_Reader | None":
        """A reader for positions in place of indices, if each document only shifts them."""
        positions = self._of_keys(position_ids)
        if positions is None or self.documents is None:
            return None
        starts = np.arange(self.pattern.kv_length) - positions
        steps = np.diff(self.documents)
        if (steps < 0).any() or np.diff(starts)[steps == 0].any():
            return None
        return self._replace(starts=starts + self.pattern.kv_offset, position_ids=position_ids)

    def _chunks(self, size: int, left_padding: torch.Tensor) -> mf.Mask:
        """Chunks count from each sample's first real token, or from each document's."""
        first = integers("maskfuse.hf", "left_padding", left_padding).reshape(-1, 1)
        if self.starts is not None:
            first = np.where(self.starts == 0, first, self.starts)
        chunk = (np.arange(self.pattern.kv_length) + self.pattern.kv_offset - first) // size
        ids = np.cumsum(np.diff(chunk, prepend=chunk[:, :1]) != 0, axis=1)
        return self._placed(mf.documents(ids))

    def _evaluated(self, function: MaskFunction) -> mf.Mask:
        if self.position_ids is not None:
            function = masking_utils.remap_positions_for_packed_sequence(
                function, self.position_ids
            )
        alone = self.pattern._replace(mask_function=function, attention_mask=None)
        return mf.from_dense(alone.visible())
