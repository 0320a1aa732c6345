"""Attention on distilgpt2's own Q, K and V, against that model's attention output."""

import runpy
from pathlib import Path

import pytest

from hf_models import assert_close, pretrained

EXAMPLE = Path(__file__).parents[3] / "examples" / "real_activations.py"


@pytest.mark.parametrize("side", ["left", "right"])
def test_every_layer_matches_at_real_positions(side):
    example = runpy.run_path(str(EXAMPLE))
    pretrained("AutoConfig", example["MODEL"])  # Skips the test if the hub is out of reach.
    _, ours, theirs = example["compared"](side)
    assert len(ours) == 6
    for got, expected in zip(ours, theirs, strict=True):
        assert_close(got, expected, 2e-5)
