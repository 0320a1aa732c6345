"""Whole pretrained Transformers models on the maskfuse back end, beside `sdpa`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import maskfuse as mf
from maskfuse._extras import require
from maskfuse.tools.bench.contest import OURS, Row, contest
from maskfuse.tools.bench.patterns import Draw
from maskfuse.tools.bench.suite import Settings, Suite

Step = Callable[[Any], Any]  # Runs a model, and gives a tensor by which to compare back ends.

_PEER = "sdpa"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_GPT2 = "distilbert/distilgpt2"
_T5 = "google-t5/t5-small"
_NEW_TOKENS = 16
_DOCUMENTS = 12


class Job(NamedTuple):
    detail: str
    auto_class: str
    model: str
    step: Callable[[Any, int, int], Step]  # Given torch, B and L.
    batch: int
    length: int


def _ragged(torch: Any, batch: int, length: int, left: bool) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    real = np.arange(length) < Draw(rng, batch, 1, length, length, np.asarray).lengths()[:, None]
    inputs = {
        "input_ids": rng.integers(1000, 30000, (batch, length)),
        "attention_mask": (real[:, ::-1] if left else real).astype(np.int64),
    }
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def _embed(torch: Any, batch: int, length: int) -> Step:
    inputs = _ragged(torch, batch, length, left=False)
    real = inputs["attention_mask"][:, :, None]

    def step(model: Any) -> Any:
        with torch.inference_mode():
            return (model(**inputs).last_hidden_state * real).sum(1) / real.sum(1)

    return step


def _generate(torch: Any, batch: int, length: int, left: bool = True) -> Step:
    inputs = _ragged(torch, batch, length, left)
    search = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "pad_token_id": 0}
    return lambda model: model.generate(**inputs, **search, do_sample=False)


def _fine_tune(torch: Any, batch: int, length: int) -> Step:
    """Forward and backward. Dropout is off, so that the gradients can be compared."""
    tokens = _ragged(torch, batch, length, left=False)["input_ids"]
    cuts = np.sort(np.random.default_rng(0).choice(length, _DOCUMENTS - 1, replace=False))
    positions = torch.cat([torch.arange(n) for n in np.diff([0, *cuts, length])]).expand(batch, -1)
    labels = tokens.masked_fill(positions == 0, -100)

    def step(model: Any) -> Any:
        model.zero_grad()
        model(tokens, position_ids=positions, labels=labels, use_cache=False).loss.backward()
        return model.transformer.wpe.weight.grad

    return step


_JOBS = {
    "embed": Job("all-MiniLM-L6-v2, ragged", "AutoModel", _MINILM, _embed, 16, 512),
    "embed-short": Job("all-MiniLM-L6-v2, ragged", "AutoModel", _MINILM, _embed, 32, 48),
    "generate": Job("distilgpt2, left-padded", "AutoModelForCausalLM", _GPT2, _generate, 4, 512),
    "generate-short": Job("distilgpt2", "AutoModelForCausalLM", _GPT2, _generate, 1, 16),
    "translate": Job(
        "t5-small, ragged", "AutoModelForSeq2SeqLM", _T5, partial(_generate, left=False), 8, 256
    ),
    "fine-tune": Job("distilgpt2, packed", "AutoModelForCausalLM", _GPT2, _fine_tune, 1, 1024),
}


def models(settings: Settings) -> Suite:
    rows = {
        name: partial(_row, name, job, settings.seconds)
        for name, job in _JOBS.items()
        if settings.wants(name)
    }
    return Suite("Whole Transformers models", [_PEER], rows, detail="model, B × L", rate=None)


def _row(name: str, job: Job, seconds: float) -> Row:
    mf.hf.register()
    torch, transformers = require("torch", "hf"), require("transformers", "hf")
    transformers.logging.disable_progress_bar()
    load = partial(getattr(transformers, job.auto_class).from_pretrained, job.model)
    ours, peer = load(attn_implementation=OURS), load(attn_implementation=_PEER)
    peer.load_state_dict(ours.state_dict(), assign=True)  # The same memory, so the same caching.
    step = job.step(torch, job.batch, job.length)
    calls = {OURS: partial(step, ours), _PEER: partial(step, peer)}

    def agree(got: Any, expected: Any) -> bool:
        slack = 1e-3 * expected.abs().max() if expected.is_floating_point() else 0
        return bool((got - expected).abs().max() <= slack)

    row = Row(name, f"{job.detail}, {job.batch} × {job.length}")
    contest(row, calls[OURS], {_PEER: {_PEER: lambda: calls[_PEER]}}, agree, seconds)
    shares = []
    for backend, call in calls.items():
        with _attention_clock(transformers, backend) as spent:
            start = time.perf_counter()
            call()
            share = sum(spent) / (time.perf_counter() - start)
        shares.append(f"{backend} {1e3 * sum(spent):.1f} ms ({share:.1%})")
    row.notes.append(f"in attention and its masks: {', '.join(shares)}")
    return row


@contextmanager
def _attention_clock(transformers: Any, backend: str) -> Iterator[list[float]]:
    """Gives a list whose sum is the time in the back end's two interfaces, backward included."""
    attentions = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
    masks = transformers.masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    attend, build_mask = attentions[backend], masks[backend]
    stamps: list[float] = []

    def start(*_: Any) -> None:
        stamps.append(-time.perf_counter())

    def stop(*_: Any) -> None:
        stamps.append(time.perf_counter())

    def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start()
        result = function(*arguments, **options)
        stop()
        return result

    def timed_attention(module: Any, query: Any, *arguments: Any, **options: Any) -> Any:
        # Autograd runs later nodes first, so this view's turn comes just after attention's.
        query = query.view_as(query)
        result = timed(attend, module, query, *arguments, **options)
        if query.requires_grad:
            result[0].register_hook(start)
            query.register_hook(stop)
        return result

    attentions[backend], masks[backend] = timed_attention, partial(timed, build_mask)
    try:
        yield stamps
    finally:
        del attentions[backend], masks[backend]
