"""What the rest of the package asks of `maskfuse.torch`, which is built on it.

That layer loads as soon as PyTorch and maskfuse are both imported, and then sets these names.
"""

from collections.abc import Callable
from typing import Any

failure: Exception | None = None


def tracing() -> bool:
    return False


def _unsupported(*_: Any) -> Any:
    if failure is not None:
        raise ImportError("maskfuse.torch did not load with this PyTorch") from failure
    raise ImportError('tensors need PyTorch 2.11 or later: pip install "maskfuse[torch]"')


attention: Callable[..., Any] = _unsupported
weights: Callable[..., Any] = _unsupported
merge: Callable[..., Any] = _unsupported
autocast: Callable[..., Any] = _unsupported
need_no_care: Callable[[Any, Any], bool] = _unsupported
seeded: Callable[..., Any] = _unsupported
values_of: Callable[..., Any] = _unsupported
cuda_context: Callable[..., Any] = _unsupported
new_handle: Callable[..., Any] = _unsupported
record: Callable[..., Any] = _unsupported
record_function: Callable[..., Any] = _unsupported
record_mask_mod: Callable[..., Any] = _unsupported
