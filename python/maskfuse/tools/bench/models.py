"""Whole pretrained models after `hf.pack`, beside `sdpa` on the same batch and on sorted ones."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import maskfuse as mf
from maskfuse._extras import require
from maskfuse.tools.bench.contest import OURS, Row, contest
from maskfuse.tools.bench.suite import Settings, Suite

Batch = dict[str, Any]

_PEER, _SORTED = "sdpa", "sorted"
_MINILM = "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"
_GPT2 = "AutoModelForCausalLM", "distilbert/distilgpt2"
_SMOL = "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"
_NEW_TOKENS = 16
_SORTED_BATCHES = 8
_SHORTEST = 1 / 8  # Of the longest. Lengths are log-uniform, so about 40% of the slots are real.
_OF_THE_IDEAL, _WITH_NOTHING_TO_REMOVE = 0.9, 0.98  # The targets.


def _embed(model: Any, batch: Batch) -> Any:
    real = batch["attention_mask"][:, :, None]
    return (model(**batch).last_hidden_state * real).sum(1) / real.sum(1)


def _loss(model: Any, batch: Batch) -> Any:
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return model(**batch, labels=labels, num_items_in_batch=1, use_cache=False).loss


def _generate(model: Any, batch: Batch) -> Any:
    search = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "pad_token_id": 0}
    return model.generate(**batch, **search, do_sample=False)[:, -_NEW_TOKENS:]


class Job(NamedTuple):
    model: tuple[str, str]  # Its automatic class and its name.
    run: Callable[[Any, Batch], Any]  # Gives a result for each sample, or their sum.
    batch: int
    length: int
    shortest: float = _SHORTEST
    prompt: int = 0  # Tokens that begin every sample.
    trains: bool = False  # Forward and backward. Dropout is off, so that gradients can be compared.


_JOBS = {
    "embed": Job(_MINILM, _embed, 32, 160),
    "embed-train": Job(_MINILM, _embed, 24, 112, trains=True),
    "score": Job(_GPT2, _loss, 12, 112),
    "fine-tune": Job(_GPT2, _loss, 8, 96, trains=True),
    "group": Job(_SMOL, _loss, 8, 112, prompt=72),
    "group-train": Job(_SMOL, _loss, 8, 80, prompt=48, trains=True),
    "generate": Job(_GPT2, _generate, 8, 192),
    "embed-full": Job(_MINILM, _embed, 8, 96, shortest=1),
    "fine-tune-full": Job(_GPT2, _loss, 2, 64, shortest=1, trains=True),
    "generate-one": Job(_GPT2, _generate, 1, 16, shortest=1),
}


def models(settings: Settings) -> Suite:
    rows = {name: partial(_row, name, settings) for name in _JOBS if settings.wants(name)}
    title = "Whole Transformers models"
    return Suite(title, [_PEER, _SORTED], rows, detail="model, B × L", rate=None)


def _row(name: str, settings: Settings) -> Row:
    torch, transformers = require("torch", "hf"), require("transformers", "hf")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    job = _JOBS[name]
    auto_class, model = job.model
    load = partial(getattr(transformers, auto_class).from_pretrained, model, dtype=torch.float32)
    ours, peer = mf.hf.pack(load()), load(attn_implementation=_PEER)
    for theirs, own in zip(peer.parameters(), ours.parameters(), strict=True):
        theirs.data = own.data  # The same memory, so the same caching.
    tokens, real = _draw(job, np.random.default_rng(settings.seed))
    batch = {"input_ids": torch.from_numpy(tokens), "attention_mask": torch.from_numpy(real).long()}
    step = partial(_step, torch, job, batch)
    peers = {_PEER: {_PEER: lambda: partial(step, peer)}}
    if not real.all():
        peers[_SORTED] = {
            _SORTED: lambda: partial(step, peer, max(2, job.batch // _SORTED_BATCHES))
        }

    def agree(got: Any, expected: Any) -> bool:
        slack = 1e-3 * expected.abs().max() if expected.is_floating_point() else 0
        return bool((got - expected).abs().max() <= slack)

    row = Row(name, f"{model.partition('/')[2]}, {job.batch} × {job.length}")
    contest(row, partial(step, ours), peers, agree, settings.seconds)
    if _PEER in row.costs:
        share = mf.pack(tokens, real, share_prefixes=job.prompt > 0).tokens.size / real.size
        note = f"{row.costs[_PEER] / row.costs[OURS]:.2f}x {_PEER}, with {share:.0%} of the slots"
        if share == 1:
            note += f"; the target is {_WITH_NOTHING_TO_REMOVE}x"
        elif job.run is not _generate:  # Its steps have no pads to remove.
            note += f"; the target is {_OF_THE_IDEAL / share:.2f}x"
        row.notes.append(note)
    return row


def _draw(job: Job, random: np.random.Generator) -> tuple[Any, Any]:
    """Ids, and which are real. Generation pads on the left."""
    shares = job.shortest ** random.random(job.batch)
    lengths = job.prompt + np.ceil((job.length - job.prompt) * shares / shares.max())
    real = np.arange(job.length) < lengths[:, None]
    tokens = random.integers(1000, 30000, real.shape)
    tokens[:, : job.prompt] = tokens[0, : job.prompt]
    return tokens, real[:, ::-1].copy() if job.run is _generate else real


def _step(torch: Any, job: Job, batch: Batch, model: Any, samples: int | None = None) -> Any:
    """The results, or a gradient. With `samples`, in batches of so many of like length."""
    lengths = batch["attention_mask"].sum(1)
    order = lengths.argsort() if samples else torch.arange(len(lengths))
    results = []
    if job.trains:
        model.zero_grad()
    for chosen in order.split(samples or len(order)):
        slots = batch["attention_mask"][chosen].any(0)
        with torch.inference_mode(not job.trains):
            results.append(job.run(model, {name: x[chosen][:, slots] for name, x in batch.items()}))
        if job.trains:
            results[-1].abs().sum().backward()
    if job.trains:
        return model.get_input_embeddings().weight.grad
    return torch.cat(results)[order.argsort()] if results[0].ndim else sum(results)
