"""`maskfuse audit` on model folders, with sound back ends and faulty ones."""

import pytest

from hf_models import small, transformers
from maskfuse.tools.cli import main


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in ("llama", "bart", "roberta"):
        small(name).save_pretrained(root / name)
    return root


@pytest.fixture(scope="module", autouse=True)
def faulty_back_ends():
    sdpa = transformers.AttentionInterface()["sdpa"]
    transformers.AttentionInterface.register("no_mask_interface", sdpa)
    transformers.AttentionInterface.register(
        "never_causal", lambda *arguments, **options: sdpa(*arguments, **options, is_causal=False)
    )
    sdpa_mask = transformers.AttentionMaskInterface()["sdpa"]
    transformers.AttentionMaskInterface.register("never_causal", sdpa_mask)


def audit(capsys, folder, *options):
    status = main(["audit", str(folder), "--length", "6", *options])
    return status, "".join(capsys.readouterr())


@pytest.mark.parametrize("backend", ["maskfuse", "eager"])
@pytest.mark.parametrize(
    ("name", "role", "cases"),
    [("llama", "causal", 3), ("roberta", "bidirectional", 2), ("bart", "encoder-decoder", 2)],
)
def test_sound_models_pass(capsys, folders, name, role, cases, backend):
    status, text = audit(capsys, folders / name, "--backend", backend)
    assert status == 0
    assert f"({role}) on {backend}" in text
    assert text.count(": ok: ") == cases


def test_a_model_that_sees_the_future_with_one_back_end_only(capsys, folders):
    status, text = audit(capsys, folders / "llama", "--backend", "never_causal")
    assert status == 1
    assert "left padding: ok" in text
    assert "no padding: LEAK: 15 of 18 outputs" in text
    assert "sees the future, up to 5 ahead: 45 pairs" in text


@pytest.mark.parametrize("name", ["llama", "roberta", "bart"])
def test_a_back_end_that_drops_padding(capsys, folders, name):
    status, text = audit(capsys, folders / name, "--backend", "no_mask_interface")
    assert status == 1
    assert "reads padding" in text


def test_packing(capsys, folders):
    assert audit(capsys, folders / "llama", "--packed")[0] == 0
    _, text = audit(capsys, folders / "llama", "--packed", "--backend", "no_mask_interface")
    assert "crosses documents" in text
    _, text = audit(capsys, folders / "llama", "--packed", "--backend", "sdpa")
    assert "packed: LEAK" in text
    assert "packed, with a mask: LEAK" in text
    assert "packed, with no cache: ok" in text


def test_an_encoder_is_not_causal(capsys, folders):
    assert audit(capsys, folders / "roberta", "--expect", "causal")[0] == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing", [], "missing"),
        ("llama", ["--backend", "nonesuch"], "nonesuch"),
        ("llama", ["--length", "1"], "at least 4"),
        ("roberta", ["--length", "600"], "cannot run on 600 tokens"),
        ("bart", ["--packed"], "one stack"),
    ],
)
def test_failing_to_run_is_not_a_leak(capsys, folders, name, options, message):
    status, text = audit(capsys, folders / name, *options)
    assert status == 2
    assert message in text
