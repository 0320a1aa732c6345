"""The ways in which users reach maskfuse's attention, each matched with what it competes with."""

import copy
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import maskfuse as mf
from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.measure import our_call
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call


class Match(NamedTuple):
    ours: Call
    replaced: Forms | None = None  # A drop-in meets PyTorch's own, on the same arguments.
    agree: Callable[[Any, Any], bool] | None = None  # Where `Problem.agree` does not apply.


def _numpy(problem: Problem) -> Match:
    q, k, v = map(np.asarray, (problem.q, problem.k, problem.v))
    options: dict[str, Any] = {
        name: value if isinstance(value, float) else np.asarray(value)
        for name, value in problem.options.items()
    }
    mask = problem.prepared(problem.mask)
    return Match(lambda: mf.attention(q, k, v, mask(), **options))


def _compiled(problem: Problem) -> Match:
    def attend(q: Any, k: Any, v: Any, mask: mf.Mask | None) -> Any:
        return mf.attention(q, k, v, mask, **problem.options)

    compiled = problem.xp.compile(attend, fullgraph=True)
    q, k, v, mask = problem.q, problem.k, problem.v, problem.prepared(problem.mask)
    return Match(problem.step(lambda: compiled(q, k, v, mask())))


def _kv_cache(problem: Problem) -> Match:
    """One step of decoding. The peers are spared the append: their keys are in place already."""
    w, cache = problem.workload, mf.KVCache(problem.workload.keys)
    held = w.keys - w.queries
    cache.append(problem.k[:, :, :held], problem.v[:, :, :held])
    q, k, v = problem.q, problem.k[:, :, held:], problem.v[:, :, held:]
    mask = None if w.mask == "causal" else problem.mask()

    def step() -> Any:
        cache.truncate(held)
        cache.append(k, v)
        return cache.attend(q, mask)

    return Match(step)


def _sdpa(problem: Problem) -> Match:
    w, options = problem.workload, problem.options
    is_causal = w.mask == "causal" and w.queries == w.keys and w.option not in ("bias", "alibi")
    build = problem.additive if w.option in ("bias", "alibi") else problem.dense
    mask = problem.prepared(lambda: None if is_causal else build())
    keywords = {"scale": options.get("scale"), "enable_gqa": w.group > 1}
    q, k, v, dropout = problem.q, problem.k, problem.v, options.get("dropout", 0.0)

    def call(attend: Callable[..., Any]) -> Call:
        return problem.step(lambda: attend(q, k, v, mask(), dropout, is_causal, **keywords))

    ours = importlib.import_module("maskfuse.torch").scaled_dot_product_attention
    theirs = problem.xp.nn.functional.scaled_dot_product_attention
    return Match(call(ours), {"same arguments": partial(call, theirs)})


def _mha(problem: Problem) -> Match:
    w, torch = problem.workload, problem.xp
    sizes = (w.heads * w.head_size, w.heads)
    theirs = torch.nn.MultiheadAttention(*sizes, batch_first=True)
    ours = importlib.import_module("maskfuse.torch").MultiheadAttention(*sizes, batch_first=True)
    ours.load_state_dict(theirs.to(problem.q).state_dict(), assign=True)
    keywords = {"need_weights": False, "is_causal": w.mask == "causal"}
    if "padding" in w.mask:
        keywords["key_padding_mask"] = ~_real_tokens(problem)
    if "causal" in w.mask:
        keywords["attn_mask"] = ~problem.dense().any(0)[0]

    def call(module: Any) -> Call:
        return _module_step(problem, module, lambda x: module(x, x, x, **keywords)[0])

    replaced = {"nn.MultiheadAttention": partial(call, theirs)}
    return Match(call(ours), replaced, partial(_agree_on_real_tokens, problem))


def _transformers(problem: Problem) -> Match:
    """One decoder layer with next to no feed-forward part. Its mask building is timed too."""
    import transformers

    importlib.import_module("maskfuse.hf").register()
    w = problem.workload
    config = transformers.AutoConfig.for_model(
        "mistral",
        vocab_size=8,
        hidden_size=w.heads * w.head_size,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=w.heads,
        num_key_value_heads=w.kv_heads,
        max_position_embeddings=w.keys,
        sliding_window=max(w.keys // 16, 1) if w.mask == "causal window" else None,
        use_cache=False,
    )
    automatic: Any = transformers.AutoModel
    original = automatic.from_config(config).to(problem.q)
    keep = _real_tokens(problem) if "padding" in w.mask else None

    def call(back_end: str) -> Call:
        # The very same weights, since where a copy lands in memory moves its time by some percent.
        model = copy.deepcopy(original, {id(weight): weight for weight in original.parameters()})
        model.set_attn_implementation(back_end)
        return _module_step(problem, model, lambda x: model(None, keep, inputs_embeds=x)[0])

    replaced = {"Transformers' sdpa": partial(call, "sdpa")}
    return Match(call("maskfuse"), replaced, partial(_agree_on_real_tokens, problem))


def _real_tokens(problem: Problem) -> Any:
    """[B, L]: the keys that some query sees."""
    w = problem.workload
    seen = problem.dense().any(2)[:, 0] if problem.pattern else problem.put(True)
    return seen.expand(w.batch, w.keys)


def _module_step(problem: Problem, module: Any, forward: Callable[[Any], Any]) -> Call:
    """Runs a module on q as its input [B, L, H · D]. Gives its output, then that of backward."""
    w, torch = problem.workload, problem.xp
    module.to(problem.q).train(w.backward)
    x = problem.q.detach().swapaxes(1, 2).flatten(2).requires_grad_(w.backward)
    if not w.backward:
        return torch.no_grad()(lambda: (forward(x),))  # type: ignore[no-any-return]
    d_out = problem.d_out.swapaxes(1, 2).flatten(2) * _real_tokens(problem)[..., None]
    return lambda: (out := forward(x), *torch.autograd.grad(out, x, d_out))


def _agree_on_real_tokens(problem: Problem, ours: Any, theirs: Any) -> bool:
    real = _real_tokens(problem)
    pairs = zip(ours, theirs, strict=True)
    return all(problem.close(problem.widened(a)[real], problem.widened(b)[real]) for a, b in pairs)


INTERFACES: dict[str, Callable[[Problem], Match]] = {
    "torch": lambda problem: Match(our_call(problem)),
    "numpy": _numpy,
    "compiled": _compiled,
    "kv-cache": _kv_cache,
    "sdpa": _sdpa,
    "mha": _mha,
    "transformers": _transformers,
}
