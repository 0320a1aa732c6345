"""The masks of FlashAttention's calls. Every layer asks for the same one, so a few are kept."""

import functools
from typing import Any

from maskfuse._arguments import integer, per_sample
from maskfuse._native import max_length
from maskfuse._tracing import traceable
from maskfuse.masks.constructors import causal, documents, padding, prefix, window
from maskfuse.masks.mask import Mask

Numbers = tuple[int, ...]


@traceable
def flash_band(call: str, left: int, right: int) -> Mask:
    return _band(_bound(call, left), _bound(call, right))


@traceable
def flash_packed(call: str, cu_seqlens_q: Any, cu_seqlens_k: Any, left: int, right: int) -> Mask:
    keys = _numbers(call, "cu_seqlens_k", cu_seqlens_k)
    queries = keys if cu_seqlens_q is cu_seqlens_k else _numbers(call, "cu_seqlens_q", cu_seqlens_q)
    return _packed(queries, keys, _bound(call, left), _bound(call, right))


@traceable
def flash_padded(call: str, queries: Any, firsts: Any, ends: Any, left: int, right: int) -> Mask:
    """Sample b has that many queries, which stand at the last of keys firsts[b] … ends[b] − 1."""
    numbers = (_numbers(call, "the lengths", x) for x in (queries, firsts, ends))
    return _padded(*numbers, _bound(call, left), _bound(call, right))


def _bound(call: str, reach: Any) -> int:
    reach = integer(call, "window_size", reach)
    return reach if 0 <= reach < max_length else max_length


def _numbers(call: str, name: str, value: Any) -> Numbers:
    return tuple(per_sample(call, name, value))


@functools.lru_cache(maxsize=8)
def _band(left: int, right: int) -> Mask:
    return causal() if (left, right) == (max_length, 0) else window(left, right)


@functools.lru_cache(maxsize=4)
def _packed(queries: Numbers, keys: Numbers, left: int, right: int) -> Mask:
    mask = documents(cu_seqlens=list(keys), cu_seqlens_q=list(queries))
    return mask if left == right == max_length else mask & _band(left, right)


@functools.lru_cache(maxsize=16)
def _padded(queries: Numbers, firsts: Numbers, ends: Numbers, left: int, right: int) -> Mask:
    mask = padding(list(ends), queries=list(queries)) & _band(left, right)
    if any(firsts):
        mask &= ~prefix(list(firsts))
    counts = queries * len(ends) if len(queries) == 1 else queries
    return mask.at([end - count for end, count in zip(ends, counts, strict=True)])
