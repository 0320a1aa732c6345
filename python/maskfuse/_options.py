"""The keyword options of the attention calls. They are declared here, and nowhere else."""

import inspect
import secrets
import sys
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, get_type_hints

import numpy as np

from maskfuse import _native
from maskfuse._arguments import host_array, integer, number
from maskfuse._arrays import is_tensor
from maskfuse._tracing import tracing
from maskfuse.masks.mask import Mask

Call = TypeVar("Call", bound=Callable[..., Any])


def _number(call: str, name: str, value: Any, q: Any) -> float:
    return value if type(value) is float else number(call, name, value)


def _array(call: str, name: str, value: Any, q: Any) -> Any:
    """Of the same kind as q."""
    if is_tensor(value):
        if type(value) is type(q) or is_tensor(q):
            return value
        if value.requires_grad:
            raise TypeError(f"{call}: {name} needs a gradient, so q, k and v must be tensors too")
    if isinstance(value, Mask):
        raise TypeError(f"{call}: {name} is a mask; it must be an array. Pass a mask as mask=")
    torch = sys.modules.get("torch") if is_tensor(q) else None
    if torch is not None and tracing():
        dtype = None if isinstance(value, np.ndarray) else torch.float64
        return torch.as_tensor(value, dtype=dtype, device=q.device)
    array = host_array(call, name, value)
    if array.dtype.kind in "iu":
        array = array.astype(np.float64)
    if torch is None:
        return array
    # A copy, since torch takes neither read-only nor reversed arrays.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C")).to(q.device)


def _fixed_array(call: str, name: str, value: Any, q: Any) -> Any:
    if is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{call}: {name} needs a gradient, which it cannot get; use bias= to learn it"
        )
    return _array(call, name, value, q)


def _seed(call: str, name: str, seed: Any, q: Any) -> Any:
    """Any 64 bits, as a signed integer. `torch.seed()` gives unsigned ones."""
    if isinstance(seed, int | np.uint64) and 2**63 <= seed < 2**64:
        return int(seed) - 2**64
    if tracing():  # There it may be symbolic.
        return seed
    if is_tensor(seed) and seed.ndim == 0 and seed.dtype is sys.modules["torch"].int64:
        stored: Any = _native.in_memory(call, name, seed)
        return stored.clone()  # Unread, since it may be on a GPU.
    return integer(call, name, seed)


class Kind(NamedTuple):
    check: Callable[[str, str, Any, Any], Any]
    schema: str  # Its type in a PyTorch operator.
    default: Any = None


class Options(TypedDict, total=False):
    """Saved torch.export programs hold these in this order."""

    scale: Annotated[float | None, Kind(_number, "float?")]
    bias: Annotated[Any, Kind(_array, "Tensor?")]
    softcap: Annotated[float | None, Kind(_number, "float?")]
    sinks: Annotated[Any, Kind(_array, "Tensor?")]
    alibi: Annotated[Any, Kind(_fixed_array, "Tensor?")]
    dropout: Annotated[float, Kind(_number, "float", 0.0)]
    seed: Annotated[Any, Kind(_seed, "Tensor?")]


_HINTS = get_type_hints(Options, include_extras=True)
KINDS: dict[str, Kind] = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}


def takes_options(call: Call) -> Call:
    """Has `help` show each option in place of `**options`."""
    signature = inspect.signature(call)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    keyword = inspect.Parameter.KEYWORD_ONLY
    options = [
        inspect.Parameter(name, keyword, default=kind.default, annotation=_HINTS[name].__origin__)
        for name, kind in KINDS.items()
    ]
    parameters = sorted([*options, *own], key=lambda parameter: parameter.kind)
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def checked_options(call: str, q: Any, given: Options) -> Options:
    """Those that are set: numbers as floats, and arrays in q's kind.

    For tensors, a missing seed is drawn later.
    """
    options: Any = {}
    for name, value in given.items():
        if name not in KINDS:
            raise TypeError(f"{call}() got an unexpected keyword argument {name!r}")
        if value is not None or KINDS[name].default is not None:
            options[name] = KINDS[name].check(call, name, value, q)
    if options.get("dropout") and "seed" not in options and not is_tensor(q):
        options["seed"] = secrets.randbits(62)
    return options  # type: ignore[no-any-return]
