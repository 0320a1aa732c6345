"""How many threads a call uses."""

import sys

from maskfuse import _native
from maskfuse._arguments import integer

_MOST_BY_DEFAULT = _native.most_default_threads()
_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Use `n` threads from now on. Results have the same bits on any number."""
    global _chosen
    n = integer("set_num_threads", "n", n)
    _native.set_num_threads(max(-1, min(n, 1 << 30)))
    _chosen = n


def get_num_threads() -> int:
    """The number set, else PyTorch's or the CPUs that the process may use, within its quota."""
    if _chosen is not None:
        return _chosen
    count: int = (sys.modules.get("torch") or _native).get_num_threads()
    return count if count < _MOST_BY_DEFAULT else _MOST_BY_DEFAULT  # Every call comes here.
