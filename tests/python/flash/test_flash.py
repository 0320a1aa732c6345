"""`maskfuse.flash` on batches and on packed sequences."""

import inspect

import pytest
import torch
from torch.testing import assert_close

from flash_oracle import OPTIONS, each_sequence, random
from maskfuse import flash

each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
BOUNDS = torch.tensor([0, 3, 4, 9], dtype=torch.int32)


def leaves(*shapes):
    return [random(*shape, seed=n).requires_grad_() for n, shape in enumerate(shapes)]


def assert_same(got, expected, learned):
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(out.square().sum(), learned) for out in (got, expected)))


@each_option
@pytest.mark.parametrize("q_len", [2, 7])
def test_a_batch(q_len, options):
    qkv = leaves((3, q_len, 4, 8), (3, 5, 2, 8), (3, 5, 2, 8))
    out, lse, _ = flash.flash_attn_func(*qkv, **options, return_attn_probs=True)
    outs, lses = each_sequence(*qkv, **options)
    assert out.is_contiguous()
    assert_close(lse, torch.stack(lses))
    assert_same(out, torch.stack(outs), qkv)


@each_option
@pytest.mark.parametrize("k_lengths", [[3, 1, 5], [6, 0, 2]], ids=str)
def test_packed_sequences_and_rows_past_the_last(k_lengths, options):
    q, k, v = qkv = leaves((10, 4, 8), (sum(k_lengths), 2, 8), (sum(k_lengths), 2, 8))
    keys = torch.tensor([0, *k_lengths]).cumsum(0).int()
    out, lse, _ = flash.flash_attn_varlen_func(
        *qkv, BOUNDS, keys, 5, 6, **options, return_attn_probs=True
    )
    parts = q[:9].split([3, 1, 5]), k.split(k_lengths), v.split(k_lengths)
    outs, lses = each_sequence(*parts, **options)
    assert out.is_contiguous()
    assert not out[9].any()
    assert_close(lse[:, :9], torch.cat(lses, 1))
    assert_same(out[:9], torch.cat(outs), qkv)


@each_option
def test_few_queries_over_many_packed_keys(options):
    counts, lengths = [1, 5, 0, 1, 2, 7], [30, 9, 4, 0, 40, 3]
    q, k, v = random(17, 4, 8), random(90, 2, 8), random(90, 2, 8, seed=1)
    if "alibi_slopes" in options and options["alibi_slopes"].ndim == 2:
        options = options | {"alibi_slopes": random(6, 4).abs()}
    bounds = [torch.tensor([0, *x]).cumsum(0) for x in (counts, lengths)]
    out, lse, _ = flash.flash_attn_varlen_func(
        q, k, v, *bounds, 7, 40, **options, return_attn_probs=True
    )
    parts = q[:16].split(counts), k[:86].split(lengths), v[:86].split(lengths)
    outs, lses = each_sequence(*parts, **options)
    assert_close(out, torch.cat([*outs, 0 * q[16:]]))
    assert_close(lse[:, :16], torch.cat(lses, 1))


@pytest.mark.parametrize("counts", [[1, 1, 1], [3, 3, 3], [1, 1, 4], [4, 1, 1]], ids=str)
def test_queries_that_fill_their_batches(counts):
    lengths = [30, 9, 20]
    q, k, v = random(sum(counts), 4, 8), random(59, 2, 8), random(59, 2, 8, seed=1)
    bounds = [torch.tensor([0, *x]).cumsum(0) for x in (counts, lengths)]
    call = q, k, v, *bounds, torch.tensor(4), 30
    outs, lses = each_sequence(q.split(counts), k.split(lengths), v.split(lengths), causal=True)
    out, lse, _ = flash.flash_attn_varlen_func(*call, causal=True, return_attn_probs=True)
    assert_close((out, lse), (torch.cat(outs), torch.cat(lses, 1)))
    assert torch.equal(flash.flash_attn_varlen_func(*call, causal=True), out)


def test_one_long_sequence_pads_no_others():
    n = 2**15
    x, pool, table = random(2 * n - 1, 1, 8), random(1, 16, 1, 8), torch.zeros(n, 1).int()
    bounds = torch.tensor([0, *range(n, 2 * n)]), torch.arange(n + 1)
    out = flash.flash_attn_varlen_func(x, pool, pool, *bounds, n, 1, block_table=table)
    assert_close(out, pool[0, 0].expand_as(out))


@pytest.mark.parametrize("way", ["eager", "compiled", "compiled with gradients"])
def test_packed_queries_over_pages(way):
    attend = flash.flash_attn_varlen_func
    if way != "eager":
        attend = torch.compile(attend, backend="eager", fullgraph=True)
    q, pool = leaves((9, 4, 8), (4, 16, 2, 8))
    table, keys = torch.tensor([[3, 0], [1, -1], [2, 9]]).int(), torch.tensor([0, 20, 24, 40]).int()
    with torch.set_grad_enabled(way != "compiled"):
        out = attend(q, pool, pool, BOUNDS, keys, 5, 20, causal=True, block_table=table)
    rows = [pool[[3, 0]].flatten(0, 1)[:20], pool[1, :4], pool[2]]
    outs, _ = each_sequence(q.split([3, 1, 5]), rows, rows, causal=True)
    assert_close(out, torch.cat(outs))
    if way != "compiled":
        assert_same(out, torch.cat(outs), (q, pool))


def test_the_stacked_forms():
    (x,) = leaves((2, 9, 3, 4, 8))
    rest = 0.0, 0.3, False, (2, 1), 1.5, random(4), True, False
    for call in (
        lambda: flash.flash_attn_qkvpacked_func(x, *rest),
        lambda: flash.flash_attn_kvpacked_func(x[:, :, 0], x[:, :, 1:], *rest),
    ):
        assert_same(call(), flash.flash_attn_func(*x.unbind(2), *rest), x)
    lengths = BOUNDS, BOUNDS, 5, 5
    for call in (
        lambda: flash.flash_attn_varlen_qkvpacked_func(x[0], BOUNDS, 5, *rest),
        lambda: flash.flash_attn_varlen_kvpacked_func(x[0, :, 0], x[0, :, 1:], *lengths, *rest),
    ):
        assert_same(call(), flash.flash_attn_varlen_func(*x[0].unbind(1), *lengths, *rest), x)


def test_the_probabilities_show_what_dropout_dropped():
    x = random(9, 4, 8)
    out, _, signed = flash.flash_attn_varlen_func(
        x, x, x, BOUNDS, BOUNDS, 5, 5, 0.5, return_attn_probs=True
    )
    assert (signed[2] < 0).any()
    assert_close(signed[2].abs().sum(-1), torch.ones(4, 5).double())
    assert_close(out[4:], torch.einsum("hij,jhd->ihd", 2 * signed[2].relu(), x[4:]))


def test_one_graph_serves_all_lengths():
    def model(x, bounds, longest):
        packed = flash.flash_attn_varlen_qkvpacked_func(x, bounds, longest, causal=True)
        return packed + flash.flash_attn_qkvpacked_func(x[None], window_size=(2, 0))[0]

    fast = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for bounds in ([0, 3, 4, 6, 9], [0, 1, 2, 5, 6, 11]):
            inputs = leaves((bounds[-1], 3, 4, 8))[0], torch.tensor(bounds).int(), bounds[-1]
            assert_same(fast(*inputs), model(*inputs), inputs[0])


def test_the_signatures_are_flash_attention_2s():
    rest = (
        "dropout_p=0.0 softmax_scale=None causal=False window_size=(-1,-1) softcap=0.0 "
        "alibi_slopes=None deterministic=False return_attn_probs=False"
    )
    lengths = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
    expected = {
        "func": f"q k v {rest}",
        "kvpacked_func": f"q kv {rest}",
        "qkvpacked_func": f"qkv {rest}",
        "varlen_func": f"q k v {lengths} {rest} block_table=None",
        "varlen_kvpacked_func": f"q kv {lengths} {rest}",
        "varlen_qkvpacked_func": f"qkv cu_seqlens max_seqlen {rest}",
        "with_kvcache": "q k_cache v_cache k=None v=None rotary_cos=None rotary_sin=None "
        "cache_seqlens=None cache_batch_idx=None cache_leftpad=None block_table=None "
        "softmax_scale=None causal=False window_size=(-1,-1) softcap=0.0 rotary_interleaved=True "
        "alibi_slopes=None num_splits=0 return_softmax_lse=False",
    }
    for name, text in expected.items():
        parameters = inspect.signature(getattr(flash, f"flash_attn_{name}")).parameters.values()
        shown = [str(p.replace(annotation=p.empty)).replace(" ", "") for p in parameters]
        assert shown == text.split()


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"q": random(1, 9, 4, 8)}, ValueError, r"q has shape \[1, 9, 4, 8\].*\[total, H, D\]"),
        ({"cu_seqlens_k": BOUNDS[:3]}, ValueError, r"cu_seqlens_k has shape \[3\].*\[4\]"),
        ({"cu_seqlens_q": BOUNDS.float()}, TypeError, "cu_seqlens_q has dtype torch.float32"),
        ({"cu_seqlens_k": BOUNDS * 2}, ValueError, r"18.*9"),
        ({"cu_seqlens_q": BOUNDS * 2}, ValueError, r"18.*9"),
        ({"window_size": 3}, TypeError, r"window_size is 3.*\(left, right\)"),
        ({"alibi_slopes": random(2, 4)}, ValueError, r"alibi_slopes has shape \[2, 4\].*\[3, 4\]"),
        (
            {"alibi_slopes": random(3, 4), "max_seqlen_q": 4},
            ValueError,
            "max_seqlen_q is 4.*least 5",
        ),
    ],
)
def test_bad_input_is_named(changes, error, words):
    given = dict.fromkeys("qkv", random(9, 4, 8)) | {"max_seqlen_q": 5, "max_seqlen_k": 5}
    given |= {"cu_seqlens_q": BOUNDS, "cu_seqlens_k": BOUNDS}
    with pytest.raises(error, match=words):
        flash.flash_attn_varlen_func(**given | changes)
