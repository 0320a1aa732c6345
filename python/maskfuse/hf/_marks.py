"""From the `position_ids` and `cu_seq_lens` of a call to its documents, or to a refusal."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskfuse.hf._boundaries import Boundaries
from maskfuse.hf._call import Call
from maskfuse.hf._deferred import is_finished, padding_of
from maskfuse.hf._documents import (
    Documents,
    boundary_starts,
    chunk_size,
    continued,
    may_hold,
    restarts,
)
from maskfuse.hf._names import BOUNDARIES_OF
from maskfuse.hf._reading import is_free, is_recorded
from maskfuse.hf._separation import keeps_documents_apart
from maskfuse.torch import compat

_KEPT_IN_CACHE = "maskfuse_documents"
_STATIC_CACHE = "a static cache's masks are made without them; use a dynamic cache"
_MROPE_AXES = 4  # Positions for several modalities, of which the first are the text's.


def documents_of(model: Any, call: Call) -> Documents | None:
    """None if each row is one document, or if the caller's own 4-D mask says what is seen."""
    tokens, mask = call.tokens, call.get("attention_mask")
    earlier = getattr(call.cache, _KEPT_IN_CACHE, None)
    if tokens is None or model.config.is_encoder_decoder or is_finished(mask):
        return None
    starts = _starts(call, tokens, earlier is not None)
    if starts is None and earlier is None:
        return None
    batch, length = tokens.shape[:2]
    if starts is None:
        starts = tokens.new_zeros((batch, length), dtype=torch.bool)
    is_static = getattr(call.cache, "is_compileable", False)
    if length == 1 and is_static and earlier is None and not is_free(starts.device):
        compat.assert_in_graph(~starts.any(), _refusal(_STATIC_CACHE))  # Its steps must not wait.
        return None
    past = call.cached_length
    if not _can_serve(model, call, starts, past):
        return None
    past = int(past) if isinstance(past, Tensor) else past
    if earlier is None or past == 0:
        if not may_hold(starts):
            return None
        earlier = tokens.new_zeros((batch, 1), dtype=torch.long)
    earlier = continued(earlier.expand(batch, -1), max(past, 1))
    ids = torch.cat([earlier[:, :past], earlier[:, -1:] + starts.cumsum(1)], dim=1)
    text = model.config.get_text_config()
    if mask is None and chunk_size(text) is not None:  # Or Transformers would restart chunks again.
        call.set("attention_mask", torch.ones_like(ids))
    crosses = call.get("encoder_hidden_states") is not None
    return Documents(ids, length, (type(model.config), type(text)), crosses)


def remember(documents: Documents, call: Call, output: Any) -> None:
    """Later tokens continue the last document, and so must not see the others in the cache."""
    fields = output.values() if isinstance(output, dict) else output
    for field in (call.cache, *(() if isinstance(output, Tensor) else fields)):
        if hasattr(field, "get_seq_length"):
            setattr(field, _KEPT_IN_CACHE, documents.ids)


def _starts(call: Call, tokens: Tensor, cache_is_packed: bool) -> Tensor | None:
    """[B, L]: the tokens that start a document other than their row's first."""
    batch, length = tokens.shape[:2]
    starts = None
    positions = call.get("position_ids")
    if isinstance(positions, Tensor) and positions.shape[:-2] == (_MROPE_AXES,):
        positions = positions[0]
    if isinstance(positions, Tensor) and positions.ndim <= 2 and positions.shape[-1] == length:
        is_plain_step = length == 1 and not cache_is_packed and _goes_on(positions)
        if not is_plain_step:
            mask = call.get("attention_mask")
            if length == 1 and not _is_padding(mask):
                mask = None  # `generate` made it, of padding that grows. Its steps are all real.
            real = padding_of(mask, call.cached_length, length)
            positions = positions.to(tokens.device).expand(batch, -1)
            real = None if real is None else real.to(tokens.device).expand(batch, -1)
            starts = restarts(positions, real, call.cached_length > 0)
    totals = call.get("cu_seq_lens_q"), call.get("cu_seq_lens_k")
    if totals[0] is not None and call.get(BOUNDARIES_OF) is None and _is_for_own_keys(call, tokens):
        marked = boundary_starts(totals[0], batch, length, tokens.device)
        starts = marked if starts is None else starts | marked
        if not may_hold(marked):  # Spares each layer a look at them.
            call.set(BOUNDARIES_OF, type(None))
    return starts


def _goes_on(positions: Tensor) -> bool:
    """Whether a glance shows that each token of a step continues its document."""
    return is_free(positions.device) and bool(positions.all())


def _is_for_own_keys(call: Call, tokens: Tensor) -> bool:
    """Whether `cu_seq_lens` pack the keys as the queries. If not, each layer reads them."""
    past = call.cached_length
    if is_recorded(tokens.device):
        return not isinstance(past, Tensor) and past == 0
    if past != 0:
        return False
    totals = call.get("cu_seq_lens_q"), call.get("cu_seq_lens_k")
    boundaries = Boundaries.of(*totals, len(tokens), tokens.shape[1], tokens.shape[1])
    return np.array_equal(boundaries.queries, boundaries.keys)


def _can_serve(model: Any, call: Call, starts: Tensor, past: Any) -> bool:
    """False, or an error if there are documents, where they cannot be kept apart."""
    mask = call.get("attention_mask")
    # The ranks of a sharded model must all run the trial, whatever their batches hold.
    if not (may_hold(starts) or hasattr(call.cache, _KEPT_IN_CACHE) or _is_distributed()):
        return False
    given = tuple(name for name, value in call.items() if value is not None)
    in_graph = is_recorded(starts.device)
    if not (mask is None or _is_padding(mask)) or (in_graph and isinstance(past, Tensor)):
        fault = _STATIC_CACHE
    elif not keeps_documents_apart(model, given):
        fault = (
            f"{type(model).__name__} would let them see each other, as it mixes tokens outside "
            "the masks that Transformers makes; give each document a row of its own"
        )
    else:
        return True
    if in_graph:
        compat.assert_in_graph(~starts.any(), _refusal(fault))
    elif starts.any():
        raise ValueError(_refusal(fault))
    return False


def _refusal(fault: str) -> str:
    return f"maskfuse.hf: position_ids or cu_seq_lens pack documents into a row, but {fault}"


def _is_padding(mask: Any) -> bool:
    return isinstance(mask, Tensor) and mask.ndim == 2


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
