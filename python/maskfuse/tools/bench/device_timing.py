"""Times calls by the GPU's own clock, which leaves out the Python that launches them."""

import random
import statistics
from collections.abc import Mapping
from typing import Any

from maskfuse.tools.bench.timing import Call

_FEWEST_ROUNDS = 9
_SPIN_CYCLES = 8_000_000  # About 4 ms: long enough for the host to queue the whole of a call.
_SPIN_SECONDS = 0.004


def race_on_device(torch: Any, calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
    """Each call's seconds: the median over rounds, with about `seconds` of turns for each.

    A kernel is throttled for the power that the one before it drew, so every round has a new order.
    """
    cuda = torch.cuda
    cache_bytes = cuda.get_device_properties(cuda.current_device()).L2_cache_size
    flush = torch.empty(2 * cache_bytes, dtype=torch.uint8, device="cuda")
    start, end = (cuda.Event(enable_timing=True) for _ in range(2))

    def turn(call: Call) -> float:
        cuda._sleep(_SPIN_CYCLES)
        flush.zero_()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    longest = max(map(turn, calls.values()))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)
    for _ in range(max(_FEWEST_ROUNDS, round(seconds / (longest + _SPIN_SECONDS)))):
        for name in order.sample(list(calls), len(calls)):
            samples[name].append(turn(calls[name]))
    return {name: statistics.median(taken) for name, taken in samples.items()}
