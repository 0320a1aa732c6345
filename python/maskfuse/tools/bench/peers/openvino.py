"""OpenVINO's `scaled_dot_product_attention` of opset 13, on its CPU plugin."""

import importlib
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import maskfuse as mf
from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call

# Importing OpenVINO would report to its makers. Without this package it reports nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
ov: Any = importlib.import_module("openvino")
ops: Any = importlib.import_module("openvino.opset13")

_TYPES = {"float32": ov.Type.f32, "float16": ov.Type.f16, "bfloat16": ov.Type.bf16}


class _Form(NamedTuple):
    mask: Call
    causal: bool = False
    folded: bool = False


def forms(problem: Problem) -> Forms:
    w = problem.workload
    if w.backward or w.dtype not in _TYPES or w.option in ("dropout", "sinks", "softcap"):
        return {}
    if w.interface == "compiled":
        return {}
    found = {"additive mask" if problem.pattern else "no mask": _Form(problem.additive)}
    if w.mask == "causal" and w.queries == w.keys and w.option not in ("bias", "alibi"):
        found["causal"] = _Form(lambda: None, causal=True)
    if w.folds:
        found["group as queries"] = _Form(problem.folded_additive, folded=True)
    # The plugin builds another graph where it knows the shapes, and either may be the faster.
    return {
        f"{name}, {'fixed' if fixed else 'any'} shapes": partial(_run, problem, form, fixed)
        for name, form in found.items()
        for fixed in (True, False)
    }


def _run(problem: Problem, form: _Form, fixed: bool) -> Call:
    w = problem.workload
    arrays = [
        x if w.layout == "BHLD" else x.swapaxes(1, 2) for x in (problem.q, problem.k, problem.v)
    ]
    tensors = [_tensor(array, w.dtype) for array in arrays]
    feed = problem.prepared(
        lambda: tensors if (mask := form.mask()) is None else [*tensors, _tensor(mask, w.dtype)]
    )
    parameters = [
        ops.parameter([n if fixed or n == 1 else -1 for n in t.shape], _TYPES[w.dtype])
        for t in feed()
    ]
    settings = {
        "INFERENCE_NUM_THREADS": mf.get_num_threads(),
        "INFERENCE_PRECISION_HINT": _TYPES[w.dtype],  # Its default is bfloat16 on some CPUs.
        "ENABLE_CPU_PINNING": False,  # The calling thread is everyone's.
    }
    model = ov.Model(_attention(problem, form, parameters), parameters)
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()

    def run() -> object:
        request.infer(feed(), share_inputs=True, share_outputs=True)
        return lambda: _widened(request.get_output_tensor()).reshape(problem.q.shape)

    return run


def _attention(problem: Problem, form: _Form, parameters: list[Any]) -> Any:
    w = problem.workload
    q, k, v = (x if w.layout == "BHLD" else ops.transpose(x, [0, 2, 1, 3]) for x in parameters[:3])
    if form.folded:
        q = ops.reshape(q, [w.batch, w.kv_heads, -1, w.head_size], False)
    elif w.group > 1:  # The operator has no grouped heads.
        spread = [w.batch, w.kv_heads, w.group, w.keys, w.head_size]
        k, v = (ops.broadcast(ops.unsqueeze(x, 2), spread) for x in (k, v))
        k, v = (ops.reshape(x, [w.batch, w.heads, w.keys, w.head_size], False) for x in (k, v))
    mask, scale = next(iter(parameters[3:]), None), None
    if "scale" in problem.options:
        scale = ops.convert(np.float32(problem.options["scale"]), _TYPES[w.dtype])
        mask = mask or ops.convert(np.float32(0), _TYPES[w.dtype])
    return ops.scaled_dot_product_attention(q, k, v, mask, scale, form.causal)


def _tensor(array: Any, dtype: str) -> Any:
    if dtype == "bfloat16":  # NumPy lacks it, so its bits travel as another type's.
        array = array.view(sys.modules["torch"].float16)
    array = np.ascontiguousarray(array)
    return ov.Tensor(array, array.shape, _TYPES[dtype])


def _widened(tensor: Any) -> Any:
    if tensor.element_type == ov.Type.bf16:
        return (tensor.data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return tensor.data.copy()
