"""Drop-in replacements for PyTorch's attention, with its arguments, polarity and alignment."""

# ruff: noqa: E402 (`require` explains a missing PyTorch before any import trips over it)

from maskfuse import _bridge
from maskfuse._extras import require

require("torch", "torch")

from maskfuse.torch import calls, compat, loading
from maskfuse.torch.nn.multihead import MultiheadAttention
from maskfuse.torch.nn.replace import replace_attention, replace_sdpa
from maskfuse.torch.nn.sdpa import scaled_dot_product_attention
from maskfuse.torch.operators import functions, handles, masks

__all__ = [
    "MultiheadAttention",
    "replace_attention",
    "replace_sdpa",
    "scaled_dot_product_attention",
]

_bridge.attention = calls.attention
_bridge.weights = calls.weights
_bridge.merge = calls.merge
_bridge.autocast = calls.autocast
_bridge.need_no_care = calls.need_no_care
_bridge.seeded = calls.seeded
_bridge.values_of = compat.values_of
_bridge.cuda_context = compat.cuda_context
_bridge.new_handle = handles.new_handle
_bridge.record = masks.record
_bridge.record_function = functions.record_function
_bridge.record_mask_mod = functions.record_mask_mod
_bridge.tracing = compat.tracing
loading.allow_masks()
