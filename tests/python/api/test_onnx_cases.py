"""The `Attention` node cases that the onnx package ships, through a thin adapter.

The version is pinned in pyproject.toml: older ones apply softcap after the bias. Every case runs.
The one output not compared is `qk_matmul_output` in modes 0 to 2, which is the scores before the
softmax: a fused kernel never stores them.
"""

import importlib

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case import node as node_cases

import maskfuse as mf

UNBOUNDED = 1 << 20
WEIGHTS_MODE = 3

# Importing the module makes its cases, where `collect_testcases` would make every operator's.
importlib.import_module("onnx.backend.test.case.node.attention")
CASES = {
    case.name.removeprefix("test_attention_"): case
    for case in node_cases._NodeTestCases
    if [node.op_type for node in case.model.graph.node] == ["Attention"]
}


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


def rule_of(attributes, lengths):
    mask = mf.window(UNBOUNDED, 0 if attributes.get("is_causal") else UNBOUNDED)
    reach = [attributes.get(f"{side}_window_size", -1) for side in ("left", "right")]
    mask &= mf.window(*(UNBOUNDED if size < 0 else size for size in reach))
    return mask if lengths is None else mask & mf.padding(lengths)


def run_node(attributes, q, k, v, given=None, past_k=None, past_v=None, lengths=None):
    """The node's four outputs, with None for one that maskfuse does not give."""
    packed = q.ndim == 3
    if packed:
        q = q.unflatten(2, (attributes["q_num_heads"], -1)).transpose(1, 2)
        k, v = (x.unflatten(2, (attributes["kv_num_heads"], -1)).transpose(1, 2) for x in (k, v))
    offset = 0 if lengths is None else lengths - q.shape[2]
    if past_k is not None:
        cache, offset = mf.KVCache(), past_k.shape[2]
        cache.append(past_k, past_v)
        cache.append(k, v)
        k, v = cache.keys, cache.values

    mask = rule_of(attributes, lengths).at(offset)
    options = {"scale": attributes.get("scale"), "softcap": attributes.get("softcap") or None}
    if given is not None:
        hidden = False if given.dtype == torch.bool else -torch.inf
        given = torch.nn.functional.pad(given, (0, k.shape[2] - given.shape[-1]), value=hidden)
        if given.dtype == torch.bool:
            mask &= given[(None,) * (4 - given.ndim)]
        else:
            options["bias"] = given

    out = mf.attention(q, k, v, mask, **options)
    weights = None
    if attributes.get("qk_matmul_output_mode") == WEIGHTS_MODE:
        weights = mf.attention_weights(q, k, mask, **options)
    return out.transpose(1, 2).flatten(2) if packed else out, k, v, weights


def test_the_cases_were_found():
    assert len(CASES) >= 93


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_node_case(case):
    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    arrays = map(tensor, inputs)
    results = run_node(attributes, *(next(arrays) if name else None for name in node.input))
    named = [result for result, name in zip(results, node.output, strict=False) if name]
    for got, expected in zip(named, map(tensor, outputs), strict=True):
        if got is not None:
            # The expected values of 16-bit cases were rounded at every step.
            rtol = max(case.rtol, 2 * torch.finfo(expected.dtype).eps)
            torch.testing.assert_close(got, expected, rtol=rtol, atol=case.atol)
