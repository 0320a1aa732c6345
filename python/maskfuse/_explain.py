"""Which kernel a call takes, and how well its work fits the mask."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from maskfuse import _calls, _native
from maskfuse._options import Options, checked_options, takes_options
from maskfuse.masks.mask import as_mask

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Explanation:
    """What `attention` would do with some arguments. Print it."""

    kernel: str
    method: str
    passed_over: dict[str, str]
    """Each faster kernel, and why the call cannot take it."""
    visible_pairs: int
    computed_pairs: int

    @property
    def visible_share(self) -> float:
        """The share of the kernel's work that is on pairs which the mask shows."""
        return self.visible_pairs / self.computed_pairs if self.computed_pairs else 1.0

    def __str__(self) -> str:
        lines = [f"kernel: {self.kernel}" + (f" ({self.method})" if self.method else "")]
        lines += [f"not {kernel}: {reason}" for kernel, reason in self.passed_over.items()]
        pairs = f"{self.visible_pairs:,} of the {self.computed_pairs:,} pairs that it computes"
        return "\n".join([*lines, f"visible: {pairs} ({self.visible_share:.0%})"])


@takes_options
def explain(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    return_lse: bool = False,
    **options: "Unpack[Options]",
) -> Explanation:
    """The kernel that `attention` takes with these arguments, why it takes no faster one, and the
    share of its work that is on visible pairs. It plans the mask, and computes no attention."""
    mask = None if mask is None else as_mask("explain", mask)
    options = checked_options("explain", q, options)
    options.setdefault("seed", 0)
    kernel, method, passed_over, *pairs = _native.explain(
        q, k, v, _calls.settings(q, mask, options)
    )
    return Explanation(kernel, method, dict(passed_over), *pairs)
