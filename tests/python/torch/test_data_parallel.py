"""Two processes under DistributedDataParallel, joined by gloo over loopback."""

import torch
from torch import distributed, nn

import maskfuse as mf
from maskfuse.tools.bench.ranks import run, started
from maskfuse.torch import MultiheadAttention

PROCESSES = 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = MultiheadAttention(8, 2, batch_first=True)
        self.bias, self.sinks = nn.Parameter(torch.randn(2, 6, 6)), nn.Parameter(torch.randn(2))

    def forward(self, x, lengths):
        mask = mf.causal() & mf.padding(lengths, queries=True)
        x, _ = self.first(x, x, x, attn_mask=mask, need_weights=False)
        x = x.unflatten(2, (2, 4)).transpose(1, 2)
        return mf.attention(x, x, x, mask, bias=self.bias, sinks=self.sinks).square().mean()


def gradients(samples, wrap):
    torch.manual_seed(0)
    model, x, lengths = Model(), torch.randn(4, 6, 8), torch.tensor([6, 2, 0, 5])
    wrapped = wrap(model)
    wrapped(x[samples], lengths[samples]).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def gradients_of_a_share():
    share = slice(distributed.get_rank(), None, PROCESSES)
    return gradients(share, nn.parallel.DistributedDataParallel)


def test_two_processes_give_the_gradients_of_one():
    expected = gradients(slice(None), lambda model: model)
    assert all(gradient.any() for gradient in expected.values())
    with started(PROCESSES, "torch._dynamo") as ranks:
        torch.testing.assert_close(run(ranks, gradients_of_a_share), [expected] * PROCESSES)
