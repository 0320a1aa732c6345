"""Trains a small Llama on long packed rows that are shared among processes, and then in one.

    torchrun --standalone --nproc-per-node 2 examples/context_parallel.py

The documents are the help topics that come with Python, and the tokens are their bytes.
"""

import argparse
import random
from pydoc_data.topics import topics

import torch
from torch import distributed
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM

import maskfuse as mf
from maskfuse.distributed import ContextParallel

IGNORED = -100


def sharded_attention(module, q, k, v, attention_mask, *, scaling, context, **_):
    """Transformers hands each layer the keywords that the model was called with."""
    return context.attention(q, k, v, scale=scaling).transpose(1, 2), None


def packed_row(length, seed):
    """Tokens, their positions in their documents, and their labels, each [1, length]."""
    choose, rows = random.Random(seed).choice, []
    while len(rows) < length:
        text = choose(list(topics.values())).encode()[: length // 2]
        rows += zip(text, range(len(text)), [*text[1:], IGNORED], strict=True)
    return torch.tensor(rows[:length]).T[:, None]


def sharded_loss(model, tokens, position_ids, labels):
    """The mean of this over the ranks is the row's loss, and DDP takes the mean of gradients."""
    mask = mf.causal() & mf.documents(position_ids=position_ids)
    context = ContextParallel(mask, tokens.shape[1])
    share = (labels != IGNORED).sum() / distributed.get_world_size()
    tokens, position_ids, labels = (context.shard(x, 1) for x in (tokens, position_ids, labels))
    logits = model(tokens, position_ids=position_ids, context=context).logits
    return cross_entropy(logits[0], labels[0], reduction="sum") / share


def whole_loss(model, tokens, position_ids, labels):
    return cross_entropy(model(tokens, position_ids=position_ids).logits[0], labels[0])


def new_model(attention, device):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    settings = {"vocab_size": 256, "use_cache": False, "attn_implementation": attention}
    return LlamaForCausalLM(LlamaConfig(**sizes, **heads, **settings)).to(device)


def train(model, loss_of, steps, length, device):
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for step in range(steps):
        loss = loss_of(model, *packed_row(length, step).to(device))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def compare(steps, length, device):
    """On rank 0, each step's loss on all the ranks and in one process."""
    AttentionInterface.register("sharded", sharded_attention)
    model = DistributedDataParallel(new_model("sharded", device))
    sharded = train(model, sharded_loss, steps, length, device) / distributed.get_world_size()
    distributed.all_reduce(sharded)
    if distributed.get_rank() > 0:
        return []
    mf.hf.register()
    whole = train(new_model("maskfuse", device), whole_loss, steps, length, device)
    return torch.stack([sharded, whole], 1).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--length", type=int, default=8192, help="of a row, in tokens")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        torch.cuda.set_device(distributed.get_node_local_rank())
    distributed.init_process_group("gloo" if arguments.device == "cpu" else "cpu:gloo,cuda:nccl")
    ranks = distributed.get_world_size()
    for step, (sharded, whole) in enumerate(compare(**vars(arguments))):
        print(f"step {step}: loss {sharded:.5f} on {ranks} processes, and {whole:.5f} on one")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
