"""Masks drawn as text, as HTML and with matplotlib."""

import io
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import maskfuse as mf
from maskfuse.tools.cli import main

SINKS = mf.causal() & (mf.window(63) | mf.prefix([4]))


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "44")


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    module = pytest.importorskip("matplotlib.pyplot")
    yield module
    module.close("all")


def test_text(capsys):
    (mf.causal() & mf.padding([4, 2], side="left")).show()
    assert capsys.readouterr().out.splitlines() == [
        "causal() & padding([4, 2], side='left')",
        "4 × 4, 40.6% visible",
        "",
        "  sample 0     sample 1",
        "  0 1 2 3      0 1 2 3",
        "0 ■ · · ·    0 · · · ·",
        "1 ■ ■ · ·    1 · · · ·",
        "2 ■ ■ ■ ·    2 · · ■ ·",
        "3 ■ ■ ■ ■    3 · · ■ ■",
    ]


def test_a_million_tokens_keep_their_thinnest_features(capsys):
    SINKS.show(2**20)
    lines = capsys.readouterr().out.splitlines()
    assert "cells of 65,536 × 65,536" in lines[1]
    assert lines[-1] == "983040 ░░" + "· " * 13 + "░░░░"
    assert max(map(len, lines[2:])) <= 44


def test_only_a_cell_with_nothing_hidden_looks_full(capsys):
    visible = np.ones((160, 160), bool)
    visible[-1, -1] = False
    mf.from_dense(visible).show()
    assert capsys.readouterr().out.endswith("██▓▓\n")


@pytest.mark.parametrize(
    ("mask", "lengths", "size"),
    [
        (mf.causal(), (), "12 × 12"),
        (mf.causal(), (2, 5), "2 × 5"),
        (mf.subsequent_mask(3), (), "3 × 3"),
        (mf.from_dense(np.ones((2, 5), bool)), (), "2 × 5"),
        (mf.padding(keep=[[1, 1, 0]]), (1,), "1 × 3"),
        (mf.documents(lengths=[[20, 30], [5]]) & mf.window(1000), (), "50 × 50"),
        (mf.documents(cu_seqlens=[0, 2, 7]), (), "7 × 7"),
        (~mf.chunks(100).at(1), (), "300 × 300"),
        (mf.blocks(np.eye(3), 5), (), "15 × 15"),
    ],
)
def test_sizes(capsys, mask, lengths, size):
    mask.show(*lengths)
    assert capsys.readouterr().out.splitlines()[1].startswith(size + ",")


def test_choosing_a_sample_and_head(capsys):
    mask = mf.from_function(lambda b, h, p, j: j == b + h)
    mask.show(1, 4, sample=2, head=1)
    assert capsys.readouterr().out.endswith("sample 2, head 1\n  0 1 2 3\n0 · · · ■\n")
    mf.padding(range(11)).show()
    assert "3 more samples or heads not drawn" in capsys.readouterr().out
    with pytest.raises(ValueError, match="sample is 2; it must be from 0 to 1"):
        mf.padding([1, 2]).show(sample=2)


def test_a_notebook_gets_the_visible_pairs_and_text_stays_text():
    def rule(b, h, p, j):
        return (p + j) % 3 != 0

    rule.__name__ = "<script>"
    mask = mf.from_function(rule) & mf.subsequent_mask(5)
    page = ElementTree.fromstring(mask._repr_html_())
    assert page.find("code").text == repr(mask)
    painted = np.zeros((5, 5), bool)
    for rect in page.findall(".//{*}rect[@x]"):
        x, y, width = (int(rect.get(name)) for name in ("x", "y", "width"))
        painted[y, x : x + width] = True
    assert np.array_equal(painted, np.tri(5, dtype=bool) & rule(0, 0, *np.ogrid[:5, :5]))


def test_a_functions_name_reaches_every_drawing_as_text(capsys, pyplot):
    def rule(b, h, p, j):
        return j <= p

    rule.__name__ = "\x1b[2J\n\u202e$\\bad{$</code>\ud800"
    for mask in mf.from_function(rule), mf.from_function(rule, 3, 3):
        mask.show(3)
        heading, caption, *_ = capsys.readouterr().out.split("\n")
        assert heading.isprintable()
        assert caption.startswith("3 × 3")
        assert ElementTree.fromstring(mask._repr_html_()).find("code").text == heading
        for ax in None, pyplot.subplots()[1]:
            mask.plot(3, ax=ax).savefig(svg := io.BytesIO(), format="svg")
            ElementTree.fromstring(svg.getvalue())


def test_a_function_that_was_read_already_is_drawn_at_any_size():
    assert "<svg" in mf.from_function(lambda b, h, p, j: j <= p, 2100, 2100)._repr_html_()


def test_huge_masks_are_not_drawn_unasked():
    assert mf.padding([2**27])._repr_html_() is None
    assert (mf.from_function(lambda b, h, p, j: p > j) & mf.padding([2**18]))._repr_html_() is None
    with pytest.raises(ValueError, match="unless the lengths are given"):
        (mf.causal() & mf.padding([2**27] * 1000)).show()


def test_plot_draws_each_sample(pyplot):
    figure = mf.padding([3, 1]).plot()
    assert [ax.images[0].get_array().tolist() for ax in figure.axes] == [
        [[1, 1, 1]] * 3,
        [[1, 0, 0]] * 3,
    ]
    assert SINKS.plot(2**20).axes[0].images[0].get_array().shape == (256, 256)


def test_plot_with_tokens_and_weights(pyplot):
    tokens = ["$\\bad{$", "\n", "_x"]
    weights = np.tril(np.arange(18.0).reshape(1, 2, 3, 3))
    weights[0, 1, 0, 2] = 5  # On a hidden pair, where it must not be painted over.
    figure = mf.causal().plot(tokens=tokens, weights=weights, head=1)
    figure.savefig(io.BytesIO())
    ax = figure.axes[0]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$\\bad{$", "\\n", "_x"]
    assert ax.images[0].get_array().tolist() == [[9, None, 5], [12, 13, None], [15, 16, 17]]


def test_plot_of_cross_attention_on_given_axes(pyplot):
    figure, ax = pyplot.subplots()
    assert mf.padding([2, 3]).plot(tokens="ab", key_tokens="wxyz", ax=ax) is figure
    assert ax.images[0].get_array().tolist() == [[1, 1, 0, 0]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q_len": 3, "tokens": "ab"}, "tokens has 2 entries"),
        ({"weights": np.ones(3)}, r"must be \[Q, K\]"),
        ({"q_len": 3, "weights": np.ones((2, 2))}, "must have 3 queries"),
        ({"weights": np.ones((1, 2, 3, 3)), "head": 2}, "head 2"),
        ({"q_len": 0}, "nothing to draw"),
    ],
)
def test_plot_refuses(pyplot, options, message):
    with pytest.raises(ValueError, match=message):
        mf.causal().plot(**options)


def test_the_command(capsys, pyplot, tmp_path):
    assert main(["show", "causal() & window(1)", "--size", "3"]) == 0
    assert capsys.readouterr().out.endswith("0 ■ · ·\n1 ■ ■ ·\n2 · ■ ■\n")
    assert main(["show", "causal()", "-o", str(tmp_path / "mask.png")]) == 0
    assert (tmp_path / "mask.png").read_bytes().startswith(b"\x89PNG")
    for options in (["--size", "-1"], ["--size", str(10**12)], ["-o", "mask.exe"]):
        assert main(["show", "causal()", *options]) == 2


def test_a_missing_package_names_its_extra(monkeypatch):
    for module in ("matplotlib", "transformers"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"maskfuse\[plot\]"):
        mf.causal().plot()
    with pytest.raises(ImportError, match=r"maskfuse\[hf\]"):
        mf.hf.register()
