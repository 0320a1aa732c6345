"""The code in README.md and docs/ works, and their links lead somewhere.

A page's Python blocks run in order, in one namespace. A block fenced as "text output" is what the
block before it prints. A block fenced as "python cuda" runs only with a GPU, and one fenced as
"python sketch" leans on names that the page does not define, so it is only parsed.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import maskfuse as mf
from on_gpu import HAS_GPU

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's fence words, the number of lines before it, and its text."""
    text = page.read_text()
    return [
        (match[2].split(), text.count("\n", 0, match.start(3)), textwrap.dedent(match[3]))
        for match in FENCED.finditer(text)
    ]


def pages_with(language):
    pages = [page for page in PAGES if any(words[:1] == [language] for words, *_ in blocks(page))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_blocks_run_and_print_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("maskfuse._threads._chosen", mf.get_num_threads())
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    torch.manual_seed(0)
    printed = io.StringIO()
    with np.printoptions():
        for words, lines_before, text in blocks(page):
            if words == ["text", "output"]:
                assert printed.getvalue() == text, f"{page.name}:{lines_before}"
            elif words[:1] == ["python"]:
                code = compile("\n" * lines_before + text, page, "exec")
                if "sketch" in words or ("cuda" in words and not HAS_GPU):
                    continue
                with contextlib.redirect_stdout(printed := io.StringIO()):
                    exec(code, vars(module))


@pages_with("cpp")
def test_cpp_blocks_compile(page):
    """A block with an #include stands alone. A page's others are the body of one function."""
    found = [text for words, _, text in blocks(page) if words == ["cpp"]]
    units = [text for text in found if "#include" in text]
    if body := "".join(text for text in found if text not in units):
        units.append(f"#include <maskfuse/maskfuse.h>\nvoid page() {{\n{body}}}\n")
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", "-xc++"]
    for unit in units:
        command = [*compiler, "-Iinclude", "-Isrc", "-"]
        done = subprocess.run(command, input=unit, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_python_reference_names_all_that_is_public():
    text = (ROOT / "docs/python.md").read_text()
    assert [name for name in mf.__all__ if not re.search(rf"\b{name}\b", text)] == []
