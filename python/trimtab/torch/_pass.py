"""One pass of an operator, and the choice of how to call it.

An eager call on plain tensors goes straight to the kernel. Any other goes through an operator of
PyTorch's dispatcher, which `_register.py` makes from the same description.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor, empty_like, is_grad_enabled, uint8
from torch.compiler import is_dynamo_compiling

from trimtab.torch._batch import Batch
from trimtab.torch._host import OpaqueTensorError
from trimtab.torch._modes import is_traced
from trimtab.torch._private import dispatch_modes

Tensors = Sequence[Tensor | None]

# An operator's absent output is an empty tensor of this dtype. AOTInductor takes no None for a
# `Tensor`, and torch.jit.trace no `Tensor?`.
ABSENT = uint8


class Pass:
    """Its arguments are its tensors, its options as one tuple, and then any others.

    It gives a tuple. An absent or unwanted tensor is None throughout, and costs no work.
    """

    options_type: ClassVar[Any]
    is_differentiable: ClassVar[bool] = True
    # How many of the last arguments say whether to give an output that autograd needs.
    optional_outputs: ClassVar[int] = 0

    # A pass has each of these.
    allocate: ClassVar[Callable[..., Any]]  # (*arguments): the outputs, from shapes alone
    # (ctx, arguments, outputs): saves for `backward`, and gives the outputs that have no gradient
    save: ClassVar[Callable[..., Tensors]]
    backward: ClassVar[Callable[..., Tensors]]  # (ctx, *gradients): one for each argument

    # Bound to the operator's arguments. A pass with none has a `run` of its own.
    kernel: ClassVar[Any] = None
    # If the extension can record the pass: how many of the first arguments have gradients, and
    # (options, forms, inputs): the attributes that `save` would set, from `_native.recall`.
    taped_inputs: ClassVar[int] = 0
    recall: ClassVar[Callable[..., dict[str, Any]]]

    # And for forward mode, one of these.
    tangents: ClassVar[Callable[..., Tensors]]  # (arguments, outputs, the tensors' tangents)
    composed: ClassVar[Callable[..., Tensors] | None] = None  # (*arguments): `run`, in PyTorch

    # For an exported program on its way to ONNX: the same, for a pass that `convert` leads to.
    as_stock: ClassVar[Callable[..., Tensors] | None] = None

    count_flops: ClassVar[Callable[..., int] | None] = None  # (*arguments), if it has products

    # `register` sets these.
    apply: ClassVar[Callable[..., Any]]
    operator: ClassVar[Callable[..., Any]]
    tensor_count: ClassVar[int]

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        return cls.dispatch(*arguments) if is_traced() else cls.call_eagerly(*arguments)

    @classmethod
    def call_eagerly(cls, *arguments: Any) -> Any:
        if cls.taped_inputs and (outputs := cls.kernel.try_call(*cls.flatten(*arguments))):
            return outputs
        try:
            if not (cls.is_differentiable and needs_graph(arguments)):
                return cls.run(*arguments)
            return cls.apply(*cls.for_autograd(arguments))
        except OpaqueTensorError:  # finding out beforehand would slow every plain call down
            pass
        return cls.dispatch(*arguments)

    @classmethod
    def for_autograd(cls, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        count = cls.optional_outputs
        return arguments[:-count] + (True,) * count if count else arguments

    @classmethod
    def dispatch(cls, *arguments: Any) -> Any:
        return cls.operate(*cls.flatten(*arguments))

    @classmethod
    def operate(cls, *flat: Any) -> Any:
        if cls.count_flops is not None and not is_dynamo_compiling():
            _tell_flop_counters(cls)
        outputs = cls.operator(*flat)
        if isinstance(outputs, Tensor):
            return (outputs,)
        return tuple([None if each.dtype is ABSENT else each for each in outputs])

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Any, ...]:
        """Gives the operator's arguments."""
        count = cls.tensor_count
        return (*arguments[:count], *arguments[count], *arguments[count + 1 :])

    @classmethod
    def unflatten(cls, *flat: Any) -> tuple[Any, ...]:
        start, end = cls.tensor_count, cls.tensor_count + len(cls.options_type._fields)
        return (*flat[:start], cls.options_type(*flat[start:end]), *flat[end:])

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        return cls.kernel.run(*cls.flatten(*arguments))

    @classmethod
    def run_as_operator(cls, *arguments: Any) -> Any:
        """An operator may neither change nor return an argument."""
        return cls.run(*arguments)

    @classmethod
    def fold(cls, batch: Batch, *arguments: Any) -> Tensors | None:
        """Does all of a `vmap` in one call, if it can. The outputs have the batch first."""
        return None


def _tell_flop_counters(chosen: Any) -> None:
    """Registering a formula beforehand would import Triton, with every import of trimtab."""
    for mode in dispatch_modes():
        formulas = getattr(getattr(mode, "counter", None), "flop_registry", {})
        formulas.setdefault(
            chosen.operator.overloadpacket,
            lambda *flat, **_: chosen.count_flops(*chosen.unflatten(*flat)),
        )


def schema_of(optional_tensors: str) -> str:
    return ", ".join(f"Tensor? {name}" for name in optional_tensors.split())


def needs_graph(arguments: Sequence[Any]) -> bool:
    if is_grad_enabled():
        for each in arguments:
            if isinstance(each, Tensor) and each.requires_grad:
                return True
    return False


def empty_if(is_wanted: bool, like: Tensor | None) -> Tensor | None:
    return empty_like(like) if is_wanted and like is not None else None


def are_present(tensors: Sequence[object]) -> tuple[bool, ...]:
    return tuple(tensor is not None for tensor in tensors)


def plus(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first + second
