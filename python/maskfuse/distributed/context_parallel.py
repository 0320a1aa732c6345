"""`ContextParallel`: the checks and bookkeeping around one sharded sequence."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import DeviceMesh

from maskfuse import _calls, _native
from maskfuse._arguments import integer
from maskfuse._options import Options, checked_options, takes_options
from maskfuse.distributed.agreement import agreed, digest
from maskfuse.distributed.passes import ShardedAttention
from maskfuse.distributed.route import Route
from maskfuse.masks.mask import Mask, as_mask
from maskfuse.torch import calls

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ContextParallel:
    """Self-attention on one sequence of `length` tokens, dealt to the ranks of `group` by its mask.

    Ranks get equally many tokens and equal work, and each receives only the keys that its queries
    see. `group` is a process group or a 1-D `DeviceMesh`, and by default all ranks. All of them
    must construct it, and call `attention`, its backward and `gather`, in the same order.
    """

    positions: Tensor
    """This rank's tokens: their indices in the whole sequence, in ascending order."""

    def __init__(self, mask: Any, length: int, *, group: Any = None) -> None:
        call = "ContextParallel"
        self._group = group.get_group() if isinstance(group, DeviceMesh) else group
        self._rank = distributed.get_rank(self._group)
        self._ranks = distributed.get_world_size(self._group)
        if self._rank < 0:
            raise ValueError(f"{call}: this process is not in group; only its members may call")
        with agreed(call, self._group) as facts:
            self._mask = Mask(_native.Mask()) if mask is None else as_mask(call, mask)
            self._length = integer(call, "length", length)
            if not 0 <= self._length <= _native.max_length:
                limit = _native.max_length
                raise ValueError(f"{call}: length is {length}; it must be from 0 to {limit}")
            shape = self._mask._shape(call, self._length, self._length, None, None)
            frozen = self._mask._frozen(shape)
            self._deal = _native.Deal(frozen._native, shape, self._ranks)
            self._name = _name_of(frozen)
            facts |= {"the length": str(self._length), "the mask": self._name}
            facts["maskfuse's version"] = _native.version
        self._own = self._tokens_of(self._rank)
        self.positions = torch.from_numpy(self._own.copy())
        self._routes: dict[torch.device, Route] = {}
        self._calls = 0

    def shard(self, x: Tensor, dim: int = 2) -> Tensor:
        """This rank's tokens of `x`, which holds the whole sequence along `dim`."""
        _check_tokens("ContextParallel.shard", "x", x, dim, self._length)
        return x.index_select(dim, torch.from_numpy(self._own).to(x.device))

    def gather(self, x: Tensor, dim: int = 2) -> Tensor:
        """The whole sequence, from each rank's shard. `x` gets its part of the gradient."""
        call = "ContextParallel.gather"
        with agreed(call, self._group) as facts:
            _check_tokens(call, "x", x, dim, len(self._own))
            facts |= {"the mask": self._name, "x": _form(x, dim)}
        rows = x.movedim(dim, 0)
        padded = rows.new_zeros(-(-self._length // self._ranks), *rows.shape[1:])
        padded[: len(rows)] = rows.detach()
        shards = [torch.empty_like(padded) for _ in range(self._ranks)]
        distributed.all_gather(shards, padded, self._group)
        shards[self._rank] = rows
        tokens = [self._tokens_of(rank) for rank in range(self._ranks)]
        whole = torch.cat([shard[: len(own)] for shard, own in zip(shards, tokens, strict=True)])
        order = torch.from_numpy(np.argsort(np.concatenate(tokens), kind="stable"))
        return whole.movedim(0, dim).index_select(dim, order.to(x.device))

    @takes_options
    def attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        return_lse: bool = False,
        **options: "Unpack[Options]",
    ) -> Any:
        """This rank's shard of `maskfuse.attention` on the whole, from its shards of q, k and v.

        It takes every option but `bias`.
        """
        attend = self._attend
        if torch.compiler.is_dynamo_compiling():
            attend = torch.compiler.disable(attend)  # type: ignore[no-untyped-call]
        out, lse = attend(q, k, v, options)
        return (out, lse) if return_lse else out

    def __repr__(self) -> str:
        return f"<ContextParallel {self._mask!r}, {self._length} tokens on {self._ranks} ranks>"

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Any:
        call = "ContextParallel.attention"
        with agreed(call, self._group) as facts:
            q, k, v, options = _checked(call, q, k, v, options, len(self._own))
            shape = (q.shape[0], q.shape[1], self._length, self._length)
            mask = self._mask._frozen(shape)
            nothing = _select(mask, self._length, self._own[:0], self._own[:0])
            _calls.forward(
                q[:, :, :0], k[:, :, :0], v[:, :, :0], nothing, options, False
            )  # Checks.
            facts["the mask"] = self._name
            if mask is self._mask:
                route = self._routes.get(q.device) or self._route(mask, shape, q.device)
                self._routes[q.device] = route
            else:  # Its function may answer otherwise at each call.
                route = self._route(mask, shape, q.device)
                facts["the function's answers"] = _name_of(mask)
            facts |= {"q": _form(q, 2), "k": _form(k, 2), "v": _form(v, 2)}
            facts |= {name: _form(x) for name, x in sorted(options.items()) if name != "seed"}
            facts["needing gradients"] = str(calls.needs_gradient(q, k, v, options.get("sinks")))
        self._calls += 1
        name = f"number {self._calls} under {self._name}"
        return ShardedAttention.apply(q, k, v, options.get("sinks"), route, options, name)

    def _route(self, mask: Mask, shape: tuple[int, ...], device: torch.device) -> Route:
        plan = self._deal.route(mask._native, shape, self._rank)
        select = functools.partial(_select, mask, self._length)
        return Route(plan, select, self._own, self._group, device)

    def _tokens_of(self, rank: int) -> Any:
        chunks = [np.arange(chunk.begin, chunk.end) for chunk in self._deal.chunks(rank)]
        return np.concatenate([np.arange(0), *chunks])


def _select(frozen: Mask, length: int, queries: Any, keys: Any) -> Mask:
    """`mask.select`, which a dispatch mode such as selective checkpointing's would put off."""
    chosen = queries.astype(np.int64), keys.astype(np.int64)
    return Mask(frozen._native.select(length, length, *chosen))


def _checked(call: str, q: Any, k: Any, v: Any, options: Options, tokens: int) -> Any:
    for name, x in zip("qkv", (q, k, v), strict=True):
        _check_tokens(call, name, x, 2, tokens)
    q, k, v = calls.autocast(q, k, v)
    options = checked_options(call, q, options)
    if "bias" in options:
        raise ValueError(f"{call}: bias cannot be sharded; use a mask or alibi")
    if options.get("dropout") and "seed" not in options:
        options["seed"] = calls.new_seed(q)
    return q, k, v, options


def _check_tokens(call: str, name: str, x: Any, dim: int, tokens: int) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{call}: {name} is a {type(x).__name__}; it must be a tensor")
    if not -x.ndim <= integer(call, "dim", dim) < x.ndim or x.shape[dim] != tokens:
        raise ValueError(
            f"{call}: {name} has shape {list(x.shape)}; it must have {tokens} tokens on axis {dim}"
        )


def _form(value: Any, tokens_dim: int | None = None) -> str:
    """What must be the same on all ranks."""
    if not isinstance(value, Tensor):
        return repr(value)
    sizes = list(map(str, value.shape))
    if tokens_dim is not None:
        sizes[tokens_dim] = "tokens"
    return f"shape [{', '.join(sizes)}] of {value.dtype} on {value.device.type}"


def _name_of(mask: Mask) -> str:
    return f"{mask!r} (digest {digest(mask._native.serialise()):014x})"
