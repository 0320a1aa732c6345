"""The `forward` of a packed model, of its stack and of each layer."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from maskfuse.hf._call import Call, positional_names
from maskfuse.hf._names import NAME, ROW
from maskfuse.hf._packing.loss import adopt_loss
from maskfuse.hf._packing.planning import row_of
from maskfuse.hf._packing.row import Row, UnpackableError

Run = Callable[[Any, Call], Any]


def install(entry: Any, stack: Any) -> None:
    """Calls to `entry` run packed for as long as its `maskfuse_abilities` are not None."""
    entry.maskfuse_abilities = None
    _replace_forward(entry, _run_entry)
    if stack is not entry:
        _replace_forward(stack, _run_stack)
    for layer in layers_of(stack):
        _replace_forward(layer, _run_layer)
    adopt_loss(entry)


def layers_of(module: torch.nn.Module) -> list[torch.nn.Module]:
    """The members of the outermost lists of modules that hold weights."""
    if isinstance(module, torch.nn.ModuleList):
        return [layer for layer in module if next(layer.parameters(), None) is not None]
    return [layer for child in module.children() for layer in layers_of(child)]


def _replace_forward(module: Any, run: Run) -> None:
    if not getattr(module.forward, "is_packed", False):
        module.unpacked_forward = module.forward
        module.forward = types.MethodType(_forward(type(module), run), module)  # type: ignore[arg-type]


@functools.cache
def _forward(kind: Any, run: Run) -> Callable[..., Any]:
    names = positional_names(kind.forward)[1:]

    @functools.wraps(kind.forward)  # Trainer and generate read the signature.
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return run(self, Call(names, args, kwargs))

    forward.is_packed = True  # type: ignore[attr-defined]
    return forward


def _as_it_is(module: Any, call: Call) -> Any:
    return module.unpacked_forward(*call.args, **call.kwargs)


def _run_entry(model: Any, call: Call) -> Any:
    can, tokens = model.maskfuse_abilities, call.tokens
    is_one_step = tokens is not None and tokens.shape[1] == 1
    is_off = can is None or model.config._attn_implementation != NAME
    if is_off or is_one_step or torch.compiler.is_exporting():
        return _as_it_is(model, call)
    row = row_of(model, call, can)
    if row is None:
        return _as_it_is(model, call)
    call.set(ROW, row)
    if not row.packs_head:
        return _as_it_is(model, call)
    wants_fields = call.setting(model.config, "return_dict")
    call.set("return_dict", True)
    output = _as_it_is(model, call)
    output["logits"] = row.packed.unpack(output["logits"])
    return output if wants_fields else output.to_tuple()


def _run_stack(stack: Any, call: Call) -> Any:
    output, row = _as_it_is(stack, call), call.get(ROW)
    if row is None or not row.packs_head:
        return output
    if isinstance(output, tuple):
        return (row.packed.pack(output[0]), *output[1:])
    output["last_hidden_state"] = row.packed.pack(output["last_hidden_state"])
    return output


def _run_layer(layer: Any, call: Call) -> Any:
    row = call.kwargs.pop(ROW, None)
    if row is None:
        return _as_it_is(layer, call)
    if not any(row.is_mask(value) for _, value in call.items()):
        raise UnpackableError(f"{type(layer).__name__} mixes tokens without a mask of pairs")
    call.args = [_packed(row, value) for value in call.args]
    call.kwargs = {name: _packed(row, value) for name, value in call.kwargs.items()}
    return _unpacked(row, _as_it_is(layer, call))


def _packed(row: Row, value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_packed(row, item) for item in value])
    if isinstance(value, Cache):
        return _PaddedCache(value, row)
    if row.is_mask(value):
        return row.mask_for(value)
    return row.packed.pack(value) if row.is_padded(value) else value


def _unpacked(row: Row, value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_unpacked(row, item) for item in value])
    return row.packed.unpack(value) if row.is_packed(value) else value


class _PaddedCache:
    """Fills an empty cache as the padded batch would, while the layer goes on with its row."""

    def __init__(self, cache: Cache, row: Row) -> None:
        self._cache, self._row = cache, row

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        unpack = self._row.packed.unpack
        padded = [unpack(x.transpose(1, 2)).transpose(1, 2) for x in (keys, values)]
        self._cache.update(*padded, *args, **kwargs)
        return keys, values
