"""PyTorch's masks as maskfuse's: what they hide is skipped, and what they add becomes a bias."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from maskfuse import _cuda, _native
from maskfuse._arrays import is_plain_on_host
from maskfuse._tracing import tracing
from maskfuse.masks.constructors import causal, from_dense
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls, compat

_TOP_LEFT_CAUSAL = Mask(_native.causal(False).at([0]))  # One object, so its plans are remembered.
_BEYOND_ANY_SCORE = 1e30
_UNDERFLOW = 800  # exp(−this) is 0, in float64 too.
_FEW_PAIRS = 64 * 64  # Skipping some of these gains less than reading q and k costs.


class Scores(NamedTuple):
    """What a call's scores are made of."""

    q: Tensor
    k: Tensor
    scale: float | None = None

    def span(self) -> Any:
        """A pair whose bias lies this far below another's has no weight, whatever their scores."""
        q, k = self.q.detach(), self.k.detach()
        if q.shape[2] == 1 or q.numel() == 0 or k.numel() == 0:
            return _BEYOND_ANY_SCORE
        if not tracing() and q.shape[2] * k.shape[2] < _FEW_PAIRS:
            return _BEYOND_ANY_SCORE
        wide = torch.promote_types(q.dtype, torch.float32)
        longest = [torch.linalg.vector_norm(x, dim=-1, dtype=wide).amax() for x in (q, k)]
        scale = q.shape[3] ** -0.5 if self.scale is None else abs(self.scale)
        return longest[0] * longest[1] * (2.1 * scale) + _UNDERFLOW  # With room for rounding.


def top_left_causal() -> Mask:
    return causal().at(0) if tracing() else _TOP_LEFT_CAUSAL


def both(mask: Mask | None, other: Mask | None) -> Mask | None:
    if mask is None or other is None:
        return other if mask is None else mask
    return mask & other


def check_type(call: str, name: str, mask: object) -> None:
    if isinstance(mask, Tensor) and (mask.dtype == torch.bool or mask.is_floating_point()):
        return
    got = f"has dtype {mask.dtype}" if isinstance(mask, Tensor) else f"is a {type(mask).__name__}"
    raise TypeError(f"{call}: {name} {got}; it must be a bool or float tensor, or a maskfuse mask")


def mask_and_bias(tensor: Tensor, scores: Scores | None = None) -> tuple[Mask, Tensor | None]:
    """For a 2-D or 4-D tensor that is True where visible, or is added to the scores.

    −inf hides. A finite fill is a bias, since PyTorch attends to a row that is full of it. Give
    `scores` if the call has no other mask or bias: then fills that leave no weight are skipped too.
    """
    if tensor.is_meta:
        return Mask(_native.Mask()), None if tensor.dtype == torch.bool else tensor
    if tensor.dtype == torch.bool:
        return from_dense(tensor), None
    if not tracing() and type(tensor) is Tensor and _native.has_cuda and tensor.is_cuda:
        return _scanned_on_gpu(tensor.detach(), scores), tensor
    if tracing() or not is_plain_on_host(tensor):  # Its values are unknown, or not worth a wait.
        return from_dense(_shown(tensor.detach(), scores)), tensor
    native, adds, gap = _native.from_bias(tensor, scores is not None)
    if scores is not None and gap < _BEYOND_ANY_SCORE and not gap > scores.span():
        native, adds, _ = _native.from_bias(tensor, False)
    return Mask(native), tensor if adds or calls.is_differentiated(tensor) else None


def _scanned_on_gpu(bias: Tensor, scores: Scores | None) -> Mask:
    gap = None if scores is None else scores.span()
    if gap is not None:
        is_number = isinstance(gap, float)
        gap = bias.new_full((1,), gap, dtype=torch.float32) if is_number else gap.reshape(1)
    return Mask(_native.scan_bias_on_device(bias, gap, _cuda.context(bias)))


def _shown(bias: Tensor, scores: Scores | None) -> Any:
    if not tracing() and 0 in bias.stride():
        bias = bias[tuple(slice(None if step else 1) for step in bias.stride())]
    if scores is None or bias.shape[-1] == 0 or compat.is_exporting_onnx():
        return bias != -torch.inf
    wide = torch.promote_types(bias.dtype, torch.float32)
    least = bias.amax(-1, keepdim=True).to(wide) - scores.span()
    return ~(bias < least.clamp(min=torch.finfo(wide).min))
