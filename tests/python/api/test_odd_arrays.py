"""Arrays that are stored strangely, or change later, give the result of a plain copy."""

import pickle

import numpy as np
import pytest
import torch

import maskfuse as mf


def misaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def record_field(x):
    """The first element is aligned, but strides are no multiple of the element size."""
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", np.uint8)])
    records["value"] = x
    return records["value"]


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def repeated_along(axis):
    return lambda x: np.broadcast_to(x.take([0], min(axis, x.ndim - 1)), x.shape)


STORAGE = {
    "backwards": np.flip,
    "rows-backwards": lambda x: np.flip(x, -2),
    "every-other": lambda x: x.repeat(2, -1)[..., ::2],
    "fortran": np.asfortranarray,
    "overlapping": lambda x: np.lib.stride_tricks.as_strided(x, strides=[x.itemsize] * x.ndim),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
    "record-field": record_field,
    "read-only": read_only,
} | {f"stride-0-on-axis-{axis}": repeated_along(axis) for axis in range(4)}

# For each constructor that takes an array, the range of its entries.
ARRAY_MASKS = {
    "padding_mask": (mf.padding_mask, 2),
    "keep": (lambda x: mf.padding(keep=x), 2),
    "queries": (lambda x: mf.padding([70], queries=x), 2),
    "lengths": (lambda x: mf.padding(x[0]), 70),
    "prefix": (lambda x: mf.prefix(x[0]), 70),
    "at": (lambda x: mf.causal().at(x[0]), 9),
    "ids": (mf.documents, 3),
    "position_ids": (lambda x: mf.documents(position_ids=x), 2),
    "document-lengths": (lambda x: mf.documents(lengths=x), 2),
    "blocks": (lambda x: mf.blocks(x, 2), 2),
    "from_dense": (mf.from_dense, 2),
}


def plain(x):
    return np.array(x.tolist(), x.dtype.name)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("q_len", [1, 70])
def test_inputs(storage, dtype, q_len):
    rng = np.random.default_rng(0)
    shapes = {"q": (q_len, 20), "k": (70, 20), "v": (70, 20), "bias": (q_len, 70)}
    odd = {
        name: STORAGE[storage](rng.standard_normal((2, 2, *shape)).astype(dtype))
        for name, shape in shapes.items()
    }
    expected = mf.attention(**{name: plain(x) for name, x in odd.items()}, mask=mf.causal())
    np.testing.assert_array_equal(mf.attention(**odd, mask=mf.causal()), expected, strict=True)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("name", ARRAY_MASKS)
def test_mask_arguments(name, storage):
    build, limit = ARRAY_MASKS[name]
    for dtype in [np.int8, np.int32, np.int64] + [bool] * (name in ("keep", "from_dense")):
        odd = STORAGE[storage](
            np.random.default_rng(0).integers(limit, size=(70, 70)).astype(dtype)
        )
        assert np.array_equal(build(odd).dense(70, 70), build(plain(odd)).dense(70, 70))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("name", ARRAY_MASKS)
def test_a_mask_and_its_pickle_ignore_later_changes_to_the_source(name, kind):
    build, limit = ARRAY_MASKS[name]
    source = np.random.default_rng(0).integers(limit, size=(70, 70))
    expected = build(source.copy()).dense(70, 70)
    mask = build(kind(source))
    source[...] = 1
    assert np.array_equal(mask.dense(70, 70), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(mask)).dense(70, 70), expected)


def test_a_boolean_array_is_read_afresh_at_each_call():
    zeros, v = np.zeros((1, 1, 2, 1)), np.array([1.0, 2.0]).reshape(1, 1, 2, 1)
    visible = np.array([[[True, False]]])
    assert mf.attention(zeros, zeros, v, visible).ravel().tolist() == [1, 1]
    visible[...] = ~visible
    assert mf.attention(zeros, zeros, v, visible).ravel().tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("transposed", [False, True])
def test_an_additive_mask_may_mix_its_fills_and_zeros(dtype, transposed):
    rng = np.random.default_rng(0)
    entries = torch.tensor([0.0, -0.0, -1e4, -torch.inf, torch.finfo(dtype).min], dtype=dtype)
    runs = rng.integers(5, size=(200, 8)).repeat(25, axis=1)
    choices = np.where(rng.random((200, 200)) < 0.01, rng.integers(5, size=(200, 200)), runs)
    array = entries[choices.T.copy()].T if transposed else entries[choices]
    assert (mf.from_additive(array).dense(200, 200) == (choices < 2)).all()
    array[150, 199] = -1
    with pytest.raises(ValueError, match="holds -1;"):
        mf.from_additive(array)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("mask", [mf.causal(), mf.window(100) | mf.prefix([3])], ids=repr)
def test_keys_that_many_blocks_read_give_the_same_bits_from_a_copy(mask, dtype):
    """Strided and 16-bit rows go through a ring, which the window wraps around."""

    def results(*inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        out, lse = mf.attention(*inputs, mask, return_lse=True)
        return out.to(dtype), lse, torch.autograd.grad(out.sum(), inputs[2])[0].to(dtype)

    generator = torch.Generator().manual_seed(0)
    fused = torch.randn(2, 701, 20, 24, generator=generator).to(dtype).transpose(1, 2)
    qkv = fused.split([16, 2, 2], 1)
    expected = results(*(x.float().contiguous() for x in qkv))
    assert all(map(torch.equal, results(*qkv), expected))
