"""Every private name of PyTorch's that trimtab imports.

One that a later PyTorch lacks gets a stand-in: a slower or more cautious one where there is such a
thing, and otherwise one that raises when it is used. So it cannot break `import`.
"""

from contextlib import nullcontext
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.autograd import forward_ad


def _find(path: str, *stand_in: Any) -> Any:
    try:
        return resolve_name(path)
    except (ImportError, AttributeError):
        return stand_in[0] if stand_in else _lost(path)


def _lost(path: str) -> type:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(f"trimtab needs {path} here, and PyTorch {torch.__version__} lacks it")

    return type("Lost", (), {"__new__": refuse, "apply": staticmethod(refuse)})


# Base classes.
if TYPE_CHECKING:
    from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction
    from torch.nn.modules.batchnorm import _BatchNorm as StockBatchNorm
    from torch.nn.modules.instancenorm import _InstanceNorm as StockInstanceNorm
    from torch.utils._python_dispatch import TorchDispatchMode

    __all__ = ["SingleLevelFunction", "StockBatchNorm", "StockInstanceNorm", "TorchDispatchMode"]
else:
    SingleLevelFunction = torch.autograd.Function.__base__
    StockBatchNorm = torch.nn.BatchNorm1d.__base__
    StockInstanceNorm = torch.nn.InstanceNorm1d.__base__
    TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")

# Who watches a call. In doubt something does, and the call goes through the dispatcher.
are_transforms_active = _find("torch._C:_are_functorch_transforms_active", lambda: True)
count_dispatch_modes = _find("torch._C:_len_torch_dispatch_stack", lambda: 1)
dispatch_modes = _find("torch.utils._python_dispatch:_get_current_dispatch_mode_stack", list)
count_function_modes = _find("torch._C:_len_torch_function_stack")
function_mode_at = _find("torch._C:_get_function_stack_at")
count_modes_before_dispatch = _find("torch._ops:_len_torch_dispatch_stack_pre_dispatch", lambda: 1)
top_saved_tensor_hooks = _find("torch._C._autograd:_top_saved_tensors_default_hooks")
has_global_hooks = _find("torch.nn.modules.module:_has_any_global_hook", lambda: True)


def is_in_dual_level() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


# Tensors with no memory of their own.
functorch = _find("torch._C:_functorch")
without_transforms = _find("torch._C:_DisableFuncTorch")
has_storage = _find("torch._C:_has_storage")
FakeTensor = _find("torch._subclasses:FakeTensor")
FakeTensorMode = _find("torch._subclasses:FakeTensorMode")
FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor")

# Autograd.
single_level = _find("torch._functorch.utils:enable_single_level_autograd_function", nullcontext)
below_autograd = _find("torch._C:_AutoDispatchBelowAutograd")
set_forward_grad = _find("torch.autograd.forward_ad:_set_fwd_grad_enabled")
will_run_node = _find("torch._C:_will_engine_execute_node", lambda _: True)
next_sequence_number = _find("torch._C._autograd:_get_sequence_nr")
StopRecomputation = _find("torch.utils.checkpoint:_StopRecomputationError", StopIteration)

# The compiler, and what its graphs hold.
frames = _find("torch._C._dynamo:eval_frame", None)
disable_dynamo = _find("torch._compile:_disable_dynamo", torch.compiler.disable)
Inductor = _find("torch:_TorchCompileInductorWrapper")
ORDERED_EFFECT = _find("torch._library.effects:EffectType.ORDERED", None)
set_grad_enabled = _find("torch._C:_set_grad_enabled")
grad_under_transform = _find("torch._functorch.eager_transforms:_autograd_grad")


def dynamo_output() -> Any:
    """Of the graph that Dynamo is tracing. Importing Dynamo takes a second."""
    return _find("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")().output


def process_group_named(name: str) -> Any:
    return _find("torch.distributed.distributed_c10d:_resolve_process_group")(name)


def is_result_of_collective(tensor: object) -> bool:
    return isinstance(
        tensor, _find("torch.distributed._functional_collectives:AsyncCollectiveTensor")
    )


EXTENSION_FILE = torch._C.__file__

# For the stable host. The allocators are those of Inductor's code, and use the current GPU.
empty_on_cpu = _find("torch._C._dynamo:guards._empty_strided_cpu", None)
empty_on_gpu = _find("torch._C._dynamo:guards._empty_strided_cuda", None)
current_gpu = _find("torch._C:_cuda_getDevice", None)
is_profiling = _find("torch.autograd:_profiler_enabled", bool)
ProfiledRange = _find("torch._C._profiler:_RecordFunctionFast", torch.profiler.record_function)
