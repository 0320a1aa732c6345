"""torch.compile and the other tracers. Most tests stop short of Inductor, which is slow to run."""

import functools
import gc
import io
import pickle
import weakref

import numpy as np
import pytest
import torch
import torch._inductor.config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import maskfuse as mf
import maskfuse.torch
from maskfuse.torch.operators import functions, handles


@pytest.fixture(autouse=True)
def fresh_compiler():
    """In every test here, a second compilation of a function is a failure."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch._dynamo.config.patch(error_on_recompile=True):
        yield


# Spares Inductor its probes of the C++ compiler, its pool of workers, and most optimising.
quick_inductor = torch._inductor.config.patch(
    {
        "cpp.simdlen": 1,
        "cpp.vec_isa_ok": True,
        "compile_threads": 1,
        "cpp_cache_precompile_headers": False,
        "aot_inductor.precompile_headers": False,
        "aot_inductor.compile_wrapper_opt_level": "O0",
    }
)


def compiled(function, backend="aot_eager", **keywords):
    return torch.compile(function, backend=backend, fullgraph=True, **keywords)


def sequence(length, batch=2, dtype=torch.float32):
    return torch.randn(batch, length, 4, 8, dtype=dtype, requires_grad=True)


def attend(x, mask=None, **options):
    heads = x.transpose(1, 2)
    return mf.attention(heads, heads.sin(), heads.cos(), mask, **options).transpose(1, 2)


def assert_same(fast, plain, x, *rest):
    results = [f(x, *rest) for f in (fast, plain)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in results))


def test_one_graph_serves_every_prebuilt_mask_and_length():
    fast = compiled(attend, dynamic=True)
    for length, mask in [
        (5, mf.causal()),
        (7, mf.causal() & mf.padding([7, 3])),
        (7, mf.causal() & mf.padding([2, 6])),
        (9, mf.from_function(lambda b, h, p, j: (p + j) % 2 == 0)),
    ]:
        assert_same(fast, attend, sequence(length), mask)


def test_a_mask_kept_on_a_module_can_be_replaced():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return attend(x, self.mask)

    layer = Layer()
    fast = compiled(layer)
    for layer.mask in (mf.causal(), mf.window(1), mf.chunks(2)):
        assert_same(fast, layer, sequence(6))


def invert(mask):
    """PyTorch 2.11 cannot trace `~` on anything but a tensor."""
    return mask.__invert__() if torch.__version__ < "2.16" else ~mask


class Tagged(torch.Tensor):
    pass


SHOWN = np.ones(5, bool)


def is_shown(b, h, p, j):
    return SHOWN[j]


def is_even(b, h, p, j):
    return j % 2 == 0


BUILT_INSIDE = {
    "textbook": lambda tokens, n: mf.padding_mask(tokens) & mf.subsequent_mask(tokens.shape[1]),
    "lengths": lambda tokens, n: (mf.causal(strict=True) & mf.padding(n, queries=True)).at(n - 4),
    "keep": lambda tokens, n: mf.padding(keep=tokens > 0, side="left", queries=n) | mf.prefix([1]),
    "symbolic": lambda tokens, n: mf.window(tokens.shape[1] // 2, 1) & invert(mf.chunks(2)),
    "documents": lambda tokens, n: mf.documents(tokens) | mf.documents(lengths=[[1, 2], [3]]),
    "tables": lambda tokens, n: (
        mf.tree(np.array([-1, 0, 0])) & mf.blocks(torch.ones(3, 3).tril(), 4)
    ),
    "heads": lambda tokens, n: mf.per_head(mf.window(h) for h in range(4)),
    "arrays": lambda tokens, n: (
        mf.causal() & (tokens[:, None] > 0) | mf.from_additive(-1e9 * tokens[:, :, None])
    ),
    "array first": lambda tokens, n: (tokens[:, None] > 0) | mf.window(0),
    "functions": lambda tokens, n: (
        mf.from_function(is_even) | mf.from_function(lambda b, h, p, j: p - j == h)
    ),
    "selected": lambda tokens, n: (mf.causal() & mf.padding(n)).select(
        2 * tokens.shape[1], 2 * tokens.shape[1], slice(None, None, 2), tokens[0]
    ),
    "grids": lambda tokens, n: (
        mf.neighborhood((1, tokens.shape[1]), (1, 3), causal=(False, True))
        | mf.window(1, dilation=2)
    ),
    "packed apart": lambda tokens, n: (
        mf.documents(lengths=n[:, None], lengths_q=[[2], [3]]) & mf.causal()
    ),
    "evaluated": lambda tokens, n: mf.from_function(is_even, tokens.shape[1], tokens.shape[1]),
    "mask_mod": lambda tokens, n: mf.from_mask_mod(
        lambda b, h, i, j: tokens[b, i] == tokens[0, j], 2, None, *[tokens.shape[1]] * 2
    ),
    "bare array": lambda tokens, n: tokens[:, :, None] >= tokens[:, None],
}


class EveryKind(torch.nn.Module):
    """One graph for all, since most of a compilation's cost is fixed."""

    def __init__(self, *left_out):
        super().__init__()
        self.names = [name for name in BUILT_INSIDE if name not in left_out]

    def forward(self, x, tokens, n):
        return {name: mf.attention(x, x, x, BUILT_INSIDE[name](tokens, n)) for name in self.names}


def inputs_of(length):
    x = torch.randn(2, 4, length, 8, requires_grad=True)
    return x, torch.randint(3, (2, length)), torch.randint(1, length, (2,))


def assert_each_same(fast, plain, x, *rest):
    results = [f(x, *rest) for f in (fast, plain)]
    assert_close(*results)
    losses = [sum(out.square().sum() for out in outs.values()) for outs in results]
    assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def test_one_graph_serves_masks_built_inside():
    fast = compiled(EveryKind(), dynamic=True)
    for length in (6, 11, 11):
        assert_each_same(fast, EveryKind(), *inputs_of(length))


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_closure_is_never_mistaken_for_another():
    def model(x, function):
        return attend(x, mf.from_function(function))

    def within(reach):
        return lambda b, h, p, j: abs(p - j) <= reach

    with pytest.raises(torch._dynamo.exc.Unsupported, match="build this mask outside"):
        compiled(model)(sequence(5), within(1))
    torch.compiler.reset()
    fast = torch.compile(model, backend="eager")
    with torch._dynamo.config.patch(error_on_recompile=False):
        for reach in (1, 2):
            assert_same(fast, model, sequence(5), within(reach))


def test_a_mask_is_built_and_planned_once_for_all_layers_and_both_passes():
    calls = []
    counted = mf.from_function(lambda b, h, p, j: (calls.append(1), j <= p)[1])

    def model(x, lengths):
        mask = counted & mf.padding(lengths)
        for _ in range(3):
            x = attend(x, mask)
        return x

    fast = compiled(model)
    calls.clear()
    fast(sequence(6), torch.tensor([6, 3])).sum().backward()
    assert len(calls) == 2  # One slab for each sample.


@pytest.mark.parametrize("route", ["eager", "operator", "compiled", "built inside", "mapped"])
def test_a_function_is_read_at_each_call_and_backward_keeps_its_answers(route):
    def model(x, mask):
        mask = mf.from_function(is_shown) & mf.causal() if mask is None else mask
        heads = x.transpose(1, 2)
        return attend(x, mask) + mf.attention_weights(heads, heads, mask)[:, 0, :, :4, None]

    def run(x):
        return fast(x.as_subclass(Tagged) if route == "operator" else x, live)

    def mapped(x, mask):
        return torch.vmap(lambda one: model(one, mask))(x[None])[0]

    fast = {"eager": model, "operator": model, "mapped": compiled(mapped)}.get(
        route, compiled(model)
    )
    live = None if route == "built inside" else mf.from_function(is_shown) & mf.causal()
    x = sequence(5)
    for keep in ([1, 0, 1, 1, 0], [1, 1, 0, 0, 1]):
        SHOWN[:] = keep
        out, expected = run(x), model(x, mf.padding(keep=[keep]) & mf.causal())
        wanted = torch.autograd.grad(expected.square().sum(), x)
        SHOWN[:] = True
        assert_close(out.as_subclass(torch.Tensor), expected)
        assert_close(
            torch.autograd.grad(out.square().sum(), x)[0].as_subclass(torch.Tensor), wanted[0]
        )


def test_a_graph_that_learns_nothing_has_one_node_for_a_call():
    graphs = []
    compiled(attend, lambda graph, _: graphs.append(graph) or graph)(
        sequence(5).detach(), mf.causal()
    )
    targets = [str(node.target) for node in graphs[0].graph.nodes]
    assert [name for name in targets if "maskfuse" in name] == ["maskfuse.attention.default"]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_owner_of_a_function_is_collected(is_compiled):
    class Owner:
        def rule(self, b, h, p, j):
            return j <= p

    owner, fast = Owner(), compiled(attend) if is_compiled else attend
    owner.mask = mf.from_function(owner.rule)
    owner.out = fast(sequence(5), owner.mask)
    watched = weakref.ref(owner)
    del owner
    gc.collect()
    assert watched() is None


def test_a_mask_lives_until_backward_and_no_longer():
    fast = compiled(attend)
    mask = mf.window(2)
    out, watched = fast(sequence(5), mask), weakref.ref(handles.mask_of(mask._handle))
    del mask
    gc.collect()
    assert watched() is not None
    out.sum().backward()
    assert watched() is None


def test_offloaded_activations_keep_their_mask():
    def model(x):
        return attend(x, mf.chunks(3))

    def offloaded(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            return fast(x)

    fast = compiled(model)
    assert_same(offloaded, model, sequence(5))


def test_a_mask_that_leaves_the_graph_is_an_ordinary_mask():
    mask = compiled(lambda n: mf.causal() & mf.padding(n))(torch.tensor([3, 1]))
    expected = mf.causal() & mf.padding([3, 1])
    assert repr(mask) == repr(pickle.loads(pickle.dumps(mask))) == repr(expected)
    x = sequence(3)
    assert_close(attend(x, ~mask), attend(x, ~expected))
    assert_close(compiled(attend)(x, mask), attend(x, expected))


def test_bad_mask_arguments_get_their_error_when_the_graph_runs():
    fast = compiled(lambda x, n: attend(x, mf.padding(n)))
    with pytest.raises(ValueError, match=r"padding: lengths\[1\] is negative"):
        fast(sequence(3), torch.tensor([3, -1]))


def test_options_weights_and_merge_compile():
    def model(x, bias, seed):
        q = x.transpose(1, 2)
        options = {"bias": bias * x.mean(), "softcap": 5, "alibi": [0.5, 0.2, 0.1, 0.0]}
        near = mf.attention(q, q, q, mf.window(1), sinks=x[0, 0, :, 0], return_lse=True, **options)
        far = mf.attention(q, q, q, invert(mf.window(1)), scale=0.3, return_lse=True, **options)
        weights = mf.attention_weights(q, q, mf.causal(), dropout=0.3, seed=seed, **options)
        return weights @ mf.merge([near[0], far[0]], [near[1], far[1]])[0]

    fast = compiled(model, dynamic=True)
    for length, seed in [(5, 10), (7, -3)]:
        assert_same(fast, model, sequence(length, dtype=torch.float64), torch.randn(length), seed)


def test_autocast_compiles():
    with torch.autocast("cpu", torch.bfloat16):
        fast = compiled(attend)
        assert fast(sequence(5), mf.causal()).dtype == torch.bfloat16
        assert_same(fast, attend, sequence(5), mf.causal())


@quick_inductor
def test_inductor_with_checkpointing_dropout_and_changing_lengths():
    """The output is linear in v, so v · d_v is the loss only if both passes drop alike."""

    def model(q, v, lengths, given):
        mask = mf.padding(lengths) & given
        return checkpoint(
            lambda v: mf.attention(q, q, v, mask, dropout=0.5), v, use_reentrant=False
        )

    fast = compiled(model, "inductor", dynamic=True)
    for length in (6, 9):
        q, v = (sequence(length).transpose(1, 2).detach() for _ in range(2))
        inputs = q, v.requires_grad_(), torch.tensor([length, 3]), mf.window(length - 4)
        torch.manual_seed(1)
        out, other = fast(*inputs), fast(*inputs)
        torch.manual_seed(1)
        assert torch.equal(out, fast(*inputs))
        assert not torch.equal(out, other)
        (d_v,) = torch.autograd.grad(out, v, q)
        assert_close((v * d_v).sum(), (out * q).sum(), rtol=1e-4, atol=1e-4)
        assert not d_v[1, :, 3:].any()


class Padded(torch.nn.Module):
    def forward(self, x, tokens):
        return attend(x, mf.padding_mask(tokens) & mf.subsequent_mask(tokens.shape[1]))


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    torch.compiler.reset()
    functions._functions.clear()
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def test_an_exported_program_builds_its_own_masks():
    unsaved = ["mask_mod"] if torch.__version__ < "2.16" else []  # 2.11 cannot save a vmap.
    model, length = EveryKind("functions", "evaluated", *unsaved), torch.export.Dim.DYNAMIC
    program = torch.export.export(
        model, inputs_of(6), dynamic_shapes=({2: length}, {1: length}, None)
    )
    assert_each_same(reloaded(program), model, *inputs_of(11))


class Kept(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = mf.window(2) | mf.prefix([1, 2])

    def forward(self, x):
        return attend(x, self.mask & mf.causal() | mf.from_function(is_even, 5, 5))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_masks_that_were_built_outside_or_evaluated(strict):
    program = reloaded(torch.export.export(Kept(), (sequence(5),), strict=strict))
    assert_same(program, Kept(), sequence(5))


@quick_inductor
def test_an_aotinductor_package_runs(tmp_path):
    x = sequence(5).detach()
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(Kept(), (x,)), package_path=str(tmp_path / "model.pt2")
    )
    assert_close(torch._inductor.aoti_load_package(package)(x), Kept()(x))


@pytest.mark.parametrize("mode", ["real", "symbolic"])
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_the_operators(pre_dispatch, mode):
    def model(x, lengths):
        return attend(x, mf.padding(lengths) & outside)

    outside = mf.causal()
    graph = make_fx(model, pre_dispatch=pre_dispatch, tracing_mode=mode)(
        sequence(5), torch.tensor([5, 2])
    )
    assert "maskfuse.attention" in graph.code
    assert_same(graph, model, sequence(5), torch.tensor([1, 4]))


@pytest.mark.parametrize("transform", ["vmap(grad)", "jvp"])
def test_transforms_compile(transform):
    def loss(x, lengths):
        return attend(x, mf.padding(lengths)).square().sum()

    def model(x, lengths):
        if transform == "jvp":
            return torch.func.jvp(lambda x: loss(x, lengths[0]), (x[0].sin(),), (x[1].sin(),))
        return torch.vmap(torch.func.grad(loss))(x, lengths)

    inputs = torch.randn(2, 2, 5, 4, 8), torch.tensor([[5, 2], [1, 4]])
    assert_close(compiled(model)(*inputs), model(*inputs))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
@pytest.mark.filterwarnings("ignore:.*(jit.trace|Converting a tensor|torch.as_tensor)")
def test_jit_trace_records_the_calls():
    traced = torch.jit.trace(Padded(), (sequence(5), torch.randint(3, (2, 5))), check_trace=False)
    assert_same(traced, Padded(), sequence(5), torch.randint(3, (2, 5)))


@pytest.mark.parametrize("route", ["direct", "operator"])
def test_compiled_autograd(route):
    x = sequence(5)
    given = x if route == "direct" else x.as_subclass(Tagged)
    loss = attend(given, mf.causal() & mf.padding([5, 2])).as_subclass(torch.Tensor).square().sum()
    (expected,) = torch.autograd.grad(loss, x, retain_graph=True)
    with torch._dynamo.config.patch(compiled_autograd=True, error_on_recompile=False):
        torch.compile(lambda: loss.backward(), backend="eager")()
    assert_close(x.grad, expected)


def test_selective_checkpointing_sees_the_operator():
    def run(x):
        kept = [torch.ops.maskfuse.attention.default]
        contexts = functools.partial(create_selective_checkpoint_contexts, kept)
        return checkpoint(Padded(), x, tokens, use_reentrant=False, context_fn=contexts)

    tokens = torch.randint(3, (2, 5))
    assert_same(run, lambda x: Padded()(x, tokens), sequence(5))


def test_a_mask_first_used_for_inference_can_then_be_trained_with():
    mask, x = mf.window(1), sequence(5)
    with torch.inference_mode():
        assert_close(compiled(attend)(x, mask), attend(x, mask))
    torch.compiler.reset()
    assert_same(compiled(attend), attend, x, mask)


def test_opcheck_of_building_a_mask():
    """Two handles of equal masks differ, so the checks that compare results do not apply."""
    call = "[('padding',), ['tensor'], []]", [torch.tensor([3, 1])], []
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(torch.ops.maskfuse.mask.default, call, test_utils=checks)


def opcheck_cases():
    def leaf(*shape):
        return torch.randn(shape, requires_grad=True)

    q, k, v = leaf(2, 5, 4, 8).transpose(1, 2), leaf(2, 2, 6, 8), leaf(2, 2, 6, 3)
    handle = (mf.causal() & mf.padding([6, 2], side="left"))._handle
    plain = (None,) * 6 + (0.0, None)
    full = handle, 0.3, leaf(4, 1, 6), 2.0, leaf(4), torch.rand(4), 0.2, torch.tensor(5)
    shared = leaf(1, 1, 6, 8).expand(2, 2, 6, 8)
    out, lse = torch.ops.maskfuse.attention(q, k, v, *full)
    backward = [out, lse, out, None, True, True, q, k, v, *full]
    return {
        "plain": ("attention", (shared, shared, k, *plain)),
        "options": ("attention", (q, k, v, *full)),
        "backward": (
            "attention_backward",
            [x.detach() if torch.is_tensor(x) else x for x in backward],
        ),
        "weights": ("weights", (q, k, *full)),
        "merge": ("merge", ([q, leaf(2, 4, 5, 8)], [leaf(2, 4, 5), leaf(2, 4, 5)])),
    }


@pytest.mark.parametrize("case", ["plain", "options", "backward", "weights", "merge"])
def test_opcheck(case):
    name, arguments = opcheck_cases()[case]
    torch.library.opcheck(getattr(torch.ops.maskfuse, name).default, tuple(arguments))
