"""Every private name of PyTorch that maskfuse uses. A new PyTorch can break only this file."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, _weights_only_unpickler
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.utils import _pytree

from maskfuse import _native

Function = TypeVar("Function", bound=Callable[..., Any])

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
assert_in_graph = torch._assert_async
make_wrapper_subclass = Tensor._make_wrapper_subclass
tree_map_only = _pytree.tree_map_only
without_subclass_functions = torch._C.DisableTorchFunctionSubclass
nodes_allowed = enable_single_level_autograd_function

_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
_pre_dispatch_modes: Callable[[], int] = torch._ops._len_torch_dispatch_stack_pre_dispatch
_is_jit_tracing = torch._C._is_tracing
_is_transforming = torch._C._are_functorch_transforms_active
_functorch = torch._C._functorch
_are_plain = _native.are_plain
_BACK_ENDS = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
_PLAIN = (Tensor, torch.nn.Parameter)


class Node(torch.autograd.function._SingleLevelFunction):
    """`autograd.Function`, less the Python that serves torch.func, which operators do not need."""

    apply: ClassVar[Callable[..., Any]]
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)


def tracing() -> bool:
    """Whether anything is recording or transforming operators."""
    return (
        _is_dynamo_compiling()
        or _dispatch_modes() > 0
        or _is_transforming()
        or _is_jit_tracing()
        or (_function_modes() > 0 and _pre_dispatch_modes() > 0)
    )


def is_direct(tensors: tuple[Any, ...], options: Any) -> bool:
    """Whether the native call may have these as they are, since nothing needs an operator."""
    return not tracing() and forward_ad._current_level < 0 and _are_plain(_PLAIN, tensors, options)


def constant_to_compiler(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would spend a second importing Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_to_compiler
def _is_exporting() -> bool:
    """Traced by PyTorch 2.11, this would always be True."""
    return torch.compiler.is_exporting()


def is_saving_graph() -> bool:
    """Whether the graph being recorded takes only the user's own tensors as inputs."""
    if _is_dynamo_compiling():
        return _is_exporting()
    return _is_jit_tracing() or torch._guards.active_fake_mode() is not None


@constant_to_compiler
def _hides_gradients() -> bool:
    """A saved graph may be trained later, and a transform's tensor may wrap one that learns."""
    return _is_exporting() or _is_transforming()


def compiles_for_these_inputs() -> bool:
    """Whether the graph being recorded is made anew if an input comes to need a gradient."""
    return _is_dynamo_compiling() and not _hides_gradients()


def is_exporting_onnx() -> bool:
    """It spares the import of torch.onnx."""
    return (
        not _is_dynamo_compiling()
        and "torch.onnx" in sys.modules
        and torch.onnx.is_in_onnx_export()
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def have_tangents(tensors: list[Tensor]) -> bool:
    if not (in_forward_mode() or _is_transforming()):  # torch.compile leaves the level unset.
        return False
    unpack: Any = forward_ad.unpack_dual
    return any(unpack(x, level=0).tangent is not None for x in tensors)


def needs_only_kernel(keys: Any) -> bool:
    """Whether a call at the autograd kernel is on plain tensors, and nothing records it."""
    return (
        not (torch.is_grad_enabled() or in_forward_mode() or tracing())
        and (keys & torch._C._after_autograd_keyset).highestPriorityTypeId() in _BACK_ENDS
    )


def below_autograd(operator: Any, keys: Any, inputs: Any) -> Any:
    """Carries on with a call that has reached the operator's autograd kernel."""
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *inputs)


@contextmanager
def outer_transforms_recording() -> Iterator[None]:
    """A node's forward runs with both modes off, which would blind any transforms around it."""
    with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
        yield


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """torch.func refuses to start under them."""
    autograd, held = torch._C._autograd, []
    while hooks := autograd._top_saved_tensors_default_hooks(True):
        held.append(hooks)
        autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(held):
            autograd._push_saved_tensors_default_hooks(*hooks)


def values_of(call: str, name: str, tensor: Tensor) -> Any:
    """As a NumPy array, which may share the tensor's memory."""
    while _functorch.is_gradtrackingtensor(tensor):  # As under `torch.func.grad`.
        tensor = _functorch.get_unwrapped(tensor)
    if _functorch.is_batchedtensor(tensor):
        raise TypeError(f"{call}: vmap maps over {name}; give the whole batch in one call instead")
    with torch._C._DisableFuncTorch():
        stored: Any = _native.in_memory(call, name, tensor)
        return (stored.float() if stored.dtype is torch.bfloat16 else stored).numpy(force=True)


def cuda_context(device: int) -> tuple[int, Callable[[int], Any], bool]:
    """The stream, the allocator, and whether results must repeat."""
    stream = torch._C._cuda_getCurrentRawStream(device)
    return stream, _allocator(device), torch._C._get_deterministic_algorithms()


@functools.cache
def _allocator(device: int) -> Callable[[int], Any]:
    # A storage, because under deterministic algorithms `torch.empty` fills what it allocates.
    return functools.partial(torch.UntypedStorage, device=torch.device("cuda", device))


def break_graph(reason: str) -> None:
    torch._dynamo.graph_break(msg=reason)


def unregister(library: torch.library.Library) -> None:
    library._destroy()  # type: ignore[no-untyped-call]


def jagged_axis(jagged: Any) -> Any:
    return jagged._ragged_idx


def jagged_like(model: Any, values: Tensor) -> Any:
    """Jagged along its second axis as `model` is, and knowing as much of its lengths."""
    known = {"min_seqlen": model._maybe_min_seqlen, "max_seqlen": model._maybe_max_seqlen}
    return torch.nested.nested_tensor_from_jagged(values, model.offsets(), model.lengths(), **known)


def is_loading_arguments_of(function: object) -> bool:
    """Whether `torch.load` has read this function from its file, and is yet to call it."""
    frame: Any = sys._getframe()
    while frame and frame.f_code is not _weights_only_unpickler.Unpickler.load.__code__:
        frame = frame.f_back
    if frame is None:
        return False
    reader = frame.f_locals["self"]
    return any(item is function for stack in (*reader.metastack, reader.stack) for item in stack)


def has_pre_hook(module: torch.nn.Module, hook: object) -> bool:
    return hook in module._forward_pre_hooks.values()


def hooks_of(module: torch.nn.Module) -> list[Any]:
    forward = *module._forward_pre_hooks.values(), *module._forward_hooks.values()
    return [*forward, *module._backward_pre_hooks.values(), *module._backward_hooks.values()]


def keyword_hooks_within(model: torch.nn.Module) -> list[Any]:
    """The pre-hooks of its parts that take keywords. Each call asks, and `modules()` is slow."""
    parts = [part for part in model._modules.values() if part is not None]
    for part in parts:
        if part._modules:
            parts += [child for child in part._modules.values() if child is not None]
    return [x._forward_pre_hooks[key] for x in parts for key in x._forward_pre_hooks_with_kwargs]
