"""Draws the README's picture of six masks: python examples/gallery.py docs/masks.png"""

import sys

import matplotlib.pyplot as plt

import maskfuse as mf

LENGTH = 16
MASKS = {
    "Padded decoder": mf.causal() & mf.padding([12], queries=True),
    "Sliding window with sinks": mf.causal() & (mf.window(3) | mf.prefix([2])),
    "Packed documents": mf.causal() & mf.documents(lengths=[5, 8, 3]),
    "Prefix language model": mf.causal() | mf.prefix([6]),
    "Two-sided window, one global key": mf.window(2, 2) | mf.prefix([1]),
    "Speculative decoding": mf.tree([-1, -1, 0, 0, 1, 1, 2, 2, 4, 6]),
}

figure, axes = plt.subplots(2, 3, figsize=(11.6, 8.6), layout="constrained")
figure.get_layout_engine().set(w_pad=0.15, h_pad=0.15)
for (name, mask), ax in zip(MASKS.items(), axes.flat, strict=True):
    mask.plot(LENGTH, ax=ax)
    ax.title.set_fontsize(9)
    ax.text(0.5, 1.1, name, transform=ax.transAxes, ha="center", fontsize=12, weight="bold")
    ax.label_outer()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "masks.png", dpi=130)
