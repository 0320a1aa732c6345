"""Whether a model keeps the documents of a row apart, found by trying it once."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from maskfuse.hf._reading import is_capturing
from maskfuse.hf._running import running
from maskfuse.hf._stacks import on_trial, ordinary_tokens, text_stack
from maskfuse.tools.audit.probe import Probe

_LENGTH = 8  # Of each of the two documents.

_verdicts: weakref.WeakKeyDictionary[Any, dict[tuple[str, ...], bool]] = weakref.WeakKeyDictionary()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def keeps_documents_apart(model: Any, marks: tuple[str, ...]) -> bool:
    """`marks` names the call's arguments. Some make a recurrent layer start afresh."""
    if running.on_trial:
        return True
    stack = text_stack(model)
    given = {name: value for name, value in _marks(stack.device).items() if name in marks}
    verdicts, key = _verdicts.setdefault(stack, {}), tuple(given)
    if key not in verdicts:
        if is_capturing(stack.device):  # No call before it held documents, and a trial must read.
            return False
        with on_trial(stack):
            inputs = given | {"use_cache": False}
            verdicts[key] = any(_passes(trial, stack, inputs) for trial in (_is_still, _is_clean))
    return verdicts[key]


def _marks(device: torch.device) -> dict[str, Any]:
    slots = torch.arange(2 * _LENGTH, device=device)[None]
    totals = torch.tensor([0, _LENGTH, 2 * _LENGTH], dtype=torch.int32, device=device)
    return {
        "position_ids": slots % _LENGTH,
        "seq_idx": (slots // _LENGTH).int(),
        **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), totals),
        **dict.fromkeys(("max_length_q", "max_length_k"), _LENGTH),
    }


def _passes(trial: Callable[..., bool], stack: Any, inputs: dict[str, Any]) -> bool:
    try:
        tokens = ordinary_tokens(stack.config.get_text_config(), (1, 2 * _LENGTH))
        return trial(stack, tokens.to(stack.device), inputs)
    except Exception:  # Each model has its own errors for what it cannot run.
        return False


def _is_still(stack: Any, tokens: torch.Tensor, inputs: dict[str, Any]) -> bool:
    """The second document does not move when the first is replaced."""
    in_first = np.arange(2 * _LENGTH)[None] < _LENGTH
    probe = Probe(lambda tokens: stack(input_ids=tokens, **inputs)[0], tokens, None)
    probe.start(~in_first, None)
    return not probe.moves(in_first).counted.any()


def _is_clean(stack: Any, tokens: torch.Tensor, inputs: dict[str, Any]) -> bool:
    """No NaN in the first reaches it. Rounding alone can move it, by choosing another expert."""
    embedded = stack.get_input_embeddings()(tokens).clone()
    embedded[:, :_LENGTH] = torch.nan
    return not stack(inputs_embeds=embedded, **inputs)[0][:, _LENGTH:].isnan().any()
