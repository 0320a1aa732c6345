"""Fine-tunes a language model to prefer one of several answers to a prompt: stock, then packed.

The prompt is a passage of Python's help, and the answers name its topic or another. The packed
model computes the prompt once, and not once for each answer.

pip install "maskfuse[hf]"
python examples/rank_answers.py
"""

import argparse
import random
import time
from pydoc_data.topics import topics

import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

import maskfuse as mf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS, PASSAGE_TOKENS = 4, 96


def group(tokenizer, names: list[str]) -> tuple[dict, int]:
    """A padded batch whose first answer is the right one, and the length of its prompt."""
    body = " ".join(topics[names[0]].partition("\n\n")[2].split())
    prompt = tokenizer.encode(body)[:PASSAGE_TOKENS] + tokenizer.encode("\n\nThe topic above is:")
    samples = [prompt + tokenizer.encode(f" {name.replace('-', ' ')}.") for name in names]
    batch = tokenizer.pad({"input_ids": samples}, padding_side="right", return_tensors="pt")
    return batch, len(prompt)


def ranking_loss(model, batch: dict, prompt: int) -> torch.Tensor:
    answers, real = batch["input_ids"][:, prompt:], batch["attention_mask"][:, prompt:]
    logits = model(**batch, logits_to_keep=answers.shape[1] + 1, use_cache=False).logits[:, :-1]
    likelihoods = logits.log_softmax(-1).gather(2, answers[:, :, None])[:, :, 0]
    return -(likelihoods * real).sum(1).log_softmax(0)[0]


def train(name: str, model, groups: list) -> tuple[list[float], float]:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-4)
    losses, start = [], time.perf_counter()
    for batch, prompt in tqdm(groups, desc=name):
        loss = ranking_loss(model, batch, prompt)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=8)
    tokenizer, draw = AutoTokenizer.from_pretrained(MODEL), random.Random(0)
    steps = range(parser.parse_args().steps)
    groups = [group(tokenizer, draw.sample(sorted(topics), ANSWERS)) for _ in steps]

    def load():
        return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    expected, stock_seconds = train("stock", load(), groups)
    got, seconds = train("packed", mf.hf.pack(load()), groups)
    print(f"stock {stock_seconds:.1f} s, packed {seconds:.1f} s: {stock_seconds / seconds:.1f}x")
    for name, losses in (("stock", expected), ("packed", got)):
        print(f"{name:6} losses:", *(f"{loss:.4f}" for loss in losses))


if __name__ == "__main__":
    main()
