"""Drop-in replacements for PyTorch's attention, with its arguments, polarity and alignment."""

from maskfuse._extras import require

require("torch", "torch")

import maskfuse._torch.masks  # noqa: E402, F401 (a saved torch.export program needs the operators)
from maskfuse.torch._multihead import MultiheadAttention, replace_attention  # noqa: E402
from maskfuse.torch._sdpa import scaled_dot_product_attention  # noqa: E402

__all__ = ["MultiheadAttention", "replace_attention", "scaled_dot_product_attention"]
