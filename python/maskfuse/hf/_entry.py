"""What the two interfaces cannot see of a call, read where the call enters a model."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from transformers import PreTrainedModel

import maskfuse as mf
from maskfuse.hf._call import Call, positional_names
from maskfuse.hf._given_masks import as_attention_mask
from maskfuse.hf._marks import documents_of, remember
from maskfuse.hf._names import BOUNDARIES_OF, NAME, WANTS_WEIGHTS
from maskfuse.hf._running import running


@functools.cache
def watch_models() -> None:
    """From now on, a class of model is watched once one of its models chooses this back end."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_and_watch(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        choice = choose(model, *args, **kwargs)
        if choice == NAME:
            for module in model.modules():
                if isinstance(module, PreTrainedModel):
                    _watch(type(module))
        return choice

    PreTrainedModel.get_correct_attn_implementation = choose_and_watch  # type: ignore[method-assign]


@functools.cache
def _watch(kind: Any) -> None:
    """A hook would miss the libraries that call `forward` itself, such as PEFT."""
    forward = kind.forward
    names = positional_names(forward)[1:]
    parameters = inspect.signature(forward).parameters.values()
    takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)

    @functools.wraps(forward)
    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.config._attn_implementation != NAME or len(args) > len(names):
            return forward(self, *args, **kwargs)
        call = Call(names, args, kwargs)
        if takes_any_keyword and call.setting(self.config, "output_attentions"):
            call.set(WANTS_WEIGHTS, True)  # Some models keep their own flag from their layers.
        return _run(self, forward, call)

    kind.forward = watched


def _run(model: Any, forward: Callable[..., Any], call: Call) -> Any:
    for name, given in call.items():
        if isinstance(given, mf.Mask):
            call.set(name, as_attention_mask(model, call, name, given))
    outer = running.documents
    is_covered = outer is not None and type(model.config) in outer.configs
    documents = None if is_covered or call.tokens is None else documents_of(model, call)
    if call.get("cu_seq_lens_q") is not None and call.get(BOUNDARIES_OF) is None:
        call.set(BOUNDARIES_OF, type(model.config.get_text_config()))
    if documents is None:
        return forward(model, *call.args, **call.kwargs)
    running.documents = documents
    try:
        output = forward(model, *call.args, **call.kwargs)
    finally:
        running.documents = outer
    remember(documents, call, output)
    return output
