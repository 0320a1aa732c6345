"""What the two interfaces cannot see of a call, read where the call enters a model."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from transformers import PreTrainedModel

from maskfuse.hf._call import Call, positional_names
from maskfuse.hf._given_masks import convert_masks
from maskfuse.hf._marks import documents_of, remember
from maskfuse.hf._names import BOUNDARIES_OF, NAME, WANTS_WEIGHTS
from maskfuse.hf._running import running
from maskfuse.hf._stacks import model_classes


@functools.cache
def watch_models() -> None:
    """Every class of model, as one can come by this back end unseen: from a pickle, for one."""
    initialise = vars(PreTrainedModel)["__init_subclass__"].__func__

    def initialise_and_watch(kind: Any, /, **options: Any) -> None:
        initialise(kind, **options)
        _watch(kind)

    PreTrainedModel.__init_subclass__ = classmethod(initialise_and_watch)  # type: ignore[assignment, method-assign]
    for kind in model_classes():
        _watch(kind)


def _watch(kind: Any) -> None:
    """A hook would miss the libraries that call `forward` itself, such as PEFT."""
    _lend_eager_classes(kind)
    forward = kind.forward
    if forward is PreTrainedModel.forward or hasattr(forward, "is_watched"):
        return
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

    watched.is_watched = True  # type: ignore[attr-defined]
    kind.forward = watched


def _lend_eager_classes(kind: type) -> None:
    """A few models look up attention code of their own by the back end's name."""
    for name, table in vars(sys.modules.get(kind.__module__, kind)).items():
        if name.endswith("ATTENTION_CLASSES") and "eager" in table:
            table.setdefault(NAME, table["eager"])


def _run(model: Any, forward: Callable[..., Any], call: Call) -> Any:
    convert_masks(model, call)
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
