"""Checking that ranks make the same call, before a collective whose sizes depend on it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed

from maskfuse._printable import printable

Facts = dict[str, str]

_REFUSAL = "refusal"


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:7], "little")


@contextmanager
def agreed(call: str, group: Any) -> Iterator[Facts]:
    """Gives a dict for this rank's facts. Where they differ or a rank raises, all ranks raise."""
    facts = {"the call": call}
    try:
        yield facts
    except Exception as error:
        _compare(call, group, {_REFUSAL: str(error)})
        raise
    _compare(call, group, facts)


def _compare(call: str, group: Any, facts: Facts) -> None:
    on_host = "cpu:" in distributed.get_backend_config(group)
    device = "cpu" if on_host else torch.accelerator.current_accelerator()
    own = digest(ascii(facts).encode())
    extremes = torch.tensor([own, -own], device=device)
    distributed.all_reduce(extremes, distributed.ReduceOp.MAX, group)
    if sum(extremes.tolist()) == 0:
        return
    everyone: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(everyone, facts, group)
    if not all(_REFUSAL in theirs for theirs in everyone):
        raise ValueError(printable(f"{call}: the ranks disagree {_difference(everyone)}"))


def _difference(everyone: list[Facts]) -> str:
    for rank, facts in enumerate(everyone):
        if _REFUSAL in facts:
            return f"on their arguments, and rank {rank} refused its own: {facts[_REFUSAL]}"
    first = everyone[0]
    rank, other = next((rank, facts) for rank, facts in enumerate(everyone) if facts != first)
    name = next(name for name in first | other if first.get(name) != other.get(name))
    return f"on {name}: rank 0 has {first.get(name)}, and rank {rank} has {other.get(name)}"
