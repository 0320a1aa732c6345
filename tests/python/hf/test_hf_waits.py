"""On a GPU, reading a value waits. Here the CPU plays one, and the reads are counted."""

import pytest
from torch.overrides import TorchFunctionMode

import maskfuse as mf
from architectures import tiny
from hf_models import assert_close, padded, switched, torch, transformers, twins

READS = {"__bool__", "__index__", "__int__", "cpu", "item", "nonzero", "numpy", "tolist"}


class Reads(TorchFunctionMode):
    count = 0
    on_device = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += func.__name__ in READS and not self.on_device
        return func(*args, **(kwargs or {}))


@pytest.fixture
def run(monkeypatch):
    """Gives a call's result and reads, but for those of the scan and the kernels."""
    reads = Reads()

    def on_device(function):
        def unseen(*args, **kwargs):
            reads.on_device = True
            result = function(*args, **kwargs)
            reads.on_device = False
            return result

        return unseen

    def counted(model, **inputs):
        reads.count = 0
        with torch.no_grad(), reads:
            return model(**inputs), reads.count

    monkeypatch.setattr("maskfuse.hf._reading._is_host", lambda _: False)
    for name in ("attention", "from_dense"):
        monkeypatch.setattr(mf, name, on_device(getattr(mf, name)))
    return counted


@pytest.fixture
def capturing(monkeypatch):
    def start():
        for name in ("is_available", "is_current_stream_capturing"):
            monkeypatch.setattr(torch.cuda, name, lambda: True)

    return start


def pair(name):
    stock = tiny(name)
    stock.set_attn_implementation("sdpa")
    return stock, switched(stock)


def assert_no_more_reads(run, models, slots=..., **inputs):
    (expected, stock), (got, ours) = (run(model, **inputs) for model in models)
    assert ours <= stock
    assert_close(got.logits[slots], expected.logits[slots])


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("name", ["llama", "mistral", "gemma3_text", "llama4_text", "bert", "t5"])
def test_a_padded_batch(run, capturing, name, captured):
    models, batch = pair(name), padded("left")
    target = {"decoder_input_ids": batch["input_ids"]} if name == "t5" else {}
    if captured:
        capturing()
    assert_no_more_reads(run, models, batch["attention_mask"].bool(), **batch, **target)
    assert_no_more_reads(run, models, input_ids=batch["input_ids"], **target)


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_a_static_caches_step_reads_nothing(run, name):
    batch, results = padded("left"), []
    tokens, real = batch["input_ids"], batch["attention_mask"]
    for model in twins(name):
        cache = transformers.StaticCache(model.config, 16)
        run(model, input_ids=tokens[:, :-1], attention_mask=real[:, :-1], cache=cache)
        step = {"input_ids": tokens[:, -1:], "position_ids": real.sum(1, keepdim=True) - 1}
        results.append(run(model, **step, attention_mask=real, cache=cache))
    assert results[1][1] == 0
    assert_close(results[1][0].logits, results[0][0].logits)


@pytest.mark.parametrize("totals", [[0, 9], [0, 4, 9]])
def test_documents_are_read_before_the_first_layer_only(run, totals):
    marks = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], torch.tensor(totals))
    inputs = {"input_ids": padded("left", [9])["input_ids"], **marks}
    models = [switched(tiny("llama", num_hidden_layers=layers)) for layers in (1, 3)]
    for model in models:
        run(model, **inputs)
    assert run(models[0], **inputs)[1] == run(models[1], **inputs)[1]


def test_captured_documents_stay_apart_without_a_read(run, capturing):
    _, ours = twins("llama")
    tokens = padded("left", [9])["input_ids"]
    inputs = {"input_ids": tokens, "position_ids": torch.arange(9)[None] % 5}
    warm_up, _ = run(ours, **inputs)
    capturing()
    got, reads = run(ours, **inputs)
    assert reads == 0
    assert_close(got.logits, warm_up.logits)
