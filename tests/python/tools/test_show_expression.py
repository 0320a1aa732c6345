"""The parser behind `maskfuse show`."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import maskfuse as mf
from maskfuse.tools.show.expression import parse


@pytest.mark.parametrize(
    "text",
    [
        "causal() & window(3)",
        "chunks(2) | causal(strict=True) & ~window(1, right=1)",
        "~(chunks(2) | prefix([1, 2])).at([0, -1]) & ~~causal().at(1)",
        "padding([4, 2,], side='left', queries=True) & padding(keep=[[1, 0, 1, 1]], lengths=None)",
        'documents(lengths=[[1, 3], [2]])\n&padding(3,side="right")',
        "per_head([causal(), ~causal(), (tree([-1, 0, 0]))])",
        "from_additive([[0, -1e9, -inf, 0.0]]) | blocks([[True, False], [False, True]], 2)",
        "subsequent_mask(4) & padding_mask([[5, 7, 1, 1]], pad_id=1)",
    ],
)
def test_it_reads_as_python_does(text):
    expected = eval(f"({text})", vars(mf) | {"inf": np.inf})
    assert repr(parse(text)) == repr(expected)
    assert np.array_equal(parse(text).dense(4, 4), expected.dense(4, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1 .* the end; expected a mask"),
        ("casual()", "'casual.*expected a mask .*causal"),
        ("causal", r"expected '\('"),
        ("causal() and window(1)", "column 10 .* expected &, | or the end"),
        ("causal().dense(2, 2)", "expected 'at'"),
        ("__import__('os')", "expected a mask"),
        ("from_function(print)", "expected a mask"),
        ("window(2**99)", r"expected ',' or '\)'"),
        ("window()", "window: missing a required argument: 'left'"),
        ("window(left=1, left=2)", "not been given yet"),
        ("window(left=1, 2)", "after a named argument"),
        ("window(1.5)", "must be an integer"),
        ("window(-1)", "left is negative"),
        ("padding(causal())", "an argument is a mask"),
        ("per_head(3)", "per_head"),
        ("causal(\x1b[2J)", r"\\x1b"),
        ("window(٣)", "expected a number"),
        pytest.param("window(" + "9" * 5000 + ")", "expected a number", id="long number"),
        pytest.param("(" * 5000, "limit of 32 brackets", id="deep brackets"),
        pytest.param("prefix(" + "[" * 5000, "limit of 32 brackets", id="deep list"),
        pytest.param("causal()" + ".at(0)" * 5000, "limit of 256", id="many calls"),
        pytest.param(" " * 10**6, "limit is 65,536", id="long text"),
    ],
)
def test_it_refuses(text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        parse(text)


_NAMES = st.sampled_from(sorted(set(mf.__all__)))
_KEYWORDS = st.sampled_from(["", "", "", "keep=", "queries=", "side=", "lengths=", "cu_seqlens="])
_SCALARS = st.sampled_from(["0", "1", "3", "-1", "2.5", "9" * 19, "True", "None", "'left'", "-inf"])
_VALUES = st.recursive(
    _SCALARS, lambda v: st.lists(v, max_size=3).map(", ".join).map("[{}]".format)
)
_ARGUMENTS = st.lists(st.tuples(_KEYWORDS, _VALUES).map("".join), max_size=2).map(", ".join)


@given(st.builds("{}({})".format, _NAMES, _ARGUMENTS) | st.text("causl()&|~[],=.'01 ", max_size=20))
def test_any_text_gives_a_picture_or_a_plain_error(text):
    with contextlib.suppress(ValueError, TypeError):
        assert parse(text)._repr_html_() != ""
