"""Any architecture that Transformers knows, shrunk until it builds and runs in milliseconds."""

import copy
import dataclasses

from transformers.models.auto import modeling_auto as auto

from hf_models import torch, transformers

VOCABULARY = 128
_MOST_PARAMETERS = 14_000_000
_HEADS = {
    "AutoModelForImageTextToText": auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForCausalLM": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
HEAD_OF = {name: head for head, names in _HEADS.items() for name in names}

# A setting whose name ends so gets at most this value. The first match counts.
_SIZES = {
    "vocab_size vocab_size_per_layer_input": VOCABULARY,
    "kv_shared_layers nextn_predict_layers": 0,
    "first_k_dense_replace n_group topk_group n_groups shared_experts attn_layer_offset": 1,
    "num_hidden_layers num_layers n_layer n_layers coder_layers": 4,
    "depth per_tok per_token moe_topk top_k moe_k attn_layer_period": 2,
    "heads n_head experts": 4,
    "rope_head_dim nope_head_dim rotary_dim state_size d_state chunk_size index_topk": 8,
    "sliding_window window_size local_attention": 6,
    "mamba_d_head": 32,
    "head_dim head_size d_head d_kv kv_channels lora_rank hidden_size_per_layer_input": 16,
    "hidden_size d_model n_embd embed_dim embedding_size emb_dim lru_width dim": 64,
    "intermediate_size intermediate_size_mlp d_ff n_inner dff d_inner": 48,
}
# Some classes leave these as None, and then cannot build.
_NEEDED = (
    "vocab_size",
    "head_dim",
    "key_value_heads",
    "per_tok",
    "routed_experts",
    "shared_experts",
)

_HYBRID = {"layer_types": ["conv", "full_attention"] * 2}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"] * 2}
_SHARED_KEYS = {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
}
_THREE_AXES = {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}}
# What no rule gives, by the configuration's `model_type`.
_SETTINGS = {
    **dict.fromkeys(["lfm2", "lfm2_moe"], _HYBRID),
    **dict.fromkeys(["bailing_hybrid", "kimi_linear", "granitemoehybrid"], _LINEAR),
    **dict.fromkeys(["gemma3n_text", "gemma4_text", "gemma4_unified_text"], _SHARED_KEYS),
    **dict.fromkeys(["qwen2_vl_text", "qwen2_5_vl_text", "paddleocr_vl_text"], _THREE_AXES),
    **dict.fromkeys(["glm4v_text", "glm_ocr_text"], _THREE_AXES),
    "bamba": {"attn_layer_indices": [1, 3]},
    "esm": {"pad_token_id": 1, "position_embedding_type": "rotary"},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "mamba2": {"head_dim": 32},
    "mobilebert": {"intra_bottleneck_size": 64},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(config):
    """The settings to change. The rest are left to the class, which derives some from these."""
    settings, values = {}, vars(config)
    given = {field.name: field.default for field in dataclasses.fields(config)}
    for name, value in values.items():
        size = next((n for ends, n in _SIZES.items() if name.endswith(tuple(ends.split()))), None)
        if isinstance(value, transformers.PreTrainedConfig):
            settings[name] = type(value)(**_shrunk(value))
        elif name.endswith(("_token_id", "_token_index")) and value is not None:
            settings[name] = _small_id(value)
        elif name == "pad_token_id":
            settings[name] = 0  # A pooled head needs one.
        elif name in ("initializer_range", "init_std"):
            settings[name] = 0.1  # So that scores are far from uniform.
        elif value is None and name.endswith(_NEEDED):
            settings[name] = size
        elif size is not None and type(value) is int and given.get(name, value) is not None:
            settings[name] = min(value, size)
    if "qk_rope_head_dim" in values:  # Latent attention derives it.
        settings.pop("head_dim", None)
    if isinstance(rope := values.get("rope_parameters"), dict) and "mrope_section" in rope:
        half = sum(rope["mrope_section"]) * 16 // (values.get("head_dim") or 128)
        settings["rope_parameters"] = rope | {"mrope_section": [half - 2, 1, 1]}
    return settings | copy.deepcopy(_SETTINGS.get(config.model_type, {}))


def _small_id(value):
    if isinstance(value, list | tuple):
        return [_small_id(one) for one in value]
    return value if value < VOCABULARY else VOCABULARY - 1 - value % 31


def tiny(name, head=None, **settings):
    """A random model on the eager back end. Raises whatever the architecture has to object."""
    kind = transformers.CONFIG_MAPPING[name]
    config = kind(**_shrunk(kind()) | settings)
    build = getattr(transformers, head or HEAD_OF[name]).from_config
    with torch.device("meta"):
        size = build(config, attn_implementation="eager").num_parameters()
    if size > _MOST_PARAMETERS:
        raise ValueError(f"it still has {size:,} parameters")
    torch.manual_seed(0)
    return build(config, attn_implementation="eager", dtype=torch.float32).eval()
