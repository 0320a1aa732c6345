"""What a model can do packed, found by running a small batch both ways."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maskfuse.hf._names import ROW
from maskfuse.hf._packing.loss import IGNORED_LABEL, has_causal_loss
from maskfuse.hf._packing.positions import PositionWatch
from maskfuse.hf._packing.row import Abilities, Loss, UnpackableError
from maskfuse.hf._packing.wrappers import layers_of
from maskfuse.hf._stacks import ordinary_tokens

# Samples 0, 1 and 3 begin alike. Sample 2 is the one to poison, and the next has no pad before it.
_REAL = [
    [1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0],
    [0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1],
    [1, 1, 0, 1, 1, 0, 0, 1, 1, 1, 1],
    [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0],
]
_PREFIX = 5
_POISONED = 2
# What rounding may change, as a share of a result's norm.
_ROUNDING = {torch.bfloat16: 2**-4, torch.float16: 2**-7}
_FLOAT32_ROUNDING = 2**-14


class Trial:
    def __init__(self, model: Any, entry: Any, stack: Any) -> None:
        self._model, self._entry, self._stack = model, entry, stack
        self._layers = layers_of(stack)
        if not self._layers:
            raise UnpackableError("it keeps no list of layers")
        tokens = ordinary_tokens(stack.config.get_text_config(), (len(_REAL), len(_REAL[0])))
        tokens[1, 2 : 2 + _PREFIX] = tokens[3, :_PREFIX] = tokens[0, :_PREFIX]
        self._real = torch.tensor(_REAL, dtype=torch.bool, device=stack.device)
        pad = getattr(stack.config.get_text_config(), "pad_token_id", None)
        tokens = tokens.to(stack.device).masked_fill(~self._real, pad if pad and pad > 0 else 0)
        self._inputs = {"input_ids": tokens, "attention_mask": self._real.long()}
        if entry is not model:
            self._inputs["decoder_input_ids"] = tokens[:, :2]
        is_exact = torch.get_float32_matmul_precision() == "highest"
        default = _FLOAT32_ROUNDING if is_exact else _ROUNDING[torch.float16]
        self._rounding = _ROUNDING.get(stack.dtype, default)

    def abilities(self) -> Abilities:
        expected = self._reference()
        logits = expected.get("logits")
        per_token = logits is not None and self._is_per_token(logits)
        can = Abilities(self._is_causal(), pools=logits is not None and not per_token)
        # An encoder beside a decoder is never told that there is no cache.
        self._check_layers(can._replace(fills_cache=True), expected)
        positions = {"position_ids": (self._real.cumsum(1) - 1) * self._real}
        further: list[tuple[str, bool, dict[str, Any]]] = [
            ("packs_head", per_token, {}),
            ("fills_cache", True, {"use_cache": True}),
            ("shares", can.is_causal, {}),
            ("shares_by_position", can.is_causal, positions),
        ]
        for ability, applies, inputs in further:
            tried = can._replace(**{ability: True})  # type: ignore[arg-type]
            can = tried if applies and self._passes(tried, **inputs) else can
        return self._with_loss(can, logits.shape[-1]) if per_token else can

    def _reference(self) -> Any:
        try:
            return self._run(None)
        except Exception:  # A multiple-choice head wants an axis of choices.
            self._inputs = {name: x.view(-1, 2, x.shape[1]) for name, x in self._inputs.items()}
        return self._run(None)

    def _is_causal(self) -> bool:
        """Whether a NaN in a sample's last token leaves the others clean."""
        outputs: list[Any] = []
        with _hooked(
            layer.register_forward_hook(lambda _, __, output: outputs.append(output))
            for layer in self._layers
        ):
            self._run(None, poison=(_POISONED, -1))
        hidden = outputs[-1] if isinstance(outputs[-1], Tensor) else outputs[-1][0]
        return not hidden[_POISONED, :-1].isnan().any()

    def _check_layers(self, can: Abilities, expected: Any) -> None:
        rows: list[Any] = []
        with _hooked(
            layer.register_forward_pre_hook(
                lambda _, __, k: rows.append(k.get(ROW)), with_kwargs=True
            )
            for layer in self._layers
        ):
            got = self._run(can)
        if not rows or None in rows:
            raise UnpackableError("it hands no keywords down to its layers")
        with PositionWatch(rows[0].packed.tokens.shape[1]) as watch:
            poisoned = self._run(can, poison=_POISONED)
        # Statistics of a batch join its tokens in training only, so no trial would show them.
        if _spreads(poisoned) or any(hasattr(m, "running_mean") for m in self._stack.modules()):
            raise UnpackableError("it mixes tokens outside attention")
        if watch.counts_positions:
            raise UnpackableError("its layers count their own positions")
        if not self._agrees(got, expected):
            raise UnpackableError("its results change: it reads its pads, or the tokens' slots")

    def _with_loss(self, can: Abilities, classes: int) -> Abilities:
        labels = (self._inputs["input_ids"] % classes).masked_fill(~self._real, IGNORED_LABEL)
        labels[_POISONED] = IGNORED_LABEL
        usable = {
            Loss.SHIFTED: can.packs_head and has_causal_loss(self._entry),
            Loss.PACKED: can.packs_head and not can.shares,  # A shared token has many labels.
            Loss.PADDED: True,
        }
        for loss, is_usable in usable.items():
            if is_usable and self._passes(can._replace(loss=loss), labels=labels):
                return can._replace(loss=loss)
        return can

    def _passes(self, can: Abilities, **more: Any) -> bool:
        try:
            if not self._agrees(self._run(can, **more), self._run(None, **more)):
                return False
            # A loss that shifts packed labels errs too little to see, but reads another sample.
            return "labels" not in more or not self._run(can, poison=_POISONED, **more).loss.isnan()
        except Exception:  # Each model has its own errors for a shape that it does not expect.
            return False

    def _run(self, can: Abilities | None, poison: Any = None, **more: Any) -> Any:
        """The slots in `poison` are NaN from the first layer on, which shows in any dtype."""
        self._entry.maskfuse_abilities = can
        try:
            with self._layers[0].register_forward_pre_hook(partial(_poisoned, poison)):
                return self._model(
                    **self._inputs | {"use_cache": False, "return_dict": True} | more
                )
        finally:
            self._entry.maskfuse_abilities = None

    def _is_per_token(self, x: Tensor) -> bool:
        return x.shape[:2] == self._real.shape

    def _agrees(self, got: Any, expected: Any) -> bool:
        for name, wanted in expected.items():
            if not isinstance(wanted, Tensor):
                continue
            have = got[name]
            if have.shape != wanted.shape or (have.isnan() & ~wanted.isnan()).any():
                return False
            if self._is_per_token(wanted):
                have, wanted = have[self._real], wanted[self._real]
            is_number = wanted.isfinite()
            have, wanted = have[is_number].float(), wanted[is_number].float()
            if not (have - wanted).norm() <= self._rounding * wanted.norm():
                return False
        return True


def _hooked(handles: Iterable[Any]) -> ExitStack:
    stack = ExitStack()
    for handle in handles:
        stack.callback(handle.remove)
    return stack


def _poisoned(slots: Any, _: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if slots is None:
        return args
    hidden = args[0].clone()
    hidden[slots] = torch.nan
    return (hidden, *args[1:])


def _spreads(output: Any) -> bool:
    """Whether more results than the poisoned sample's hold a NaN."""
    first = next(x for x in output.values() if isinstance(x, Tensor) and x.ndim > 0)
    return int(first.reshape(len(_REAL), -1).isnan().any(1).sum()) > 1
