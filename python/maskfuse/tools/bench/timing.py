"""Times several calls against each other, so that none gains from its place in the queue."""

import abc
import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]
Race = Callable[[Mapping[str, Call], float], dict[str, float]]

_ROUNDS = 7
_FEWEST_ROUNDS = 3
_WARM_UP_SECONDS = 0.01
_LONG_CALL_SECONDS = 0.1  # Beside this, waking a thread pool costs nothing.
_NAP_SECONDS = 0.012  # Longer than a scheduler tick, which is when threads' CPU time is counted.
_MOST_NAPS = 250


class SelfTimed(abc.ABC):
    """A call that runs in another process, where only its own clock leaves the launch out."""

    @abc.abstractmethod
    def seconds_per_call(self, seconds: float) -> float:
        """Warms up, then repeats the call for about `seconds`."""


def no_wait() -> None:
    """The `synchronize` of a device whose calls are done when they return."""


def race(
    calls: Mapping[str, Call], seconds: float, synchronize: Call = no_wait
) -> dict[str, float]:
    """Each call's seconds: the median over rounds in which they take turns, for `seconds` each.

    A thread pool spins for a while after its work, on the cores that the next call needs. So a turn
    starts when the process is idle, and is timed once the call's own pool is awake again.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    names = list(calls)
    for index in range(_ROUNDS):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            taken = samples[name]
            if index >= _FEWEST_ROUNDS and sum(taken) > seconds:
                continue
            if len(names) > 1:
                wait_until_idle()
            last = taken[-1] if taken else 0.0
            taken.append(_turn(calls[name], seconds / _ROUNDS, last, synchronize))
    return {name: statistics.median(taken) for name, taken in samples.items()}


def seconds_per_call(call: Call, repeats: int, synchronize: Call = no_wait) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - start) / repeats


def wait_until_idle() -> None:
    """Returns once no thread of this process is using a core."""
    for _ in range(_MOST_NAPS):
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 10:
            return
    raise ValueError(
        "a thread of this process never goes idle, and would slow whichever call is timed next; "
        "unset OMP_WAIT_POLICY and GOMP_SPINCOUNT"
    )


def _turn(call: Call, seconds: float, last: float, synchronize: Call) -> float:
    if isinstance(call, SelfTimed):
        return call.seconds_per_call(seconds)
    each = last if last >= _LONG_CALL_SECONDS else _warm_up(call, synchronize)
    return seconds_per_call(call, max(1, round(seconds / each)), synchronize)


def _warm_up(call: Call, synchronize: Call) -> float:
    """Runs the call for a moment, and gives a first estimate of its time."""
    repeats = 1
    while (each := seconds_per_call(call, repeats, synchronize)) * repeats < _WARM_UP_SECONDS / 2:
        repeats *= 2
    return each
