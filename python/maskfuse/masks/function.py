"""Users' functions, as the native module asks for their answers: a slab of rows at a time."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse import _native
from maskfuse._arguments import host_array
from maskfuse._arrays import is_bool
from maskfuse._extras import require

MaskFunction = Callable[[Any, Any, Any, Any], Any]


class Function:
    """Calls f on NumPy index arrays that broadcast."""

    call = "from_function"

    def __init__(self, f: MaskFunction) -> None:
        if not callable(f):
            raise TypeError(f"{self.call}: f is a {type(f).__name__}; it must be callable")
        self.f = f

    def __call__(self, b: int, h: int, first: int, rows: int, keys: int) -> NDArray[np.bool_]:
        grid = np.ogrid[b : b + 1, h : h + 1, first : first + rows, :keys]
        return np.ascontiguousarray(np.broadcast_to(self._answers(grid)[0, 0], (rows, keys)))

    def source(self) -> tuple[Callable[..., Any], str]:
        """The collector cannot see into a native mask, so that gets only a weak reference."""
        name = getattr(self.f, "__name__", type(self.f).__name__)
        return weakref.proxy(self), ascii(str(name))[1:-1]

    def reads(self) -> tuple[bool, bool]:
        """Whether it reads b, and h: only then does the result have that axis."""
        probe = self._answers(np.ix_([0, 0], [0, 0], [0], [0]))
        return probe.shape[0] > 1, probe.shape[1] > 1

    def live_mask(self) -> _native.Mask:
        return _native.from_function(self.source(), *self.reads(), None)

    def _answers(self, grid: Any) -> NDArray[np.bool_]:
        return self._checked(self.f(*grid), [axis.size for axis in grid])

    def _checked(self, answers: Any, shape: list[int]) -> NDArray[np.bool_]:
        result = host_array(self.call, "the function's result", answers)
        if not is_bool(result):
            raise TypeError(
                f"{self.call}: the function returned {result.dtype}; it must return bool"
            )
        result = result.reshape((1,) * (4 - result.ndim) + result.shape)
        if result.ndim > 4 or any(
            got not in (1, n) for got, n in zip(result.shape, shape, strict=True)
        ):
            raise ValueError(
                f"{self.call}: the function returned shape {list(result.shape)}; "
                f"it must work element by element, and broadcast to {shape}"
            )
        return result


def default_device() -> str:
    return str(require("torch", "torch").accelerator.current_accelerator(True) or "cpu")


class MaskMod(Function):
    """Calls FlexAttention's kind of function, which takes scalar tensors and a query's index."""

    call = "from_mask_mod"

    def __init__(self, mask_mod: MaskFunction, offset: int, device: Any) -> None:
        super().__init__(mask_mod)
        self._offset, self._device = offset, default_device() if device is None else device

    def __call__(self, b: int, h: int, first: int, rows: int, keys: int) -> NDArray[np.bool_]:
        def from_corner(sample: Any, head: Any, query: Any, key: Any) -> Any:
            return self.f(sample + b, head + h, query + (first - self._offset), key)

        flex = require("torch.nn.attention.flex_attention", "torch")
        visible = flex.create_mask(from_corner, 1, 1, rows, keys, self._device)
        return np.ascontiguousarray(self._checked(visible, [1, 1, rows, keys])[0, 0])
