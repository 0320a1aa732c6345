"""Rules about the package's own source."""

import ast
import graphlib
import inspect
import re
from pathlib import Path

import pytest

import maskfuse as mf
from isolated import run_isolated

ROOT = Path(mf.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
TREES = {name: ast.parse(path.read_text()) for name, path in FILES.items()}


def with_parents(name):
    parts = name.split(".")
    return {".".join(parts[: n + 1]) for n in range(len(parts))}


def imported_names(tree):
    """Anywhere in it: inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(importer):
    """Importing a module runs its packages too, but for those that are running the importer."""
    for name in imported_names(TREES[importer]):
        module = name if name in FILES or name == "maskfuse._native" else name.rpartition(".")[0]
        yield from ({module} | with_parents(module) - with_parents(importer)) & FILES.keys()


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imported_modules(name)) for name in FILES}
    assert "maskfuse.masks.mask" in graph["maskfuse.torch.calls"]
    graphlib.TopologicalSorter(graph).prepare()


def test_pytorchs_private_names_are_in_one_file():
    private = re.compile(r"\b(torch|Tensor|forward_ad|functional)\b['\"\]]*(\.\w+)*\._[^_]")

    def has_private_name(tree):
        names = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        return any(
            private.search(n) for n in (*names, *imported_names(tree)) if n[:9] != "maskfuse."
        )

    assert [name for name in TREES if has_private_name(TREES[name])] == ["maskfuse.torch.compat"]


@pytest.mark.parametrize(
    "call", [mf.attention, mf.attention_weights, mf.explain, mf.KVCache.attend]
)
def test_help_shows_each_option(call):
    parameters = inspect.signature(call).parameters
    assert {"scale", "bias", "softcap", "sinks", "alibi", "dropout", "seed"} <= parameters.keys()
    assert str(parameters["dropout"]) == "dropout: float = 0.0"
    assert "options" not in parameters


def test_a_pytorch_that_does_not_fit_still_imports(tmp_path):
    (tmp_path / "torch.py").write_text(
        "from unittest.mock import Mock\n__version__, serialization = '9', Mock()"
    )
    printed = run_isolated(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import torch
        try:
            mf._bridge.attention()
        except ImportError as error:
            print(error.__cause__)
    """)
    assert "torch" in printed


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match=r"attention\(\) got an unexpected keyword argument 'scal'"):
        mf.attention(None, None, None, scal=1)
