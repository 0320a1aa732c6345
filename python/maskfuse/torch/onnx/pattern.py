"""A call's `Pattern` in an ONNX graph: by rule where there is one, and otherwise as constants."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._options import Options
from maskfuse.masks.mask import Mask, as_mask
from maskfuse.torch.decomposition import Pattern
from maskfuse.torch.onnx.dropout import kept_pairs
from maskfuse.torch.onnx.formulas import Formula, spelled_out
from maskfuse.torch.onnx.rules import RULES, Grid, NoRuleError
from maskfuse.torch.pattern import read_pattern


def onnx_pattern(q: Tensor, k: Tensor, mask: Mask | None, options: Options) -> Pattern:
    sizes = *q.shape[:3], k.shape[2]
    try:
        pattern = _by_rule(sizes, mask, options, q.device)
    except NoRuleError as error:
        if isinstance(mask, Formula):
            raise NotImplementedError(
                f"torch.onnx.export: {error} cannot be part of a mask that depends on the model's "
                "inputs. Make the whole mask an input, as the tensor that mask.to_sdpa gives"
            ) from None
        assert mask is not None
        constants = _constant(sizes, mask, options)
        pattern = Pattern._make(
            x if x is None else torch.tensor(x, device=q.device) for x in constants
        )
    if options.get("dropout") and pattern.kept is None:
        return pattern._replace(kept=kept_pairs(sizes, options, q.device))
    return pattern


def _by_rule(sizes: Any, mask: Mask | None, options: Options, device: torch.device) -> Pattern:
    def visible(grid: Grid, operand: Any) -> Tensor:
        operand = as_mask("mask & array", operand)
        formula = spelled_out(operand)
        if formula is not None and formula.name in RULES:
            return RULES[formula.name](grid, *formula.arguments, **formula.keywords)
        if isinstance(operand, Formula) or operand is mask or grid.offset is not offset:
            raise NoRuleError(repr(operand))
        shown, distances, _ = _constant(sizes, operand, {"alibi": None})
        rows, keys = np.arange(int(sizes[2])) + int(offset), np.arange(int(sizes[3]))
        if (distances != abs(rows[:, None] - keys))[shown].any():  # It places tokens for the rest.
            raise NoRuleError(repr(operand))
        return torch.tensor(shown, device=device)

    i, j = (torch.arange(size, device=device) for size in sizes[2:])
    offset = sizes[3] - sizes[2]
    grid = Grid(i.reshape(1, 1, -1, 1), j.reshape(1, 1, 1, -1), offset, visible, [])
    shown = grid.j >= 0 if mask is None else visible(grid, mask)
    positions = grid.placed[0] if grid.placed else grid.p
    return Pattern(shown, (positions - grid.j).abs() if "alibi" in options else None, None)


def _constant(sizes: Any, mask: Mask, options: Options) -> Any:
    """In NumPy arrays, which no tracer sees. It fixes the lengths, and what else the mask reads."""
    if not isinstance(options.get("seed"), int):
        options = {**options, "dropout": 0.0}
    extents, is_whole = mask._native.extents, bool(mask._functions or options.get("dropout"))
    batch, heads = map(int, sizes[:2]) if is_whole else (extents.batch, extents.heads)

    def weigh(dtype: Any, options: Options) -> Any:
        q, k = (np.zeros((batch, heads, int(length), 1), dtype) for length in sizes[2:])
        return _calls.weights(q, k, mask, options)

    return read_pattern(np, weigh, np.zeros(heads), options)
