"""One sequence over the ranks of a `torch.distributed` group."""

# ruff: noqa: E402 (`require` explains a missing PyTorch before any import trips over it)

from maskfuse._extras import require

require("torch", "torch")

from maskfuse.distributed.context_parallel import ContextParallel

__all__ = ["ContextParallel"]
