"""When a tensor's values may be read. On a GPU that waits for all the work before it."""

import torch

from maskfuse._tracing import tracing


def is_free(device: torch.device | str) -> bool:
    return _is_host(device) and not tracing()


def is_recorded(device: torch.device | str) -> bool:
    """Whether a graph is being made, which will later run on other values."""
    return tracing() or is_capturing(device)


def is_capturing(device: torch.device | str) -> bool:
    return (
        not _is_host(device)
        and torch.cuda.is_available()
        and torch.cuda.is_current_stream_capturing()
    )


def _is_host(device: torch.device | str) -> bool:
    return torch.device(device).type == "cpu"
