"""`flash_attn_with_kvcache`, beside a cache that the test writes a token at a time."""

import pytest
import torch
from torch.testing import assert_close

from flash_oracle import OPTIONS, each_sequence, random
from maskfuse.flash import flash_attn_with_kvcache

LENGTHS = torch.tensor([15, 0, 21], dtype=torch.int32)
ANGLES = random(32, 3)
ROTARY = {"rotary_cos": ANGLES.cos(), "rotary_sin": ANGLES.sin()}
TABLE = torch.tensor([[4, 1], [0, -1], [2, 3]], dtype=torch.int32)
LAYOUTS = {
    "rows": {},
    "chosen rows": {"cache_batch_idx": torch.tensor([4, 0, 2]).int(), **ROTARY},
    "left pads": {"cache_leftpad": torch.tensor([9, 0, 21]).int(), **ROTARY},
    "pages": {"block_table": TABLE, "rotary_interleaved": False, **ROTARY},
}


def turned(x, slot, interleaved):
    """One token [H, D], with its pairs of channels as complex numbers."""
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if interleaved else ([0, 1, 2], [3, 4, 5])
    product, x = torch.complex(x[:, real], x[:, imaginary]) * (1j * ANGLES[slot]).exp(), x.clone()
    x[:, real], x[:, imaginary] = product.real, product.imag
    return x


def place(layout, b, slot):
    if "block_table" in layout:
        return TABLE[b, slot // 16], slot % 16
    return layout.get("cache_batch_idx", range(3))[b], slot


def by_hand(q, caches, k, v, layout, options):
    q, interleaved, sequences = q.clone(), layout.get("rotary_interleaved", True), []
    for b, start in enumerate(LENGTHS.tolist()):
        for n in range(k.shape[1]):
            key = turned(k[b, n], start + n, interleaved) if "rotary_cos" in layout else k[b, n]
            caches[0][place(layout, b, start + n)] = key
            caches[1][place(layout, b, start + n)] = v[b, n]
        for n in range(q.shape[1] if "rotary_cos" in layout else 0):
            q[b, n] = turned(q[b, n], start + (n if options else 0), interleaved)
        slots = range(layout.get("cache_leftpad", [0] * 3)[b], start + k.shape[1])
        sequences.append([torch.stack([x[place(layout, b, s)] for s in slots]) for x in caches])
    return tuple(map(torch.stack, each_sequence(q, *zip(*sequences, strict=True), **options)))


def arrays(layout):
    caches = [random(5, 16 if "block_table" in layout else 32, 2, 8, seed=n) for n in (0, 1)]
    return random(3, 3, 4, 8), caches, random(3, 2, 2, 8), random(3, 2, 2, 8, seed=1)


@pytest.mark.parametrize("options", ["plain", "window", "causal window"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("learns", [False, True])
def test_a_step_writes_the_cache_and_attends(learns, layout, options):
    q, caches, k, v = arrays(layout)
    learned = [x.requires_grad_(learns) for x in (q, k, v)]
    twins = [x.clone() for x in caches]
    expected = by_hand(q, twins, k, v, layout, OPTIONS[options])
    got = flash_attn_with_kvcache(
        q,
        *caches,
        k,
        v,
        cache_seqlens=LENGTHS,
        return_softmax_lse=True,
        **layout,
        **OPTIONS[options],
    )
    assert_close((got, caches), (expected, twins))
    assert not any(x.requires_grad for x in caches)
    if learns:
        assert_close(*(torch.autograd.grad(x[0].square().sum(), learned) for x in (got, expected)))


@pytest.mark.parametrize("length", [None, 7])
def test_without_new_tokens_and_in_float32(length):
    q, caches, _, _ = arrays({})
    outs, _ = each_sequence(q, *(x[:3, :length] for x in caches), causal=True)
    for x in caches:
        x[:, length or 32 :] = torch.nan
    got = flash_attn_with_kvcache(
        q.float(), *(x.float() for x in caches), cache_seqlens=length, causal=True
    )
    assert_close(got, torch.stack(outs).float())


def test_indices_that_change_in_place_are_read_again():
    q, caches, k, v = arrays(LAYOUTS["pages"])
    indices = {"cache_seqlens": LENGTHS.clone(), "block_table": TABLE.clone()}
    flash_attn_with_kvcache(q, *caches, k, v, **indices)
    indices["cache_seqlens"].numpy()[1] = 4  # PyTorch does not count this as a change.
    flash_attn_with_kvcache(q, *caches, k, v, **indices)
    assert_close(caches[0][0, 4:6], k[1])
    indices["block_table"].numpy()[1, 0] = 5
    with pytest.raises(ValueError, match=r"block_table\[1, 0\] is 5"):
        flash_attn_with_kvcache(q, *caches, k, v, **indices)


def test_indices_first_seen_in_inference_mode_serve_training():
    q, caches, k, v = arrays({})
    with torch.inference_mode():
        expected = flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=LENGTHS + 3)
    got = flash_attn_with_kvcache(q, *caches, k.requires_grad_(), v, cache_seqlens=LENGTHS + 3)
    got.sum().backward()
    assert_close(got, expected)
    assert k.grad.any()


def test_one_graph_serves_every_step():
    layout = LAYOUTS["pages"]
    q, caches, k, v = arrays(layout)
    twins = [x.clone() for x in caches]
    fast = torch.compile(flash_attn_with_kvcache, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for step in (0, 2):
            keywords = layout | {"cache_seqlens": LENGTHS + step, "causal": True}
            expected = flash_attn_with_kvcache(q, *twins, k, v, **keywords)
            assert_close((fast(q, *caches, k, v, **keywords), caches), (expected, twins))
        with pytest.raises(ValueError, match=r"block_table\[1, 1\] is -1"):
            fast(q, *caches, k, v, **keywords | {"cache_seqlens": LENGTHS.clamp(min=15)})
        assert_close(caches, twins)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"cache_seqlens": 31}, ValueError, r"cache_seqlens\[0\] is 31.*from 0 to 30"),
        ({"cache_seqlens": LENGTHS - 1}, ValueError, r"cache_seqlens\[1\] is -1"),
        ({"cache_seqlens": LENGTHS[:2]}, ValueError, r"cache_seqlens has shape \[2\]"),
        ({"cache_seqlens": None}, TypeError, "cache_seqlens must say where"),
        ({"cache_batch_idx": torch.tensor([0, -1, 2])}, ValueError, r"cache_batch_idx\[1\] is -1"),
        ({"cache_batch_idx": torch.tensor([0, 1, 5])}, ValueError, r"is 5; it must be from 0 to 4"),
        ({"cache_leftpad": -LENGTHS}, ValueError, r"cache_leftpad\[0\] is -15"),
        ({"block_table": TABLE + 1}, ValueError, r"block_table\[0, 0\] is 5.*from 0 to 4"),
        ({"block_table": TABLE, "cache_batch_idx": LENGTHS}, TypeError, "give one at most"),
        (dict.fromkeys(ROTARY, ANGLES[:22]), ValueError, r"is 21.*to fit in rotary_cos"),
        (dict.fromkeys(ROTARY, random(32, 5)), ValueError, "turns 10 channels"),
        ({"rotary_cos": ANGLES}, TypeError, "rotary_sin is a NoneType"),
        ({"v": None}, TypeError, "v is a NoneType"),
        ({"v": random(3, 2, 2, 8).float()}, TypeError, "v has dtype torch.float32"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(changes, error, words):
    q, caches, k, v = arrays({})
    with pytest.raises(error, match=f"^flash_attn_with_kvcache: .*{words}"):
        flash_attn_with_kvcache(q, *caches, **{"k": k, "v": v, "cache_seqlens": LENGTHS} | changes)
    assert_close(caches, arrays({})[1])
