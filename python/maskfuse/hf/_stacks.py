"""What kind a model is, and running its stack of text layers on made-up tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.models.auto import modeling_auto

from maskfuse.hf._running import running


def model_classes() -> list[Any]:
    """Those that have been imported, each after its parent."""
    kinds = PreTrainedModel.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    return kinds


def text_stack(model: Any) -> Any:
    """The innermost model that has the text configuration: no head, and no other modality."""
    kind = type(model.config.get_text_config())
    for child in model.modules():
        if child is not model and isinstance(child, PreTrainedModel) and type(child.config) is kind:
            return text_stack(child)
    return model


def is_causal(config: Any) -> bool:
    """Whether the model claims to be a decoder, by its configuration and not its behaviour."""
    if getattr(config, "is_causal", None) is not None:
        return bool(config.is_causal)
    if getattr(config, "use_bidirectional_attention", None) in (True, "all"):
        return False
    generative = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        | modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    )
    # Encoders such as BERT have a generative head too, and a flag that turns it on. GPT-NeoX has
    # the flag, and ignores it.
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    heeds_flag = is_masked or hasattr(config, "add_cross_attention")
    return config.model_type in generative and (
        not heeds_flag or getattr(config, "is_decoder", True)
    )


def ordinary_tokens(config: Any, shape: tuple[int, int]) -> torch.Tensor:
    """The same on every call. No special ids: some models count positions by the pad id."""
    ids = torch.arange(config.vocab_size, device="cpu")
    for name, value in vars(config).items():
        if name.endswith(("_token_id", "_index")) and isinstance(value, int | list):
            ids = ids[~torch.isin(ids, ids.new_tensor(value))]
    generator = torch.Generator().manual_seed(0)
    return ids[torch.randint(len(ids), shape, generator=generator, device="cpu")]


@contextmanager
def on_trial(model: torch.nn.Module) -> Iterator[None]:
    """The model runs repeatably, learns nothing and compiles nothing."""
    modes = [(module, module.training) for module in model.modules()]
    for module, _ in modes:
        module.training = False
    running.on_trial = True
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        running.on_trial = False
        for module, training in modes:
            module.training = training
