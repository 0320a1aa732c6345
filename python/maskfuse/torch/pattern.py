"""A call's `Pattern`, read from the weights that the kernels give to equal scores.

So the decomposition hides, places and drops just what they do, whatever the mask.
"""

from collections.abc import Callable
from typing import Any

from maskfuse._options import Options
from maskfuse.torch.decomposition import Pattern

_SLOPE = 2.0**-20  # Gentle enough that no float64 weight vanishes within the longest length.


def read_pattern(
    xp: Any, weigh: Callable[[Any, Options], Any], per_head: Any, options: Options
) -> Pattern:
    """`weigh(dtype, options)` gives the weights for zeros as q and k, as arrays of the module `xp`.

    `per_head` is [H] of float64 zeros.
    """
    distances = kept = None
    if "alibi" in options:
        # Beside a sink of 0, a key has exp(−slope · distance) times the sink's weight.
        weights = weigh(xp.float64, {"alibi": per_head + _SLOPE, "sinks": per_head})
        ratios = xp.where(weights > 0, weights / (1 - weights.sum(-1)[..., None]), 1)
        distances = xp.round(xp.log(ratios) / -_SLOPE)
    else:
        weights = weigh(xp.float32, {})
    if options.get("dropout"):
        kept = weigh(xp.float32, {"dropout": options["dropout"], "seed": options["seed"]}) > 0
    return Pattern(weights > 0, distances, kept)
