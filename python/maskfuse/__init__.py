"""Composable attention masks, and fused attention on only what they leave visible."""

from importlib import import_module as _import_module
from typing import Any as _Any

from maskfuse import _bridge, _import_hook, _native
from maskfuse._attention import attention, attention_weights, merge
from maskfuse._explain import Explanation, explain
from maskfuse._pack import Packed, pack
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
    "Packed",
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
    "pack",
    "padding",
    "padding_mask",
    "per_head",
    "prefix",
    "set_num_threads",
    "subsequent_mask",
    "tree",
    "window",
]


def __getattr__(name: str) -> _Any:
    """`maskfuse.hf` is built on this package, so it is imported on first use."""
    if name != "hf":
        raise AttributeError(f"module 'maskfuse' has no attribute {name!r}")
    return _import_module("maskfuse.hf")


def _load_torch_layer(torch: _Any) -> None:
    """So that `torch.load` reads masks and saved programs, whichever package is imported first."""
    if torch.__version__ < "2.11.0a0":
        return
    try:
        _import_module("maskfuse.torch")
    except Exception as error:  # A PyTorch that this layer does not fit must still import.
        _bridge.failure = error
    torch.serialization.add_safe_globals([KVCache])


_import_hook.when_imported("torch", _load_torch_layer)
