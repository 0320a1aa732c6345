"""What each of four ranks runs to train: two samples, each shared by two ranks."""

import functools
import runpy
from pathlib import Path

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils import checkpoint

import maskfuse as mf
from maskfuse.distributed import ContextParallel

LENGTH = 60
DOCUMENTS = [[45, 15], [10, 37, 13]]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.sinks = nn.Linear(8, 24), nn.Parameter(torch.randn(2))

    def forward(self, x, attend):
        q, k, v = self.project(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return x + attend(q, k, v, sinks=self.sinks).transpose(1, 2).flatten(2)


def selective():
    return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])


RECOMPUTING = functools.partial(checkpoint.checkpoint, use_reentrant=False)
CALLERS = {
    "plain": lambda layer, *inputs: layer(*inputs),
    "checkpoint": RECOMPUTING,
    "reentrant": functools.partial(checkpoint.checkpoint, use_reentrant=True),
    "selective": functools.partial(RECOMPUTING, context_fn=selective),
    "compiled": lambda layer, *inputs: torch.compile(layer, backend="eager")(*inputs),
}


class Model(nn.Module):
    def __init__(self, caller):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.caller = nn.ModuleList([Layer(), Layer()]), CALLERS[caller]

    def forward(self, x, attend):
        for layer in self.layers:
            x = self.caller(layer, x.requires_grad_(), attend)
        return x.square().mean()


@functools.cache
def mesh():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "context"))


def mask_of(lengths):
    return mf.causal() & mf.documents(lengths=lengths)


def check_gradients(wrapper, caller):
    whole = Model("plain")
    x = torch.randn(2, 1, LENGTH, 8)
    for row, lengths in zip(x, DOCUMENTS, strict=True):
        (whole(row.clone(), functools.partial(mf.attention, mask=mask_of(lengths))) / 2).backward()

    sample = mesh().get_local_rank("data")
    context = ContextParallel(mask_of(DOCUMENTS[sample]), LENGTH, group=mesh()["context"])
    model = Model(caller)
    if wrapper == "fsdp":
        for module in (*model.layers, model):
            fully_shard(module, mesh=mesh())
    else:
        model = nn.parallel.DistributedDataParallel(model)
    model(context.shard(x[sample], 1), context.attention).backward()
    found = [p.grad.full_tensor() if wrapper == "fsdp" else p.grad for p in model.parameters()]
    torch.testing.assert_close(found, [p.grad for p in whole.parameters()])


def check_gather_has_a_gradient():
    context = ContextParallel(mf.causal(), 11)
    weights = torch.arange(22.0).view(2, 11)
    x = context.shard(weights, -1).requires_grad_()
    (context.gather(x, -1) * weights).sum().backward()
    assert torch.equal(x.grad, weights[:, context.positions])


def check_autocast():
    context = ContextParallel(mf.causal(), LENGTH)
    x = torch.randn(1, 2, LENGTH, 8, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu"):
        out, expected = (
            context.attention(*[context.shard(x)] * 3),
            mf.attention(x, x, x, mf.causal()),
        )
    torch.testing.assert_close(context.gather(out), expected, atol=0.02, rtol=0)


def example_losses():
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "context_parallel.py")
    return example["compare"](steps=3, length=601, device="cpu")
