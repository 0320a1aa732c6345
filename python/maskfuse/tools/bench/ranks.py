"""One-thread processes on this machine, joined by gloo over loopback."""

import datetime
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from maskfuse._extras import require
from maskfuse.tools.bench.machine import use_threads

Ranks = Sequence[ProcessPoolExecutor]

_TIMEOUT = datetime.timedelta(minutes=2)


@contextmanager
def started(count: int, *imports: str) -> Iterator[Ranks]:
    """The processes fork from one that has imported PyTorch and `imports`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", *imports])
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        ranks = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(count)]
        for joining in [rank.submit(_join, folder, n, count) for n, rank in enumerate(ranks)]:
            joining.result()
        yield ranks


def submit(ranks: Ranks, function: Callable[..., Any], *arguments: Any) -> list[Future[Any]]:
    return [rank.submit(function, *arguments) for rank in ranks]


def run(ranks: Ranks, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [call.result() for call in submit(ranks, function, *arguments)]


def _join(folder: str, rank: int, count: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    use_threads(1)
    distributed = require("torch.distributed", "bench")
    distributed.init_process_group("gloo", f"file://{folder}/store", _TIMEOUT, count, rank)
