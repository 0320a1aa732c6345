"""The problems that are measured, as plain descriptions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    mask: str  # A key of `patterns.KINDS` or `patterns.GRID_KINDS`.
    batch: int
    heads: int
    queries: int
    keys: int
    head_size: int
    group: int = 1  # Query heads for each K/V head.
    dtype: str = "float32"
    layout: str = "BHLD"  # The order in memory: BHLD, BLHD, or "fused" for slices of one QKV array.
    option: str | None = None  # scale, bias, softcap, sinks, alibi or dropout.
    as_array: bool = False  # maskfuse is given the mask as a boolean array.
    fresh_mask: bool = False  # Everyone builds the mask inside the timed call.
    backward: bool = False
    interface: str = "torch"
    device: str = "cpu"
    clock: str = "wall"  # Or "device", for a GPU's own.
    seed: int = 0

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    @property
    def folds(self) -> bool:
        """Whether a peer may gain by taking a group's heads as more queries of one K/V head."""
        return self.group > 1 and self.queries <= 64

    def shape(self) -> str:
        heads = f"{self.heads} on {self.kv_heads}" if self.group > 1 else self.heads
        lengths = self.keys if self.queries == self.keys else f"{self.queries} × {self.keys}"
        return f"{self.batch}, {heads}, {lengths}, {self.head_size}"


CPU_TABLE = (
    Workload("unmasked", "none", 2, 12, 1024, 1024, 64),
    Workload("causal", "causal", 2, 12, 1024, 1024, 64),
    Workload("causal-long", "causal", 1, 4, 4096, 4096, 128),
    Workload("encoder-short", "padding", 32, 12, 128, 128, 64),
    Workload("encoder", "padding, rows too", 8, 12, 512, 512, 64),
    Workload("decoder-short", "causal & padding", 64, 8, 64, 64, 64),
    Workload("decoder", "causal & padding, rows too", 8, 8, 512, 512, 64),
    Workload("cross", "padding", 16, 8, 96, 384, 64),
    Workload("window", "causal window", 1, 8, 4096, 4096, 64),
    Workload("packed", "causal & documents", 1, 8, 4096, 4096, 64),
    Workload("dense-array", "causal & left padding", 8, 8, 512, 512, 64, as_array=True),
    Workload("decode", "left padding", 8, 32, 1, 4096, 128, group=4),
    Workload("tiny", "causal & padding", 2, 8, 10, 10, 64),
    Workload("decoder-bf16", "causal & padding", 8, 8, 512, 512, 64, dtype="bfloat16"),
)

GRID_TABLE = (
    Workload("image", "13 × 13 of a square", 1, 8, 4096, 4096, 64),
    Workload("dilated", "128 keys, 8 apart", 1, 8, 4096, 4096, 64),
    Workload("video", "5 × 9 × 9 of frames of 24 × 24", 1, 8, 4608, 4608, 64),
    Workload("clusters", "16 scattered clusters", 1, 8, 4096, 4096, 64),
)
