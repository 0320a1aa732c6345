"""Streams, graphs, the allocator, and masks that are on the GPU already."""

import gc
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import maskfuse as mf
from on_gpu import assert_equal, needs_gpu, normal, qkv, with_gradients

pytestmark = [needs_gpu, pytest.mark.usefixtures("deterministic")]

each_path = pytest.mark.parametrize(
    ("q_len", "dtype"),
    [(300, torch.bfloat16), (2, torch.float16), (300, torch.float32), (300, torch.float64)],
    ids=["tuned", "decode", "portable", "plain"],
)


@pytest.fixture
def device():
    return "cuda"


def padded_mask():
    return mf.causal() & mf.padding([300, 170], side="left")


def random_array(*shape):
    """Has empty, full, solid and scattered rows."""
    generator = torch.Generator().manual_seed(0)
    density = torch.rand((*shape[:-1], 1), generator=generator) * 3 - 1
    ends = torch.randint(2 * shape[-1], (*shape[:-1], 1), generator=generator)
    scattered = torch.rand(shape, generator=generator) < density
    return (scattered & (torch.arange(shape[-1]) < ends)).cuda()


def captured(call):
    """A graph of the call, and the results that each replay overwrites."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()
    return graph, results


@each_path
@pytest.mark.parametrize("as_array", [False, True])
def test_calls_follow_their_stream_and_wait_for_nothing(q_len, dtype, as_array):
    inputs, d_out = qkv(2, 2, q_len, 300, dtype=dtype), normal(2, 2, q_len, 64)
    mask = random_array(2, q_len, 300) if as_array else padded_mask()
    run = partial(with_gradients, partial(mf.attention, mask=mask))
    late = [torch.zeros_like(x) for x in inputs]
    expected = run(inputs, d_out)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        run(late, d_out)  # So that the allocator has memory for this stream.
        torch.cuda._sleep(2**31)
        asleep = torch.cuda.current_stream().record_event()
        got = run(list(map(torch.Tensor.copy_, late, inputs)), d_out)
        assert not asleep.query()
    torch.cuda.synchronize()
    assert_equal(got, expected)


def test_masks_may_die_while_their_work_is_queued():
    q, k, v = qkv(1, 2, 300, 300)
    expected = [mf.attention(q, k, v, mf.window(width)) for width in range(0, 300, 10)]
    torch.cuda._sleep(2**28)
    assert_equal([mf.attention(q, k, v, mf.window(width)) for width in range(0, 300, 10)], expected)


def test_one_mask_serves_streams_at_the_same_time():
    inputs, mask = qkv(2, 64, 300, 300), padded_mask()
    expected = mf.attention(*inputs, mask)
    torch.cuda.synchronize()
    outs = []
    for stream in 20 * [torch.cuda.Stream() for _ in range(3)]:
        with torch.cuda.stream(stream):
            outs.append(mf.attention(*inputs, mask))
    torch.cuda.synchronize()
    assert_equal(outs, [expected] * len(outs))


def test_scratch_memory_is_pytorchs():
    q, k, v = (x.requires_grad_() for x in qkv(1, 4, 4096, 128))
    out = mf.attention(q, k, v)
    torch.cuda.reset_peak_memory_stats()
    gradients = torch.autograd.grad(out, (q, k, v), q.detach())
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() >= 4 * q.numel()
    assert gradients[0].isfinite().all()


@each_path
def test_a_graph_keeps_its_plan_alive(q_len, dtype):
    inputs, d_out = qkv(2, 2, q_len, 300, dtype=dtype), normal(2, 2, q_len, 64)
    slopes = torch.tensor([0.1, 0.01], device="cuda")

    def step():
        mask = padded_mask().at([300 - q_len, 250 - q_len])
        return with_gradients(partial(mf.attention, mask=mask, alibi=slopes), inputs, d_out)

    step()
    graph, results = captured(step)
    gc.collect()
    for width in range(3):
        mf.attention(*inputs, mf.window(width))  # Would take over any memory that had been freed.
        captured(partial(mf.attention, *inputs, mf.window(width)))
        inputs[0].normal_()
        graph.replay()
        assert_equal(results, step())


@each_path
def test_a_graph_scans_its_array_on_each_replay(q_len, dtype):
    inputs, d_out = qkv(2, 2, q_len, 300, dtype=dtype), normal(2, 2, q_len, 64)
    array = random_array(2, q_len, 300)
    step = partial(with_gradients, partial(mf.attention, mask=array), inputs, d_out)
    step()
    graph, results = captured(step)
    for _ in range(2):
        array.logical_not_()
        graph.replay()
        assert_equal(results, step())


def test_a_graph_combines_its_arrays_on_each_replay():
    inputs, keep = qkv(2, 2, 300, 300), random_array(2, 1, 1, 300)
    graph, out = captured(lambda: mf.attention(*inputs, mf.causal() & ~mf.from_dense(keep)))
    for _ in range(2):
        keep.logical_not_()
        graph.replay()
        assert_equal([out], [mf.attention(*inputs, mf.causal() & mf.from_dense(~keep.cpu()))])


@each_path
def test_each_replay_drops_other_weights(q_len, dtype):
    q, k, v = qkv(1, 2, q_len, 300, dtype=dtype)
    ones = torch.ones_like(q)
    step = partial(with_gradients, partial(mf.attention, dropout=0.5), (q, k, v), ones)
    step()
    graph, (out, _, _, d_v) = captured(step)
    outs = []
    for _ in range(2):
        graph.replay()
        outs.append(out.clone())
        # The output is linear in v, so this holds if backward dropped what forward did.
        through_v = (d_v.double() * v).sum(2)
        torch.testing.assert_close(through_v, out.double().sum(2), atol=0.3, rtol=0)
    assert not torch.equal(*outs)


ARRAYS = {
    "heads": lambda n: random_array(2, 4, n, 333),
    "aligned": lambda n: random_array(2, n, 2560),
    "keys only": lambda n: random_array(1, 4, 1, 333),
    "rows only": lambda n: random_array(2, n, 1),
    "transposed": lambda n: random_array(2, 333, n).mT,
    "expanded": lambda n: random_array(2, 1, 1, 333).expand(2, 4, n, 333),
    "causal": lambda n: torch.ones(1, n, 512, device="cuda").tril(512 - n).bool(),
}


@each_path
@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_on_the_gpu_acts_as_it_does_on_the_host(name, q_len, dtype):
    array = ARRAYS[name](q_len)
    inputs = qkv(2, 4, q_len, max(array.shape[-1], 333), kv_heads=2, dtype=dtype)
    d_out = normal(*inputs[0].shape)
    got, expected = (
        with_gradients(partial(mf.attention, mask=mask), inputs, d_out)
        for mask in (array, array.cpu())
    )
    assert_equal(got, expected)


def test_a_scanned_array_is_a_mask_like_any_other():
    array = random_array(2, 1, 200, 200)
    expected = array.cpu().numpy()
    mask = mf.from_dense(array)
    array.zero_()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mask)).dense(200, 200), expected)
    np.testing.assert_array_equal((mask & mf.causal()).dense(200, 200), np.tril(expected))
    inputs = qkv(2, 2, 200, 200)
    out = mf.attention(*inputs, mask)
    graph, replayed = captured(lambda: mf.attention(*inputs, mask))
    graph.replay()
    assert_equal([out, replayed], [mf.attention(*inputs, expected)] * 2)


@each_path
def test_expanded_inputs_and_gradients(q_len, dtype):
    q, k, v = qkv(3, 2, q_len, 300, dtype=dtype)
    inputs = [q, k[:1].expand_as(k), v[:, :, :1].expand_as(v)]
    d_out = q.new_ones(()).expand_as(q)
    got = with_gradients(mf.attention, inputs, d_out)
    dense = with_gradients(mf.attention, [x.contiguous() for x in inputs], d_out.contiguous())
    assert_equal(got, dense)


@pytest.mark.parametrize("shape", [(0, 2, 5, 5), (2, 2, 0, 5), (2, 2, 5, 0)], ids=str)
def test_empty_axes(shape):
    inputs = qkv(*shape)
    attend = partial(mf.attention, mask=mf.causal(), sinks=torch.ones(2, device="cuda"))
    results = with_gradients(attend, inputs, inputs[0])
    assert_equal(results, [torch.zeros_like(x) for x in (inputs[0], *inputs)])


def test_more_parts_than_one_launch_merges():
    q, k, v = qkv(1, 2, 9, 400, dtype=torch.float32)
    parts = map(partial(mf.attention, q, return_lse=True), k.split(10, 2), v.split(10, 2))
    merged = mf.merge(*zip(*parts, strict=True))
    torch.testing.assert_close(merged, mf.attention(q, k, v, return_lse=True))


def test_arrays_on_different_devices_are_refused():
    q, k, v = qkv(1, 1, 4, 4)
    with pytest.raises(TypeError, match=r"attention: k .*cuda"):
        mf.attention(q, k.cpu(), v)
