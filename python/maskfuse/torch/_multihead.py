"""Stored models name this module, class and function."""

from maskfuse.torch.nn.multihead import MultiheadAttention
from maskfuse.torch.nn.multihead import decline_fast_path as _decline_fast_path

__all__ = ["MultiheadAttention", "_decline_fast_path"]
