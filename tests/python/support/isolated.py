"""Running a script in a Python process of its own, under caps on memory and time."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import resource
import numpy as np
import maskfuse as mf

def peak_mib():
    with open("/proc/self/status") as status:  # getrusage would report the parent's peak.
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

def cap_memory(mib):
    with open("/proc/self/statm") as statm:
        mapped = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + mib * 2**20, resource.RLIM_INFINITY))
"""


def run_isolated(script, *, cpu_seconds=60):
    """What the script prints. It may use `np`, `mf`, `peak_mib()` and `cap_memory(more_mib)`."""
    if sys.platform != "linux":
        pytest.skip("memory is read from /proc")
    cap = f"resource.setrlimit(resource.RLIMIT_CPU, ({cpu_seconds}, {cpu_seconds}))\n"
    command = [sys.executable, "-c", PRELUDE + cap + textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stderr}"
    return result.stdout.strip()
