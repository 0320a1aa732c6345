"""Attention problems: seeded random ones, and running them through maskfuse."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

import mask_oracle
import maskfuse as mf
from maskfuse import _native
from random_masks import ALL_SAMPLES, Expression, MaskMaker, pick

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
HEAD_SIZES = (1, 2, 7, 16, 24, 32, 40, 64, 64, 64, 80, 96, 128, 128, 129, 192, 256, 333, 512, 576)
MOST_PRODUCTS = 25_000_000  # In one forward pass, so that the slowest SIMD target stays quick.


def _framed(x):
    """Inside a larger array of NaN, so that rows are unaligned and stray reads show."""
    return torch.nn.functional.pad(x, (1, 2, 1, 1), value=torch.nan)[:, :, 1:-1, 1:-2]


def _stored_with_axes_swapped(first, second):
    return lambda x: x.transpose(first, second).contiguous().transpose(first, second)


LAYOUTS = {
    "contiguous": torch.clone,
    "heads-inner": _stored_with_axes_swapped(1, 2),
    "channels-outer": _stored_with_axes_swapped(2, 3),
    "framed": _framed,
}


@dataclass(frozen=True)
class Problem:
    """Tensors are on the host. `d_out` and `d_lse` are the gradients of the loss."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    d_out: torch.Tensor
    d_lse: torch.Tensor | None = None
    expression: Expression | None = None
    options: dict = field(default_factory=dict)
    layouts: tuple = ("contiguous",) * 4
    samples: slice = field(default_factory=lambda: ALL_SAMPLES)

    def __repr__(self):
        shapes = [list(x.shape) for x in (self.q, self.k, self.v)]
        options = {name: getattr(value, "shape", value) for name, value in self.options.items()}
        return f"{self.q.dtype} {shapes} {self.layouts} {options} mask={self.mask!r}"

    @property
    def shape(self):
        return (*self.q.shape[:3], self.k.shape[2])

    @cached_property
    def mask(self):
        return self.expression and self.expression.build(mf, self.samples)

    @cached_property
    def rule(self):
        """The mask, by the oracle."""
        if not self.expression:
            return mask_oracle.everything()
        return self.expression.build(mask_oracle, self.samples)

    @cached_property
    def visible(self):
        """[B, H, Q, K] by the oracle: what neither the mask nor a bias of −inf hides."""
        visible = torch.from_numpy(self.rule.dense(*self.shape))
        return visible & (self.options.get("bias", 0) != -torch.inf)

    def sample(self, b):
        """The problem of one sample alone."""
        own = slice(b, b + 1)
        options = dict(self.options)
        if "bias" in options and options["bias"].ndim == 4 and len(options["bias"]) > 1:
            options["bias"] = options["bias"][own]
        names = ("q", "k", "v", "d_out", "d_lse")
        tensors = {n: getattr(self, n)[own] for n in names if getattr(self, n) is not None}
        return replace(self, **tensors, options=options, samples=own)

    def run(self, device, *, backward=True):
        """maskfuse's `out`, `lse`, and each gradient (`d_q`, …), back on the host."""
        tensors = (self.q, self.k, self.v, self.d_out)
        q, k, v, d_out = (
            LAYOUTS[layout](x.to(device)) for layout, x in zip(self.layouts, tensors, strict=True)
        )
        inputs = {"q": q, "k": k, "v": v} | {
            name: value.to(device, copy=True) if torch.is_tensor(value) else value
            for name, value in self.options.items()
        }
        learned = learnable(inputs) if backward else {}
        if device == "cpu":
            explained, target = mf.explain(**inputs, mask=self.mask), _native.simd_target()
            assert explained.kernel == ("reference" if target == "reference" else "cpu")
            assert target == "reference" or not q.numel() or f"{target}," in explained.method
        out, lse = mf.attention(**inputs, mask=self.mask, return_lse=True)
        results = {"out": out, "lse": lse} | gradients(learned, out, d_out, lse, self.d_lse)
        return {name: value.detach().cpu() for name, value in results.items()}


def learnable(inputs):
    names = [name for name in ("q", "k", "v", "bias", "sinks") if name in inputs]
    return {name: inputs[name].requires_grad_() for name in names}


def gradients(learned, out, d_out, lse, d_lse):
    if not learned:
        return {}
    outputs, upstream = [out], [d_out.to(out)]
    if d_lse is not None:
        outputs, upstream = [out, lse], [d_out.to(out), d_lse.to(lse)]
    values = torch.autograd.grad(outputs, list(learned.values()), upstream)
    return {f"d_{name}": value for name, value in zip(learned, values, strict=True)}


def normal(rng, dtype, *shape):
    return torch.from_numpy(rng.standard_normal(shape)).to(dtype)


def sized_problem(rng, dtype, shape, *, kv_heads=None, head_size=64, value_size=None, **fields):
    """Standard normal inputs for scores of `shape`, [B, H, Lq, Lk]."""
    batch, heads, q_len, k_len = shape
    kv_heads, value_size = kv_heads or heads, value_size or head_size
    return Problem(
        q=normal(rng, dtype, batch, heads, q_len, head_size),
        k=normal(rng, dtype, batch, kv_heads, k_len, head_size),
        v=normal(rng, dtype, batch, kv_heads, k_len, value_size),
        d_out=normal(rng, dtype, batch, heads, q_len, value_size),
        **fields,
    )


def _random_sizes(rng, regime):
    ranges = {
        "short": ((1, 40), (1, 40)),
        "self": ((60, 420), None),
        "cross": ((10, 300), (10, 600)),
        "decode": ((1, pick(rng, 2, 9)), (500, 5000)),
    }
    while True:
        q_range, k_range = ranges[regime]
        q_len = int(rng.integers(*q_range))
        k_len = int(rng.integers(*k_range)) if k_range else q_len
        batch, kv_heads, group = pick(rng, 1, 2, 3), pick(rng, 1, 1, 2, 3), pick(rng, 1, 1, 2, 4, 7)
        head_size = pick(rng, *HEAD_SIZES)
        value_size = pick(rng, head_size, head_size, pick(rng, *HEAD_SIZES))
        shape = (batch, kv_heads * group, q_len, k_len)
        if np.prod(shape) * max(head_size + value_size, 64) <= MOST_PRODUCTS:
            return shape, {"kv_heads": kv_heads, "head_size": head_size, "value_size": value_size}


def _random_options(rng, dtype, shape):
    axes = [pick(rng, 1, size, size) for size in shape][pick(rng, 0, 0, 1, 2, 3) :]
    bias = normal(rng, pick(rng, dtype, torch.float32), *axes)
    bias[torch.from_numpy(rng.random(axes) < pick(rng, 0, 0.2))] = -torch.inf
    options = {
        "scale": pick(rng, 0.05, 0.125, -0.1, 0.0),
        "bias": bias,
        "softcap": pick(rng, 0.5, 2.0, 50.0),
        "sinks": 2 * normal(rng, pick(rng, dtype, torch.float32), shape[1]),
        "alibi": torch.from_numpy(0.5 ** rng.integers(2, 11, shape[1])).float(),
        "dropout": pick(rng, 0.1, 0.5),
    }
    chance = pick(rng, 0, 0, 0.25, 0.25, 0.7)
    options = {name: value for name, value in options.items() if rng.random() < chance}
    return options | ({"seed": int(rng.integers(2**62))} if "dropout" in options else {})


def random_problem(seed):
    """Consecutive seeds go through every pairing of a regime of lengths and a dtype."""
    rng = np.random.default_rng(seed)
    regime = ("self", "decode", "cross", "self", "short")[seed % 5]
    dtype = DTYPES[(0, 1, 2, 0, 2, 0, 3)[seed % 7]]
    shape, sizes = _random_sizes(rng, regime)
    options = _random_options(rng, dtype, shape)
    maker = MaskMaker(rng, *shape, inner_offsets="alibi" not in options)
    expression = maker.whole() if rng.random() < 0.93 else None
    return sized_problem(
        rng,
        dtype,
        shape,
        **sizes,
        d_lse=normal(rng, torch.float32, *shape[:3]) if rng.random() < 0.25 else None,
        expression=expression,
        options=options,
        layouts=tuple(pick(rng, "contiguous", "heads-inner", *LAYOUTS) for _ in range(4)),
    )


def assert_same_bits(got, expected, what):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), what
    integer = {2: torch.int16, 4: torch.int32, 8: torch.int64}[got.itemsize]
    differing = (got.view(integer) != expected.view(integer)).nonzero()
    if len(differing):
        first = tuple(differing[0].tolist())
        raise AssertionError(
            f"{what}: {len(differing)} of {got.numel()} differ, first at {first}: "
            f"{got[first].item()!r} for {expected[first].item()!r}"
        )
