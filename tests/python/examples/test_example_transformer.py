"""The example Transformer. Its masks are right whatever its weights, so it is not trained here."""

import importlib
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

WORDS = ["attention", "is", "allyouneedandthensom"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples" / "transformer")
    torch.manual_seed(0)
    return importlib.import_module("train")


def model_and_batch(example, leaky=False):
    model = example.Transformer(len(example.task.SYMBOLS), example.task.LONGEST, leaky=leaky)
    return model.double().requires_grad_(False), *example.task.sources_and_targets(WORDS)


@pytest.mark.parametrize("leaky", [False, True])
def test_teacher_forced_logits_equal_cached_ones_unless_the_future_leaks(example, leaky):
    model, source, target = model_and_batch(example, leaky)
    caches = model.start(source)
    stepped = torch.stack([model.step(words, t, caches) for t, words in enumerate(target.T)], 1)
    gap = (stepped - model(source, target))[target != example.PAD].abs().max()
    assert gap > 0.01 if leaky else gap < 1e-12


def test_a_sentence_gives_the_same_result_alone_and_padded(example):
    model, source, target = model_and_batch(example)
    together, generated = model(source, target), model.generate(source)
    for b, word in enumerate(WORDS):
        real = (slice(b, b + 1), slice(len(word) + 2))
        assert_close(model(source[real], target[real]), together[real])
        assert torch.equal(model.generate(source[real])[0], generated[b])


def test_the_script_trains_reports_and_plots(example, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(example, "HELD_OUT", 4)
    example.main(["--steps", "3", "--plot", str(tmp_path / "plot.png")])
    assert capsys.readouterr().out.count("exact match") == 2
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
