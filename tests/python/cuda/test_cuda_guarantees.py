"""The guarantees on problems that suit the tensor-core kernels, as few of the general ones do."""

from functools import partial

import numpy as np
import pytest
import torch

import maskfuse as mf
import test_guarantee_hidden as hidden
import test_guarantee_repeatable as repeatable
from cuda_problems import tensor_core_problem
from on_gpu import assert_equal, assert_takes_tensor_cores, needs_gpu, normal, qkv, with_gradients
from oracle import Judge

pytestmark = needs_gpu


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture(scope="module")
def problem(request):
    problem = tensor_core_problem(request.param)
    options = {n: x.cuda() if torch.is_tensor(x) else x for n, x in problem.options.items()}
    inputs = (x.cuda() for x in (problem.q, problem.k, problem.v))
    assert_takes_tensor_cores(*inputs, problem.mask, **options)
    return problem


def test_accuracy(problem):
    Judge(problem, "cuda").check(problem.run("cuda"))


@pytest.mark.usefixtures("deterministic")
class TestBits:
    test_hidden = staticmethod(hidden.test_a_row_ignores_what_only_other_rows_see)
    test_unseen = staticmethod(hidden.test_gradients_ignore_unseen_keys_and_empty_rows)
    test_visible_nan = staticmethod(hidden.test_a_nan_reaches_just_the_rows_that_see_it)
    test_batch = staticmethod(repeatable.test_a_sample_alone_and_in_its_batch)


LENGTHS = np.linspace(0, 1100, 12).astype(int)
CROWDED_MASKS = {
    "decoder": lambda: mf.causal() & mf.padding(LENGTHS, queries=True),
    "window": lambda: mf.window(200, 30) & mf.padding(LENGTHS, side="left"),
    "array": lambda: torch.from_numpy(CROWDED_MASKS["decoder"]().dense(1100, 1100)).cuda(),
}


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("name", CROWDED_MASKS)
class TestManyTasksForEachMultiprocessor:
    def test_results_agree_with_float32(self, name, size):
        inputs, d_out = qkv(12, 16, 1100, 1100, size, kv_heads=8), normal(12, 16, 1100, size)
        attend = partial(mf.attention, mask=CROWDED_MASKS[name]())
        assert_takes_tensor_cores(*inputs, **attend.keywords)
        wide = with_gradients(attend, [x.float() for x in inputs], d_out)
        for got, expected in zip(with_gradients(attend, inputs, d_out), wide, strict=True):
            errors = (got - expected).norm(dim=-1)
            assert (errors <= 0.03 * expected.norm(dim=-1) + 0.1).all()
            assert errors.norm() <= 0.005 * expected.norm()

    @pytest.mark.usefixtures("deterministic")
    def test_nan_in_the_padding_changes_no_bit(self, name, size):
        inputs, d_out = qkv(12, 16, 1100, 1100, size, kv_heads=8), normal(12, 16, 1100, size)
        mask = CROWDED_MASKS[name]()
        visible = mask if name == "array" else torch.from_numpy(mask.dense(1100, 1100)).cuda()
        rows, keys = visible.any(3)[..., None], visible.any(2)[..., None]
        *dirty, dirty_d_out = map(
            partial(torch.where, other=torch.nan), (rows, keys, keys, rows), (*inputs, d_out)
        )
        assert_takes_tensor_cores(*inputs, mask)
        attend = partial(mf.attention, mask=mask)
        assert_equal(
            with_gradients(attend, dirty, dirty_d_out), with_gradients(attend, inputs, d_out)
        )


@pytest.mark.parametrize(("q_len", "k_len"), [(1, 70_000), (3, 5000), (16, 5000)])
def test_decoding_with_many_parts_and_nan_in_the_padding(q_len, k_len):
    q, k, v = qkv(6, 24, q_len, k_len, 128, kv_heads=4)
    lengths = torch.linspace(0, k_len, 6).long()
    mask = mf.causal() & mf.padding(lengths, side="left")
    assert_takes_tensor_cores(q, k, v, mask)
    out = mf.attention(q, k, v, mask)
    expected = mf.attention(q.float(), k.float(), v.float(), mask)
    assert ((out - expected).norm(dim=-1) <= 0.01 * expected.norm(dim=-1)).all()
    padded = (torch.arange(k_len) < k_len - lengths[:, None])[:, None, :, None].cuda()
    k, v = (x.masked_fill(padded, torch.nan) for x in (k, v))
    assert_equal(mf.attention(q, k, v, mask), out)


@pytest.mark.parametrize("q_len", [4, 300])
def test_a_visible_infinity_keeps_its_sign(q_len):
    q, k, v = qkv(1, 1, q_len, 300)
    v[..., -2, 0], v[..., -2, 1], v[..., -1, :2] = torch.inf, -torch.inf, torch.nan
    assert_takes_tensor_cores(q, k, v, mf.causal())
    out = mf.attention(q, k, v, mf.causal())[0, 0]
    assert out[-2, :2].tolist() == [torch.inf, -torch.inf]
    assert out[-1, :2].isnan().all()
    assert out[:-2].isfinite().all()
    assert out[:, 2:].isfinite().all()
