"""Attention on distilgpt2's own Q, K and V for padded sentences, against the model's own output.

Needs `pip install "maskfuse[hf]"`, and downloads the model (350 MB).
"""

import torch
from transformers import AutoModel, AutoTokenizer

import maskfuse as mf

MODEL = "distilbert/distilgpt2"
SENTENCES = [
    "The ferry leaves at dawn, unless the fog is too thick to see the harbour wall.",
    "Bring a coat.",
    "Nobody had told the cook that the guests were early.",
]


def activations(model, batch):
    """For each layer, its q, k, v and attention output, all [B, H, L, D]."""
    projections, outputs, hooks = [], [], []
    for block in model.h:
        hooks += [
            block.attn.c_attn.register_forward_hook(lambda _, __, qkv: projections.append(qkv)),
            block.attn.c_proj.register_forward_pre_hook(lambda _, out: outputs.append(out[0])),
        ]
    positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    with torch.no_grad():
        model(**batch, position_ids=positions)
    for hook in hooks:
        hook.remove()
    return [
        [x.unflatten(2, (model.config.n_head, -1)).transpose(1, 2) for x in (*qkv.chunk(3, 2), out)]
        for qkv, out in zip(projections, outputs, strict=True)
    ]


def compared(side):
    """The mask, and maskfuse's and the model's outputs at real positions: [layer, token, H, D]."""
    model = AutoModel.from_pretrained(MODEL, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side=side, pad_token="<|endoftext|>")
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    real = batch["attention_mask"].bool()

    # GPT-2's pad is also a real token, so the mask takes lengths and not a pad id.
    mask = mf.causal() & mf.padding(real.sum(1), side=side, queries=True)
    ours, theirs = [], []
    for q, k, v, out in activations(model, batch):
        ours.append(mf.attention(q, k, v, mask).transpose(1, 2)[real])
        theirs.append(out.transpose(1, 2)[real])
    return mask, torch.stack(ours), torch.stack(theirs)


if __name__ == "__main__":
    for side in ("right", "left"):
        mask, ours, theirs = compared(side)
        mask.show(sample=2)
        print(
            f"\n{side} padding, {len(ours)} layers: the largest difference is "
            f"{(ours - theirs).abs().max():.1e}, on outputs of up to {theirs.abs().max():.1f}\n"
        )
