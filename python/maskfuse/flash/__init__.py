"""FlashAttention 2's functions, with its signatures and layouts, on CPUs and GPUs."""

# ruff: noqa: E402 (`require` explains a missing PyTorch before any import trips over it)

from maskfuse._extras import require

require("torch", "torch")

from maskfuse.flash.batched import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
)
from maskfuse.flash.kvcache import flash_attn_with_kvcache
from maskfuse.flash.varlen import (
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]
