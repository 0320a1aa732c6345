"""Runs every CUDA kernel on small, ragged arrays, for compute-sanitizer to watch."""

from functools import partial
from itertools import product

import torch

import maskfuse as mf
from on_gpu import normal, qkv, with_gradients


def run(q_len, size, dtype, as_array, **options):
    q, k, v = qkv(2, 4, q_len, 333, size, kv_heads=2, dtype=dtype)
    v[1, :, :100] = torch.nan
    mask = mf.causal() & mf.padding([333, 150], side="left")
    if as_array:
        mask = torch.from_numpy(mask.dense(q_len, 333)).cuda()
    attend = partial(mf.attention, mask=mask, **options)
    results = with_gradients(attend, (q, k, v), q.new_ones(()).expand_as(q))
    assert all(x.isfinite().all() for x in results)
    part = attend(q, k, v, return_lse=True)
    mf.merge(*zip(part, part, strict=True))
    mf.attention_weights(q, k, mask, **options)


def main():
    sinks = normal(4, dtype=torch.float32).requires_grad_()
    options = {"softcap": 5.0, "alibi": sinks.detach().abs(), "dropout": 0.1, "sinks": sinks}
    for q_len in (3, 333):
        run(q_len, 40, torch.float16, False)
        run(q_len, 128, torch.bfloat16, True)
        run(q_len, 64, torch.bfloat16, True, **options)
        for dtype, size in product((torch.bfloat16, torch.float32), (20, 128, 256)):
            run(q_len, size, dtype, False, bias=normal(4, q_len, 333).requires_grad_())
    run(1, 576, torch.bfloat16, False)
    torch.use_deterministic_algorithms(True)
    run(200, 64, torch.float32, True, bias=normal(333).requires_grad_(), **options)
    run(200, 96, torch.float16, False, **options)
    run(70, 130, torch.float64, True, bias=normal(4, 1, 333).requires_grad_())
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
