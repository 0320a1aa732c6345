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
        "mf.causal() & mf.window(3)",
        "  maskfuse.causal()  # A comment.\r\n  & mf.padding((4, 2**2 - 1))",
        "mf.documents(lengths=[1] * 2 + [5 // 2]) | mf.prefix(np.array([1_0, 0x2]))",
        "per_head(2 * [mf.prefix(range(1, 3))]) & from_additive([[0, -np.inf, 0, 0]])",
        "mf.neighborhood((2, 2), (1, 2), causal=(True, False)) | mf.window(1, dilation=2)",
        "causal().select(9, 9, queries=slice(2, 6), keys=[8, 0, 3, 3])",
        "window(2).select(8, 8, range(0, 8, 2), np.arange(4))",
        "documents(cu_seqlens=[0, 1, 4], cu_seqlens_q=[0, 2, 4]) & causal()",
    ],
)
def test_it_reads_as_python_does(text):
    expected = eval(f"({text}\n)", vars(mf) | {"inf": np.inf, "np": np, "mf": mf, "maskfuse": mf})
    assert repr(parse(text)) == repr(expected)
    assert np.array_equal(parse(text).dense(4, 4), expected.dense(4, 4))
    if "<" not in repr(expected):  # What a drawing's heading says can be typed in again.
        assert np.array_equal(parse(repr(expected)).dense(4, 4), expected.dense(4, 4))


@pytest.mark.parametrize("text", ["causal", "mf.causal", "~~causal", "causal\n"])
def test_a_constructor_without_arguments_needs_no_brackets(text):
    assert repr(parse(text)) == "causal()"
    assert repr(parse(f"per_head([{text}, {text} & window(1)])")).count("causal()") == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a mask"),
        ("casual()", "'casual.*expected a mask .*causal"),
        ("window", "window: missing a required argument: 'left'"),
        ("causal() and window(1)", "in place of and, or and not"),
        ("causal().dense(2, 2)", r"its \.at\(\)"),
        ("causal(), causal()", "expected a mask"),
        ("causal().__class__", "expected a mask"),
        ("__import__('os')", "expected a mask"),
        ("mf.set_num_threads(1)", "expected a mask"),
        ("from_function(print)", "expected a mask"),
        ("causal().select(4, 4, slice(1.5))", "integers"),
        ("window(9**9**9)", "expected arithmetic on 64-bit"),
        ("window(1 // 0)", "expected arithmetic"),
        ("prefix(range(2) * 2)", "expected arithmetic"),
        ("prefix([[1] * 2000] * 2000)", "limit of 1,048,576 items"),
        ("prefix([] * 2**64)", "limit of 1,048,576 items"),
        ("prefix(range(2**64))", "limit of 1,048,576 items"),
        ("prefix([n for n in [1]])", "expected a number"),
        ("window(n)", "'n'; expected a number"),
        ("window(*[1])", "expected a number"),
        ("window(**1)", "not been given yet"),
        ("window(left=1, left=2)", "not been given yet"),
        ("window(left=1, 2)", "not valid Python: positional argument follows"),
        ("window(1.5)", "must be an integer"),
        ("window(-1)", "left is negative"),
        ("padding(causal())", "an argument is a mask"),
        ("padding([1], side=“left”)", "invalid character"),
        ("per_head(3)", "per_head"),
        ("causal(\x1b[2J)", "U.001B"),
        ("padding([1], side='\x1b[2J')", r"\\x1b"),
        pytest.param("window(" + "9" * 5000 + ")", "not valid Python", id="long number"),
        pytest.param("(" * 5000, "too many nested", id="deep brackets"),
        pytest.param("~" * 50000 + "causal", "too deeply", id="deep operators"),
        pytest.param("causal&" * 9000 + "causal", "too deeply", id="long chain"),
        pytest.param("causal()" + ".at(0)" * 300, "limit of 256", id="many calls"),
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


@given(
    st.builds("{}({})".format, _NAMES, _ARGUMENTS) | st.text("causl()&|~[],=.'01 *-/", max_size=20)
)
def test_any_text_gives_a_picture_or_a_plain_error(text):
    with contextlib.suppress(ValueError, TypeError):
        assert parse(text)._repr_html_() != ""
