"""FlashAttention 2's documented meaning for one sequence, in plain float64."""

import torch


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).double()


def one_sequence(
    q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None
):
    """The output [Lq, H, D] and the log-sum-exp [H, Lq], for q [Lq, H, D] and k, v [Lk, Hkv, D]."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) * (softmax_scale or q.shape[2] ** -0.5)
    if softcap > 0:
        scores = softcap * torch.tanh(scores / softcap)
    ahead = torch.arange(len(k)) - (torch.arange(len(q))[:, None] + len(k) - len(q))
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * ahead.abs()
    left, right = (torch.inf if side < 0 else side for side in window_size)
    hidden = (ahead < -left) | (ahead > (0 if causal else right))
    empty = hidden.all(1, keepdim=True)
    scores = scores.masked_fill(hidden & ~empty, -torch.inf)
    out = torch.einsum("hij,jhd->ihd", scores.softmax(2) * ~empty, v)
    return out, scores.logsumexp(2).masked_fill(empty[:, 0], -torch.inf)


def each_sequence(queries, keys, values, alibi_slopes=None, **options):
    """Lists of the outputs and log-sum-exps. The slopes may be [B, H]."""
    is_shared = alibi_slopes is None or alibi_slopes.ndim == 1
    slopes = [alibi_slopes] * len(queries) if is_shared else alibi_slopes
    results = [
        one_sequence(q, k, v, alibi_slopes=own, **options)
        for q, k, v, own in zip(queries, keys, values, slopes, strict=True)
    ]
    return [pair[0] for pair in results], [pair[1] for pair in results]


# For three sequences and four query heads.
OPTIONS = {
    "plain": {},
    "causal": {"causal": True, "softmax_scale": 0.3},
    "window": {"window_size": (2, 1), "softcap": 1.5},
    "right only": {"window_size": (-1, 1), "softcap": -1.0},
    "left only": {"window_size": (1, -1), "alibi_slopes": random(4).abs()},
    "causal window": {"causal": True, "window_size": (2, 5), "alibi_slopes": random(3, 4).abs()},
}
