"""Calls from C++, made and timed by the program of bench/attention.cc."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import maskfuse as mf
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import SelfTimed


class Program(SelfTimed):
    """Hands the problem over in files. The mask goes as an array, which gives the same plan."""

    def __init__(self, path: Path, problem: Problem) -> None:
        self._problem = problem
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        mask = problem.dense() if problem.pattern else problem.put([[[[True]]]])
        for name, array in {"q": problem.q, "k": problem.k, "v": problem.v, "mask": mask}.items():
            np.asarray(array.contiguous().view(problem.xp.uint8)).tofile(self._folder / name)
        sizes = [*problem.q.shape, *problem.k.shape, *mask.shape]
        dtype, threads = problem.workload.dtype, mf.get_num_threads()
        self._command = list(map(str, [path.resolve(), self._folder, dtype, threads, *sizes]))

    def __call__(self) -> Any:
        self.seconds_per_call(0)
        q = self._problem.q
        out = self._problem.put(np.fromfile(self._folder / "out", np.uint8))
        return out.view(q.dtype).reshape(q.shape)

    def seconds_per_call(self, seconds: float) -> float:
        done = subprocess.run([*self._command, str(seconds)], capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"{self._command[0]} ended with status {done.returncode}: {done.stderr}")
        return float(done.stdout)
