"""`PagedCache` under `generate`, continuous batching, and the example server."""

import copy
import re
import runpy
from pathlib import Path

import pytest

import maskfuse as mf
from hf_models import DECODERS, assert_close, padded, pretrained, torch, transformers, twins
from maskfuse import _calls
from maskfuse.hf.cache import PagedCache
from maskfuse.torch import replace_sdpa

GREEDY = {"max_new_tokens": 6, "do_sample": False}
WITH_LOGITS = {"output_logits": True, "return_dict_in_generate": True}


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.delattr(mf.KVCache, "read")


def assert_generates_as_eager(name, *, ours=None, **inputs):
    eager, ours = twins(name)[0], ours or twins(name)[1]
    cache = PagedCache(ours.config)
    expected = eager.generate(**GREEDY | WITH_LOGITS | inputs)
    got = ours.generate(**GREEDY | WITH_LOGITS | inputs, cache=cache)
    assert torch.equal(got.sequences, expected.sequences)
    assert_close(torch.stack(got.logits), torch.stack(expected.logits))
    assert cache.get_seq_length() == got.sequences.shape[1] - 1
    return cache


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", DECODERS)
def test_generate_reads_the_pages_in_place(name, beams, no_copies):
    assert_generates_as_eager(name, **padded("left"), num_beams=beams)


def test_beams_share_their_prompt_and_a_window_forgets(no_copies):
    prompt = padded("left", [600])
    page = 2 * 2 * 2 * 8 * 4 * 64  # Of both layers.
    assert assert_generates_as_eager("llama", **prompt, num_beams=4).nbytes <= (9 + 4) * page
    assert assert_generates_as_eager("mistral", **prompt).nbytes == 2 * page


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_rejected_drafts_are_cropped(name, no_copies):
    prompt = padded("left", [70])["input_ids"].repeat(1, 3)
    assert_generates_as_eager(name, input_ids=prompt, prompt_lookup_num_tokens=4)


def test_another_back_end_gets_copies():
    assert_generates_as_eager("gemma2", ours=twins("gemma2")[0], **padded("left", [200, 150]))


@torch.no_grad()
def test_a_prompts_cache_is_copied_forked_and_reset():
    (eager, ours), tokens = twins("llama"), padded("left", [9])["input_ids"]
    expected = eager(tokens, output_attentions=True)
    prompt = PagedCache(ours.config)
    ours(tokens[:, :5], cache=prompt)
    cache = copy.deepcopy(prompt)
    cache.batch_repeat_interleave(3)
    cache.batch_select_indices(torch.tensor([True, False, True]))
    got = ours(tokens[[0, 0], 5:], cache=cache, output_attentions=True)
    assert_close(got.logits, expected.logits[[0, 0], 5:])
    assert_close(got.attentions[1], expected.attentions[1][[0, 0], :, 5:])
    assert prompt.layers[1].keys.shape == (1, 2, 5, 8)
    cache.reset()
    assert_close(ours(tokens, cache=cache).logits, expected.logits)


def test_continuous_batching_runs_on_the_kernels(monkeypatch):
    eager, calls, forward = twins("mistral")[0], [], _calls.forward
    monkeypatch.setattr(_calls, "forward", lambda *given: calls.append(1) or forward(*given))
    model = copy.deepcopy(eager)
    model.set_attn_implementation("sdpa")
    prompts = [padded("left", [n])["input_ids"] for n in (11, 3, 40)]
    with replace_sdpa():
        results = model.generate_batch(
            [prompt[0].tolist() for prompt in prompts],
            transformers.GenerationConfig(**GREEDY, eos_token_id=-1),
            transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=32),
        )
    for prompt, result in zip(prompts, results.values(), strict=True):
        alone = eager.generate(prompt, **GREEDY)
        assert result.generated_tokens == alone[0, prompt.shape[1] :].tolist()
    assert len(calls) >= 2 * 6


def test_the_example_server_gives_each_request_its_own_tokens(capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "serving.py"))
    pretrained("AutoConfig", example["MODEL"])
    example["main"]()
    printed = capsys.readouterr().out
    assert printed.count("(as alone)") == len(example["QUESTIONS"])
    assert int(re.search(r"(\d+) drafts accepted", printed)[1]) > 0
