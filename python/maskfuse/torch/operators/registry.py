"""Registering operators as `torch.ops.maskfuse.*`, with what autograd and torch.func need."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from maskfuse.torch import compat

Function = Callable[..., Any]

_RUNS: dict[Any, Function] = {}
_LIBRARY = torch.library.Library("maskfuse", "DEF")  # type: ignore[no-untyped-call]

# A replayed CUDA graph would go on using the mask that it was captured with.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides, torch.Tag.cudagraph_unsafe)


def define(schema: str, run: Function, allocate: Function, stack: Function = torch.stack) -> Any:
    """Gives the new operator. Saved torch.export programs hold its schema, which must not change.

    `allocate` tells tracers the shapes of the results. vmap calls the operator for each sample, and
    joins the results with `stack`.
    """
    name = schema[: schema.index("(")]
    torch.library.define(f"maskfuse::{name}", schema.removeprefix(name), lib=_LIBRARY, tags=_TAGS)
    torch.library.impl(f"maskfuse::{name}", "default", run, lib=_LIBRARY)
    operator = getattr(torch.ops.maskfuse, name).default
    _RUNS[operator] = run
    torch.library.register_fake(operator, allocate, lib=_LIBRARY)

    def for_each_sample(info: Any, axes: Sequence[Any], *inputs: Any) -> tuple[Any, Any]:
        results = [operator(*_sample(inputs, axes, n)) for n in range(info.batch_size)]
        if isinstance(results[0], Tensor):
            return stack(results), 0
        return tuple(stack(parts) for parts in zip(*results, strict=True)), 0

    torch.library.register_vmap(operator, for_each_sample, lib=_LIBRARY)
    return operator


def _sample(value: Any, axis: Any, n: int) -> Any:
    if isinstance(axis, list | tuple):
        return [_sample(*pair, n) for pair in zip(value, axis, strict=True)]
    return value if axis is None else value.select(axis, n)


def differentiate(operator: Any, derivative: Function, decomposed: Function | None = None) -> None:
    """`derivative(inputs, results, upstream, wanted)` gives a gradient for each input, and takes
    None for one that is zero. Inputs that carry tangents go to `decomposed` instead.

    Unlike `torch.library.register_autograd`, this serves torch.func too.
    """

    def forward(ctx: Any, call: tuple[Any, Sequence[Any]], *values: Any) -> Any:
        with compat.outer_transforms_recording():
            result = compat.below_autograd(operator, *call)
        values += result if isinstance(result, tuple) else (result,)
        # Saved tensors pass through hooks that may copy them, and a handle's copy holds no mask.
        ctx.save_for_backward(*(x if _is_floating(x) else None for x in values))
        ctx.rest = [None if _is_floating(x) else x for x in values]
        ctx.counts = [len(x) if isinstance(x, list) else None for x in call[1]]
        ctx.set_materialize_grads(False)
        return result

    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Any, ...]:
        values = [y if x is None else x for x, y in zip(ctx.saved_tensors, ctx.rest, strict=True)]
        inputs, results = _nested(values, ctx.counts), values[-len(upstream) :]
        wanted = _nested(ctx.needs_input_grad[1:], ctx.counts)
        return None, *_flat(derivative(inputs, results, list(map(strided, upstream)), wanted))

    name = "Maskfuse" + operator.__name__.removesuffix(".default").title().replace("_", "")
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(name, (compat.Node,), members)

    def kernel(keys: Any, *inputs: Any) -> Any:
        if compat.needs_only_kernel(keys):  # As in a compiled graph, where each layer comes here.
            return _RUNS[operator](*inputs)
        values = _flat(inputs)
        tensors = [x for x in values if _is_floating(x)]
        has_tangents = compat.have_tangents(tensors)
        if has_tangents and decomposed is not None:
            return decomposed(*inputs)
        if has_tangents or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            with compat.nodes_allowed():
                return node.apply((keys, inputs), *values)
        return compat.below_autograd(operator, keys, inputs)

    _LIBRARY.impl(operator, kernel, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]


def strided(gradient: Any) -> Any:
    """Autograd hands on a sparse gradient as it is."""
    return gradient if gradient is None or gradient.layout is torch.strided else gradient.to_dense()


def _is_floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _flat(values: Sequence[Any]) -> list[Any]:
    """Autograd does not look for tensors inside lists."""
    return [item for x in values for item in (x if isinstance(x, list) else [x])]


def _nested(values: Sequence[Any], counts: Sequence[int | None]) -> list[Any]:
    rest = iter(values)
    return [next(rest) if n is None else [next(rest) for _ in range(n)] for n in counts]
