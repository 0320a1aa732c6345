"""Trains a Transformer twice, with and without the subsequent mask, and plots what each learns.

pip install torch matplotlib tqdm
python examples/transformer/train.py
"""

import argparse
import time
from dataclasses import dataclass, field

import task
import torch
from matplotlib.figure import Figure
from model import PAD, Transformer
from torch.nn.functional import cross_entropy
from tqdm import trange

BATCH, HELD_OUT, CHECKS = 64, 1000, 20


@dataclass
class Run:
    name: str
    model: Transformer
    losses: list[float] = field(default_factory=list)
    exact_matches: dict[int, float] = field(default_factory=dict)  # By step.


def exact_match(model: Transformer, words: list[str]) -> float:
    sources, targets = task.sources_and_targets(words)
    return (model.generate(sources) == targets).all(1).float().mean().item()


def train(name: str, leaky: bool, steps: int, seed: int, held_out: list[str]) -> Run:
    torch.manual_seed(seed)
    run = Run(name, Transformer(len(task.SYMBOLS), task.LONGEST, leaky=leaky))
    optimizer = torch.optim.AdamW(run.model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.15)
    unseen = set(held_out)
    progress = trange(1, steps + 1, desc=name)
    for step in progress:
        words = [w for w in task.random_words(BATCH, torch.default_generator) if w not in unseen]
        source, target = task.sources_and_targets(words)

        # The decoder reads the target shifted by one, so position t holds word t − 1.
        logits = run.model(source, target[:, :-1])
        loss = cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(run.model.parameters(), 1.0)
        optimizer.step()
        schedule.step()

        run.losses.append(loss.item())
        if (steps - step) % max(steps // CHECKS, 1) == 0:
            run.exact_matches[step] = exact_match(run.model, held_out)
            progress.set_postfix(loss=run.losses[-1], exact=f"{run.exact_matches[step]:.1%}")
    return run


def plot(runs: list[Run], path: str) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    losses, matches = figure.subplots(1, 2)
    for run, colour in zip(runs, ("tab:blue", "tab:orange"), strict=True):
        losses.semilogy(range(1, len(run.losses) + 1), run.losses, color=colour, linewidth=1)
        percentages = [100 * share for share in run.exact_matches.values()]
        matches.plot(list(run.exact_matches), percentages, ".-", color=colour, label=run.name)
    losses.set(title="Training loss, with teacher forcing", xlabel="step")
    matches.set(title="Unseen strings generated exactly", xlabel="step", ylim=(-4, 104))
    matches.yaxis.set_major_formatter("{x:.0f}%")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    for axes in (losses, matches):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1000, help="training steps for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="leak.png", help="where to write the picture")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    began = time.perf_counter()
    held_out = task.random_words(HELD_OUT, torch.Generator().manual_seed(options.seed + 1))
    runs = [
        train(name, leaky, options.steps, options.seed, held_out)
        for name, leaky in (("with the subsequent mask", False), ("without it", True))
    ]
    word = "attentionmask"
    for run in runs:
        answer = task.decoded(run.model.generate(task.encoded([word]))[0])
        print(
            f"{run.name}: loss {run.losses[-1]:.4f}, exact match "
            f"{run.exact_matches[options.steps]:.1%} of {HELD_OUT}; {word!r} -> {answer!r}"
        )
    plot(runs, options.plot)
    print(f"Wrote {options.plot} after {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
