"""Whether PyTorch is recording calls rather than running them. Nothing here imports torch."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Builder = TypeVar("Builder", bound=Callable[..., Any])

BUILDERS: dict[str, Callable[..., Any]] = {}


def tracing() -> bool:
    """True under torch.compile, torch.export, torch.jit.trace and any dispatch mode.

    None of them can see a native call, so there the work goes through PyTorch operators.
    """
    torch = sys.modules.get("torch")
    return torch is not None and bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def traceable(build: Builder) -> Builder:
    """Marks a function that gives a mask. While tracing, it is put off until the graph runs."""
    name = build.__name__
    BUILDERS[name] = build

    @functools.wraps(build)
    def build_or_record(*arguments: Any, **keywords: Any) -> Any:
        if not tracing():
            return build(*arguments, **keywords)
        from maskfuse._torch.masks import record

        return record(name, arguments, keywords)

    return cast(Builder, build_or_record)
