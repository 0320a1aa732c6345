"""A mask drawn in characters, queries down and keys across."""

import itertools
import shutil

import numpy as np

from maskfuse import _native
from maskfuse.tools.show.picture import Panel, Picture, picture_of

_MOST_CELLS = 64
_MARGIN = 12  # Columns kept for the row numbers.
_GAP = "   "
_PAIRS = np.array(["· ", "■ "])
_SHADES = np.array(["· ", "░░", "▒▒", "▓▓", "██"])  # Only the first and last mean none and all.


def drawn(
    mask: _native.Mask, q_len: int | None, k_len: int | None, sample: int | None, head: int | None
) -> str:
    columns = shutil.get_terminal_size().columns
    cells = min((columns - _MARGIN) // 2, _MOST_CELLS)
    picture = picture_of("mask.show", mask, (q_len, k_len), sample, head, cells)
    blocks = [_block(picture, panel) for panel in picture.panels]
    width = max(len(line) for block in blocks for line in block)
    abreast = max(1, (columns + len(_GAP)) // (width + len(_GAP)))
    lines = [picture.expression, picture.caption()]
    for first in range(0, len(blocks), abreast):
        lines.append("")
        for parts in itertools.zip_longest(*blocks[first : first + abreast], fillvalue=""):
            lines.append(_GAP.join(part.ljust(width) for part in parts).rstrip())
    return "\n".join(lines)


def _block(picture: Picture, panel: Panel) -> list[str]:
    shares = panel.shares
    if picture.exact:
        marks = _PAIRS[shares.astype(int)]
    else:
        marks = _SHADES[np.where(shares > 0, 1 + (3 * shares).astype(int), 0)]
    digits = len(str((len(marks) - 1) * picture.cell_queries))
    indent = " " * (digits + 1)
    rows = [f"{i * picture.cell_queries:>{digits}} {''.join(row)}" for i, row in enumerate(marks)]
    title = [indent + panel.title] if panel.title else []
    return [*title, indent + _ruler(marks.shape[1], picture.cell_keys), *rows]


def _ruler(cells: int, cell_keys: int) -> str:
    """Key numbers, each starting above its own column."""
    widest = len(str((cells - 1) * cell_keys))
    step = next(step for step in (1, 2, 4, 8) if 2 * step > widest)
    return "".join(f"{cell * cell_keys:<{2 * step}}" for cell in range(0, cells, step)).rstrip()
