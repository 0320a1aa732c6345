"""A mask as HTML with inline SVG, which a notebook shows without matplotlib."""

import html
import itertools
import math

from maskfuse import _native
from maskfuse.tools.show.picture import (
    HIDDEN_COLOUR,
    VISIBLE_COLOUR,
    Panel,
    Picture,
    lengths_of,
    picture_of,
)

_CELLS = 64
_PIXELS = 192
_MOST_CALLED = 2**22  # A function is called on every pair, which is too slow to do unasked.


def drawn(mask: _native.Mask) -> str | None:
    if mask.extents.is_live and math.prod(lengths_of(mask, None, None)) > _MOST_CALLED:
        return None
    try:
        picture = picture_of("mask", mask, (None, None), None, None, _CELLS)
    except ValueError:  # It has no picture at a size of its own, so the notebook shows its repr.
        return None
    panels = "".join(
        f"<div><small>{panel.title}</small><div>{_svg(picture, panel)}</div></div>"
        for panel in picture.panels
    )
    return (
        f"<div><code>{html.escape(picture.expression)}</code>"
        f'<div style="display:flex;flex-wrap:wrap;gap:12px;margin:6px 0">{panels}</div>'
        f"<small>{picture.caption()}</small></div>"
    )


def _svg(picture: Picture, panel: Panel) -> str:
    rows, columns = panel.shares.shape
    pixels = _PIXELS // max(rows, columns)
    shapes = [f'<rect width="{columns}" height="{rows}" fill="{HIDDEN_COLOUR}"/>']
    for y, row in enumerate(panel.ink().round(2).tolist()):
        x = 0
        for ink, run in itertools.groupby(row):
            width = len(list(run))
            if ink:
                shapes.append(f'<rect x="{x}" y="{y}" width="{width}" height="1" opacity="{ink}"/>')
            x += width
    if picture.exact and pixels >= 6:
        grid = [f"M0 {y}H{columns}" for y in range(1, rows)]
        grid += [f"M{x} 0V{rows}" for x in range(1, columns)]
        shapes.append(f'<path d="{"".join(grid)}" stroke="white" stroke-width="{1 / pixels:.3f}"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {columns} {rows}" '
        f'width="{columns * pixels}" height="{rows * pixels}" fill="{VISIBLE_COLOUR}" '
        f'shape-rendering="crispEdges">{"".join(shapes)}</svg>'
    )
