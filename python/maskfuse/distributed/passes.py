"""Forward and backward over a route. Partial results and gradients are summed in float32."""

from typing import Any

import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._options import Options
from maskfuse.distributed.agreement import agreed
from maskfuse.distributed.route import Own, Route
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls
from maskfuse.torch.operators.gradients import gradients


class ShardedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        sinks: Tensor | None,
        route: Route,
        options: Options,
        name: str,
    ) -> tuple[Tensor, Tensor]:
        """`name` tells this call from others, and is the same on all ranks."""
        out, lse = _forward(route, q, k, v, options)
        ctx.set_materialize_grads(False)
        # The options' arrays are saved so that autograd notices if they are overwritten.
        ctx.save_for_backward(q, k, v, out, lse, sinks, options.get("alibi"))
        ctx.call = route, options, name
        return out, lse

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        route, options, name = ctx.call
        with agreed("ContextParallel.attention's backward", route.group) as facts:
            q, k, v, out, lse, sinks, _ = ctx.saved_tensors
            facts["the forward call"] = name
        d_out = torch.zeros_like(out) if d_out is None else d_out.to_dense()
        rows = q, out, lse, d_out, d_lse if d_lse is None else d_lse.to_dense()
        d_sinks = _sink_gradient(sinks, *rows[1:]) if ctx.needs_input_grad[3] else None
        return *_backward(route, rows, k, v, options), d_sinks, None, None, None


def _forward(route: Route, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Any:
    out, lse = _calls.empty_results(q, q.shape, v.shape[3], True)
    asking = q.index_select(2, route.askers)
    joined = None

    def join(part: Tensor, part_lse: Tensor) -> Any:
        part = part.to(lse.dtype)
        return calls.merge([joined[0], part], [joined[1], part_lse]) if joined else (part, part_lse)

    for call in route.calls((k, v)):
        if isinstance(call, Own):
            out[call.queries], lse[call.queries] = calls.attention(
                q[call.queries], k[call.keys], v[call.keys], call.mask, options, True
            )
        else:
            joined = join(*calls.attention(asking, *call.theirs, call.mask, _remote(options), True))
    whole, whole_lse = join(out.index_select(2, route.askers), lse.index_select(2, route.askers))
    out.index_copy_(2, route.askers, whole.to(out.dtype))
    return out, lse.index_copy_(2, route.askers, whole_lse)


def _backward(route: Route, rows: tuple[Any, ...], k: Tensor, v: Tensor, options: Options) -> Any:
    """`rows` are q, out, lse, d_out and d_lse. With the whole row's, each call gives its terms."""
    q, wide = rows[0], rows[2].dtype
    asked: Any = [x if x is None else x.index_select(2, route.askers) for x in rows]
    d_q = torch.empty_like(q, dtype=wide)
    d_k, d_v, d_asking = (torch.zeros_like(x, dtype=wide) for x in (k, v, asked[0]))

    def terms(rows: Any, keys: Any, mask: Mask, options: Options) -> Any:
        return gradients(rows[0], keys[0], keys[1], mask, options, rows[1:], False, False)

    returning = None
    for call in route.calls((k, v)):
        if isinstance(call, Own):
            own = [x if x is None else x[call.queries] for x in rows]
            found = terms(own, (k[call.keys], v[call.keys]), call.mask, options)
            d_q[call.queries] = found[0]
            d_k[call.keys].add_(found[1])
            d_v[call.keys].add_(found[2])
        else:
            found = terms(asked, call.theirs, call.mask, _remote(options))
            d_asking += found[0]
            if returning:
                returning()
            returning = call.stage.give_back(found[1:3], (d_k, d_v))
    d_q.index_add_(2, route.askers, d_asking)
    if returning:
        returning()
    return d_q, d_k, d_v  # Autograd rounds each to its input's dtype.


def _sink_gradient(sinks: Tensor, out: Tensor, lse: Tensor, d_out: Tensor, d_lse: Any) -> Tensor:
    """No call can give it, since each takes a row that sees none of its keys to be empty."""
    # An empty row's output is zero, and its gradient may hold anything.
    baselines = (out.to(lse.dtype) * d_out).masked_fill_(out == 0, 0).sum(-1)
    if d_lse is not None:
        baselines -= d_lse
    terms = -torch.exp(sinks[:, None] - lse) * baselines
    return terms.sum((0, 2)).where(sinks != -torch.inf, 0)


def _remote(options: Options) -> Options:
    """A row's sink is counted once, with its rank's own keys."""
    remote = options.copy()
    remote.pop("sinks", None)
    return remote
