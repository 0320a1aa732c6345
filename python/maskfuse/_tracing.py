"""Whether PyTorch is recording calls rather than running them. Nothing here imports torch."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from maskfuse import _bridge

Builder = TypeVar("Builder", bound=Callable[..., Any])

BUILDERS: dict[str, Callable[..., Any]] = {}


def tracing() -> bool:
    """True under torch.compile, torch.export, torch.jit.trace, torch.func and any dispatch mode.

    None of them can see a native call, so there the work goes through PyTorch operators.
    """
    return _bridge.tracing()


def traceable(build: Builder) -> Builder:
    """Marks a function that gives a mask. While tracing, it is put off until the graph runs.

    Saved torch.export programs hold the function's name and arguments, so those must not change.
    """
    name = build.__name__
    BUILDERS[name] = build

    @functools.wraps(build)
    def build_or_record(*arguments: Any, **keywords: Any) -> Any:
        if _bridge.tracing():
            return _bridge.record(name, arguments, keywords)
        return build(*arguments, **keywords)

    return cast(Builder, build_or_record)
