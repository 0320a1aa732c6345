"""A cache in device memory, and steps that are captured and replayed."""

import cuda_on_host
import numpy as np
import pytest
import torch

import maskfuse as mf
from cache_machine import Machine
from on_host import captured, native
from problems import assert_same_bits

PLAIN = pytest.mark.parametrize("family", ["plain"])


def rule_of(mask):
    return None if mask is None else mask._native


def on_device(capacity=0, *, mask=None, layers=1, page_size=16):
    cache = mf.KVCache(mask=mask)
    cache._native = cuda_on_host.Cache(capacity, rule_of(mask), layers, page_size)
    return cache


def restored(cache):
    cache._native = cache._native.restored(rule_of(cache._mask))
    return cache


def attention(q, k, v, mask, return_lse):
    out, lse = np.empty((*q.shape[:3], v.shape[3]), q.dtype), np.empty(q.shape[:3], q.dtype)
    cuda_on_host.forward(native(mask), {"q": q, "k": k, "v": v, "out": out, "lse": lse})
    return out, lse


@pytest.fixture(autouse=True)
def _chosen_gpu(gpu):
    gpu.call(cuda_on_host.take_launches, kernels=set())


@PLAIN
def test_every_operation_matches_plain_lists():
    Machine(3, "sinks and window", on_device, restored, attention).run(40)


class Decoder:
    """Two layers on two caches, of which one is stepped by a graph."""

    def __init__(self, rows=1, capacity=0, mask=None):
        self.generator = torch.Generator().manual_seed(0)
        self.caches = [on_device(capacity, mask=mask, layers=2) for _ in range(2)]
        self.inputs = self.random(rows)
        self.on_both(self.step, self.random(30), [30, 14])

    def random(self, rows):
        return torch.randn(2, 3, 2, 1, rows, 16, generator=self.generator).bfloat16()

    def on_both(self, call, *arguments):
        for cache in self.caches:
            call(cache, *arguments)

    def step(self, cache, inputs, lengths=None):
        for layer, (_, k, v) in enumerate(inputs):
            cache.append(k, v, lengths, layer=layer)
        if lengths is None:
            return [cache.attend(q, layer=layer) for layer, (q, _, _) in enumerate(inputs)]

    def capture(self):
        self.graph, self.outs = captured(lambda: self.step(self.caches[0], self.inputs))

    def replay(self, times):
        for _ in range(times):
            self.inputs.copy_(self.random(self.inputs.shape[4]))
            self.graph.replay()
            for got, expected in zip(
                self.outs, self.step(self.caches[1], self.inputs), strict=True
            ):
                assert_same_bits(got, expected, "out")

    def assert_alike(self):
        assert self.caches[0].lengths == self.caches[1].lengths
        q = self.inputs[0, 0]
        assert_same_bits(*(cache.attend(q, layer=1) for cache in self.caches), "out")


@pytest.mark.parametrize(("rows", "mask"), [(1, None), (3, mf.window(4) | mf.prefix([2]))])
def test_a_captured_step_advances_on_each_replay(rows, mask):
    decoder = Decoder(rows, capacity=48, mask=mask)
    decoder.capture()
    cuda_on_host.take_launches()
    decoder.graph.replay()
    launches = cuda_on_host.take_launches()
    assert launches.count("advance_lengths") == launches.count("look_up_row") == 1
    decoder.step(decoder.caches[1], decoder.inputs)
    decoder.replay(3)
    assert decoder.caches[0].lengths == [30 + 4 * rows, 14 + 4 * rows]
    decoder.assert_alike()


@PLAIN
def test_a_graph_goes_on_after_changes_on_the_host():
    decoder = Decoder(capacity=64)
    cache = decoder.caches[0]
    decoder.capture()
    decoder.replay(1)
    decoder.on_both(mf.KVCache.reorder, [1, 1])
    decoder.on_both(mf.KVCache.truncate, [15, 9])
    assert cache.reserve(2)
    decoder.replay(2)
    decoder.assert_alike()
    assert not cache.reserve(1000)
    decoder.graph.replay()
    assert decoder.outs[0].isnan().all()
    decoder.capture()
    decoder.replay(1)
    decoder.assert_alike()


@PLAIN
def test_a_replay_without_room_gives_nan_and_changes_nothing():
    decoder = Decoder()
    cache = decoder.caches[0]
    cache.reserve(1)
    decoder.capture()
    decoder.replay(1)
    decoder.graph.replay()
    assert all(out.isnan().all() for out in decoder.outs)
    with pytest.raises(RuntimeError, match="no room after 1 tokens"):
        cache.truncate(0)
    decoder.assert_alike()


@PLAIN
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda cache, x: cache.append(x, x, [1, 0]), "other lengths"),
        (lambda cache, x: cache.append(*[x.expand(2, 1, 99, 16)] * 2), "no room for replays"),
        (lambda cache, x: cache.attend(x.expand(2, 1, 30, 16)), "without padding"),
        (lambda cache, x: cache.attend(x, mf.tree([-1])), "more than their positions"),
        (lambda cache, x: cache.attend(x, mf.padding([2], side="left")), "more than their"),
        (lambda cache, x: (cache.reorder([0, 0]), cache.append(x, x)), "must make room first"),
        (lambda cache, x: on_device(9).append(x, x), "has not begun"),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(call, words):
    decoder = Decoder(capacity=48)
    before = decoder.caches[0].lengths[0]
    with pytest.raises(RuntimeError, match=f"cannot be captured in a CUDA graph: .*{words}"):
        captured(lambda: call(decoder.caches[0], decoder.inputs[0, 0]))
    assert decoder.caches[0].lengths[0] == before
