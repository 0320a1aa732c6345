"""Where plans are made, whose memory they take, and what a captured graph does with them."""

import cuda_on_host
import numpy as np
import pytest
import torch

import maskfuse as mf
from on_host import captured, native
from problems import assert_same_bits, sized_problem

pytestmark = pytest.mark.parametrize("family", ["sm90"])


@pytest.fixture
def attend(gpu):
    problem = sized_problem(np.random.default_rng(0), torch.float16, (2, 1, 140, 140), head_size=8)
    inputs = {name: getattr(problem, name) for name in "qkv"}  # Not copies, which a graph outlives.
    yield lambda mask, **more: gpu.run(problem, mask=mask, backward=False, **inputs, **more)
    cuda_on_host.use_stream(0, False)


def padded():
    return native(mf.causal() & mf.padding([140, 31], queries=True))


def test_the_rows_of_a_structured_mask_are_written_on_the_device_once(attend, gpu):
    mask = padded()
    expected = attend(native(mf.from_dense(mf.Mask(mask).dense(140, 140))))
    assert "write_row" not in gpu.launches
    for _ in range(2):
        assert_same_bits(attend(mask)["out"], expected["out"], "out")
    assert gpu.launches.count("write_row") == 1


def test_plans_take_the_callers_memory_and_give_it_back(attend):
    own, lent = cuda_on_host.blocks()
    mask = padded()
    attend(mask, lend=True)
    assert cuda_on_host.blocks() == (own, lent + 2)
    del mask
    assert cuda_on_host.blocks() == (own, lent)


def test_a_retired_streams_plans_are_freed_once_its_work_is_done(attend):
    def blocks_after(stream, others_are_busy):
        cuda_on_host.use_stream(stream, others_are_busy)
        attend(padded())
        return cuda_on_host.blocks()[0]

    first = blocks_after(1, False)
    assert [blocks_after(stream, True) - first for stream in (2, 3)] == [2, 4]
    assert blocks_after(4, False) == first


def test_a_graph_combines_its_arrays_on_each_replay(attend, gpu):
    keep = torch.ones(2, 1, 1, 140, dtype=torch.bool)
    graph, results = captured(lambda: attend(gpu.scan(keep) & padded()))
    for hidden in 3, 100:
        keep[..., hidden::7] = False
        graph.replay()
        expected = attend(native(mf.from_dense(keep)) & padded())
        assert_same_bits(results["out"], expected["out"], "out")
