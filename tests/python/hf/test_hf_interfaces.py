"""The two interfaces called as a model calls them, with what few models send."""

import types

import pytest
from transformers import masking_utils as utils

from architectures import tiny
from hf_models import assert_close, switched, torch, transformers
from maskfuse.hf._attention import attention_forward
from maskfuse.hf._deferred import create_mask

HIDDEN = torch.finfo(torch.float32).min


def layer(training=False, **attributes):
    module = torch.nn.Module().train(training)
    vars(module).update(attributes)
    return module


def means(mask=None, module=None, queries=4, **options):
    """With Q = K = 0 and V = [1, 2, 4, 8], each output is the mean of the visible values."""
    q, k = torch.zeros(1, 1, queries, 1), torch.zeros(1, 1, 4, 1)
    v = torch.tensor([1.0, 2, 4, 8]).view(1, 1, 4, 1)
    return attention_forward(module or layer(), q, k, v, mask, **options)[0].flatten().tolist()


def stripes(b, h, q, k):
    return (q + k + b) % 3 != 1


POSITIONS = torch.tensor(
    [[0, 1, 2, 3, 4, 5, 0, 1, 0, 1, 2, 3], [2, 3, 4, 0, 1, 2, 3, 4, 5, 6, 7, 0]]
)
PACKED = utils.packed_sequence_mask_function(utils.find_packed_sequence_indices(POSITIONS))
IMAGES = utils.blockwise_overlay(
    torch.tensor([[-1, 0, 0, 0, -1, 1, 1, 1, -1, -1, 2, 2], [0, 0, -1, -1, 0, -1] * 2])
)
CAUSAL = utils.causal_mask_function


def remapped(function):
    return utils.remap_positions_for_packed_sequence(function, POSITIONS)


STRUCTURED = {
    "causal": CAUSAL,
    "window": utils.sliding_window_causal_mask_function(3),
    "window alone": utils.sliding_window_overlay(2),
    "two-sided window": utils.sliding_window_bidirectional_mask_function(2),
    "chunks": utils.chunked_causal_mask_function(3, torch.tensor([0, 4])),
    "images": utils.or_masks(CAUSAL, IMAGES),
    "packed": utils.and_masks(remapped(CAUSAL), PACKED),
    "packed chunks": utils.and_masks(
        remapped(utils.chunked_causal_mask_function(3, torch.tensor([0, 0]))), PACKED
    ),
    "packed images": utils.and_masks(utils.or_masks(remapped(CAUSAL), IMAGES), PACKED),
}
EVALUATED = {
    "unknown": stripes,
    "unknown overlay": utils.or_masks(CAUSAL, stripes),
    "packed unknown": utils.and_masks(remapped(utils.and_masks(CAUSAL, stripes)), PACKED),
    "packed padded chunks": utils.and_masks(
        remapped(utils.chunked_causal_mask_function(3, torch.tensor([1, 2]))), PACKED
    ),
    "remapped without documents": remapped(CAUSAL),
    "empty window": utils.sliding_window_causal_mask_function(0),
}


@pytest.mark.parametrize(
    ("q_length", "kv_length", "q_offset", "kv_offset"),
    [(12, 12, 0, 0), (1, 12, 11, 0), (3, 12, torch.tensor(4), 0), (2, 5, 8, 5)],
)
@pytest.mark.parametrize("name", STRUCTURED | EVALUATED)
def test_patterns_match_transformers_own_masks(name, q_length, kv_length, q_offset, kv_offset):
    real = torch.tensor([[1, 1, 1, 0, 1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1, 1, 1, 1, 1]]).bool()
    request = (2, q_length, kv_length, q_offset, kv_offset, (STRUCTURED | EVALUATED)[name], real)
    mask = create_mask(*request).mask
    expected = utils.sdpa_mask(*request, allow_is_causal_skip=False)
    assert torch.equal(torch.from_numpy(mask.dense(q_length, kv_length, batch=2)), expected)
    assert name in EVALUATED or "from_dense" not in repr(mask)


def test_a_function_that_only_has_a_known_name_is_evaluated():
    def causal_mask_function(b, h, q, k):
        return k >= q

    causal_mask_function.__qualname__ = CAUSAL.__qualname__
    causal_mask_function.__module__ = CAUSAL.__module__
    assert means(create_mask(1, 4, 4, mask_function=causal_mask_function))[2:] == [6, 8]


def test_an_overlay_that_needs_vmap():
    table = torch.eye(4, dtype=torch.bool).flip(0)
    config = types.SimpleNamespace(_attn_implementation="maskfuse")
    mask = utils.create_bidirectional_mask(
        config, torch.zeros(1, 4, 1), None, and_mask_function=lambda b, h, q, k: table[q][k]
    )
    assert means(mask) == [8, 4, 2, 1]


def test_an_offset_is_read_before_the_cache_moves_it():
    offset = torch.tensor(1)
    mask = create_mask(1, 1, 4, q_offset=offset)
    offset += 1
    assert means(mask, queries=1) == [1.5]


def test_looking_at_a_mask_does_not_build_it():
    mask = create_mask(8, 2**20, 2**20).contiguous().to("cpu")
    assert (mask.ndim, mask.shape[-1], mask.size(0), mask.dtype) == (4, 2**20, 8, torch.float32)
    assert mask.tensor is None


def test_a_model_that_reads_its_mask_gets_the_eager_tensor():
    expected = utils.eager_mask(1, 4, 4)
    for read in (
        lambda mask: mask + 1,
        lambda mask: mask[:, :, 1:],
        lambda mask: torch.cat([mask, mask], -1),
        lambda mask: mask.to(torch.float64),
        lambda mask: torch.from_numpy(mask.numpy()),
        lambda mask: torch.zeros(1, dtype=torch.float64).to(mask),
    ):
        torch.testing.assert_close(read(create_mask(1, 4, 4)), read(expected))


def test_an_edit_in_place_counts_even_after_a_layer_has_used_the_mask():
    mask = create_mask(1, 4, 4)
    assert means(mask)[:2] == [1, 1.5]
    mask[:, :, 0] = 0
    mask[0, 0, 1][0] = HIDDEN
    assert means(mask)[:2] == [3.75, 2]


def test_a_fill_hides_unless_another_bias_may_lift_it():
    fills, lift = torch.tensor([0, 0, -1e31, -1e31]), torch.tensor([0, 0, 1e31, 0])
    assert means(fills) == [1.5] * 4
    assert means(fills, position_bias=lift) == pytest.approx([7 / 3] * 4)
    zeros, v = torch.zeros(1, 1, 4, 1), torch.tensor([1, 2, torch.nan, 8]).view(1, 1, 4, 1)
    assert attention_forward(layer(), zeros, zeros, v, fills)[0].isfinite().all()


def test_a_bias_added_to_the_mask_gets_its_gradient():
    mask, bias = create_mask(1, 2, 2), torch.zeros(2, requires_grad=True)
    mask.add_(bias)
    zeros, v = torch.zeros(1, 1, 2, 1), torch.tensor([1.0, 5]).view(1, 1, 2, 1)
    attention_forward(layer(), zeros, zeros, v, mask)[0].sum().backward()
    assert bias.grad.tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize("name", ["mpt", "gpt_neo"])  # The second picks a class by the back end.
def test_a_model_with_attention_code_of_its_own(name):
    eager = tiny(name)
    tokens = torch.arange(3, 12)[None]
    assert_close(switched(eager)(tokens).logits, eager(tokens).logits)


def test_a_mask_that_hides_nothing_outranks_the_layers_flag_at_any_size():
    for length in (4, 9):
        mask = create_mask(1, length, length, mask_function=utils.bidirectional_mask_function)
        assert means(mask, layer(is_causal=True)) == [3.75] * 4


def test_a_layer_that_is_handed_no_mask():
    causal = layer(is_causal=True)
    assert means() == means(None, causal, is_causal=False) == [3.75] * 4
    assert means(None, causal) == pytest.approx([1, 1.5, 7 / 3, 3.75])
    assert means(None, causal, sliding_window=2) == [1, 1.5, 3, 6]
    assert means(None, causal, sliding_window=2, queries=1) == [6]
    assert means(sliding_window=2) == pytest.approx([1.5, 7 / 3, 14 / 3, 6])
    assert means(sliding_window=(0, -1)) == pytest.approx([3.75, 14 / 3, 6, 8])
    with pytest.raises(ValueError, match="where its 2 queries stand"):
        means(None, causal, queries=2)


def test_packed_cross_attention():
    totals = {"cu_seq_lens_q": torch.tensor([0, 1, 3]), "cu_seq_lens_k": torch.tensor([0, 3, 4])}
    assert means(queries=3, **totals) == pytest.approx([7 / 3, 8, 8])
    assert means(torch.tensor([False, True, True, True]), queries=3, **totals) == [3, 8, 8]
    with pytest.raises(ValueError, match="depends on position"):
        means(create_mask(1, 3, 4), queries=3, **totals)


@pytest.mark.parametrize(
    ("for_queries", "for_keys", "message"),
    [
        ([0, 4], None, "must both be given"),
        ([0, 4], [0, 2, 4], "same number of documents"),
        ([1, 4], [0, 4], "cu_seq_lens_q .* start at 0"),
        ([0, 2, 4], [0, 2, 5], "cu_seq_lens_k ends at 5"),
    ],
)
def test_bad_boundaries(for_queries, for_keys, message):
    with pytest.raises(ValueError, match=message):
        means(cu_seq_lens_q=for_queries, cu_seq_lens_k=for_keys)


def test_a_sink_for_each_query():
    sinks = torch.tensor([4.0, 12]).log().view(1, 1, 2, 1)
    assert means(queries=2, sinks=sinks) == pytest.approx([15 / 8, 15 / 16])


def test_dropout_acts_in_training_only_and_on_the_weights_returned():
    assert means(dropout=0.5) == [3.75] * 4
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 40, 4)
    out, weights = attention_forward(
        layer(training=True), q, k, v, None, dropout=0.25, output_attentions=True
    )
    assert float((weights == 0).float().mean()) == pytest.approx(0.25, abs=0.04)
    assert_close(out.transpose(1, 2), weights @ v)


def test_learned_queries_broadcast_over_the_batch():
    q, k, v = torch.randn(1, 2, 3, 4), torch.randn(5, 2, 6, 4), torch.randn(5, 2, 6, 4)
    expected = (q @ k.mT / 2).softmax(-1) @ v
    assert_close(attention_forward(layer(), q, k, v, None)[0].transpose(1, 2), expected)


def eager_attention_forward(module, query, key, value, attention_mask, temperature=None, **kwargs):
    raise AssertionError("only its signature is read")


class TemperedAttention(torch.nn.Module):
    pass


def test_unsupported_arguments_are_refused_by_name():
    assert means(None, TemperedAttention(), temperature=None, use_cache=True) == [3.75] * 4
    with pytest.raises(ValueError, match="TemperedAttention passes temperature"):
        means(None, TemperedAttention(), temperature=torch.ones(1))


def test_an_integer_mask_is_refused():
    with pytest.raises(TypeError, match=r"dtype torch\.int64"):
        means(torch.ones(1, 1, 4, 4, dtype=torch.int64))


def test_both_interfaces_are_registered():
    assert transformers.AttentionInterface()["maskfuse"] is attention_forward
    assert transformers.AttentionMaskInterface()["maskfuse"] is create_mask
