"""Attention by the plain formula, and how far from its float64 result another one may lie."""

import torch

import maskfuse as mf
from problems import gradients, learnable

ORACLE_EPS = 1e-14  # The oracle rounds too, which matters when it judges float64.
GPU_TANH_ERROR = 2**-16  # Relative, of the instruction. It shows in a float32 log-sum-exp alone.


def _inputs(problem, dtype):
    named = {"q": problem.q, "k": problem.k, "v": problem.v} | problem.options
    return {n: x.to(dtype, copy=True) if torch.is_tensor(x) else x for n, x in named.items()}


def _for_each_query_head(problem, x):
    return x.repeat_interleave(problem.q.shape[1] // problem.k.shape[1], dim=1)


def _scale(problem):
    return problem.options.get("scale", problem.q.shape[3] ** -0.5)


def _dropout_gains(problem):
    """Which weights are dropped is maskfuse's choice, so that alone is read from it."""
    chance = problem.options.get("dropout")
    if not chance:
        return torch.ones(())
    batch, heads, *lengths = problem.shape
    q_len, k_len, rows, columns = problem.rule.whole or (*lengths, slice(None), slice(None))
    q, k = (torch.zeros(batch, heads, n, 1, dtype=torch.float64) for n in (q_len, k_len))
    kept = mf.attention_weights(q, k, dropout=chance, seed=problem.options["seed"]) != 0
    return kept[:, :, rows][..., columns].double() / (1 - chance)


def _softmax(problem, inputs):
    """The probabilities [B, H, Q, K] and the log-sum-exp [B, H, Q]."""
    scores = inputs["q"] @ _for_each_query_head(problem, inputs["k"]).mT * _scale(problem)
    if "softcap" in inputs:
        scores = inputs["softcap"] * torch.tanh(scores / inputs["softcap"])
    scores = scores + inputs.get("bias", 0)
    if "alibi" in inputs:
        scores = scores - inputs["alibi"][:, None, None] * torch.from_numpy(
            problem.rule.distances(*problem.shape)
        )
    sinks = inputs.get("sinks", scores.new_tensor([-torch.inf]))
    sinks = sinks[:, None, None].expand(*scores.shape[:3], 1)
    logits = torch.cat([scores.where(problem.visible, -torch.inf), sinks], dim=-1)
    empty = (logits == -torch.inf).all(-1, keepdim=True)
    logits = logits.masked_fill(empty, 0)
    probabilities = logits.softmax(-1).masked_fill(empty, 0)[..., :-1]
    return probabilities, logits.logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)


def plain_formula(problem, dtype=torch.float64):
    """`out`, `lse`, `weights` and each gradient (`d_q`, …), computed in `dtype`."""
    inputs = _inputs(problem, dtype)
    learned = learnable(inputs)
    probabilities, lse = _softmax(problem, inputs)
    weights = probabilities * _dropout_gains(problem).to(dtype)
    out = weights @ _for_each_query_head(problem, inputs["v"])
    results = {"out": out, "lse": lse, "weights": weights, "probabilities": probabilities}
    results |= gradients(learned, out, problem.d_out, lse, problem.d_lse)
    return {name: value.detach() for name, value in results.items()}


def peer(problem, device):
    """PyTorch's kernel where it has the options, else the plain formula with float32 sums."""
    dtype = problem.q.dtype
    results = plain_formula(problem, torch.promote_types(dtype, torch.float32))
    for name in ("out", "d_q", "d_k", "d_v"):
        results[name] = results[name].to(dtype)
    if set(problem.options) - {"scale"} or _scale(problem) <= 0:
        return results
    inputs = {name: getattr(problem, name).to(device, copy=True) for name in "qkv"}
    learned = learnable(inputs)
    empty = ~problem.visible.any(-1, keepdim=True)
    out = torch.nn.functional.scaled_dot_product_attention(
        *inputs.values(),
        (problem.visible | empty).to(device),
        scale=_scale(problem),
        enable_gqa=True,
    ).masked_fill(empty.to(device), 0)
    fused = gradients(learned if problem.d_lse is None else {}, out, problem.d_out, None, None)
    return results | {name: value.detach().cpu() for name, value in (fused | {"out": out}).items()}


def _rounding_allowances(problem, exact):
    """What a result may be off by, beyond twice the peer's largest error.

    For `out` the guarantee fixes it. For a gradient it is one rounding of each term of its sum,
    plus the error that a float32 score and log-sum-exp leave in each recomputed probability.
    """
    eps = max(torch.finfo(problem.q.dtype).eps, ORACLE_EPS)
    wide_eps = min(eps, torch.finfo(torch.float32).eps)
    q, k, v, d_out = (x.double().abs() for x in (problem.q, problem.k, problem.v, problem.d_out))
    k, v = _for_each_query_head(problem, k), _for_each_query_head(problem, v)
    probabilities, weights, scale = exact["probabilities"], exact["weights"], abs(_scale(problem))

    lse = exact["lse"].nan_to_num(neginf=0).abs()
    score_error = wide_eps * (4 + (lse + scale * (probabilities * (q @ k.mT)).sum(-1)).max())
    through_values = weights * (d_out @ v.mT)
    baseline = through_values.sum(-1) + (0 if problem.d_lse is None else problem.d_lse.abs())
    d_scores = through_values + probabilities * baseline[..., None]

    def over_group(x):
        return x.unflatten(1, (problem.k.shape[1], -1)).sum(2)

    terms = {
        "weights": weights,
        "d_q": scale * d_scores @ k,
        "d_k": over_group(scale * d_scores.mT @ q),
        "d_v": over_group(weights.mT @ d_out),
    }
    allowances = {name: (eps + score_error) * size for name, size in terms.items()}
    if "sinks" in problem.options:
        terms["d_sinks"] = ((1 - probabilities.sum(-1)) * baseline).sum((0, 2))
    if "bias" in problem.options:
        terms["d_bias"] = d_scores.sum_to_size(problem.options["bias"].shape)
    for name in terms.keys() - allowances.keys():
        own_eps = torch.finfo(problem.options[name.removeprefix("d_")].dtype).eps
        allowances[name] = (max(eps, own_eps) + score_error) * terms[name]
    underflow = eps * torch.finfo(problem.q.dtype).smallest_normal
    allowances = {name: allowance + underflow for name, allowance in allowances.items()}
    return allowances | {"out": 4 * eps * v.max(), "lse": 2 * score_error}


def _errors(got, exact):
    return torch.where(got == exact, 0, (got.double() - exact).abs())


class Judge:
    """Holds results to the accuracy guarantee. It runs the oracle and the peer once."""

    def __init__(self, problem, device="cpu"):
        self.problem = problem
        self.exact = plain_formula(problem)
        self.peer = peer(problem, device)
        self.allowances = _rounding_allowances(problem, self.exact)
        if device == "cuda" and "softcap" in problem.options and problem.q.itemsize == 2:
            self.allowances["lse"] += GPU_TANH_ERROR * min(problem.options["softcap"], 10)

    def check(self, results):
        for name, got in results.items():
            exact = self.exact[name]
            assert got.shape == exact.shape, name
            peer_error = _errors(self.peer[name], exact).max()
            assert peer_error.isfinite(), f"the peer's {name} is no yardstick"
            bound = (2 * peer_error + self.allowances[name]).expand(exact.shape)
            errors = _errors(got, exact)
            if not (errors <= bound).all():
                worst = torch.unravel_index((errors / bound).argmax(), exact.shape)
                raise AssertionError(
                    f"{name}{[int(i) for i in worst]} is {got[worst]:.9g} for {exact[worst]:.9g}: "
                    f"off by {errors[worst]:.3g}, over the bound of {bound[worst]:.3g} "
                    f"(the peer's error is {peer_error:.3g}). {self.problem}"
                )
