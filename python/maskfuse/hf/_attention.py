"""The attention interface: one layer's call, handed to `maskfuse.attention`."""

import functools
import inspect
import sys
from typing import Any

import torch

import maskfuse as mf
from maskfuse.hf._masks import layer_mask
from maskfuse.hf._names import WANTS_WEIGHTS
from maskfuse.hf._paged import attention
from maskfuse.torch.nn.tensor_masks import Scores

# Arguments that are honoured below, beyond those that `attention_forward` names.
_HONOURED = frozenset(
    {"cu_seq_lens_k", "cu_seq_lens_q", "is_causal", "output_attentions", "sliding_window"}
)


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | mf.Mask | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    position_bias: torch.Tensor | None = None,
    s_aux: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The output [B, Lq, H, Dv], and the weights if `output_attentions` asks for them.

    `s_aux` is a sink for each head, and `sinks` [B, H, Lq, 1] one for each query.
    """
    _refuse_unsupported(module, attention_mask, options)
    query, key, value = _alike(query, key, value)
    has_bias = position_bias is not None
    mask, bias = layer_mask(module, attention_mask, Scores(query, key, scaling), has_bias, options)
    if position_bias is not None:
        bias = position_bias if bias is None else bias + position_bias
    scores: dict[str, Any] = {"scale": scaling, "bias": bias, "softcap": softcap, "sinks": s_aux}
    if module.training and dropout:
        scores["dropout"] = dropout

    weights = None
    if _wants_weights(module, options):
        if "dropout" in scores:  # The weights must lose the pairs that the output loses.
            scores["seed"] = int(torch.randint(2**62, (), device="cpu"))
        weights = mf.attention_weights(query, key, mask, **scores)
    if sinks is None:
        out = attention(query, key, value, mask, **scores)
    else:
        out, lse = attention(query, key, value, mask, return_lse=True, **scores)
        share_of_keys = torch.sigmoid(lse.unsqueeze(-1) - sinks).to(out.dtype)
        out = out * share_of_keys
        weights = None if weights is None else weights * share_of_keys
    return out.transpose(1, 2).contiguous(), weights


def _wants_weights(module: torch.nn.Module, options: dict[str, Any]) -> bool:
    asked = options.get(WANTS_WEIGHTS, options.get("output_attentions"))
    if asked is None:
        asked = getattr(getattr(module, "config", None), "output_attentions", False)
    return bool(asked)


def _alike(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """q, k and v with one batch size and dtype, which matmul and autocast would have seen to."""
    query, key, value = tensors
    if query.shape[0] != key.shape[0]:
        batch = max(query.shape[0], key.shape[0])
        tensors = tuple(tensor.expand(batch, -1, -1, -1) for tensor in tensors)
    if not query.dtype == key.dtype == value.dtype:
        tensors = tuple(tensor.to(value.dtype) for tensor in tensors)
    return tensors


def _refuse_unsupported(module: torch.nn.Module, mask: Any, options: dict[str, Any]) -> None:
    # Sparse layers put their choice of keys in the mask too, but some only on `eager` and `sdpa`.
    choices = ("indices", "block_indices") if mask is None else ()
    for name in (*choices, *_unsupported(type(module).__module__)):
        if options.get(name) is not None:
            raise ValueError(
                f"maskfuse.hf: {type(module).__name__} passes {name}, which changes attention and "
                'is not supported; load this model with attn_implementation="eager"'
            )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _unsupported(model_file: str) -> tuple[str, ...]:
    return _read_by_eager(model_file)


@functools.cache
def _read_by_eager(model_file: str) -> tuple[str, ...]:
    """Layers pass on any keyword at all. The model's eager function names those that count."""
    eager = getattr(sys.modules.get(model_file), "eager_attention_forward", None)
    named = set(inspect.signature(eager).parameters) if eager else set()
    honoured = _HONOURED.union(inspect.signature(attention_forward).parameters)
    return tuple(sorted(named - honoured))
