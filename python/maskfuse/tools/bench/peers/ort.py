"""ONNX Runtime's `Attention` operator, on its CPU provider."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

import maskfuse as mf
from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call

_OPSET = 24
_IR_VERSION = 10
_ONLY_FATAL_LOGS = 4


def forms(problem: Problem) -> Forms:
    w = problem.workload
    if w.backward or w.dtype == "bfloat16" or w.option in ("dropout", "sinks"):
        return {}
    if w.interface == "compiled":
        return {}

    def additive() -> dict[str, Any]:
        mask = problem.additive()
        if mask is None:
            return {}
        return {"attn_mask": np.broadcast_to(mask, (*mask.shape[:2], w.queries, w.keys))}

    found = {"additive mask" if problem.pattern else "no mask": partial(_run, problem, additive)}
    if w.option in ("bias", "alibi"):
        return found
    if w.mask == "causal" and w.queries == w.keys:
        found["is_causal"] = partial(_run, problem, dict, is_causal=1)
    if w.mask == "padding":
        lengths = np.asarray(problem.dense().sum(-1), np.int64).ravel()
        found["key lengths"] = partial(_run, problem, lambda: {"nonpad_kv_seqlen": lengths})
    return found


def _run(problem: Problem, build: Callable[[], dict[str, Any]], **attributes: Any) -> Call:
    w = problem.workload
    arrays = {"Q": np.asarray(problem.q), "K": np.asarray(problem.k), "V": np.asarray(problem.v)}
    heads_last = w.layout != "BHLD"
    if heads_last:
        # The operator takes no strides, but it does take [B, L, H · D].
        arrays = {
            name: a.swapaxes(1, 2).reshape(len(a), a.shape[2], -1) for name, a in arrays.items()
        }
        attributes.update(q_num_heads=w.heads, kv_num_heads=w.kv_heads)
    attributes.update({k: v for k, v in problem.options.items() if k in ("scale", "softcap")})
    arrays = _contiguous(arrays)
    feed = problem.prepared(lambda: arrays | _contiguous(build()))
    session = _session(feed(), attributes)
    if not heads_last:
        return lambda: session.run(None, feed())[0]
    shape = (w.batch, w.queries, w.heads, w.head_size)
    return lambda: session.run(None, feed())[0].reshape(shape).swapaxes(1, 2)


def _contiguous(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _session(feed: dict[str, Any], attributes: dict[str, Any]) -> Any:
    def described(name: str, array: Any) -> onnx.ValueInfoProto:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, dtype, array.shape)

    slots = ["Q", "K", "V", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen"]
    inputs = [name if name in feed else "" for name in slots[: max(map(slots.index, feed)) + 1]]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Attention", inputs, ["Y"], **attributes)],
        "attention",
        [described(name, array) for name, array in feed.items()],
        [described("Y", feed["Q"])],
    )
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = mf.get_num_threads()
    options.log_severity_level = _ONLY_FATAL_LOGS
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
