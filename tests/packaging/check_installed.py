"""Checks what a fresh install holds. Run it with the Python of that environment."""

import shutil
from importlib import metadata
from pathlib import Path

import maskfuse._native

folder = Path(maskfuse.__file__).parent
distribution = metadata.distribution("maskfuse")

assert distribution.version == maskfuse.__version__
assert distribution.read_text("licenses/LICENSE")
assert (folder / "py.typed").exists()
assert "def attention(" in (folder / "_native.pyi").read_text()
assert {"torch", "hf", "plot", "bench"} <= set(distribution.metadata.get_all("Provides-Extra"))
assert [need for need in distribution.requires if "extra" not in need] == ["numpy>=1.26"]
assert maskfuse._native.has_cuda or not shutil.which("nvcc")

for line in Path("/proc/self/maps").read_text().splitlines():
    assert "libhwy" not in line or str(folder) in line, f"the system's Highway is in use: {line}"
