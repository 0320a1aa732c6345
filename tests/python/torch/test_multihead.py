"""`maskfuse.torch.MultiheadAttention` against PyTorch's, alone and inside its layers."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import maskfuse as mf
from maskfuse.torch import MultiheadAttention, calls, replace_attention

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested|mismatched key_padding_mask)")
N, L, S, E, H = 3, 4, 5, 8, 2


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def twins(**settings):
    theirs = nn.MultiheadAttention(E, H, dtype=torch.float64, **settings)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.5)
    ours = MultiheadAttention(E, H, dtype=torch.float64, **settings)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def tokens(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def hiding(kind, *shape):
    """Key 0 stays visible, since PyTorch gives NaN for an empty row."""
    hidden = (torch.rand(shape) < 0.4).index_fill(-1, torch.tensor(0), False)
    if kind == "bool":
        return hidden
    return torch.randn(shape).double().masked_fill(hidden, -torch.inf) if kind else None


def assert_same(modules, inputs, our_keywords, their_keywords=None):
    results = []
    for module, keywords in zip(modules, (our_keywords, their_keywords), strict=True):
        out, weights = module(*inputs, **(keywords or our_keywords))
        loss = out.sin().sum() + (0 if weights is None else weights.square().sum())
        results.append((out, weights, torch.autograd.grad(loss, [*inputs, *module.parameters()])))
    assert_close(*results)


SETTINGS = [
    {},
    {"batch_first": True, "bias": False},
    {"kdim": 3, "vdim": 6},
    {"add_bias_kv": True},
    {"add_bias_kv": True, "add_zero_attn": True, "batch_first": True},
]


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_outputs_weights_and_gradients(settings, batched):
    modules = ours, _ = twins(**settings)
    batch = (N,) if batched else ()
    inputs = [
        tokens(*((*batch, n) if ours.batch_first else (n, *batch)), size)
        for n, size in ((L, E), (S, ours.kdim), (S, ours.vdim))
    ]
    kinds = (None, "bool", "float")
    pair_shapes = [(L, S), (N * H if batched else H, L, S)]
    for n, (padding, pairs, shape) in enumerate(itertools.product(kinds, kinds, pair_shapes)):
        keywords = {
            "key_padding_mask": hiding(padding, *batch, S),
            "attn_mask": hiding(pairs, *shape),
            "need_weights": n % 3 > 0,
            "average_attn_weights": n % 3 == 1,
        }
        assert_same(modules, inputs, keywords)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("settings", [{}, {"add_zero_attn": True}], ids=str)
def test_maskfuse_masks_and_the_causal_hint(settings, need_weights):
    modules, x, lengths = twins(**settings), tokens(L, N, E), torch.tensor([4, 1, 3])
    future = torch.ones(L, L, dtype=torch.bool).triu(1)
    hinted = {"attn_mask": future, "is_causal": True, "need_weights": need_weights}
    padded = hinted | {"key_padding_mask": torch.arange(L) >= lengths[:, None]}
    assert_same(modules, (x, x, x), hinted)
    assert_same(modules, (x, x, x), padded)
    for keywords in (
        {"attn_mask": mf.causal() & mf.padding(lengths)},
        {"key_padding_mask": mf.padding(lengths), "is_causal": True},
    ):
        assert_same(modules, (x, x, x), keywords | {"need_weights": need_weights}, padded)


def identity_attention(size, **settings):
    module = MultiheadAttention(size, 1, bias=False, batch_first=True, **settings)
    module.in_proj_weight.data = torch.eye(size).repeat(3, 1)
    module.out_proj.weight.data = torch.eye(size)
    return module


def test_true_hides_and_an_empty_row_is_zero():
    zeros, values = torch.zeros(2, 4, 1), torch.tensor([1.0, 2, 4, 8]).expand(2, 4)[..., None]
    hidden = torch.tensor([[False, False, True, True], [True] * 4])
    out, weights = identity_attention(1)(zeros, zeros, values, key_padding_mask=hidden)
    assert out[..., 0].tolist() == [[1.5] * 4, [0.0] * 4]
    assert not weights[1].any()


def test_the_returned_weights_are_those_that_dropout_left():
    module, x = identity_attention(6, dropout=0.5), torch.eye(6)[None]
    out, weights = module(x, x, x, is_causal=True)
    assert_close(out, weights)
    assert not weights.triu(1).any()
    assert weights.count_nonzero() < 21
    assert module.eval()(x, x, x, is_causal=True)[1].count_nonzero() == 21


def test_initialisation_copies_and_pickles_match():
    ours = MultiheadAttention(E, H, add_bias_kv=True)
    torch.manual_seed(0)
    expected = nn.MultiheadAttention(E, H, add_bias_kv=True).state_dict()
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_close(module.state_dict(), expected)
        assert module._forward_pre_hooks


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("training", [True, False])
def test_it_really_runs_inside_a_transformer(training, padded, monkeypatch):
    """Without gradients in eval mode, the encoder would take its fast path, on nested tensors."""
    theirs = nn.Transformer(E, H, 2, 1, 16, dropout=0.0, batch_first=True).train(training)
    ours = replace_attention(copy.deepcopy(theirs))
    biases, attention = [], calls.attention

    def counted(q, k, v, mask, options, with_lse):
        biases.append(options.get("bias"))
        return attention(q, k, v, mask, options, with_lse)

    monkeypatch.setattr(calls, "attention", counted)
    pads = torch.arange(S) >= torch.tensor([[4], [1], [3]]) if padded else None
    masks = {
        "tgt_mask": nn.Transformer.generate_square_subsequent_mask(L),
        "src_key_padding_mask": pads,
        "memory_key_padding_mask": pads,
    }
    source, target = torch.randn(N, S, E), torch.randn(N, L, E)
    with torch.set_grad_enabled(training):
        assert_close(ours(source, target, **masks), theirs(source, target, **masks))
    assert biases == [None] * 4


FUTURE, LENGTHS = torch.ones(S, S).triu(1) > 0, torch.tensor([4, 1, 3])
PADS = torch.arange(S) >= LENGTHS[:, None]


@pytest.mark.parametrize("mode", ["train", "eval", "compiled"])
def test_a_transformer_takes_maskfuse_masks(mode):
    theirs = nn.Transformer(E, H, 1, 1, 16, dropout=0.0, batch_first=True)
    ours = replace_attention(copy.deepcopy(theirs)).train(mode != "eval")
    if mode == "compiled":
        ours = torch.compile(ours, backend="eager", fullgraph=True)
    source, target, padding = torch.randn(N, S, E), torch.randn(N, L, E), mf.padding(LENGTHS)
    hides = torch.zeros(S, S).masked_fill(FUTURE, -torch.inf)
    adds, pads = hides + torch.randn(S, S), torch.zeros(N, S).masked_fill(PADS, -torch.inf)
    cases = [(adds, adds), (mf.causal(), hides), (FUTURE, hides), (hides, hides)]
    for given, same in cases[: 2 if mode == "compiled" else None]:
        expected = theirs(source, target, same, FUTURE[:L, :L], None, pads, None, pads)
        with torch.set_grad_enabled(mode != "eval"):
            out = ours(source, target, given, mf.causal(), padding, padding, src_is_causal=False)
        assert_close(out, expected)


def test_a_checkpointed_layer_takes_maskfuse_masks():
    class Checkpointed(nn.TransformerEncoderLayer):
        def forward(self, x, src_mask, is_causal, src_key_padding_mask):
            return checkpoint(super().forward, x, src_mask, use_reentrant=True)

    theirs = nn.TransformerEncoder(Checkpointed(E, H, 16, 0.0), 1, enable_nested_tensor=False)
    ours, x = replace_attention(copy.deepcopy(theirs)), torch.randn(S, N, E, requires_grad=True)
    gradients = []
    for model, mask in ((ours, mf.from_dense(~FUTURE)), (theirs, FUTURE)):
        model(x, mask)[0].square().sum().backward()
        gradients.append(x.grad)
        x.grad = None
    assert_close(*gradients)


def test_a_compiled_encoder_keeps_bool_masks_and_scans_them_once():
    def record(graph, _):
        nodes.extend(graph.graph.nodes)
        return graph

    layer = nn.TransformerEncoderLayer(E, H, 16, dropout=0.0, batch_first=True)
    theirs, nodes, x = nn.TransformerEncoder(layer, 2), [], torch.randn(N, S, E)
    fast = torch.compile(replace_attention(copy.deepcopy(theirs)), backend=record, fullgraph=True)
    assert_close(fast(x, FUTURE, PADS), theirs(x, FUTURE, PADS))
    first, second = (n.args for n in nodes if n.target is torch.ops.maskfuse.attention.default)
    assert first[3] is second[3]
    assert first[5] is None  # The bias.


def test_hooks_on_the_output_projection_do_not_run():
    modules, x = twins(), tokens(L, N, E)
    for module in modules:
        module.out_proj.register_forward_hook(lambda module, inputs, out: 2 * out)
        module.out_proj.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
    assert_same(modules, (x, x, x), {"need_weights": False})


def test_per_sample_gradients_with_a_mask_for_each_sample():
    def gradients(module):
        def loss(parameters, x, pads):
            return torch.func.functional_call(module, parameters, (x, x, x, pads))[0].square().sum()

        return torch.vmap(torch.func.grad(loss), (None, 0, 0))(module.state_dict(), x, pads)

    x, pads = tokens(N, L, E), hiding("bool", N, L)
    assert_close(*map(gradients, twins()))


def test_it_compiles_inside_a_layer_under_autocast():
    torch.compiler.reset()
    layer = replace_attention(nn.TransformerEncoderLayer(E, H, 16, dropout=0.0, batch_first=True))
    fast = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True), torch.autocast("cpu"):
        for length in (5, 7):
            arguments = torch.randn(N, length, E), hiding("bool", length, length)
            pads = hiding("bool", N, length)
            assert_close(fast(*arguments, pads), layer(*arguments, pads), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"key": torch.zeros(S, N, 3)}, ValueError, r"must be \[L, N, 8\], \[S, N, 8\]"),
        ({"key_padding_mask": torch.zeros(S, N)}, ValueError, r"\[5, 3\]; it must be \[3, 5\]"),
        ({"attn_mask": torch.zeros(N, L, S)}, ValueError, r"\[4, 5\] or \[6, 4, 5\]"),
        ({"attn_mask": torch.zeros(L, S).byte()}, TypeError, "attn_mask has dtype torch.uint8"),
    ],
)
def test_bad_input_is_named(keywords, error, words):
    keys = torch.zeros(S, N, E)
    given = {"query": torch.zeros(L, N, E), "key": keys, "value": keys} | keywords
    with pytest.raises(error, match=f"^MultiheadAttention: .*{words}"):
        MultiheadAttention(E, H)(**given)
