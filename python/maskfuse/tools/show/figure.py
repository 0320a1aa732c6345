"""A mask as a matplotlib figure, with token labels and attention weights if they are given."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse import _native
from maskfuse._arguments import host_array
from maskfuse._extras import require
from maskfuse._printable import printable
from maskfuse.tools.show.picture import HIDDEN_COLOUR, VISIBLE_COLOUR, Panel, Picture, picture_of

Tokens = Sequence[Any] | None

_CELLS = 256
_MOST_LINED_CELLS = 64
_ABREAST = 4
_LITERAL = {"parse_math": False, "usetex": False}  # A token may hold $ or \.


def drawn(
    mask: _native.Mask,
    lengths: tuple[int | None, int | None],
    tokens: tuple[Tokens, Tokens],
    weights: Any,
    sample: int | None,
    head: int | None,
    ax: Any,
) -> Any:
    require("matplotlib", "plot")
    if weights is not None:
        weights = _weights(weights)
    if ax is not None or weights is not None or any(side is not None for side in tokens):
        sample, head = sample or 0, head or 0  # These belong to a single panel.
    sizes = [None if side is None else len(side) for side in tokens]
    if weights is not None:
        sizes = list(weights.shape[2:])
    q_len, k_len = (size if n is None else n for n, size in zip(lengths, sizes, strict=True))
    picture = picture_of("mask.plot", mask, (q_len, k_len), sample, head, _CELLS)
    labels = _labels(picture, *tokens)
    heat = None if weights is None else _heat(picture, weights)

    axes = [ax] if ax is not None else _new_axes(picture, labelled=any(labels))
    for panel, each in zip(picture.panels, axes, strict=True):
        _draw_panel(each, picture, panel, heat)
        _draw_axes(each, picture, *labels)
    if ax is not None:
        ax.set_title(picture.expression, fontsize="medium", family="monospace", **_LITERAL)
    return axes[0].figure


def _weights(weights: Any) -> NDArray[Any]:
    array = host_array("mask.plot", "weights", weights)
    if array.ndim not in (2, 4):
        raise ValueError(
            f"mask.plot: weights has shape {list(array.shape)}; it must be [Q, K] or [B, H, Q, K]"
        )
    return array if array.ndim == 4 else array[None, None]


def _heat(picture: Picture, weights: NDArray[Any]) -> Any:
    """The largest weight in each cell. It is drawn even on hidden pairs, where it is a leak."""
    panel = picture.panels[0]
    b, h = (
        i if n != 1 else 0 for i, n in zip((panel.sample, panel.head), weights.shape, strict=False)
    )
    needed = [b + 1, h + 1, picture.q_len, picture.k_len]
    if list(weights.shape[2:]) != needed[2:] or b >= weights.shape[0] or h >= weights.shape[1]:
        raise ValueError(
            f"mask.plot: weights has shape {list(weights.shape)}; it must have {picture.q_len} "
            f"queries, {picture.k_len} keys, sample {panel.sample} and head {panel.head}"
        )
    heat = weights[b, h].astype(np.float64)
    for axis, step in enumerate((picture.cell_queries, picture.cell_keys)):
        heat = np.maximum.reduceat(heat, np.arange(0, heat.shape[axis], step), axis)
    return np.ma.array(heat, mask=(panel.shares == 0) & (heat == 0))


def _labels(picture: Picture, tokens: Tokens, key_tokens: Tokens) -> tuple[list[str], list[str]]:
    if key_tokens is None and picture.q_len == picture.k_len:
        key_tokens = tokens

    def labels(name: str, given: Tokens, length: int) -> list[str]:
        if given is not None and len(given) != length:
            raise ValueError(f"mask.plot: {name} has {len(given)} entries; it must have {length}")
        texts = (
            () if given is None else map(str, given.tolist() if hasattr(given, "tolist") else given)
        )
        return list(map(printable, texts))

    return (
        labels("tokens", tokens, picture.q_len),
        labels("key_tokens", key_tokens, picture.k_len),
    )


def _new_axes(picture: Picture, labelled: bool) -> list[Any]:
    count = len(picture.panels)
    rows, columns = -(-count // _ABREAST), min(count, _ABREAST)
    inches = 4.2 if count == 1 else 3.0
    if labelled:
        inches = float(np.clip(1.8 + 0.2 * max(picture.q_len, picture.k_len), 5, 14))
    pyplot = require("matplotlib.pyplot", "plot")
    height = inches * float(np.clip(picture.q_len / picture.k_len, 0.5, 1))
    figure = pyplot.figure(figsize=(columns * inches, rows * height + 0.5), layout="compressed")
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.1)
    heading = textwrap.wrap(picture.expression, int(10 * columns * inches), max_lines=3)
    figure.suptitle("\n".join(heading), fontsize="medium", family="monospace", **_LITERAL)
    figure.supxlabel(picture.caption(), fontsize="small", color="0.35")
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _draw_panel(ax: Any, picture: Picture, panel: Panel, heat: Any) -> None:
    colours = require("matplotlib.colors", "plot").LinearSegmentedColormap.from_list
    rows, columns = panel.shares.shape
    edges = (-0.5, columns * picture.cell_keys - 0.5, rows * picture.cell_queries - 0.5, -0.5)
    aspect = "equal" if 1 / 8 <= picture.q_len / picture.k_len <= 8 else "auto"
    style = {"extent": edges, "aspect": aspect, "origin": "upper", "vmin": 0}
    if heat is None:
        shades = colours("mask", [HIDDEN_COLOUR, VISIBLE_COLOUR])
        ax.imshow(panel.ink(), cmap=shades, vmax=1, **style)
    else:
        ax.set_facecolor(HIDDEN_COLOUR)
        image = ax.imshow(heat, cmap="viridis", **style)
        ax.figure.colorbar(image, ax=ax, shrink=0.7, label="weight").outline.set_visible(False)
    if picture.exact and max(rows, columns) <= _MOST_LINED_CELLS:
        lines = {"color": "white", "linewidth": min(1.2, 16 / max(rows, columns))}
        ax.hlines(np.arange(1, rows) - 0.5, *edges[:2], **lines)
        ax.vlines(np.arange(1, columns) - 0.5, *edges[2:], **lines)
    ax.set_title(panel.title, fontsize="small")


def _draw_axes(ax: Any, picture: Picture, queries: list[str], keys: list[str]) -> None:
    ticker = require("matplotlib.ticker", "plot")
    for axis, labels, rotation in ((ax.yaxis, queries, 0), (ax.xaxis, keys, 90)):
        if labels:
            step = -(-len(labels) // _MOST_LINED_CELLS)
            axis.set_ticks(
                range(0, len(labels), step), labels[::step], rotation=rotation, **_LITERAL
            )
        else:
            axis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))
            axis.set_major_formatter(ticker.EngFormatter(sep=""))
    ax.set(xlim=(-0.5, picture.k_len - 0.5), ylim=(picture.q_len - 0.5, -0.5))
    ax.set_xlabel("key", fontsize="small", color="0.35")
    ax.set_ylabel("query", fontsize="small", color="0.35")
    ax.tick_params(length=0, labelsize="small")
    ax.spines[:].set_visible(False)
