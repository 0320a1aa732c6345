"""Any architecture that Transformers knows, shrunk until it builds and runs in milliseconds."""

import dataclasses

from transformers.models.auto import modeling_auto as auto

from hf_models import torch, transformers

VOCABULARY = 128
_MOST_PARAMETERS = 4_000_000
_HEADS = {
    "AutoModelForImageTextToText": auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForCausalLM": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
HEAD_OF = {name: head for head, names in _HEADS.items() for name in names}

# A setting whose name ends so gets this value. The first match counts.
_SIZES = {
    "vocab_size vocab_size_per_layer_input": VOCABULARY,
    "kv_shared_layers nextn_predict_layers": 0,
    "first_k_dense_replace n_group topk_group n_groups shared_experts": 1,
    "num_hidden_layers num_layers n_layer n_layers coder_layers": 4,
    "depth per_tok per_token moe_topk top_k moe_k": 2,
    "heads n_head experts": 4,
    "rope_head_dim nope_head_dim rotary_dim state_size d_state chunk_size index_topk": 8,
    "sliding_window window_size local_attention": 6,
    "head_dim head_size d_head d_kv kv_channels lora_rank": 16,
    "hidden_size d_model n_embd embed_dim embedding_size emb_dim lru_width dim": 64,
    "intermediate_size intermediate_size_mlp d_ff n_inner dff d_inner": 48,
}


def _shrunk(config):
    """The settings to change. The rest are left to the class, which derives some from these."""
    settings = {}
    given = {field.name: field.default for field in dataclasses.fields(config)}
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            settings[name] = type(value)(**_shrunk(value))
        elif name.endswith(("_token_id", "_token_index")) and value is not None:
            settings[name] = _small_id(value)
        elif type(value) is int and given.get(name, value) is not None:
            for endings, size in _SIZES.items():
                if name.endswith(tuple(endings.split())):
                    settings[name] = min(value, size)
                    break
        elif name in ("initializer_range", "init_std"):
            settings[name] = 0.1  # So that scores are far from uniform.
    if isinstance(rope := getattr(config, "rope_parameters", None), dict):
        dims = getattr(config, "head_dim", None) or 128
        if sections := rope.get("mrope_section"):
            half = sum(sections) * 16 // dims
            settings["rope_parameters"] = rope | {"mrope_section": [half - 2, 1, 1]}
    return settings


def _small_id(value):
    if isinstance(value, list):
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
