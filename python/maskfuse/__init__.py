"""Composable attention masks, and fused attention on only what they leave visible."""

from maskfuse import _native, hf
from maskfuse._attention import attention, attention_weights, merge
from maskfuse._explain import Explanation, explain
from maskfuse._threads import get_num_threads, set_num_threads
from maskfuse.cache.kv_cache import KVCache
from maskfuse.masks.constructors import (
    blocks,
    causal,
    chunks,
    documents,
    from_additive,
    from_dense,
    neighborhood,
    padding,
    padding_mask,
    per_head,
    prefix,
    subsequent_mask,
    tree,
    window,
)
from maskfuse.masks.from_functions import from_function, from_mask_mod
from maskfuse.masks.mask import Mask
from maskfuse.tools.audit import AuditReport, Leak, audit

__version__: str = _native.version

__all__ = [
    "AuditReport",
    "Explanation",
    "KVCache",
    "Leak",
    "Mask",
    "attention",
    "attention_weights",
    "audit",
    "blocks",
    "causal",
    "chunks",
    "documents",
    "explain",
    "from_additive",
    "from_dense",
    "from_function",
    "from_mask_mod",
    "get_num_threads",
    "hf",
    "merge",
    "neighborhood",
    "padding",
    "padding_mask",
    "per_head",
    "prefix",
    "set_num_threads",
    "subsequent_mask",
    "tree",
    "window",
]
