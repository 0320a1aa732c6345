"""The command itself, and its demo."""

import os
import subprocess
import sys

import numpy as np
import pytest

import maskfuse as mf
from maskfuse._extras import MissingExtraError, require
from maskfuse.tools.cli import demo, main

# Python takes a package that is None in sys.modules for one that is not installed.
NUMPY_ALONE = """
import runpy, sys
optional = ["torch", "onnx", "onnxruntime", "openvino", "matplotlib", "transformers", "tqdm"]
sys.modules.update(dict.fromkeys(optional))
runpy.run_module("maskfuse")
"""


def run_with_numpy_alone(*arguments):
    command = [sys.executable, "-c", NUMPY_ALONE, *arguments]
    # On cores shared with other tests, BLAS threads spend seconds waiting for each other.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_demo_needs_only_numpy():
    done = run_with_numpy_alone("demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("the same bits") == done.stdout.count("of outputs spoiled") == 4
    assert "padding_mask(<3x8>) & subsequent_mask(8)" in done.stdout
    assert done.stdout.count(" ms") == 6


def test_the_demo_notices_a_leak(monkeypatch):
    monkeypatch.setattr(demo, "_time_long_sentences", lambda: None)
    monkeypatch.setattr(mf, "subsequent_mask", lambda n: mf.from_dense(np.ones((n, n), bool)))
    assert main(["demo"]) == 1


def test_with_numpy_alone_the_benchmark_uses_the_formula():
    done = run_with_numpy_alone("bench", "--workloads", "tiny", "--seconds", "0.001")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("formula") == done.stdout.count("geometric mean") == 2


def test_a_missing_package_names_its_extra():
    done = run_with_numpy_alone("bench", "backward")
    assert done.returncode == 2
    assert done.stderr == (
        'maskfuse bench: this needs torch, which is not installed: pip install "maskfuse[bench]"\n'
    )


def test_a_broken_package_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "half_installed.py").write_text("import its_own_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="its_own_missing_dependency"):
        require("half_installed", "bench")
    with pytest.raises(MissingExtraError, match=r"maskfuse\[bench\]"):
        require("not_installed.part", "bench")


def test_an_error_repeats_no_escape_code(capsys):
    assert main(["show", "causal", "--output", "\x1b[2J\u202e.exe"]) == 2
    assert "--output is \\x1b[2J\\u202e.exe;" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["paint"], ["demo", "--loud"], ["demo", "\x1b[2J"]])
def test_a_bad_command_line_gets_one_line(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("--help)")
    assert line.isprintable()
